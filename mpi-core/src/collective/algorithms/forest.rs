//! The parts of the reduction tree that a rank has evaluated so far.

use super::Call;
use super::operand::{Operand, Side};
use crate::Result;
use crate::codec::{Encoding, decode, encode};
use bytes::Bytes;
use smallvec::SmallVec;
use std::ops::Range;

/// Subtrees in rank order, each with the ranks that it covers. No two are siblings.
#[derive(Default)]
pub struct Forest(SmallVec<(Range<usize>, Encoding), 5>);

impl Forest {
    /// Adds a subtree to the right of all others, and joins it with its siblings in `operand`. So the
    /// operand holds the result once all ranks are in.
    #[inline]
    pub fn add(
        &mut self,
        call: &Call,
        operand: &mut dyn Operand,
        mut ranks: Range<usize>,
        bytes: &[u8],
    ) -> Result<()> {
        let (size, start) = (call.place().1, ranks.start);
        while let Some((left, sibling)) = self.0.last().filter(|(left, _)| are_siblings(left, &ranks, size)) {
            if ranks.start == start {
                operand.replace(call, bytes)?;
            }
            operand.absorb(call, sibling, Side::Left)?;
            ranks.start = left.start;
            self.0.truncate(self.0.len() - 1);
        }
        if ranks.len() < size {
            let bytes = if ranks.start == start { bytes } else { operand.bytes()? };
            self.0.push((ranks, Encoding::from(bytes)));
        }
        Ok(())
    }

    pub fn encode(self) -> Result<Encoding> {
        let plain = |(ranks, bytes): (Range<usize>, Encoding)| {
            (ranks.start, ranks.end, Bytes::from(bytes.into_vec()))
        };
        encode(&Vec::from_iter(self.0.into_iter().map(plain)))
    }

    /// Takes in an encoded forest of other ranks.
    pub fn merge(&mut self, call: &Call, operand: &mut dyn Operand, theirs: &[u8]) -> Result<()> {
        let theirs: Vec<(usize, usize, Bytes)> = decode(theirs).unwrap_or_default();
        call.require(!theirs.is_empty(), || "got a damaged part of a reduction".into())?;
        let mut all = std::mem::take(&mut self.0);
        all.extend(theirs.into_iter().map(|(start, end, bytes)| (start..end, Vec::from(bytes).into())));
        all.sort_by_key(|(ranks, _)| ranks.start);
        all.into_iter().try_for_each(|(ranks, bytes)| self.add(call, operand, ranks, &bytes))
    }
}

#[inline]
fn are_siblings(left: &Range<usize>, right: &Range<usize>, size: usize) -> bool {
    let half = left.len();
    left.end == right.start && left.start & half == 0 && right.end == size.min(left.end + half)
}
