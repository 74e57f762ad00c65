//! Boxes in row-major arrays.

use serde::{Deserialize, Serialize};
use std::ops::Range;

/// A range for each dimension.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Region(pub Vec<Range<usize>>);

impl Region {
    /// `None` if it is too many to count.
    pub fn items(&self) -> Option<usize> {
        self.0.iter().try_fold(1usize, |items, range| items.checked_mul(range.len()))
    }

    pub fn lies_in(&self, shape: &[usize]) -> bool {
        self.0.len() == shape.len()
            && self.0.iter().zip(shape).all(|(range, &len)| range.start <= range.end && range.end <= len)
    }

    pub fn overlap(&self, other: &Self) -> Option<Self> {
        let common = |(a, b): (&Range<usize>, &Range<usize>)| {
            Some(a.start.max(b.start)..a.end.min(b.end)).filter(|it| !it.is_empty())
        };
        self.0.iter().zip(&other.0).map(common).collect::<Option<_>>().map(Self)
    }

    /// Its items as runs that are contiguous in both `from` and `into`, which contain it: where each starts
    /// in the two, and its length.
    pub fn runs(&self, from: &Self, into: &Self) -> impl Iterator<Item = (usize, usize, usize)> {
        let is_whole = |&dim: &usize| self.0[dim] == from.0[dim] && self.0[dim] == into.0[dim];
        let outer = (0..self.0.len()).rfind(|dim| !is_whole(dim)).unwrap_or(0);
        let count = |ranges: &[Range<usize>]| ranges.iter().map(Range::len).product::<usize>();
        let (runs, len) = (count(&self.0[..outer]), count(&self.0[outer..]));
        (0..runs).map(move |run| {
            let offset = |within: &Self| {
                let (mut rest, mut offset, mut stride) = (run, 0, 1);
                for (dim, (range, whole)) in self.0.iter().zip(&within.0).enumerate().rev() {
                    let steps = if dim < outer { range.len() } else { 1 };
                    offset += (range.start + rest % steps - whole.start) * stride;
                    (rest, stride) = (rest / steps, stride * whole.len());
                }
                offset
            };
            (offset(from), offset(into), len)
        })
    }
}
