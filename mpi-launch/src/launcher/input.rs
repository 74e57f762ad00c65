//! Passing stdin on to its rank, one piece at a time.

use crate::protocol::ToAgent;
use crate::wire::Mouth;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::io;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

/// How often a job in the background looks whether it has been given the terminal.
const BACKGROUND_PAUSE: Duration = Duration::from_millis(200);

/// Tells the reading thread that its rank has taken the last piece.
pub(super) struct Taken(Sender<()>);

impl Taken {
    pub fn notify(&self) {
        let _ = self.0.send(());
    }
}

/// A read of stdin cannot be cancelled, so its thread is never waited for.
pub(super) fn forward(agent: Mouth) -> io::Result<Taken> {
    let (notify, taken) = channel();
    std::thread::Builder::new().name("stdin".into()).spawn(move || {
        let mut piece = vec![0; 64 << 10];
        loop {
            let len = read(&mut piece);
            agent.say(&ToAgent::Input(Bytes::copy_from_slice(&piece[..len])));
            if len == 0 || taken.recv().is_err() {
                return;
            }
        }
    })?;
    Ok(Taken(notify))
}

/// Returns 0 at the end of stdin.
fn read(into: &mut [u8]) -> usize {
    let stdin = io::stdin();
    loop {
        if poll(&mut [PollFd::new(&stdin, PollFlags::IN)], None).is_err() {
            continue;
        }
        // Reading the terminal from the background would stop the launcher.
        if rustix::termios::tcgetpgrp(&stdin).is_ok_and(|foreground| foreground != rustix::process::getpgrp())
        {
            std::thread::sleep(BACKGROUND_PAUSE);
            continue;
        }
        match rustix::io::read(&stdin, &mut *into) {
            Err(Errno::INTR | Errno::AGAIN) => {}
            read => return read.unwrap_or(0),
        }
    }
}
