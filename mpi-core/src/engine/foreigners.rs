//! Processes of other jobs, and for how long their links are kept.
//!
//! Each gets a number after those of the world. Every communicator that it is in is a *tie*. A rank
//! whose last tie goes sends `Release`; the other engine closes the link if it has none either, and
//! otherwise answers `Keep`. No new tie is made while that answer is due, so a link never closes under
//! a communicator. A process that comes back after that gets a new number.

use super::frame::Kind;
use super::{PeerId, State};
use crate::transport::{Key, ProcessId};
use crate::{Error, ErrorKind};
use bytes::Bytes;
use hashbrown::HashMap;
use std::fmt;
use std::sync::Arc;

/// How to reach a process of another job. Its number is not reused while anybody holds this.
#[derive(Debug)]
pub(crate) struct Contact {
    pub peer: PeerId,
    pub id: ProcessId,
    pub card: Bytes,
    /// Its job's secret, if that is not this job's.
    pub key: Option<Key>,
}

struct Foreigner {
    id: ProcessId,
    /// `None` if it has called before this rank was told of it.
    contact: Option<Arc<Contact>>,
    ties: usize,
    /// How many of the ties are at the end of a disconnect.
    leaving: usize,
    /// This rank's own call to it is not over. If that outlived the link, it could be taken for the next one.
    calling: bool,
    /// This rank's `Release` has no answer yet.
    releasing: bool,
    /// Nor has the other's.
    asked: bool,
}

pub(super) struct Foreigners {
    first: PeerId,
    slots: Vec<Option<Foreigner>>,
    current: HashMap<ProcessId, PeerId>,
    /// For each job, its members in communicators along which a failure spreads.
    by_job: HashMap<u64, usize>,
}

impl Foreigners {
    pub fn after(world_size: usize) -> Self {
        Self {
            first: world_size as PeerId,
            slots: Vec::new(),
            current: HashMap::new(),
            by_job: HashMap::new(),
        }
    }

    #[inline]
    pub fn includes(&self, peer: PeerId) -> bool {
        peer >= self.first
    }

    fn get(&self, peer: PeerId) -> Option<&Foreigner> {
        self.slots.get(peer.checked_sub(self.first)? as usize)?.as_ref()
    }

    fn get_mut(&mut self, peer: PeerId) -> Option<&mut Foreigner> {
        self.slots.get_mut(peer.checked_sub(self.first)? as usize)?.as_mut()
    }

    pub fn contact(&self, peer: PeerId) -> Option<&Contact> {
        self.get(peer)?.contact.as_deref()
    }

    pub fn is_releasing(&self, peer: PeerId) -> bool {
        self.get(peer).is_some_and(|foreigner| foreigner.releasing)
    }

    /// Whether its link is about to be released, or is being.
    pub fn is_parting(&self, peer: PeerId) -> bool {
        self.get(peer)
            .is_some_and(|foreigner| foreigner.releasing || foreigner.calling && foreigner.ties == 0)
    }

    pub fn any_job_is_tied(&self) -> bool {
        !self.by_job.is_empty()
    }

    pub fn tied_jobs(&self) -> Vec<u64> {
        self.by_job.keys().copied().collect()
    }

    pub fn is_untied(&self, peer: PeerId) -> bool {
        self.get(peer).is_some_and(|foreigner| foreigner.ties == 0)
    }

    /// Called when a link has ended.
    pub fn note_end(&mut self, peer: PeerId) {
        let Some(foreigner) = self.get_mut(peer) else { return };
        (foreigner.releasing, foreigner.asked, foreigner.calling) = (false, false, false);
        let (id, ties) = (foreigner.id, foreigner.ties);
        if ties == 0 && self.current.get(&id) == Some(&peer) {
            self.current.remove(&id);
        }
    }
}

/// A process as errors name it.
#[derive(Clone, Copy)]
pub(crate) struct Who {
    pub rank: usize,
    /// `None` for this job.
    pub job: Option<u64>,
}

impl Who {
    pub fn error(self, kind: ErrorKind, text: impl fmt::Display) -> Error {
        Error::about(self.rank, kind, text)
    }
}

impl fmt::Display for Who {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.rank)?;
        self.job.map_or(Ok(()), |job| write!(f, " of job {:08x}", job >> 32))
    }
}

impl State {
    pub(crate) fn id_of(&self, peer: PeerId) -> ProcessId {
        let own = || self.bootstrap.seat().credentials.me.with_rank(peer as usize);
        self.foreigners.get(peer).map_or_else(own, |foreigner| foreigner.id)
    }

    pub(crate) fn who(&self, peer: PeerId) -> Who {
        let id = self.id_of(peer);
        Who { rank: id.rank(), job: self.foreigners.includes(peer).then_some(id.job()) }
    }

    /// The number that a process has now.
    pub(super) fn peer_of(&self, id: ProcessId) -> Option<PeerId> {
        let seat = self.bootstrap.seat();
        if id.job() == seat.credentials.me.job() {
            return (id.rank() < seat.size).then_some(id.rank() as PeerId);
        }
        self.foreigners.current.get(&id).copied()
    }

