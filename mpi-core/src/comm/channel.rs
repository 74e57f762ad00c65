//! A communicator as the engine sees it: an id, and which peer each rank is.

use super::{Group, Layout};
use crate::collective::{Algorithm, History};
use crate::engine::{Engine, PeerId};
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;

/// What all views of one communicator have in common.
pub(crate) struct Membership {
    engine: Arc<Engine>,
    /// The id that keeps this communicator's messages apart from all others.
    pub context: u64,
    pub members: Group,
    pub history: History,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.engine.with(|state| state.unregister(self.context));
    }
}

/// A view of a communicator, in which ranks count all its members or a part of them.
pub(crate) struct Channel {
    pub engine: Arc<Engine>,
    pub context: u64,
    rank: usize,
    pub group: Group,
    pub layout: Layout,
    /// Overrides the selection table. It is the same on all ranks.
    pub forced: Option<Algorithm>,
    pub membership: Arc<Membership>,
}

impl Channel {
    pub fn new(engine: Arc<Engine>, context: u64, group: Group, forced: Option<Algorithm>) -> Arc<Self> {
        let membership =
            Arc::new(Membership { engine, context, members: group.clone(), history: History::default() });
        membership.engine.with(|state| state.register(&membership));
        Self::view(&membership, group, forced)
    }

    /// This rank has to be in `group`.
    pub fn view(membership: &Arc<Membership>, group: Group, forced: Option<Algorithm>) -> Arc<Self> {
        let engine = membership.engine.clone();
        let rank = group.rank_of(engine.bootstrap.seat().rank()).expect("a rank is in its own communicator");
        let layout = Layout::of(&engine, membership, &group, rank);
        let (context, membership) = (membership.context, membership.clone());
        Arc::new(Self { engine, context, rank, group, layout, forced, membership })
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    #[inline(always)]
    pub fn find_peer(&self, rank: usize) -> Option<PeerId> {
        self.group.world_rank(rank).map(|peer| peer as PeerId)
    }

    #[inline]
    pub fn peer(&self, rank: usize) -> Result<PeerId> {
        self.find_peer(rank).ok_or_else(|| {
            let text = format!("there is no rank {rank} in a communicator of {}", self.size());
            Error::new(ErrorKind::InvalidArgument, text)
        })
    }

    /// Only a member knows the context, so only a member can have sent a message with it.
    #[inline(always)]
    pub fn rank_of(&self, peer: PeerId) -> usize {
        self.group.rank_of(peer as usize).unwrap_or(usize::MAX)
    }

    /// All members, starting after this rank, so that ranks do not all turn to the same one first.
    pub fn peers_from_next(&self) -> impl Iterator<Item = PeerId> {
        (self.rank + 1..self.size()).chain(0..=self.rank).filter_map(|rank| self.find_peer(rank))
    }
}
