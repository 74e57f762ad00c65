//! Hostfiles, in Open MPI's syntax (`name slots=4`) and Hydra's (`name:4`).

use super::{Host, Hosts, MOST_HOSTS, count, quoted};

impl Hosts {
    /// Reads the text of a hostfile in either syntax. An error starts with its line's number.
    ///
    /// The result is empty if the file only leaves hosts out, which can still narrow an allocation.
    pub fn from_hostfile(text: &str) -> Result<Self, String> {
        let (mut hosts, mut excluded) = (Self::default(), Vec::new());
        let mut open_comment = None;
        let text = text.replace('\u{feff}', "").replace("\r\n", "\n");
        for (line, number) in text.split(['\n', '\r']).zip(1..) {
            let line = without_comments(line, number, &mut open_comment);
            read_line(&line, &mut hosts, &mut excluded).map_err(|why| format!("line {number}: {why}"))?;
        }
        if let Some(number) = open_comment {
            return Err(format!("line {number}: the comment is not closed"));
        } else if hosts.is_empty() && excluded.is_empty() {
            return Err("it names no host".into());
        }
        let named_any = !hosts.is_empty();
        let mut hosts = hosts.without(&excluded);
        if named_any && hosts.is_empty() {
            return Err("it leaves out every host that it names".into());
        }
        hosts.excluded = excluded;
        Ok(hosts)
    }
}

/// `open` is the number of the line on which an unfinished `/*` stands.
fn without_comments(mut rest: &str, number: usize, open: &mut Option<usize>) -> String {
    let mut kept = String::new();
    while let Some(next) = rest.chars().next() {
        let mut skipped = next.len_utf8();
        match open {
            Some(_) if rest.starts_with("*/") => (*open, skipped) = (None, 2),
            Some(_) => {}
            None if next == '#' || rest.starts_with("//") => break,
            None if rest.starts_with("/*") => {
                (*open, skipped) = (Some(number), 2);
                kept.push(' ');
            }
            None => kept.push(next),
        }
        rest = &rest[skipped..];
    }
    kept
}

fn read_line(line: &str, hosts: &mut Hosts, excluded: &mut Vec<String>) -> Result<(), String> {
    let line = close_up(&close_up(line, "="), ":");
    let mut words = line.split_whitespace();
    let Some(item) = words.next() else { return Ok(()) };
    if let Some(item) = item.strip_prefix('^') {
        excluded.extend(Host::parse_item(item)?.iter().map(|host| host.name().into()));
        return match words.find(|word| !word.contains('=')) {
            Some(word) => Err(misplaced(word, item)),
            None if excluded.len() > MOST_HOSTS => Err(format!("there are more than {MOST_HOSTS} hosts")),
            None => Ok(()),
        };
    }
    for mut host in Host::parse_item(item)? {
        for word in words.clone() {
            let (key, value) = word.split_once('=').ok_or_else(|| misplaced(word, item))?;
            set(&mut host, key, value)?;
        }
        match (host.slots, host.max_slots) {
            (None, Some(most)) => host = host.with_slots(most),
            (Some(slots), Some(most)) if most < slots => {
                return Err(format!("max_slots={most} is less than the {slots} slots"));
            }
            _ => {}
        }
        hosts.add(host)?;
    }
    Ok(())
}

/// Removes the white space round each `sign`.
fn close_up(line: &str, sign: &str) -> String {
    line.split(sign).map(str::trim).collect::<Vec<_>>().join(sign)
}

fn misplaced(word: &str, item: &str) -> String {
    match count(word) {
        Ok(slots) => format!("write the slots as \"{item} slots={slots}\" or \"{item}:{slots}\""),
        Err(_) => format!("{} is not a setting such as slots=4; a line holds one host", quoted(word)),
    }
}

fn set(host: &mut Host, key: &str, value: &str) -> Result<(), String> {
    let number = || count(value).map_err(|why| format!("after {key}=, {why}"));
    let was_set = match key.to_ascii_lowercase().replace('-', "_").as_str() {
        "slots" | "cpu" | "count" => {
            host.limit = Some(number()?);
            std::mem::replace(&mut host.slots, host.limit).is_some()
        }
        "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
            host.max_slots.replace(number()?).is_some()
        }
        "user" | "username" | "user_name" => {
            let had_one = host.user().is_some();
            host.set_user(value).map(|()| had_one)?
        }
        "port" => {
            let port = value.parse().ok().filter(|&port| port != 0);
            host.port.replace(port.ok_or_else(|| format!("{} is not a port", quoted(value)))?).is_some()
        }
        _ => return Err(format!("{} is not one of slots, max_slots, user and port", quoted(key))),
    };
    if was_set { Err(format!("{key} is given twice for {host}")) } else { Ok(()) }
}