    /// Numbers processes of other jobs that have no number.
    pub(super) fn enrol(&mut self, ids: impl Iterator<Item = ProcessId>) {
        self.reclaim_numbers();
        let (own, foreigners, mut at) = (self.bootstrap.seat().credentials.me.job(), &mut self.foreigners, 0);
        for id in ids.filter(|id| id.job() != own) {
            foreigners.current.entry(id).or_insert_with(|| {
                at += foreigners.slots[at..].iter().take_while(|slot| slot.is_some()).count();
                foreigners.slots.resize_with(foreigners.slots.len().max(at + 1), || None);
                foreigners.slots[at] = Some(Foreigner {
                    id,
                    contact: None,
                    ties: 0,
                    leaving: 0,
                    calling: false,
                    releasing: false,
                    asked: false,
                });
                foreigners.first + at as PeerId
            });
        }
    }

    fn reclaim_numbers(&mut self) {
        let mut freed = Vec::new();
        for (peer, slot) in (self.foreigners.first..).zip(&mut self.foreigners.slots) {
            let is_spent = |it: &mut Foreigner| {
                self.foreigners.current.get(&it.id) != Some(&peer)
                    && it.contact.as_ref().is_none_or(|contact| Arc::strong_count(contact) == 1)
            };
            if let Some(spent) = slot.take_if(is_spent) {
                freed.push(peer);
                if let Some((recorder, gone)) = self.recorder.as_mut().zip(self.peers.find(peer)) {
                    recorder.keep_traffic(gone.traffic(spent.id));
                }
            }
        }
        if !freed.is_empty() {
            self.discard_messages_of(&freed);
            self.met.retain(|peer| freed.binary_search(peer).is_err());
            self.starving.retain(|peer| freed.binary_search(peer).is_err());
            freed
                .into_iter()
                .for_each(|peer| self.lent -= self.peers.remove(peer).map_or(0, |it| it.loans()));
        }
    }

    /// Ties each process, once none of them is being released. The caller has to untie the foreigners.
    pub(crate) fn introduce(
        &mut self,
        members: &[(ProcessId, Bytes, Option<Key>)],
    ) -> Option<Vec<(PeerId, Option<Arc<Contact>>)>> {
        let is_releasing = |id| self.peer_of(id).is_some_and(|peer| self.foreigners.is_releasing(peer));
        if members.iter().any(|&(id, ..)| is_releasing(id)) {
            return None;
        }
        self.enrol(members.iter().map(|&(id, ..)| id));
        let introduce = |(id, card, key): &(ProcessId, Bytes, Option<Key>)| {
            let peer = self.peer_of(*id)?;
            let new = || Arc::new(Contact { peer, id: *id, card: card.clone(), key: key.clone() });
            let contact = self.foreigners.get_mut(peer).map(|it| it.contact.get_or_insert_with(new).clone());
            self.tie(peer);
            Some((peer, contact))
        };
        Some(members.iter().filter_map(introduce).collect())
    }

    pub(super) fn tie(&mut self, peer: PeerId) {
        self.change_ties(peer, |foreigner| foreigner.ties += 1);
    }

    /// Has a `Release` wait for the tie to go, so that a disconnect ends with the link closed on both sides.
    pub(super) fn loosen(&mut self, peer: PeerId) {
        self.change_ties(peer, |foreigner| foreigner.leaving += 1);
    }

    pub(crate) fn untie(&mut self, peer: PeerId, was_loose: bool) {
        self.change_ties(peer, |it| {
            (it.ties, it.leaving) = (it.ties - 1, it.leaving - usize::from(was_loose))
        });
    }

    pub(super) fn hold_for_call(&mut self, peer: PeerId) {
        self.foreigners.get_mut(peer).into_iter().for_each(|foreigner| foreigner.calling = true);
    }

    pub(super) fn end_call(&mut self, peer: PeerId) {
        if self.foreigners.get(peer).is_some_and(|foreigner| foreigner.calling) {
            self.change_ties(peer, |foreigner| foreigner.calling = false);
            self.waiters.wake_all();
        }
    }

    pub(super) fn hear_release(&mut self, peer: PeerId) {
        self.change_ties(peer, |foreigner| foreigner.asked = true);
    }

    pub(super) fn hear_keep(&mut self, peer: PeerId) {
        self.foreigners.get_mut(peer).into_iter().for_each(|foreigner| foreigner.releasing = false);
        self.waiters.wake_all();
    }

    fn change_ties(&mut self, peer: PeerId, change: impl FnOnce(&mut Foreigner)) {
        let has_link = self.peers.find(peer).is_some_and(|peer| peer.ended().is_none());
        let Some(foreigner) = self.foreigners.get_mut(peer) else { return };
        change(foreigner);
        if foreigner.ties > foreigner.leaving && std::mem::take(&mut foreigner.asked) {
            self.send_control(peer, Kind::Keep.control(0), &[]);
        } else if foreigner.ties > 0 || foreigner.calling && has_link {
        } else if foreigner.asked || !has_link {
            self.part_from(peer);
        } else {
            foreigner.releasing = true;
            self.send_control(peer, Kind::Release.control(0), &[]);
        }
    }

    pub(super) fn part_from(&mut self, peer: PeerId) {
        let who = self.who(peer);
        self.end_peer(peer, who.error(ErrorKind::Disconnected, format!("{who} has been disconnected")));
        self.foreigners.note_end(peer);
    }

    /// Counts a member of `job` into or out of the communicators along which a failure spreads.
    pub(super) fn count_in_job(&mut self, job: u64, joins: bool) {
        let count = self.foreigners.by_job.entry(job).or_insert(0);
        *count = if joins { *count + 1 } else { *count - 1 };
        if *count == usize::from(joins) && !self.gone {
            self.bootstrap.tie(job, joins);
        }
        if *count == 0 {
            self.foreigners.by_job.remove(&job);
        }
    }
}
