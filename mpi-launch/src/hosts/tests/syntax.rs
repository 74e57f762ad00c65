use super::{list, shown};
use crate::hosts::{Host, Hosts, ranges};
use crate::seeded::{for_all, jumble};
use proptest::prelude::*;

fn file(text: &str) -> Hosts {
    Hosts::from_hostfile(text).unwrap()
}

#[test]
fn node_lists_expand_as_in_slurm() {
    for (text, names) in [
        ("n", "n"),
        ("c[1-2]", "c1 c2"),
        ("n[8-10]", "n8 n9 n10"),
        ("n[08-10]", "n08 n09 n10"),
        ("lx[15,18,32-33],gpu7", "lx15 lx18 lx32 lx33 gpu7"),
        ("host-[001-002]", "host-001 host-002"),
        ("cpn-m11-16", "cpn-m11-16"),
        ("r[0-1]_b[0-1]", "r0_b0 r0_b1 r1_b0 r1_b1"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
        ("a b\tc\nd,", "a b c d"),
        ("aa,AA,bb", "aa:2 bb"),
        ("n[1-2]:4,[fd00::1]:2,[::1],10.0.0.[1-2]", "n1:4 n2:4 fd00::1:2 ::1 10.0.0.1 10.0.0.2"),
    ] {
        assert_eq!(shown(&list(text)), names);
    }
}

#[test]
fn a_bad_list_is_quoted_in_its_error() {
    for text in [
        "n[3-1]",
        "n[a-b]",
        "n[1-2",
        "n1-2]",
        "n[]",
        "n[1,]",
        "n[[1]]",
        "n[0-99999999999]",
        "n[0-18446744073709551615]",
        "n[0-999][0-999]",
        "a:0",
        "a:-1",
        "a:",
        "a:2:3",
        "fd00::1",
        "[::1]4",
        "-oProxyCommand=x",
        "a;b",
        ",",
    ] {
        let error = text.parse::<Hosts>().unwrap_err();
        assert!(error.contains(text) || text == "n[[1]]", "{text}: {error}");
    }
    assert!("-l@host".parse::<Hosts>().unwrap_err().contains("not a user name"));
}

#[test]
fn task_counts_repeat() {
    assert_eq!(ranges::counts("2(x3),1").unwrap(), [2, 2, 2, 1]);
    for text in ["", "2(x", "2(x0)", "2(3)", "1(x999999)", "2,,1"] {
        assert!(ranges::counts(text).is_err(), "{text}");
    }
}

#[test]
fn both_hostfile_syntaxes_are_read() {
    let hosts = file(
        "# Open MPI\naa slots = 4 max-slots=6 // four\nme@bb cpu=2 port=2222\n/* cc\ndd */ ee max_slots=3\n\
         ff\nff\ngg\n^gg\n\n# Hydra\nhh:4 user=you # four\nii\n",
    );
    assert_eq!(shown(&hosts), "aa:4 bb:2 ee:3 ff:2 hh:4 ii");
    assert_eq!(hosts[0].max_slots, Some(6));
    assert_eq!((hosts[1].user(), hosts[1].port(), hosts[4].user()), (Some("me"), Some(2222), Some("you")));
}

#[test]
fn a_bad_hostfile_names_its_line() {
    for (text, error) in [
        ("a\nb 4", "line 2: write the slots as \"b slots=4\""),
        ("a b", "line 1: \"b\" is not a setting"),
        ("a,b", "line 1: \"a,b\" is not a host name"),
        ("a slot=4", "line 1: \"slot\" is not one of"),
        ("a slots=four", "line 1: after slots=, \"four\" is not a number"),
        ("a:2 slots=4", "line 1: slots is given twice"),
        ("a slots=4 max_slots=2", "line 1: max_slots=2 is less"),
        ("a port=70000", "line 1: \"70000\" is not a port"),
        ("x@a\r\ny@a", "line 2: a is given two different users"),
        ("a\n/* b\nc", "line 2: the comment is not closed"),
        ("# nothing\n", "it names no host"),
        ("a\n^a", "it leaves out every host"),
    ] {
        let found = Hosts::from_hostfile(text).unwrap_err();
        assert!(found.starts_with(error), "{text:?}: {found}");
    }
}

#[test]
fn a_list_or_file_only_narrows() {
    let granted = list("a.site:4,b.site:4,c.site:4");
    let narrowed = |wanted| granted.narrowed_to(&wanted).map(|hosts| shown(&hosts));
    assert_eq!(narrowed(list("C,a:2,b:9")).unwrap(), "c.site:4 a.site:2 b.site:4");
    assert_eq!(narrowed(file("^b")).unwrap(), "a.site:4 c.site:4");
    assert_eq!(narrowed(list("d")).unwrap_err(), "d is not among the hosts (a.site, b.site, c.site)");
    assert_eq!(list("a.east,a.west").find("a").unwrap_err(), "a could be a.east or a.west");
}

#[test]
fn all_names_of_this_host_are_one_host() {
    let own = Host::local();
    let hosts = list(&format!("elsewhere,127.0.0.1:2,{own}:1,[::1]:1")).with_one_local().unwrap();
    assert_eq!(shown(&hosts), "elsewhere 127.0.0.1:4");
    assert_eq!(hosts.find("localhost"), Ok(1));
    assert!(!list("other@localhost")[0].is_local());
}

#[test]
fn a_hostfile_means_the_same_however_it_is_saved() {
    let line = (1..99usize, 0..4usize, "[ \t]{0,3}", "[ \t]{1,3}", "( # note| // note|/[*] [*]/)?");
    let ending = proptest::sample::select(&["\n", "\r\n", "\r", "\n\n"][..]);
    for_all((proptest::collection::vec(line, 1..9), ending, "\u{feff}?"), |(lines, ending, mut text)| {
        let mut plain = Vec::new();
        for (number, (slots, form, pad, gap, note)) in lines.iter().enumerate() {
            let name = format!("node-{number}.site");
            text += &match form {
                0 => format!("{pad}{name}:{slots}"),
                1 => format!("{name}{gap}slots={slots}"),
                2 => format!("{pad}{name}{gap}SLOTS{pad}={pad}{slots}"),
                _ => vec![name.as_str(); *slots].join(ending) + if *slots == 1 { ":1" } else { "" },
            };
            text += &format!("{pad}{note}{ending}");
            plain.push(format!("{name}:{slots}"));
        }
        assert_eq!(shown(&file(&text)), plain.join(" "));
    });
}

#[test]
fn a_range_gives_exactly_its_numbers() {
    for_all((0..2000u32, 0..30u32, 1..6usize), |(low, more, width)| {
        let hosts = list(&format!("n[{low:0width$}-{}]x", low + more));
        let names: Vec<_> = (low..=low + more).map(|number| format!("n{number:0width$}x")).collect();
        assert_eq!(shown(&hosts), names.join(" "));
    });
}

#[test]
fn whatever_is_accepted_is_harmless() {
    const PIECES: &[&str] = &[
        "a",
        "n",
        "-",
        ".",
        "0",
        "7",
        "[",
        "]",
        "[1-3]",
        ",",
        ":",
        "::1",
        "%",
        "@",
        " ",
        "\n",
        "\r",
        "=",
        "^",
        "slots",
        " slots=2",
        " max_slots=",
        " user=",
        " port=",
        "#",
        "/*",
        "*/",
        "(x",
        ")",
        "é",
        "$",
        "\0",
    ];
    for_all(jumble(PIECES).boxed().prop_union(any::<String>().boxed()), |text| {
        let _ = ranges::counts(&text);
        for hosts in [text.parse(), Hosts::from_hostfile(&text)].into_iter().flatten() {
            for word in hosts.iter().flat_map(|host| [Some(host.name()), host.user()]).flatten() {
                assert!(!word.is_empty() && !word.starts_with('-'), "{word:?}");
                assert!(
                    word.chars().all(|it| it.is_ascii_alphanumeric() || "._-:%@".contains(it)),
                    "{word:?}"
                );
            }
        }
    });
}
