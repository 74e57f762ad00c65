//! Catching signals.

use crate::protocol::ENDING_SIGNALS;
use crate::sys;
use std::collections::BTreeSet;
use std::io;
use tokio::signal::unix::{SignalKind, signal};

/// Calls `heard` for each signal that asks for the end, and for each of `others`. This thread then
/// blocks none, whatever it has inherited.
pub(crate) fn listen(others: &[i32], heard: impl Fn(i32) + Clone + Send + 'static) -> io::Result<()> {
    for &number in BTreeSet::from_iter(ENDING_SIGNALS.iter().chain(others)) {
        // As `nohup` leaves it.
        if number == libc::SIGHUP && sys::is_ignored(number) {
            continue;
        }
        let (mut arrivals, heard) = (signal(SignalKind::from_raw(number))?, heard.clone());
        tokio::spawn(async move {
            while arrivals.recv().await.is_some() {
                heard(number);
            }
        });
    }
    sys::unblock_signals();
    Ok(())
}

/// Where whatever started this process has left SIGCHLD ignored, children would leave no status.
pub(crate) fn keep_exit_statuses() {
    if sys::is_ignored(libc::SIGCHLD) {
        sys::restore_default_action(libc::SIGCHLD);
    }
}
