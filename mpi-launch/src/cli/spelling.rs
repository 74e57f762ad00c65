//! Rewrites what the users of `mpirun` type into what clap reads: long options behind one dash and in any
//! case, Hydra's options with two values, and programs parted by `:`.

use super::options::{Arguments, Section};
use clap::{Arg, Command, CommandFactory};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

/// Options of other launchers, with what to do instead.
const UNSUPPORTED: &[(&[&str], &str)] = &[
    (
        &["mca", "gmca", "omca", "prtemca", "pmixmca", "tune", "am"],
        "see --transport, --interface, --ports and --rsh",
    ),
    (&["app", "configfile"], "give the programs on the command line, parted by ':'"),
    (
        &["rankfile", "rf", "rank-by", "bynode", "byslot", "bycore", "rr"],
        "use --map-by slot or --map-by node",
    ),
    (&["pernode", "npersocket", "nolocal", "use-hwthread-cpus"], "use -N, --host and --bind-to"),
    (&["nooversubscribe", "noversubscribe"], "that is the default where a host's slots are given"),
    (&["cpu-set", "cpu-list", "cpus-per-proc", "cpus-per-rank", "bind-to-core", "binding"], "use --bind-to"),
    (&["bind-to-socket", "membind"], "use --bind-to"),
    (&["display", "display-map", "display-allocation", "report-bindings", "do-not-launch"], "use --dry-run"),
    (&["genvall", "envall", "genvnone", "envnone"], "forward each variable with -x NAME"),
    (&["output", "merge-stderr-to-stdout", "timestamp-output", "xml"], "see --tag-output and --stdout-file"),
    (&["prepend-pattern", "xterm"], "see --tag-output and --stdout-file"),
    (&["prefix", "noprefix", "launch-agent"], "use --agent"),
    (&["bootstrap", "bootstrap-exec", "rmk"], "use --launcher or --rsh"),
    (
        &["path", "preload-binary", "preload-files", "s"],
        "the program must be on every host, at its path or in PATH",
    ),
    (&["default-hostfile"], "use --hostfile"),
    (&["with-ft", "continuous", "max-restarts"], "see --survive-failures and --restarts"),
    (&["pmi-port", "nameserver", "ompi-server", "report-uri", "usize", "soft", "arch"], "leave it out"),
    (&["v", "verbose", "q", "quiet", "debug", "print-all-exitcodes", "get-stack-traces"], "leave it out"),
];

/// The command lines of the job's programs, for clap. The first has all options that hold for the whole job.
pub fn sections(words: impl Iterator<Item = OsString>) -> Result<Vec<Vec<OsString>>, String> {
    let (mut all, own) = (Arguments::command(), Section::command());
    all.build();
    let (mut words, name) = (words.peekable(), || vec![OsString::from(all.get_name())]);
    if let Some(subcommand) = words.peek().and_then(|first| all.find_subcommand(first)) {
        let mut line = name();
        while let Some(word) = words.next_if(|word| word != "--") {
            let option = look_up(subcommand, &word).ok().filter(|_| word.as_bytes().starts_with(b"-"));
            let long =
                option.and_then(|(option, value)| Some(long_form(option?.get_long()?.as_ref(), value)));
            line.push(long.unwrap_or(word));
        }
        return Ok(vec![line.into_iter().chain(words).collect()]);
    }
    let (mut shared, mut sections) = (name(), Vec::new());
    loop {
        let mut section = if sections.is_empty() { Vec::new() } else { name() };
        while let Some(word) =
            words.next_if(|word| word.len() > 1 && word.as_bytes()[0] == b'-' && word != "--")
        {
            let (option, attached) = look_up(&all, &word)?;
            let Some(option) = option else {
                // clap suggests what may have been meant.
                return Ok(vec![[name(), vec![long_form(without_dashes(&word), None)]].concat()]);
            };
            let mut long = option.get_long().unwrap_or_default();
            let takes_next = option.get_action().takes_values() && !option.is_require_equals_set();
            let mut value = attached.or_else(|| takes_next.then(|| words.next())?);
            let is_x = without_dashes(&word).as_bytes().starts_with(b"x");
            if let Some(name) = value.as_mut().filter(|name| !name.as_bytes().contains(&b'='))
                && ["genv", "env"].contains(&long)
                && !is_x
            {
                name.push("=");
                name.push(
                    words.next().ok_or_else(|| format!("{} needs a name and a value", word.display()))?,
                );
            }
            // Open MPI's -x after a colon is that program's own.
            if is_x && !sections.is_empty() {
                long = "env";
            }
            let is_own = own.get_arguments().any(|it| it.get_long() == Some(long));
            let list = if is_own { &mut section } else { &mut shared };
            let (is_switch, option) = (value.is_none(), long_form(long.as_ref(), value));
            // A switch may be repeated, as for each program.
            if !(is_switch && list.contains(&option)) {
                list.push(option);
            }
        }
        let is_last = words.next_if(|word| word == "--").is_some();
        section.push("--".into());
        section.extend(std::iter::from_fn(|| words.next_if(|word| is_last || word != ":")));
        sections.push(section);
        if words.next().is_none() {
            sections[0].splice(..0, shared);
            return Ok(sections);
        }
    }
}

fn without_dashes(word: &OsStr) -> &OsStr {
    let dashes = word.as_bytes().iter().take_while(|&&byte| byte == b'-').count();
    OsStr::from_bytes(&word.as_bytes()[dashes..])
}

fn long_form(name: &OsStr, value: Option<OsString>) -> OsString {
    let value = value.iter().flat_map(|value| ["=".as_ref(), value.as_os_str()]);
    ["--".as_ref(), name].into_iter().chain(value).collect()
}

/// The option that a word names, and the value that is attached to it.
fn look_up<'a>(all: &'a Command, word: &OsStr) -> Result<(Option<&'a Arg>, Option<OsString>), String> {
    let bare = without_dashes(word).as_bytes();
    let mut parts = bare.splitn(2, |&byte| byte == b'=');
    let name = String::from_utf8_lossy(parts.next().unwrap_or_default()).to_ascii_lowercase();
    let by_letter = |letter: u8| {
        all.get_arguments().find(|option| {
            let mut letters = option.get_all_short_aliases().into_iter().flatten().chain(option.get_short());
            letters.any(|known| known == char::from(letter))
        })
    };
    let by_name = all.get_arguments().find(|option| {
        option.get_all_aliases().into_iter().flatten().chain(option.get_long()).any(|known| known == name)
    });
    let value = |bytes: &[u8]| OsStr::from_bytes(bytes).to_owned();
    if let Some(option) = if name.len() == 1 { by_letter(bare[0]) } else { by_name } {
        return Ok((Some(option), parts.next().map(value)));
    } else if let Some((_, advice)) = UNSUPPORTED.iter().find(|(names, _)| names.contains(&&*name)) {
        return Err(format!("{} is not supported; {advice}", word.display()));
    }
    // As in -n4. With a letter there, it is more likely a misspelt long option.
    Ok(match bare {
        [letter, rest @ ..] if rest.first().is_some_and(u8::is_ascii_digit) => {
            (by_letter(*letter), Some(value(rest)))
        }
        _ => (None, None),
    })
}
