//! A communicator as the engine sees it: an id, and which peer each rank is.

use crate::engine::{Engine, PeerId};
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

pub(crate) struct Channel {
    pub engine: Arc<Engine>,
    /// The id that keeps this communicator's messages apart from all others.
    pub context: u64,
    rank: usize,
    size: usize,
    collectives: AtomicU32,
}

impl Channel {
    pub fn world(engine: Arc<Engine>) -> Self {
        let seat = engine.bootstrap.seat();
        let (context, rank, size) = (seat.credentials.me.job(), seat.rank(), seat.size);
        Self { engine, context, rank, size, collectives: AtomicU32::new(0) }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether some ranks share a core.
    #[inline(always)]
    pub fn is_crowded(&self) -> bool {
        self.engine.crowded
    }

    #[inline(always)]
    pub fn find_peer(&self, rank: usize) -> Option<PeerId> {
        (rank < self.size).then_some(rank as PeerId)
    }

    #[inline]
    pub fn peer(&self, rank: usize) -> Result<PeerId> {
        self.find_peer(rank).ok_or_else(|| {
            let text = format!("there is no rank {rank} in a communicator of {}", self.size);
            Error::about(rank, ErrorKind::InvalidArgument, text)
        })
    }

    #[inline(always)]
    pub fn rank_of(&self, peer: PeerId) -> usize {
        peer as usize
    }

    /// All members, starting after this rank, so that ranks do not all turn to the same one first.
    pub fn peers_from_next(&self) -> impl Iterator<Item = PeerId> {
        (self.rank + 1..self.size).chain(0..=self.rank).filter_map(|rank| self.find_peer(rank))
    }

    /// The sequence number of a new collective.
    #[inline]
    pub fn next_collective(&self) -> u32 {
        self.collectives.fetch_add(1, Ordering::Relaxed)
    }
}
