//! Peers that end and collectives that fail: each becomes an error for whoever depends on it.

use super::bell::Pace;
use super::frame::{self, Lane};
use super::matching::{Envelope, Pattern};
use super::message::{Arrival, ArrivalId, Body};
use super::peer::Phase;
use super::{PeerId, State};
use crate::comm::{Channel, Membership};
use crate::transport::WHOLE_PAYLOAD;
use crate::{Error, ErrorKind, Result};
use hashbrown::HashMap;
use std::io;
use std::time::{Duration, Instant};

/// How long a receive from any rank waits, once all others have finished, for the rank to send to itself.
const LAST_CHANCE: Duration = Duration::from_millis(100);

/// By context: the first collective that fails, and why.
pub(super) type Poisons = HashMap<u64, (u32, Error)>;

/// A receive's view of the ranks that could send to it.
#[derive(Default)]
pub(super) struct Watch {
    /// The count of ended peers when it last looked.
    seen_ended: Option<usize>,
    gives_up: Option<Instant>,
    /// When a collective next tells its source what it has called.
    pub claim_due: Option<Instant>,
}

pub(super) fn finalized() -> Error {
    Error::new(ErrorKind::Finalized, "this rank's Universe has been finalized or dropped")
}

pub(super) fn finished(peer: PeerId) -> Error {
    Error::about(peer as usize, ErrorKind::PeerFinished, format!("rank {peer} has finished"))
}

impl State {
    pub(super) fn peer_finished(&mut self, peer: PeerId) {
        self.end_peer(peer, finished(peer));
    }

    /// Ends a link that has broken. After this rank's goodbye, that is the peer's answer.
    #[cold]
    pub(super) fn lose_peer(&mut self, peer: PeerId, cause: &io::Error) {
        use io::ErrorKind::{InvalidData, OutOfMemory, UnexpectedEof};
        if self.peers.get(peer).said_goodbye {
            return self.peer_finished(peer);
        }
        let (kind, text) = match cause.kind() {
            InvalidData => (ErrorKind::Protocol, format!("rank {peer} sent {cause}")),
            OutOfMemory => {
                (ErrorKind::OutOfMemory, format!("no memory for a message from rank {peer}: {cause}"))
            }
            UnexpectedEof => (ErrorKind::PeerFailed, format!("rank {peer} ended without finalizing")),
            _ => (ErrorKind::PeerFailed, format!("rank {peer} was lost: {cause}")),
        };
        if kind == ErrorKind::PeerFailed {
            self.report_loss(peer);
        }
        self.end_peer(peer, Error::about(peer as usize, kind, text));
    }

    pub(super) fn end_peer(&mut self, id: PeerId, error: Error) {
        let peer = self.peers.get(id);
        if peer.ended().is_some() {
            return;
        }
        for arrival in std::mem::take(&mut peer.incoming).into_values() {
            self.close_offer(id, arrival);
        }
        self.peers.get(id).end(error);
        self.retire_link(id);
        for orphan in self.transfers.ids_where(|transfer| transfer.peer == id && transfer.owner.is_none()) {
            self.forget_transfer(orphan);
        }
        self.peers_ended += 1;
        self.moved += 1;
        self.waiters.wake_all();
    }

    /// Fails if no message can come from `source` any more.
    #[inline]
    pub(super) fn check_source(
        &mut self,
        on: &Channel,
        source: Option<PeerId>,
        watch: &mut Watch,
    ) -> Result<()> {
        match source {
            Some(peer) => self.peers.get(peer).ended().cloned().map_or(Ok(()), Err),
            None if watch.seen_ended == Some(self.peers_ended) && watch.gives_up.is_none() => Ok(()),
            None => self.check_any_source(on, watch),
        }
    }

    fn check_any_source(&mut self, on: &Channel, watch: &mut Watch) -> Result<()> {
        if watch.gives_up.is_none() {
            watch.seen_ended = Some(self.peers_ended);
            if self.watch_a_sender(on)? {
                return Ok(());
            }
        }
        let now = Instant::now();
        let gives_up = *watch.gives_up.get_or_insert(now + LAST_CHANCE);
        if now >= gives_up {
            return Err(Error::new(ErrorKind::PeerFinished, "every other rank has finished"));
        }
        self.alarm = Some(self.alarm.map_or(gives_up, |alarm| alarm.min(gives_up)));
        self.need(Pace::Slow);
        Ok(())
    }

