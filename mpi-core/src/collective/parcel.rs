//! Bytes for other ranks, with a copy in a shared block where that is the faster way to send them.

use super::Call;
use crate::Result;
use crate::codec::{Stored, encode_for_sharing};
use crate::engine::{Owned, Payload};
use crate::transport::Block;
use serde::Serialize;

pub(super) struct Parcel<'a> {
    bytes: &'a [u8],
    block: Option<Box<dyn Block>>,
}

impl<'a> Parcel<'a> {
    /// `block` holds the same as `bytes`.
    pub fn new(bytes: &'a [u8], block: Option<Box<dyn Block>>) -> Self {
        Self { bytes, block }
    }

    pub fn is_block(&self) -> bool {
        self.block.is_some()
    }

    /// One for each of `count` ranks, which all read the one block.
    pub fn copies(mut self, count: usize) -> impl Iterator<Item = Self> {
        (1..=count).map(move |copy| {
            let block =
                if copy == count { self.block.take() } else { self.block.as_ref().and_then(|it| it.share()) };
            Self::new(self.bytes, block)
        })
    }
}

impl<'a> From<&'a [u8]> for Parcel<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self::new(bytes, None)
    }
}

impl<'a> From<&'a Stored> for Parcel<'a> {
    #[inline]
    fn from(value: &'a Stored) -> Self {
        Self::new(value, value.share())
    }
}

impl Call {
    /// Encodes a value, with long arrays in a shared block.
    #[inline]
    pub(super) fn store<T: Serialize>(&self, value: &T) -> Result<Stored> {
        encode_for_sharing(value, self.on.engine.heap.as_deref().filter(|_| self.has_blocks_for(usize::MAX)))
    }

    pub(super) fn parcel<'a>(&self, bytes: &'a [u8]) -> Parcel<'a> {
        /// More would double a huge message's memory.
        const LARGEST: usize = 16 << 20;
        let suits = self.has_blocks_for(bytes.len()) && bytes.len() <= LARGEST;
        Parcel::new(
            bytes,
            self.on.engine.heap.as_ref().filter(|_| suits).and_then(|heap| heap.copy_of(bytes)),
        )
    }
}

impl Payload for Parcel<'_> {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self.bytes
    }

    #[inline(always)]
    fn is_shared(&self) -> bool {
        self.is_block()
    }

    fn surrender(&mut self) -> Option<Owned> {
        self.block.take().map(Owned::Block)
    }
}
