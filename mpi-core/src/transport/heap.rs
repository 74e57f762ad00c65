//! Memory that a transport can hand from rank to rank.

use crate::sync::atomic::AtomicU64;
use std::any::Any;

/// What a link sends in place of a block's contents. Its meaning is the transport's.
pub type BlockHandle = [u64; 3];

/// Where [`Buffer`](crate::Buffer)s come from.
pub trait Heap: Send + Sync + 'static {
    /// A block of `len` initialised bytes, or `None` if there is no room.
    fn allocate(&self, len: usize) -> Option<Box<dyn Block>>;
}

impl dyn Heap {
    #[inline]
    pub(crate) fn copy_of(&self, bytes: &[u8]) -> Option<Box<dyn Block>> {
        let mut block = self.allocate(bytes.len())?;
        crate::raw::copy(block.bytes_mut(), bytes);
        Some(block)
    }
}

/// Memory that is freed when its last holder drops it.
pub trait Block: Any + Send + Sync {
    /// The contents.
    fn bytes(&self) -> &[u8];

    /// The contents.
    fn bytes_mut(&mut self) -> &mut [u8];

    /// Lengthens it in place, with initialised bytes, or returns false.
    fn grow(&mut self, _len: usize) -> bool {
        false
    }

    /// The same memory for one more holder, if this heap can do that. Nobody may write to it until all
    /// other holders have dropped theirs.
    fn share(&self) -> Option<Box<dyn Block>> {
        None
    }

    /// The contents as words that all holders may write, or none if this heap cannot offer that.
    ///
    /// # Safety
    /// No holder may use [`bytes`](Self::bytes) or [`bytes_mut`](Self::bytes_mut) once one has written a word.
    #[allow(unsafe_code)]
    unsafe fn words(&self) -> &[AtomicU64] {
        &[]
    }

    /// Lets go without freeing, because a peer now holds the block.
    fn give_away(self: Box<Self>);
}
