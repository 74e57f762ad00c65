//! Where a message keeps an encoded value.

use super::Encoding;
use crate::transport::{Block, Heap};
use std::io;
use std::ops::Deref;

pub(crate) enum Stored {
    Private(Encoding),
    Shared(Box<dyn Block>),
}

impl Default for Stored {
    #[inline]
    fn default() -> Self {
        Self::Private(Encoding::new())
    }
}

impl From<Encoding> for Stored {
    #[inline]
    fn from(bytes: Encoding) -> Self {
        Self::Private(bytes)
    }
}

impl Deref for Stored {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Private(bytes) => bytes,
            Self::Shared(block) => block.bytes(),
        }
    }
}

impl Stored {
    pub fn into_private(self) -> Encoding {
        match self {
            Self::Private(bytes) => bytes,
            Self::Shared(block) => Encoding::from(block.bytes()),
        }
    }

    /// Its block, for one more reader.
    #[inline]
    pub fn share(&self) -> Option<Box<dyn Block>> {
        if let Self::Shared(block) = self { block.share() } else { None }
    }
}

/// Bytes that grow in the shared heap while that has room, and else in private memory.
pub(super) struct Growing<'a> {
    heap: Option<&'a dyn Heap>,
    block: Option<Box<dyn Block>>,
    private: Vec<u8>,
}

impl<'a> Growing<'a> {
    /// Room beyond the first write, for the few fields that mostly follow an array.
    const SPARE_BYTES: usize = 256;

    #[inline]
    pub fn new(heap: Option<&'a dyn Heap>) -> Self {
        Self { heap, block: None, private: Vec::new() }
    }

    #[inline]
    pub fn ending_in(mut self, tail: Encoding) -> Stored {
        if self.block.is_none() && self.private.is_empty() {
            return Stored::Private(tail);
        }
        self.append([&tail[..]].into_iter());
        self.block.map_or_else(|| Stored::Private(Encoding::from(self.private)), Stored::Shared)
    }

    fn append<'b>(&mut self, pieces: impl Iterator<Item = &'b [u8]> + Clone) -> usize {
        let more = pieces.clone().map(<[u8]>::len).sum();
        let mut at = self.block.as_ref().map_or(0, |block| block.bytes().len());
        if !self.block.as_mut().is_some_and(|block| block.grow(at + more)) {
            let old = self.block.take();
            let old = old.as_ref().map_or(&[][..], |old| old.bytes());
            self.block = self.heap.and_then(|heap| heap.allocate(at + more));
            if let Some(block) = &mut self.block {
                block.bytes_mut()[..at].copy_from_slice(old);
            } else {
                self.heap = None;
                self.private.reserve(at + more + if self.private.is_empty() { Self::SPARE_BYTES } else { 0 });
                crate::raw::expect_growth(self.private.as_ptr(), self.private.capacity());
                self.private.extend_from_slice(old);
            }
        }
        for piece in pieces {
            match &mut self.block {
                Some(block) => crate::raw::copy(&mut block.bytes_mut()[at..][..piece.len()], piece),
                None => self.private.extend_from_slice(piece),
            }
            at += piece.len();
        }
        more
    }
}

impl io::Write for Growing<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[io::IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, pieces: &[io::IoSlice<'_>]) -> io::Result<usize> {
        Ok(self.append(pieces.iter().map(|piece| &**piece)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
