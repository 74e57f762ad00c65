//! The handshake that lets one side sleep without missing the other's news.
//!
//! The sleeper raises its flag and then looks for news; the other side publishes news and then looks
//! at the flag. With a `SeqCst` fence in the middle of each, at least one sees the other's write.

use mpi_core::sync::atomic::{AtomicU32, Ordering, fence};

#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Sleeper(AtomicU32);

impl Sleeper {
    /// The caller must look for news once more before it sleeps.
    pub fn lie_down(&self) {
        self.0.store(1, Ordering::Relaxed);
        fence(Ordering::SeqCst); // [sleep]
    }

    pub fn get_up(&self) {
        if self.0.load(Ordering::Relaxed) != 0 {
            self.0.store(0, Ordering::Relaxed);
        }
    }

    /// Called after publishing news. It is true once for each sleep.
    #[inline(always)]
    pub fn needs_ringing(&self) -> bool {
        fence(Ordering::SeqCst); // [sleep]
        self.0.load(Ordering::Relaxed) != 0 && self.0.swap(0, Ordering::Relaxed) != 0
    }
}
