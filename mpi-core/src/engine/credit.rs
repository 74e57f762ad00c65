//! Flow control: how much memory a rank holds for messages that nobody has asked for yet.
//!
//! A sender spends credit on each message and gets it back once the message is received. Without
//! credit it only offers the envelope, and waits for a `Pull`. A receiver that is itself stuck may
//! be waiting for that very sender, so it then lends more from a reserve that all peers share.

use super::frame::{self, Kind, Lane};
use super::message::{Arrival, ArrivalId, Message};
use super::{PeerId, State};
use std::collections::BTreeMap;
use std::time::Duration;

/// A queued [`Message`] and its links.
const INLINE_COST: usize = size_of::<Message>() + 8;
/// The same, with an [`Arrival`] and the allocator's share.
const ARRIVAL_COST: usize = INLINE_COST + size_of::<Arrival>() + 48;

/// What a message that is sent as one frame costs. A synchronous one also has an [`Arrival`], which like an offer is free.
#[inline(always)]
pub(super) fn cost_of_whole(lane: Lane, len: usize) -> usize {
    if Message::fits_inline(lane, len) { INLINE_COST } else { cost_of_transfer(len) }
}

#[inline(always)]
pub(super) fn cost_of_transfer(len: usize) -> usize {
    len.saturating_add(ARRIVAL_COST)
}

/// The same on every rank of a job.
#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    /// Each peer's credit in each lane.
    pub window: usize,
    /// That of a process of another job. It is the same in jobs of every size.
    pub foreign_window: usize,
    pub reserve: usize,
    /// How long a collective waits for a rank before each claim.
    pub claim_every: Duration,
}

impl Limits {
    pub fn for_job_of(size: usize) -> Self {
        // Room for 2^20 small messages, and well under 64 MiB with the process around it.
        const TOTAL: usize = 49 << 20;
        const ALL_WINDOWS: usize = 16 << 20;
        let peers = size.saturating_sub(1).max(1);
        let window = (ALL_WINDOWS / peers).clamp(128 << 10, 4 << 20);
        Self {
            window,
            foreign_window: 1 << 20,
            claim_every: Duration::from_millis(250),
            reserve: TOTAL - ALL_WINDOWS.min(window * peers),
        }
    }
}

/// Offers by order of arrival.
pub(super) type Offers = BTreeMap<u64, (PeerId, ArrivalId)>;

/// The credit between this rank and one peer, in one lane.
#[derive(Default)]
pub(super) struct Account {
    /// What this rank may still spend.
    pub credit: usize,
    /// What the peer's messages cost that are here now.
    pub held: usize,
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub messages_arrived: u64,
    /// Freed, and not yet given back.
    unreturned: usize,
    /// Taken from the reserve.
    pub loan: usize,
    window: usize,
    /// The messages that the peer had no credit for.
    starved: Offers,
}

impl Account {
    pub fn new(credit: usize, window: usize) -> Self {
        Self { credit, window, ..Self::default() }
    }

    #[inline(always)]
    pub fn count_sent(&mut self, bytes: usize) {
        (self.messages_sent, self.bytes_sent) = (self.messages_sent + 1, self.bytes_sent + bytes as u64);
    }

    /// A larger message is always offered, so that it is copied only into its receive's buffer.
    #[inline]
    pub fn pushes(&self, cost: usize) -> bool {
        cost <= self.window / 2
    }
}

impl State {
    /// Gives back the credit of a message that has been received.
    #[inline(always)]
    pub(super) fn refund(&mut self, peer: PeerId, lane: Lane, charge: usize, was_held: bool) {
        let account = &mut self.peers.get(peer).accounts[lane as usize];
        account.held -= if was_held { charge } else { 0 };
        account.unreturned += charge;
        if account.unreturned >= account.window / 4 {
            self.return_credit(peer, lane);
        }
    }

