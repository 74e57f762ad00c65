//! A shared block that all its holders write to.

use crate::sync::atomic::AtomicU64;
use crate::transport::Block;

/// Every holder of the block keeps it as one of these, from before the first write.
pub(crate) struct Words(Box<dyn Block>);

impl Words {
    /// `None` if the block's heap cannot offer that.
    pub fn new(block: Box<dyn Block>) -> Option<Self> {
        Some(Self(block)).filter(|words| !words.get().is_empty())
    }

    #[inline]
    pub fn get(&self) -> &[AtomicU64] {
        // SAFETY: this type never looks at the block's bytes, and the other holders have one too.
        unsafe { self.0.words() }
    }
}
