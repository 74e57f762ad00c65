//! The tests that every transport has to pass, for the authors of new ones.
//!
//! ```
//! use async_mpi::{conformance, transport::MemoryTransport};
//!
//! let transport = MemoryTransport::default();
//! conformance::check(move || transport.clone());
//! ```

mod jobs;
mod links;

use crate::transport::Transport;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(60);

type Make = Arc<dyn Fn() -> Box<dyn Transport> + Send + Sync>;
type Check = (&'static str, fn(&Make));

/// Runs the suite inside this process. `make` gives one rank's transport, which has not listened yet.
///
/// # Panics
/// With the name of the first check that fails or takes more than a minute.
#[track_caller]
pub fn check<T: Transport>(make: impl Fn() -> T + Send + Sync + 'static) {
    let make: Make = Arc::new(move || Box::new(make()));
    for &(name, check) in links::CHECKS.iter().chain(jobs::CHECKS) {
        let (make, (passed, verdict)) = (make.clone(), channel());
        std::thread::spawn(move || {
            check(&make);
            passed.send(())
        });
        match verdict.recv_timeout(DEADLINE) {
            Ok(()) => {}
            Err(RecvTimeoutError::Timeout) => panic!("the transport hangs in the check that {name}"),
            Err(RecvTimeoutError::Disconnected) => panic!("the transport fails the check that {name}"),
        }
    }
}

/// Bytes in which a shifted or swapped piece shows.
fn pattern(len: usize, seed: usize) -> Vec<u8> {
    (0..len).map(|at| (at ^ at >> 8 ^ at >> 16).wrapping_add(seed) as u8).collect()
}
