//! Ordered sets of processes.

use crate::{Error, ErrorKind, Result};
use std::sync::Arc;

/// An ordered set of the job's processes. Making one involves no other rank; [`Comm::create`] turns
/// it into a communicator.
///
/// [`Comm::create`]: crate::Comm::create
#[derive(Clone, Debug)]
pub struct Group {
    size: usize,
    /// `None` for the first `size` ranks of the world, in order.
    table: Option<Arc<Table>>,
}

#[derive(Debug)]
struct Table {
    world_ranks: Vec<u32>,
    /// Pairs of world rank and rank, sorted.
    ranks: Vec<(u32, u32)>,
}

impl Group {
    pub(crate) fn world(size: usize) -> Self {
        Self { size, table: None }
    }

    pub(crate) fn of(world_ranks: impl Iterator<Item = usize>) -> Self {
        let world_ranks: Vec<u32> = world_ranks.map(|rank| rank as u32).collect();
        let mut ranks: Vec<_> = world_ranks.iter().copied().zip(0..).collect();
        ranks.sort_unstable();
        Self { size: ranks.len(), table: Some(Arc::new(Table { world_ranks, ranks })) }
    }

    /// The members at those of `ranks` that it has.
    pub(crate) fn pick(&self, ranks: impl Iterator<Item = usize>) -> Self {
        Self::of(ranks.filter_map(|rank| self.world_rank(rank)))
    }

    /// The number of members.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The world rank of the member at `rank`.
    #[inline(always)]
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        match &self.table {
            None => (rank < self.size).then_some(rank),
            Some(table) => table.world_ranks.get(rank).map(|&world_rank| world_rank as usize),
        }
    }

    /// The rank in this group of the process at `world_rank`.
    #[inline(always)]
    pub fn rank_of(&self, world_rank: usize) -> Option<usize> {
        let Some(table) = &self.table else { return (world_rank < self.size).then_some(world_rank) };
        let at = table.ranks.binary_search_by_key(&world_rank, |&(key, _)| key as usize).ok()?;
        Some(table.ranks[at].1 as usize)
    }

    /// The members' world ranks, in order.
    pub fn world_ranks(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter_map(|rank| self.world_rank(rank))
    }

    /// The members at `ranks`, in that order.
    pub fn include(&self, ranks: &[usize]) -> Result<Self> {
        let chosen = self.pick(ranks.iter().copied());
        let repeats =
            chosen.table.as_ref().is_some_and(|table| table.ranks.windows(2).any(|two| two[0].0 == two[1].0));
        if repeats || chosen.size < ranks.len() {
            let text = format!("{ranks:?} are not distinct ranks of a group of {}", self.size);
            return Err(Error::new(ErrorKind::InvalidArgument, text));
        }
        Ok(chosen)
    }

    /// All members but those at `ranks`.
    pub fn exclude(&self, ranks: &[usize]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// This group's members, and then those that only `other` has.
    pub fn union(&self, other: &Self) -> Self {
        Self::of(self.world_ranks().chain(other.difference(self).world_ranks()))
    }

    /// This group's members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::of(self.world_ranks().filter(|&member| other.rank_of(member).is_some()))
    }

    /// This group's members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        Self::of(self.world_ranks().filter(|&member| other.rank_of(member).is_none()))
    }
}

/// The same members in the same order.
impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.world_ranks().eq(other.world_ranks())
    }
}

impl Eq for Group {}
