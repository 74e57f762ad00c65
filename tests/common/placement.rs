//! Jobs in one process whose ranks claim to be on several hosts.

use anyhow::Result;
use async_mpi::transport::MemoryTransport;
use async_mpi::{Comm, Universe};
use futures::TryStreamExt;
use futures::stream::FuturesUnordered;

#[derive(Clone, Copy, Debug)]
#[allow(unused, reason = "not every test file needs each")]
pub enum Placement {
    OneHost,
    /// So many consecutive ranks on each host.
    Blocks(usize),
    /// Over so many hosts.
    RoundRobin(usize),
    /// Hosts of 1, 3, 5 and so on consecutive ranks.
    Uneven,
    /// Over so many hosts, with the job's size as the seed.
    Random(usize),
}

impl Placement {
    pub fn host_of(self, rank: usize, size: usize) -> usize {
        match self {
            Self::OneHost => 0,
            Self::Blocks(ranks) => rank / ranks,
            Self::RoundRobin(hosts) => rank % hosts,
            Self::Uneven => rank.isqrt(),
            Self::Random(hosts) => {
                let seed = (size as u64 * 1000 + rank as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                ((seed ^ seed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 40) as usize % hosts
            }
        }
    }
}

/// Runs `rank` on every rank of a job, in this one task. The ranks are told that they have cores enough,
/// since yielding the core would not let the next of them run.
pub async fn on_ranks(
    size: usize,
    placement: Placement,
    rank: impl AsyncFn(Comm) -> Result<()>,
) -> Result<()> {
    let transport = MemoryTransport::default();
    let universes = Universe::local_on_cores(size, size, |rank| {
        Universe::builder().transport(transport.clone()).host(placement.host_of(rank, size).to_string())
    })?;
    FuturesUnordered::from_iter(universes.iter().map(|universe| rank(universe.world()))).try_collect().await
}
