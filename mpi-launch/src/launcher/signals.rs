//! The signals that the launcher passes on or acts on.

use super::{Event, Events};
use crate::sys;
use libc::{SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use rustix::process::{Signal, getpid, kill_process};
use std::io;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

pub(super) fn listen(events: &Events) -> io::Result<()> {
    for number in [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGCONT, SIGUSR1, SIGUSR2] {
        if number == SIGHUP && sys::is_ignored(number) {
            continue;
        }
        let (mut arrivals, events) = (signal(SignalKind::from_raw(number))?, events.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() && events.send(Event::Signal(number)).is_ok() {}
        });
    }
    Ok(())
}

/// Stops the launcher for Ctrl-Z, once the order to stop the ranks has been written.
pub(super) async fn stop_soon() {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let _ = kill_process(getpid(), Signal::STOP);
}
