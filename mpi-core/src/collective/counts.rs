//! How a slice is divided among the ranks.

use super::Call;
use crate::Result;
use crate::buffer::{bytes_of, bytes_of_mut};
use bytemuck::Pod;

/// How many items each rank has.
#[derive(Clone, Copy)]
pub(super) enum Counts<'a> {
    Each(usize),
    Listed(&'a [usize]),
    /// `each` units, and one more for the first `longer` ranks.
    Even {
        each: usize,
        longer: usize,
        unit: usize,
    },
}

impl<'a> Counts<'a> {
    pub fn even(units: usize, ranks: usize, unit: usize) -> Self {
        Self::Even { each: units / ranks, longer: units % ranks, unit }
    }

    /// The same in bytes, which a list keeps in `storage`.
    pub fn in_bytes(self, item_bytes: usize, storage: &'a mut Vec<usize>) -> Self {
        match self {
            Self::Each(count) => Self::Each(count * item_bytes),
            Self::Even { each, longer, unit } => Self::Even { each, longer, unit: unit * item_bytes },
            Self::Listed(counts) => {
                storage.extend(counts.iter().map(|count| count * item_bytes));
                Self::Listed(storage)
            }
        }
    }

    #[inline(always)]
    pub fn of(self, rank: usize) -> usize {
        match self {
            Self::Each(count) => count,
            Self::Listed(counts) => counts[rank],
            Self::Even { each, longer, unit } => (each + usize::from(rank < longer)) * unit,
        }
    }

    /// The items of the ranks before `rank`.
    #[inline(always)]
    pub fn before(self, rank: usize) -> usize {
        match self {
            Self::Each(count) => count * rank,
            Self::Listed(counts) => counts[..rank].iter().sum(),
            Self::Even { each, longer, unit } => (each * rank + rank.min(longer)) * unit,
        }
    }

    /// Fails unless they cover exactly `len` items.
    #[inline(always)]
    pub fn check(self, call: &Call, len: usize) -> Result<Self> {
        let size = call.place().1;
        let total = match self {
            Self::Each(count) => count.checked_mul(size),
            Self::Listed(counts) => counts
                .iter()
                .try_fold(0usize, |sum, &count| sum.checked_add(count))
                .filter(|_| counts.len() == size),
            Self::Even { .. } => Some(self.before(size)),
        };
        call.require(total == Some(len), || match self {
            Self::Listed(counts) => {
                format!("has a slice of {len} items, for {size} ranks with the counts {counts:?}")
            }
            _ => format!("has a slice of {len} items, for {size} ranks of {} each", self.of(0)),
        })?;
        Ok(self)
    }

    /// This rank's piece of `items`, and the other ranks'.
    #[inline(always)]
    pub fn pieces<'b, T: Pod>(self, call: &Call, items: &'b [T]) -> (&'b [T], Others<'a, &'b [u8]>) {
        let rank = call.place().0;
        let (before, rest) = items.split_at(self.before(rank));
        let (mine, after) = rest.split_at(self.of(rank));
        (mine, Others::new::<T>(self, call, bytes_of(before), bytes_of(after)))
    }

    #[inline(always)]
    pub fn places<'b, T: Pod>(
        self,
        call: &Call,
        items: &'b mut [T],
    ) -> (&'b mut [T], Others<'a, &'b mut [u8]>) {
        let rank = call.place().0;
        let (before, rest) = items.split_at_mut(self.before(rank));
        let (mine, after) = rest.split_at_mut(self.of(rank));
        (mine, Others::new::<T>(self, call, bytes_of_mut(before), bytes_of_mut(after)))
    }
}

/// The other ranks with their bytes, from the next rank on, so that all do not turn to the same one first.
#[derive(Clone)]
pub(super) struct Others<'a, B> {
    counts: Counts<'a>,
    item_bytes: usize,
    ranks: Ranks,
    before: B,
    after: B,
}

impl<'a, B> Others<'a, B> {
    #[inline(always)]
    fn new<T>(counts: Counts<'a>, call: &Call, before: B, after: B) -> Self {
        Self { counts, item_bytes: size_of::<T>(), ranks: call.others(), before, after }
    }

    /// The next rank, the slice that starts with its bytes, and their number.
    #[inline(always)]
    fn step(&mut self) -> Option<(usize, &mut B, usize)> {
        let rank = self.ranks.next()?;
        let rest = if rank < self.ranks.me { &mut self.before } else { &mut self.after };
        Some((rank, rest, self.counts.of(rank) * self.item_bytes))
    }
}

impl<'b> Iterator for Others<'_, &'b [u8]> {
    type Item = (usize, &'b [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.step().and_then(|(rank, rest, len)| Some((rank, rest.split_off(..len)?)))
    }
}

impl<'b> Iterator for Others<'_, &'b mut [u8]> {
    type Item = (usize, &'b mut [u8]);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.step().and_then(|(rank, rest, len)| Some((rank, rest.split_off_mut(..len)?)))
    }
}

/// The ranks after this one, and then those before it.
#[derive(Clone, Copy)]
pub(super) struct Ranks {
    last: usize,
    me: usize,
    size: usize,
}

impl Call {
    #[inline(always)]
    pub(super) fn others(&self) -> Ranks {
        let (me, size) = self.place();
        Ranks { last: me, me, size }
    }
}

impl Iterator for Ranks {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        let next = if self.last + 1 == self.size { 0 } else { self.last + 1 };
        (next != self.me).then(|| {
            self.last = next;
            next
        })
    }
}
