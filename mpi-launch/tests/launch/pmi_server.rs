//! A PMI-1 server that is as strict as Slurm's and Hydra's together.

use rustix::io::{FdFlags, fcntl_setfd};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Barrier, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

const STORE: &str = "17.0";

struct Shared {
    /// A put is invisible until the next barrier.
    put: Mutex<HashMap<String, String>>,
    visible: Mutex<HashMap<String, String>>,
    barrier: Barrier,
    like_hydra: bool,
}

/// For each rank, the socket to inherit and a thread that ends well only after `finalize`.
pub fn serve(size: usize, like_hydra: bool) -> Vec<(UnixStream, JoinHandle<()>)> {
    let (put, visible) = Default::default();
    let shared = Arc::new(Shared { put, visible, barrier: Barrier::new(size), like_hydra });
    let rank = |_| {
        let ((near, far), shared) = (UnixStream::pair().unwrap(), shared.clone());
        fcntl_setfd(&far, FdFlags::empty()).unwrap();
        (far, std::thread::spawn(move || attend(near, &shared)))
    };
    (0..size).map(rank).collect()
}

fn attend(mut socket: UnixStream, shared: &Shared) {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut bytes = [0; 1024];
    for number in 0.. {
        let len = socket.read(&mut bytes).unwrap();
        let line = str::from_utf8(&bytes[..len]).unwrap().strip_suffix('\n').expect("a line in one write");
        assert!(!line.contains(['\n', '\\', ';']), "{line}");
        assert_eq!(number == 0, line == "cmd=init pmi_version=1 pmi_subversion=1", "{line}");
        let pairs: Vec<_> = line.split(' ').map(|pair| pair.split_once('=').unwrap()).collect();
        let (command, fields) = answer(&pairs, shared);
        let status = if shared.like_hydra { "tag=0" } else { "rc=0" };
        // In two pieces, since a stream may deliver it so.
        write!(socket, "cmd={command}").unwrap();
        writeln!(socket, "{fields} {status}").unwrap();
        if command == "finalize_ack" {
            return;
        }
    }
}

fn answer(request: &[(&str, &str)], shared: &Shared) -> (&'static str, String) {
    match *request {
        [("cmd", "init"), ..] => {
            ("response_to_init", format!(" pmi_version=1 pmi_subversion={}", 1 + u8::from(shared.like_hydra)))
        }
        [("cmd", "get_my_kvsname")] => ("my_kvsname", format!(" kvsname={STORE}")),
        [("cmd", "put"), ("kvsname", STORE), ("key", key), ("value", value)] => {
            assert!(key.len() < 32 && !value.is_empty() && !value.contains('='));
            assert!(shared.put.lock().unwrap().insert(key.into(), value.into()).is_none());
            ("put_result", String::new())
        }
        [("cmd", "barrier_in")] => {
            shared.barrier.wait();
            shared.visible.lock().unwrap().clone_from(&shared.put.lock().unwrap());
            ("barrier_out", String::new())
        }
        [("cmd", "get"), ("kvsname", STORE), ("key", key)] => (
            "get_result",
            shared.visible.lock().unwrap().get(key).map_or(" rc=1".into(), |it| format!(" value={it}")),
        ),
        [("cmd", "finalize")] => ("finalize_ack", String::new()),
        _ => panic!("{request:?} is no request"),
    }
}
