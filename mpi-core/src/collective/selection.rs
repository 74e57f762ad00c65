//! Which algorithm a collective uses. Every input is the same on all ranks.

use super::Call;
use super::algorithms::relay::Flow;
use super::board::LONGEST_POST;

/// A family of algorithms. All give the same bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Algorithm {
    /// About log2 n rounds, by a tree or by doubling.
    Logarithmic,
    /// Through one rank: two rounds, and few links.
    Star,
    /// All tell all: one round, which is what counts when a few ranks share cores.
    Direct,
    /// Each rank takes a share of the data, and talks to every other.
    Shared,
    /// Shares that halve from round to round: about twice the data, over log2 n links.
    Halving,
    /// One rank of each host speaks for it, so that data crosses the network once for each host.
    ByHost,
}

#[derive(Clone, Copy)]
pub(super) enum Job {
    Barrier,
    Broadcast,
    AllGather,
    Reduce,
    ReduceToRoot,
    Scan,
}

const KIB: usize = 1 << 10;
/// Each rank that is told costs about a tenth of a switch between processes.
const MOST_FOR_DIRECT: usize = 12;
/// One rank that talks to more would be slower than the rounds it saves. It also bounds the number of
/// other ranks' heaps that a rank maps.
pub(super) const MOST_FOR_STAR: usize = 64;
/// Below this a copy through a link is faster than a shared block.
pub(super) const SMALLEST_BLOCK: usize = 8 * KIB;
/// From here on, sending the data log2 n times costs more than twice the rounds.
pub(super) const SMALLEST_HALVED: usize = 64 * KIB;
/// With fewer ranks a tree sends the data little more than twice.
const FEWEST_FOR_HALVING: usize = 16;
/// From here on, relaying an all-to-all more than halves its messages.
const FEWEST_FOR_RELAY: usize = 8;
/// The most that one leader should be sent of a reduction, in copies from its own ranks and from each
/// run of ranks elsewhere.
const MOST_FOR_LEADER: usize = 256 * KIB;

/// Up to this the copies of all ranks take less time than a second round of their turns on shared cores.
fn longest_told_to_all(ranks: usize) -> usize {
    (96 * KIB / (ranks * (ranks - 1))).max(2 * KIB)
}

impl Call {
    /// `bytes` is what each rank brings, or 0 where the ranks may differ in that.
    #[inline(always)]
    pub(super) fn select(&self, job: Job, bytes: usize) -> Algorithm {
        use Algorithm::{ByHost, Direct, Halving, Logarithmic, Shared, Star};
        let (size, layout) = (self.place().1, &self.on.layout);
        match self.on.forced {
            Some(ByHost) if layout.hosts.is_none() => {}
            Some(forced) => return forced,
            None => {}
        }
        if matches!(job, Job::Scan) {
            let fans_out =
                size <= 4 || size <= MOST_FOR_STAR && (layout.crowded || self.has_blocks_for(bytes));
            return if fans_out { Direct } else { Logarithmic };
        }
        let is_reduction = matches!(job, Job::Reduce | Job::ReduceToRoot);
        let counts_messages = self.counts_messages();
        let smallest_share =
            if counts_messages || size == 2 && !layout.shares_memory { 64 * KIB } else { SMALLEST_BLOCK };
        let is_large_reduction = is_reduction && bytes >= smallest_share * size;
        let is_wide = size > MOST_FOR_STAR;
        if let Some(hosts) = &layout.hosts {
            if is_wide && is_reduction {
                let copies = size / hosts.ranks.len() + hosts.borders;
                let is_large = bytes >= SMALLEST_HALVED || bytes * copies >= MOST_FOR_LEADER;
                return if is_large { Halving } else { ByHost };
            }
            // By shares each rank sends the data twice. By host each leader sends it once in each round
            // for each run of ranks that it speaks for.
            let load = (hosts.borders + 1) * (hosts.ranks.len().ilog2() as usize + 1);
            return if is_large_reduction && load > size { Shared } else { ByHost };
        }
        let may_halve = bytes >= SMALLEST_HALVED && size >= FEWEST_FOR_HALVING;
        match job {
            Job::Reduce | Job::ReduceToRoot | Job::Broadcast if is_wide && may_halve => Halving,
            _ if is_wide => Logarithmic,
            _ if is_large_reduction => Shared,
            Job::Broadcast if size > 2 && self.has_blocks_for(bytes) => Star,
            Job::Broadcast if !layout.crowded && size > 4 && bytes >= 128 * KIB * size => Shared,
            Job::Reduce | Job::ReduceToRoot | Job::Broadcast if !layout.crowded && may_halve => Halving,
            Job::AllGather if size <= 4 || bytes >= if layout.crowded { 32 * KIB } else { 4 * KIB } => Direct,
            _ if !layout.crowded || size <= 2 => Logarithmic,
            Job::ReduceToRoot => Direct,
            _ if size <= MOST_FOR_DIRECT && bytes <= longest_told_to_all(size) && !counts_messages => Direct,
            _ => Star,
        }
    }

    /// Where a message takes system calls and the cores are few, it is messages that cost, and not rounds.
    #[inline(always)]
    fn counts_messages(&self) -> bool {
        self.on.layout.crowded && !self.on.layout.shares_memory
    }

    /// Whether a reduce-scatter of so many bytes in all is an all-reduce: twice the data, in far fewer messages.
    pub(super) fn scatters_by_all_reduce(&self, bytes: usize) -> bool {
        self.is_wide()
            || self.on.forced.is_none() && self.counts_messages() && self.place().1 > 3 && bytes <= 32 * KIB
    }

    /// Whether there are too many ranks for one to talk to all, or a family for that case is forced.
    #[inline(always)]
    pub(super) fn is_wide(&self) -> bool {
        match self.on.forced {
            None => self.place().1 > MOST_FOR_STAR,
            Some(forced) => !matches!(forced, Algorithm::Star | Algorithm::Direct | Algorithm::Shared),
        }
    }

    /// Whether pieces of this length, or with 0 of any, are relayed and do not go straight.
    #[inline(always)]
    pub(super) fn relays(&self, flow: Flow, bytes: usize) -> bool {
        let is_small = bytes <= flow.largest_relayed();
        let saves_messages =
            matches!(flow, Flow::AllToAll) && bytes > 0 && self.place().1 >= FEWEST_FOR_RELAY;
        match self.on.forced {
            None => is_small && (self.is_wide() || saves_messages && self.counts_messages()),
            Some(_) => self.is_wide(),
        }
    }

    /// Whether pieces that go straight, and may be this long, are put in shared blocks. Between two ranks a
    /// ring is faster, since both copy at once.
    #[inline(always)]
    pub(super) fn swaps_blocks(&self, bytes: usize) -> bool {
        !self.has_one_other() && self.has_blocks_for(bytes)
    }

    /// Whether so many bytes from each rank go on the board.
    #[inline(always)]
    pub(super) fn posts(&self, bytes: usize) -> bool {
        bytes <= LONGEST_POST
    }

    /// The same bound for a reduction, in which every rank combines all that is posted.
    #[inline(always)]
    pub(super) fn longest_posted_term(&self) -> usize {
        LONGEST_POST.min(16 * KIB / self.place().1)
    }

    /// Whether to put a piece of this length in a shared block.
    #[inline(always)]
    pub(super) fn has_blocks_for(&self, bytes: usize) -> bool {
        bytes >= SMALLEST_BLOCK && self.on.layout.shares_memory && self.place().1 <= MOST_FOR_STAR
    }
}
