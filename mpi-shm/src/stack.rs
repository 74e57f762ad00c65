//! How freed blocks get back to the process whose heap they are in: any process pushes, and only
//! that one takes, all at once. So a link that has been read is never stale.

use mpi_core::sync::atomic::{AtomicU64, Ordering};

/// Blocks are known by numbers other than 0, and each has a word to link it by.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct ReturnStack(AtomicU64);

impl ReturnStack {
    /// Gives up `block`, whose link word is `link`.
    pub fn push(&self, block: u64, link: &AtomicU64) {
        let mut top = self.0.load(Ordering::Relaxed);
        loop {
            link.store(top, Ordering::Relaxed);
            // Release: [return].
            match self.0.compare_exchange_weak(top, block, Ordering::Release, Ordering::Relaxed) {
                Ok(_) => return,
                Err(newer) => top = newer,
            }
        }
    }

    /// Takes every block that has been pushed.
    pub fn take_all<'a>(&self, link_of: impl Fn(u64) -> &'a AtomicU64, mut take: impl FnMut(u64)) {
        let mut block = self.0.swap(0, Ordering::Acquire); // [return]
        while block != 0 {
            let next = link_of(block).load(Ordering::Relaxed);
            take(block);
            block = next;
        }
    }
}
