//! Which algorithm a collective uses. Every input is the same on all ranks.

use super::Call;

/// A family of algorithms. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// About log2 n rounds, by a tree or by doubling.
    Logarithmic,
    /// Through one rank: two rounds, which is what counts when ranks share cores.
    Star,
    /// Each rank takes a share of the data, and talks to every other.
    Shared,
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Barrier,
    Broadcast,
    AllGather,
    Reduce,
}

impl Call {
    /// `bytes` is what each rank brings, or 0 where the ranks may differ in that.
    #[inline(always)]
    pub(super) fn select(&self, job: Job, bytes: usize) -> Algorithm {
        use Algorithm::{Logarithmic, Shared, Star};
        const KIB: usize = 1 << 10;
        let (size, crowded) = (self.place().1, self.on.engine.crowded);
        // One rank that talks to very many would be slower than the rounds it saves.
        let small = if crowded && (3..=64).contains(&size) { Star } else { Logarithmic };
        self.on.forced.unwrap_or(match job {
            Job::Broadcast if !crowded && size > 4 && bytes >= 128 * KIB * size => Shared,
            Job::AllGather if size <= 4 || bytes >= 4 * KIB => Shared,
            Job::Reduce if bytes >= 4 * KIB * size => Shared,
            _ => small,
        })
    }
}
