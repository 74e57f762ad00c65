//! MPI's matching: the earliest message for a receive, and the earliest receive for a message.
//!
//! Both queues are hashed lazily. A search first looks up what is hashed, then walks the rest in
//! order and hashes what it passes over. So traffic that is received in order never hashes, and
//! no entry is passed over twice.

mod chain;
mod index;
mod posted;
mod unexpected;

pub(crate) use posted::Posted;
pub(crate) use unexpected::Unexpected;

use super::PeerId;

/// What a message is matched by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Envelope {
    pub context: u64,
    pub peer: PeerId,
    pub tag: u32,
}

/// Which parts of an envelope a pattern ignores: a number below `SHAPES`.
type Shape = u8;
const ANY_PEER: Shape = 1;
const ANY_TAG: Shape = 2;
const SHAPES: Shape = 4;

/// What a receive asks for. The ignored parts of `fixed` are zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Pattern {
    fixed: Envelope,
    shape: Shape,
}

impl Envelope {
    /// The one pattern of this shape that the envelope fits.
    #[inline(always)]
    fn seen_as(self, shape: Shape) -> Pattern {
        let keep = |part: Shape| u32::from(shape & part != 0).wrapping_sub(1);
        Pattern {
            fixed: Self { peer: self.peer & keep(ANY_PEER), tag: self.tag & keep(ANY_TAG), ..self },
            shape,
        }
    }
}

impl Pattern {
    #[inline(always)]
    pub fn new(context: u64, peer: Option<PeerId>, tag: Option<u32>) -> Self {
        Self {
            fixed: Envelope { context, peer: peer.unwrap_or(0), tag: tag.unwrap_or(0) },
            shape: if peer.is_none() { ANY_PEER } else { 0 } | if tag.is_none() { ANY_TAG } else { 0 },
        }
    }

    pub fn context(&self) -> u64 {
        self.fixed.context
    }

    #[inline(always)]
    pub fn peer(&self) -> Option<PeerId> {
        (self.shape & ANY_PEER == 0).then_some(self.fixed.peer)
    }

    #[inline(always)]
    pub fn fits(&self, envelope: &Envelope) -> bool {
        self.fixed.context == envelope.context
            && (self.fixed.tag == envelope.tag || self.shape & ANY_TAG != 0)
            && (self.fixed.peer == envelope.peer || self.shape & ANY_PEER != 0)
    }

    /// The pattern's place among `buckets`, a power of two. Tags that differ only in their low bits
    /// keep their distance, so they neither collide nor scatter.
    #[inline(always)]
    fn bucket(&self, buckets: usize) -> usize {
        let (Envelope { context, peer, tag }, mask) = (self.fixed, buckets as u64 - 1);
        let rest = (u64::from(peer) << 32 | u64::from(tag) & !mask) ^ context;
        let product = u128::from(rest) * 0x9e37_79b9_7f4a_7c15;
        let start = ((product >> 64) as u64 ^ product as u64).rotate_right(24);
        (start.wrapping_add(tag.into()) & mask) as usize
    }
}
