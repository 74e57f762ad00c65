//! The engine's data, and how a peer enters it.

use super::PeerId;
use super::bell::{Bell, Pace};
use super::credit::{Limits, Offers};
use super::cut::Cuts;
use super::deferral::Deferrals;
use super::foreigners::Foreigners;
use super::graves::Graves;
use super::mailbox::Mailbox;
use super::outbound::Transfer;
use super::patience::Patience;
use super::peer::{Peer, Peers, Phase};
use super::poison::Poisons;
use super::portrait::Forsaken;
use super::ports::Ports;
use super::recorder::Recorder;
use super::slots::Slots;
use super::standing::Revocations;
use super::waiters::Waiters;
use crate::Bootstrap;
use crate::comm::Membership;
use crate::transport::{Link, MemoryLink};
use hashbrown::HashMap;
use std::panic::Location;
use std::sync::{Arc, Weak};
use std::time::Instant;

pub(crate) struct State {
    pub(super) me: PeerId,
    pub(super) peers: Peers,
    /// The peers that have a slot, in the order met.
    pub(super) met: Vec<PeerId>,
    /// The peers whose links are polled.
    pub(super) active: Vec<PeerId>,
    /// The place among those of the last that a receive from anyone has looked at.
    pub(super) speaker: usize,
    pub(super) mailbox: Mailbox,
    pub(super) deferrals: Deferrals,
    pub(super) transfers: Slots<Transfer>,
    pub(super) waiters: Waiters,
    pub(super) patience: Patience,
    /// The count of operations when the newest one so far was first polled.
    pub(super) latest_polled: u32,
    /// Changes whenever a frame or a byte moves.
    pub(super) moved: u64,
    /// Some active link may have output to be pushed.
    pub(super) output_owed: bool,
    /// The next send follows a receive on a crowded host. It is not held for others to join it, since the fast
    /// ticks of so many ranks would cost more than the system calls.
    pub(super) is_answering: bool,

    pub(super) limits: Limits,
    /// How much of the reserve is in use.
    pub(super) lent: usize,
    /// The peers that wait for credit.
    pub(super) starving: Vec<PeerId>,
    pub(super) large_offers: Offers,

    /// `finalize` has begun, or the rank has been dropped.
    pub(super) closed: bool,
    /// It has ended, and takes no more links.
    pub(crate) gone: bool,
    /// It only rises.
    pub(crate) peers_ended: usize,
    pub(super) foreigners: Foreigners,
    pub(super) ports: Ports,
    pub(super) recorder: Option<Box<Recorder>>,
    pub(super) last_call: Option<&'static Location<'static>>,
    /// Messages that were dropped with their communicators.
    pub(super) forsaken: Forsaken,
    pub(super) cuts: Cuts,
    pub(super) revocations: Revocations,
    pub(super) poisons: Poisons,
    pub(super) graves: Graves,
    /// By context.
    pub(super) channels: HashMap<u64, Weak<Membership>>,
    /// When to wake every waiter.
    pub(super) alarm: Option<Instant>,

    /// Rounds of housekeeping since the background thread's pace was last needed.
    pub(super) calm_ticks: u8,
    pub(super) bell: Arc<Bell>,
    pub(super) bootstrap: Arc<dyn Bootstrap>,
}

impl State {
    pub(super) fn new(bootstrap: Arc<dyn Bootstrap>, bell: Arc<Bell>, limits: Limits) -> Self {
        let seat = bootstrap.seat();
        Self {
            me: seat.rank() as PeerId,
            peers: Peers::new(seat.size),
            met: Vec::new(),
            active: Vec::new(),
            speaker: 0,
            mailbox: Mailbox::default(),
            deferrals: Deferrals::default(),
            transfers: Slots::default(),
            waiters: Waiters::default(),
            patience: Patience::default(),
            latest_polled: 0,
            moved: 0,
            output_owed: false,
            is_answering: false,
            limits,
            lent: 0,
            starving: Vec::new(),
            large_offers: Offers::new(),
            closed: false,
            gone: false,
            peers_ended: 0,
            foreigners: Foreigners::after(seat.size),
            ports: Ports::new(),
            recorder: Recorder::if_asked(),
            last_call: None,
            forsaken: Forsaken::default(),
            cuts: Cuts::default(),
            revocations: Revocations::new(),
            poisons: Poisons::default(),
            graves: Graves::default(),
            channels: HashMap::new(),
            alarm: None,
            calm_ticks: 0,
            bell,
            bootstrap,
        }
    }

    /// The peer, for which a link is ordered if this is its first use.
    #[inline]
    pub(super) fn meet(&mut self, peer: PeerId) -> &mut Peer {
        if self.peers.find(peer).is_none() {
            self.order_link(peer);
        }
        self.peers.get(peer)
    }

    #[cold]
    fn order_link(&mut self, peer: PeerId) {
        if peer == self.me {
            self.install(peer, Box::new(MemoryLink::to_self()));
        } else {
            self.add_peer(peer);
            self.hold_for_call(peer);
            self.bell.order_link(peer);
        }
    }

    pub(super) fn add_peer(&mut self, peer: PeerId) {
        // A rank that waited for credit from itself would wait for ever.
        let window =
            if self.foreigners.includes(peer) { self.limits.foreign_window } else { self.limits.window };
        let credit = if peer == self.me { usize::MAX / 2 } else { window };
        self.peers.insert(peer, Peer::new(credit, window, self.bell.link_waker(peer)));
        self.met.push(peer);
    }

    /// Whether a link to `peer` would be its first.
    pub(super) fn lacks_link(&mut self, peer: PeerId) -> bool {
        !self.gone && self.peers.find(peer).is_none_or(|peer| matches!(peer.phase, Phase::Connecting))
    }

    pub(super) fn install(&mut self, id: PeerId, link: Box<dyn Link>) {
        if self.peers.find(id).is_none() {
            self.add_peer(id);
        }
        self.peers.get(id).attach(link);
        self.moved += 1;
        self.owe_output(id);
        if self.closed {
            self.waiters.wake_all();
        }
    }

    pub(super) fn report_loss(&self, peer: PeerId) {
        if !self.foreigners.is_untied(peer) {
            self.bootstrap.report_loss(self.id_of(peer));
        }
    }

    /// Asks the background thread to look in at least this often.
    #[inline]
    pub(super) fn need(&mut self, pace: Pace) {
        if self.bell.quicken(pace) {
            self.calm_ticks = 0;
        }
    }
}
