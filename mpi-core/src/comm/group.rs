//! Ordered sets of processes.

use crate::engine::{Contact, PeerId};
use crate::{Error, ErrorKind, Result};
use std::sync::Arc;

/// An ordered set of processes. Making one involves no other rank; [`Comm::create`] turns it into a
/// communicator.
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
    peers: Vec<PeerId>,
    /// Pairs of peer and rank, sorted.
    ranks: Vec<(PeerId, u32)>,
    /// Of the members from other jobs, sorted by peer.
    contacts: Vec<Arc<Contact>>,
}

impl Group {
    pub(crate) fn world(size: usize) -> Self {
        Self { size, table: None }
    }

    pub(crate) fn of(members: impl Iterator<Item = (PeerId, Option<Arc<Contact>>)>) -> Self {
        let mut contacts = Vec::new();
        let peers = Vec::from_iter(members.map(|(peer, contact)| {
            contacts.extend(contact);
            peer
        }));
        let mut ranks = Vec::from_iter(peers.iter().copied().zip(0..));
        ranks.sort_unstable();
        contacts.sort_unstable_by_key(|contact| contact.peer);
        Self { size: ranks.len(), table: Some(Arc::new(Table { peers, ranks, contacts })) }
    }

    /// The members at those of `ranks` that it has.
    pub(crate) fn pick(&self, ranks: impl Iterator<Item = usize>) -> Self {
        Self::of(ranks.filter_map(|rank| self.peer(rank)).map(|peer| self.member(peer)))
    }

    fn member(&self, peer: PeerId) -> (PeerId, Option<Arc<Contact>>) {
        (peer, self.contact(peer).cloned())
    }

    fn members(&self) -> impl Iterator<Item = (PeerId, Option<Arc<Contact>>)> {
        self.peers().map(|peer| self.member(peer))
    }

    #[inline(always)]
    pub(crate) fn peer(&self, rank: usize) -> Option<PeerId> {
        match &self.table {
            None => (rank < self.size).then_some(rank as PeerId),
            Some(table) => table.peers.get(rank).copied(),
        }
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = PeerId> {
        (0..self.size).filter_map(|rank| self.peer(rank))
    }

    #[inline(always)]
    pub(crate) fn rank_of_peer(&self, peer: PeerId) -> Option<usize> {
        let Some(table) = &self.table else { return Some(peer as usize).filter(|&rank| rank < self.size) };
        let at = table.ranks.binary_search_by_key(&peer, |&(peer, _)| peer).ok()?;
        Some(table.ranks[at].1 as usize)
    }

    pub(crate) fn contacts(&self) -> &[Arc<Contact>] {
        self.table.as_ref().map_or(&[], |table| &table.contacts)
    }

    #[inline]
    pub(crate) fn contact(&self, peer: PeerId) -> Option<&Arc<Contact>> {
        self.contacts()
            .binary_search_by_key(&peer, |contact| contact.peer)
            .ok()
            .map(|at| &self.contacts()[at])
    }

    /// The number of members.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The world rank of the member at `rank`. A process of another job has none.
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        self.peer(rank).filter(|&peer| self.contact(peer).is_none()).map(|peer| peer as usize)
    }

    /// The rank in this group of the process at `world_rank`.
    pub fn rank_of(&self, world_rank: usize) -> Option<usize> {
        self.rank_of_peer(world_rank.try_into().ok().filter(|&peer| self.contact(peer).is_none())?)
    }

    /// The world ranks of the members that have one, in order.
    pub fn world_ranks(&self) -> impl Iterator<Item = usize> {
        (0..self.size).filter_map(|rank| self.world_rank(rank))
    }

    /// The rank that the member at `rank` has in `other`.
    pub fn translate(&self, rank: usize, other: &Self) -> Option<usize> {
        other.rank_of_peer(self.peer(rank)?)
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
        Self::of(self.members().chain(other.difference(self).members()))
    }

    /// This group's members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        Self::of(self.members().filter(|&(peer, _)| other.rank_of_peer(peer).is_some()))
    }

    /// This group's members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        Self::of(self.members().filter(|&(peer, _)| other.rank_of_peer(peer).is_none()))
    }
}

/// The same members in the same order.
impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        self.peers().eq(other.peers())
    }
}

impl Eq for Group {}
