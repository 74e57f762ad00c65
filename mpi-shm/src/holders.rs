//! The count of a block's holders. While there are several, all of them only read.

use mpi_core::sync::atomic::{AtomicU64, Ordering};

/// Those beyond the first, so that fresh memory is a block with one.
#[derive(Default)]
#[repr(transparent)]
pub(crate) struct Holders(AtomicU64);

impl Holders {
    /// Only a holder may add another.
    pub fn add(&self) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }

    #[inline]
    pub fn is_one(&self) -> bool {
        self.0.load(Ordering::Acquire) == 0 // [last reader]
    }

    /// Returns true for the last holder, which has to free the block.
    pub fn leave(&self) -> bool {
        // Release, and Acquire: [last reader].
        self.0.try_update(Ordering::Release, Ordering::Acquire, |others| others.checked_sub(1)).is_err()
    }
}
