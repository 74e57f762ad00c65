//! Peers that end: each becomes an error for whoever depends on it.

use super::bell::Pace;
use super::foreigners::Who;
use super::frame::Lane;
use super::peer::Phase;
use super::{PeerId, State, standing};
use crate::comm::Channel;
use crate::transport::ProcessId;
use crate::{Error, ErrorKind, Result};
use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a receive from any rank waits, once all others have finished, for the rank to send to itself.
const LAST_CHANCE: Duration = Duration::from_millis(100);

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

pub(super) fn finished(who: Who) -> Error {
    who.error(ErrorKind::PeerFinished, format!("{who} has finished"))
}

fn died(who: Who) -> Error {
    who.error(ErrorKind::PeerFailed, format!("{who} ended without finalizing"))
}

fn is_failure(end: &Error) -> bool {
    !matches!(end.kind(), ErrorKind::PeerFinished | ErrorKind::Disconnected | ErrorKind::Finalized)
}

impl State {
    pub(super) fn peer_finished(&mut self, peer: PeerId) {
        self.end_peer(peer, finished(self.who(peer)));
    }

    /// Ends a link that has broken. After this rank's goodbye or release, that is the peer's answer.
    #[cold]
    pub(super) fn lose_peer(&mut self, peer: PeerId, cause: &io::Error) {
        use io::ErrorKind::{InvalidData, OutOfMemory, UnexpectedEof};
        if self.peers.get(peer).said_goodbye {
            return self.peer_finished(peer);
        } else if self.foreigners.is_releasing(peer) {
            return self.part_from(peer);
        }
        let who = self.who(peer);
        let error = match cause.kind() {
            InvalidData => who.error(ErrorKind::Protocol, format!("{who} sent {cause}")),
            OutOfMemory => {
                who.error(ErrorKind::OutOfMemory, format!("no memory for a message from {who}: {cause}"))
            }
            UnexpectedEof => died(who),
            _ => who.error(ErrorKind::PeerFailed, format!("{who} was lost: {cause}")),
        };
        self.end_peer(peer, error);
    }

    /// Takes the launcher's word for a death. A link tells of it by itself, after its last frame.
    pub(super) fn hear_of_death(&mut self, id: ProcessId) {
        if let Some(peer) = self.peer_of(id).filter(|&peer| peer != self.me && !self.gone) {
            match self.peers.find(peer) {
                None => self.end_peer(peer, died(self.who(peer))),
                Some(_) => self.look_for_end(peer),
            }
        }
    }

    pub(super) fn end_peer(&mut self, id: PeerId, error: Error) {
        if self.peers.find(id).is_none() {
            self.add_peer(id);
        } else if self.peers.get(id).ended().is_some() {
            return;
        }
        if error.kind() == ErrorKind::PeerFailed {
            self.report_loss(id);
        }
        let (incoming, failed) = (std::mem::take(&mut self.peers.get(id).incoming), is_failure(&error));
        self.peers.get(id).end(error, self.peers_ended);
        for arrival in incoming.into_values() {
            self.close_offer(id, arrival);
            if self.mailbox.arrivals[arrival].unwanted {
                self.drop_arrival(id, arrival);
            }
        }
        self.retire_link(id);
        self.foreigners.note_end(id);
        for orphan in self.transfers.ids_where(|transfer| transfer.peer == id && transfer.owner.is_none()) {
            self.forget_transfer(orphan);
        }
        self.peers_ended += 1;
        self.moved += 1;
        self.waiters.wake_all();
        if failed {
            self.take_over_revocations(id);
        }
    }

    /// Whether `error` is the one that `peer` has ended with.
    pub(crate) fn is_end_of(&mut self, peer: PeerId, error: &Error) -> bool {
        !self.closed && self.peers.find(peer).and_then(|peer| peer.ended()).is_some_and(|end| end.is(error))
    }

    pub(crate) fn failed_ranks(&mut self, on: &Channel) -> Vec<usize> {
        let mut has_failed =
            |peer| self.peers.find(peer).and_then(|peer| peer.ended()).is_some_and(is_failure);
        on.group.peers().enumerate().filter(|&(_, peer)| has_failed(peer)).map(|(rank, _)| rank).collect()
    }

    /// Fails if the communicator is revoked or disconnected, or the collective with this tag has failed.
    #[inline(always)]
    pub(crate) fn check_use(&self, on: &Channel, lane: Lane, tag: Option<u32>) -> Result<()> {
        match (on.standing(), lane, tag) {
            (0, Lane::Collective, Some(sequence)) => self.check_poison(on.context, sequence),
            (0, ..) => Ok(()),
            (standing, ..) => Err(standing::explain(standing)),
        }
    }

    /// Fails if no message can come from `source` any more.
    #[inline]
    pub(super) fn check_source(
        &mut self,
        on: &Channel,
        lane: Lane,
        source: Option<PeerId>,
        watch: &mut Watch,
    ) -> Result<()> {
        match source {
            Some(peer) => self.peers.get(peer).ended().cloned().map_or(Ok(()), Err),
            None if watch.seen_ended == Some(self.peers_ended) && watch.gives_up.is_none() => Ok(()),
            None => self.check_any_source(on, lane, watch),
        }
    }

    fn check_any_source(&mut self, on: &Channel, lane: Lane, watch: &mut Watch) -> Result<()> {
        if watch.gives_up.is_none() {
            watch.seen_ended = Some(self.peers_ended);
            let acknowledged = if lane == Lane::User { on.membership.acknowledged.load(Relaxed) } else { 0 };
            if self.watch_a_sender(on, acknowledged)? {
                return Ok(());
            }
        }
        let now = Instant::now();
        let gives_up = *watch.gives_up.get_or_insert(now + LAST_CHANCE);
        if now >= gives_up || on.own_size.is_some() {
            return Err(Error::new(ErrorKind::PeerFinished, "every other rank has finished"));
        }
        self.set_alarm(gives_up);
        Ok(())
    }

    /// Has every waiter woken at that time, or before.
    pub(super) fn set_alarm(&mut self, at: Instant) {
        self.alarm = Some(self.alarm.map_or(at, |alarm| alarm.min(at)));
        self.need(Pace::Slow);
    }

    /// Whether a rank is left that could send. One link to a running rank is enough to know that,
    /// so another is made only when that rank ends.
    fn watch_a_sender(&mut self, on: &Channel, acknowledged: usize) -> Result<bool> {
        let (me, mut running, mut unmet) = (self.me, on.others() == 0, None);
        for id in on.peers_from_next().filter(|&id| id != me) {
            match self.peers.find(id).map(|peer| (&peer.phase, peer.ended_after)) {
                None => unmet = unmet.or(Some(id)),
                Some((Phase::Ended(end), after)) if is_failure(end) && after >= acknowledged => {
                    return Err(end.clone());
                }
                Some((Phase::Ended(_), _)) => {}
                Some(_) if self.peers_ended == 0 => return Ok(true),
                Some(_) => running = true,
            }
        }
        if let Some(id) = unmet.filter(|_| !running) {
            self.meet(id);
        }
        Ok(running || unmet.is_some())
    }
}