    /// Whether a rank is left that could send. One link to a running rank is enough to know that,
    /// so another is made only when that rank ends.
    fn watch_a_sender(&mut self, on: &Channel) -> Result<bool> {
        let (me, mut running, mut unmet) = (self.me, on.size() == 1, None);
        for id in on.peers_from_next().filter(|&id| id != me) {
            match self.peers.find(id).map(|peer| &peer.phase) {
                None => unmet = unmet.or(Some(id)),
                Some(Phase::Ended(error)) if error.kind() == ErrorKind::PeerFinished => {}
                Some(Phase::Ended(error)) => return Err(error.clone()),
                Some(_) if self.peers_ended == 0 => return Ok(true),
                Some(_) => running = true,
            }
        }
        if let Some(id) = unmet.filter(|_| !running) {
            self.meet(id);
        }
        Ok(running || unmet.is_some())
    }

    #[inline(always)]
    pub(super) fn check_poison(&self, context: u64, sequence: u32) -> Result<()> {
        if self.poisons.is_empty() {
            return Ok(());
        }
        match self.poisons.get(&context) {
            Some((first, error)) if !precedes(sequence, *first) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fails the communicator's collectives from `sequence` on, here and on every other rank.
    #[cold]
    pub(crate) fn poison(&mut self, on: &Membership, sequence: u32, error: &Error) {
        if self.closed || self.check_poison(on.context, sequence).is_err() {
            return self.purge(on.context);
        }
        let text = error.to_string();
        let text = &text[..text.floor_char_boundary(WHOLE_PAYLOAD - 64)];
        let reason = rmp_serde::to_vec(&(error.kind(), error.rank(), text)).expect("plain data encodes");
        self.note_poison(on.context, sequence, &reason);
        let me = self.me;
        for peer in on.members.world_ranks().map(|peer| peer as PeerId).filter(|&peer| peer != me) {
            self.meet(peer);
            self.send_control(peer, frame::poison(on.context, sequence), &reason);
        }
    }

    /// Returns `None` if the reason cannot be read.
    pub(super) fn note_poison(&mut self, context: u64, sequence: u32, reason: &[u8]) -> Option<()> {
        let (kind, rank, text): (ErrorKind, Option<usize>, &str) = rmp_serde::from_slice(reason).ok()?;
        if self.check_poison(context, sequence).is_ok() {
            self.poisons.insert(context, (sequence, Error::build(kind, rank, text)));
            self.waiters.wake_all();
            self.purge(context);
        }
        Some(())
    }

    /// Drops the queued messages of failed collectives, which would hold their senders' credit for ever.
    #[inline(always)]
    pub(super) fn purge(&mut self, context: u64) {
        while !self.poisons.is_empty() && self.purge_oldest(context).is_some() {}
    }

    #[cold]
    fn purge_oldest(&mut self, context: u64) -> Option<()> {
        let queue = &mut self.mailbox.lane(Lane::Collective).unexpected;
        let slot = queue.find(&Pattern::new(context, None, None))?;
        let Envelope { peer, tag, .. } = queue.get(slot).envelope;
        self.check_poison(context, tag).err()?;
        if let Body::Arrival(id) = self.mailbox.lane(Lane::Collective).unexpected.remove(slot).body() {
            self.mailbox.arrivals[id].unwanted = true;
            if self.mailbox.arrivals[id].complete { self.drop_arrival(peer, id) } else { self.pull(peer, id) }
        }
        Some(())
    }

    pub(super) fn drop_arrival(&mut self, from: PeerId, id: ArrivalId) {
        let Arrival { lane, charge, .. } = self.mailbox.arrivals[id];
        self.mailbox.arrivals.discard(id);
        self.refund(from, lane, charge, true);
    }
}

/// Sequence numbers wrap.
fn precedes(sequence: u32, other: u32) -> bool {
    (sequence.wrapping_sub(other) as i32) < 0
}
