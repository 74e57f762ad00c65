use crate::hosts::{Hosts, Starter};
use crate::seeded::for_all;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

fn words(starter: &Starter, host: &str) -> Result<String, String> {
    let command = starter.command(&Hosts::from_hostfile(host)?[0], &["/my bin/agent".into()])?;
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    Ok(words.map(|word| word.to_str().unwrap()).collect::<Vec<_>>().join("|"))
}

#[test]
fn each_starter_has_its_form() {
    let ssh = Starter::from_shell_line("/opt/ssh -i 'my key'".as_ref()).unwrap();
    let line = words(&ssh, "me@[fd00::1] port=2222").unwrap();
    assert!(
        line.starts_with("/opt/ssh|-i|my key|") && line.ends_with("|-l|me|-p2222|--|fd00::1|'/my bin/agent'")
    );
    assert_eq!(words(&Starter::Qrsh("qrsh".into()), "a").unwrap(), "qrsh|-inherit|-V|a|'/my bin/agent'");
    assert_eq!(words(&Starter::Blaunch, "a").unwrap(), "blaunch|a|'/my bin/agent'");
    let line = words(&Starter::Srun, "a").unwrap();
    assert!(line.contains("|--nodelist=a|") && line.ends_with("|--|/my bin/agent"));
    assert!(words(&Starter::Srun, "me@a").unwrap_err().contains("a user or a port"));
}

#[test]
fn any_bytes_pass_through_the_remote_shell() {
    let shell = Starter::from_shell_line(r#"sh -c 'exec sh -c "$1"'"#.as_ref()).unwrap();
    let byte = proptest::prop_oneof![1..=255u8, proptest::sample::select(&b" '\"$`\\!*;\n~#"[..])];
    for_all(proptest::collection::vec(proptest::collection::vec(byte, 0..8), 1..6), |arguments| {
        let mut words = vec!["printf".into(), r"%s\0".into()];
        words.extend(arguments.iter().cloned().map(OsString::from_vec));
        let printed = shell.command(&Hosts::local()[0], &words).unwrap().output().unwrap().stdout;
        assert_eq!(printed, [arguments.join(&0), vec![0]].concat());
    });
}
