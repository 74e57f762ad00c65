//! A communicator as the engine sees it: an id, and which peer each rank is.

use super::{Group, Layout, Membership, Purpose};
use crate::collective::{Algorithm, Board};
use crate::engine::{Engine, PeerId};
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;

/// A view of a communicator, in which ranks count all its members or a part of them.
pub(crate) struct Channel {
    pub engine: Arc<Engine>,
    pub context: u64,
    rank: usize,
    pub group: Group,
    /// For a view of an intercommunicator's other group: the size of this rank's own, in which `rank` counts.
    pub own_size: Option<usize>,
    /// The bits of the standing that stop its operations.
    heeds: u8,
    pub layout: Layout,
    /// Overrides the selection table. It is the same on all ranks.
    pub forced: Option<Algorithm>,
    pub membership: Arc<Membership>,
    pub board: Option<Board>,
}

impl Channel {
    pub fn new(engine: Arc<Engine>, context: u64, group: Group, forced: Option<Algorithm>) -> Arc<Self> {
        Self::view(&Membership::new(engine, context, group.clone()), group, forced)
    }

    /// This rank has to be in `group`.
    pub fn view(membership: &Arc<Membership>, group: Group, forced: Option<Algorithm>) -> Arc<Self> {
        let engine = membership.engine.clone();
        let rank = group.rank_of_peer(engine.me()).expect("a rank is in its own communicator");
        let layout = Layout::of(&engine, membership, &group, rank);
        let (context, membership) = (membership.context, membership.clone());
        let board = (forced.is_none() && layout.suits_board(group.size())).then(Board::default);
        Arc::new(Self {
            engine,
            context,
            rank,
            group,
            own_size: None,
            heeds: !0,
            layout,
            forced,
            membership,
            board,
        })
    }

    /// A view of `remote`, from this one of the local group.
    pub fn facing(&self, remote: Group) -> Arc<Self> {
        Arc::new(Self { group: remote, own_size: Some(self.size()), ..self.plain_copy() })
    }

    /// The same ranks, in another of the communicator's contexts.
    pub fn for_purpose(&self, purpose: Purpose) -> Arc<Self> {
        let heeds = purpose.heeds();
        Arc::new(Self { context: purpose.context(self.membership.context), heeds, ..self.plain_copy() })
    }

    fn plain_copy(&self) -> Self {
        let (engine, group, membership) = (self.engine.clone(), self.group.clone(), self.membership.clone());
        Self { engine, group, membership, layout: Layout::default(), board: None, ..*self }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks can be addressed.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// How many of them are other processes.
    #[inline(always)]
    pub fn others(&self) -> usize {
        self.size() - usize::from(self.own_size.is_none())
    }

    /// 0, or bits that say why its operations fail.
    #[inline(always)]
    pub fn standing(&self) -> u8 {
        self.membership.standing() & self.heeds
    }

    #[inline(always)]
    pub fn find_peer(&self, rank: usize) -> Option<PeerId> {
        self.group.peer(rank)
    }

    #[inline]
    pub fn peer(&self, rank: usize) -> Result<PeerId> {
        self.find_peer(rank).ok_or_else(|| {
            let whole = if self.own_size.is_some() { "remote group" } else { "communicator" };
            Error::new(
                ErrorKind::InvalidArgument,
                format!("there is no rank {rank} in a {whole} of {}", self.size()),
            )
        })
    }

    /// Only a member knows the context, so only a member can have sent a message with it.
    #[inline(always)]
    pub fn rank_of(&self, peer: PeerId) -> usize {
        self.group.rank_of_peer(peer).unwrap_or(usize::MAX)
    }

    /// All members, starting after this rank, so that ranks do not all turn to the same one first.
    pub fn peers_from_next(&self) -> impl Iterator<Item = PeerId> {
        (self.rank + 1..self.size()).chain(0..=self.rank).filter_map(|rank| self.find_peer(rank))
    }
}
