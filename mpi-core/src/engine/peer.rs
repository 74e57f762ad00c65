//! What the engine keeps for each rank that it has dealt with.

use super::PeerId;
use super::credit::Account;
use super::inbound::Reading;
use super::message::ArrivalId;
use super::outbound::{Outbox, TransferId};
use crate::Error;
use crate::transport::{Frame, Haste, Header, Link, Sent};
use hashbrown::{HashMap, HashSet};
use std::collections::VecDeque;
use std::io;
use std::task::Waker;
use std::time::Instant;

/// Shorter pieces cost more in fences than they gain by overlapping.
const SMALLEST_PIECE_BYTES: usize = 16 << 10;
const PIECES: usize = 8;

pub(super) enum Phase {
    Connecting,
    Linked,
    /// Finished or failed, and everything that it sent has been read.
    Ended(Error),
}

pub(super) struct Peer {
    pub link: Box<dyn Link>,
    pub phase: Phase,
    max_payload: usize,
    /// The longest message that goes as one frame.
    pub longest_whole: usize,
    pub slow_to_poll: bool,
    /// Whether the link is polled. If not, it sleeps on `waker`.
    pub active: bool,
    /// Rounds of housekeeping since the last frame was read.
    pub idle_ticks: u8,
    pub waker: Waker,
    pub accounts: [Account; 2],

    /// Frames that found the link full. Nothing overtakes them.
    pub outbox: Outbox,
    /// Transfers whose bytes may be sent, one after the other.
    pub streaming: VecDeque<TransferId>,
    /// Since when the first of them has waited for its owner.
    pub sender_called: Option<Instant>,
    /// The link holds frames until it is flushed.
    pub unflushed: bool,
    pub last_datatype: Option<u32>,
    pub announced_datatypes: HashSet<u32>,
    pub said_goodbye: bool,
    pub confirmations_asked: u64,
    pub confirmations: u64,
    /// How many peers had ended before it.
    pub ended_after: usize,

    pub reading: Reading,
    /// The peer's unfinished transfers, by its numbers for them.
    pub incoming: HashMap<u32, ArrivalId>,
}

impl Peer {
    pub fn new(credit: usize, window: usize, waker: Waker) -> Self {
        Self {
            link: Box::new(NoLink),
            phase: Phase::Connecting,
            max_payload: 0,
            longest_whole: 0,
            slow_to_poll: true,
            active: false,
            idle_ticks: 0,
            waker,
            accounts: [credit; 2].map(|credit| Account::new(credit, window)),
            outbox: Outbox::default(),
            streaming: VecDeque::new(),
            sender_called: None,
            unflushed: false,
            last_datatype: None,
            announced_datatypes: HashSet::new(),
            said_goodbye: false,
            confirmations_asked: 0,
            confirmations: 0,
            ended_after: 0,
            reading: Reading::Header,
            incoming: HashMap::new(),
        }
    }

    pub fn attach(&mut self, link: Box<dyn Link>) {
        (self.max_payload, self.slow_to_poll) = (link.max_payload(), link.is_slow_to_poll());
        self.longest_whole = self.piece_bytes(0);
        (self.link, self.phase) = (link, Phase::Linked);
    }

    /// Where frames are cheap, a message goes in several, so that both cores copy at once.
    #[inline]
    pub fn piece_bytes(&self, message_bytes: usize) -> usize {
        let wanted = if self.slow_to_poll {
            usize::MAX
        } else {
            (message_bytes / PIECES).next_power_of_two().max(SMALLEST_PIECE_BYTES)
        };
        wanted.min(self.max_payload)
    }

    pub fn is_linked(&self) -> bool {
        matches!(self.phase, Phase::Linked)
    }

    #[inline]
    pub fn ended(&self) -> Option<&Error> {
        if let Phase::Ended(error) = &self.phase { Some(error) } else { None }
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.unflushed || !self.outbox.is_empty() || !self.streaming.is_empty()
    }

    /// What it has from the reserve.
    pub fn loans(&self) -> usize {
        self.accounts.iter().map(|account| account.loan).sum()
    }

    /// Closes the link and forgets all traffic on it.
    pub fn end(&mut self, error: Error, ended_after: usize) {
        let accounts = std::mem::take(&mut self.accounts);
        *self = Self {
            phase: Phase::Ended(error),
            accounts,
            ended_after,
            ..Self::new(0, 0, Waker::noop().clone())
        };
    }
}

/// A slot for each process, filled on first use.
pub(super) struct Peers(Vec<Option<Box<Peer>>>);

impl Peers {
    pub fn new(size: usize) -> Self {
        Self(std::iter::repeat_with(|| None).take(size).collect())
    }

    #[inline(always)]
    pub fn find(&mut self, peer: PeerId) -> Option<&mut Peer> {
        self.0.get_mut(peer as usize)?.as_deref_mut()
    }

    #[inline(always)]
    pub fn get(&mut self, peer: PeerId) -> &mut Peer {
        self.find(peer).expect("the peer has been met")
    }

    pub fn insert(&mut self, id: PeerId, peer: Peer) {
        self.0.resize_with(self.0.len().max(id as usize + 1), || None);
        self.0[id as usize] = Some(Box::new(peer));
    }

    pub fn remove(&mut self, id: PeerId) -> Option<Box<Peer>> {
        self.0.get_mut(id as usize)?.take()
    }
}

/// Stands in before a link is made and after it is closed, so that the hot path need not ask.
struct NoLink;

impl Link for NoLink {
    fn max_payload(&self) -> usize {
        0
    }

    fn send(&mut self, _: &Header, _: &[u8], _: Haste) -> Sent {
        Sent::Full
    }

    fn flush(&mut self) -> bool {
        false
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        Ok(None)
    }

    fn release(&mut self) {}

    fn sleep(&mut self, _: &Waker, _: bool) -> bool {
        true
    }
}