    #[cold]
    fn return_credit(&mut self, peer: PeerId, lane: Lane) {
        let account = &mut self.peers.get(peer).accounts[lane as usize];
        let repaid = account.loan.min(account.unreturned);
        let returned = std::mem::take(&mut account.unreturned) - repaid;
        account.loan -= repaid;
        self.lent -= repaid;
        if returned > 0 {
            self.send_control(peer, frame::credit(lane, returned), &[]);
        }
        self.relieve(peer, lane, false);
    }

    pub(super) fn note_offer(&mut self, peer: PeerId, id: ArrivalId) {
        let Arrival { order, lane, len, synchronous, .. } = self.mailbox.arrivals[id];
        // A synchronous sender waits for the receive in any case.
        if synchronous {
        } else if self.peers.get(peer).accounts[lane as usize].pushes(cost_of_transfer(len)) {
            self.peers.get(peer).accounts[lane as usize].starved.insert(order, (peer, id));
            if !self.starving.contains(&peer) {
                self.starving.push(peer);
            }
        } else {
            self.large_offers.insert(order, (peer, id));
        }
    }

    /// Notes that an offer's bytes are coming, and says whether that is news.
    pub(super) fn close_offer(&mut self, peer: PeerId, id: ArrivalId) -> bool {
        let arrival = &mut self.mailbox.arrivals[id];
        let was_open = std::mem::take(&mut arrival.offered);
        if was_open && self.large_offers.remove(&arrival.order).is_none() {
            self.peers.get(peer).accounts[arrival.lane as usize].starved.remove(&arrival.order);
        }
        was_open
    }

    pub(super) fn pull(&mut self, peer: PeerId, id: ArrivalId) {
        if self.close_offer(peer, id)
            && let Some(transfer) = self.mailbox.arrivals[id].transfer
        {
            self.send_control(peer, Kind::Pull.control(transfer), &[]);
        }
    }

    /// Lets senders go on that ran out of credit. `stuck` says that this rank is waiting in vain.
    pub(super) fn relieve_starving(&mut self, stuck: bool) {
        for peer in std::mem::take(&mut self.starving) {
            Lane::ALL.into_iter().for_each(|lane| self.relieve(peer, lane, stuck));
            if self.peers.get(peer).accounts.iter().any(|account| !account.starved.is_empty()) {
                self.starving.push(peer);
            }
        }
    }

    fn relieve(&mut self, peer: PeerId, lane: Lane, stuck: bool) {
        let mut lent_because_stuck = false;
        loop {
            let account = &self.peers.get(peer).accounts[lane as usize];
            let Some((_, &(_, id))) = account.starved.first_key_value() else { break };
            if account.held >= account.window / 2 {
                if !(stuck && self.can_absorb(id)) {
                    break;
                }
                lent_because_stuck = true;
            }
            self.absorb(peer, id);
        }
        let grant = self
            .limits
            .reserve
            .saturating_sub(self.lent)
            .min(self.peers.get(peer).accounts[lane as usize].window);
        if lent_because_stuck && grant > 0 {
            self.lend(peer, lane, grant);
            self.send_control(peer, frame::credit(lane, grant), &[]);
        }
    }

    /// The oldest large offer, if the reserve could hold it.
    pub(super) fn absorbable_large_offer(&self) -> Option<(PeerId, ArrivalId)> {
        self.large_offers.values().next().copied().filter(|&(_, id)| self.can_absorb(id))
    }

    fn can_absorb(&self, id: ArrivalId) -> bool {
        cost_of_transfer(self.mailbox.arrivals[id].len) <= self.limits.reserve.saturating_sub(self.lent)
    }

    /// Pulls an offer into the engine's own memory.
    pub(super) fn absorb(&mut self, peer: PeerId, id: ArrivalId) {
        let arrival = &mut self.mailbox.arrivals[id];
        let (lane, cost) = (arrival.lane, cost_of_transfer(arrival.len));
        arrival.charge = cost;
        self.peers.get(peer).accounts[lane as usize].held += cost;
        self.lend(peer, lane, cost);
        self.pull(peer, id);
    }

    fn lend(&mut self, peer: PeerId, lane: Lane, bytes: usize) {
        self.peers.get(peer).accounts[lane as usize].loan += bytes;
        self.lent += bytes;
    }
}
