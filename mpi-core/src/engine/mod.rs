//! One rank's engine: everything between a communicator and its links.
//!
//! All of it is one [`State`] under one lock. A future takes the lock, moves its own operation on,
//! and drives the links for everyone while it waits (`wait`). The background thread does that when
//! no future does (`background`).

mod audit;
mod background;
mod bell;
mod card;
mod credit;
mod cut;
mod deferral;
mod discard;
mod errands;
mod exchange;
mod failure;
mod finalize;
mod foreigners;
mod frame;
mod glance;
mod graves;
mod inbound;
mod linking;
mod lookout;
mod mailbox;
mod matching;
mod message;
mod node;
mod outbound;
mod patience;
mod peer;
mod poison;
mod portrait;
mod ports;
mod probe;
mod progress;
mod receive;
mod recorder;
mod send;
mod sink;
mod slots;
mod standing;
mod state;
mod tasks;
#[cfg(test)]
mod tests;
mod vigil;
mod wait;
mod waiters;

pub use background::Ticker;
pub(crate) use card::Place;
pub use cut::Letter;
pub(crate) use exchange::Exchange;
pub(crate) use foreigners::{Contact, Who};
pub(crate) use frame::{Label, Lane};
pub use node::Node;
pub(crate) use outbound::Owned;
pub(crate) use probe::Probe;
pub(crate) use receive::{Receipt, Receive, Wanted};
pub(crate) use send::{Encoded, Payload, Transmit};
pub(crate) use sink::{BufferSink, Sink, SliceSink, StoredSink, ValueSink, VecSink};
pub(crate) use standing::{DISCONNECTED, REVOKED};
pub(crate) use state::State;
pub(crate) use tasks::{Task, driven, let_awaiter_come};
use tasks::{awaited, on_trial};
pub(crate) use wait::{Operation, Spin, Wait};
pub(crate) use waiters::{About, Deed, WaiterId};

use crate::comm::Group;
use crate::raw::Lock;
use crate::sync::{Hint, Mutex, MutexGuard, lock};
use crate::transport::{Credentials, Heap};
use crate::{Bootstrap, InterComm};
use bell::Bell;
use bytes::Bytes;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Waker;

/// A process that this engine knows: its rank in the world, or a higher number for one of another job.
pub(crate) type PeerId = u32;

pub(crate) struct Engine {
    state: Lock<State>,
    bell: Arc<Bell>,
    /// Counts operations as they are made, polled or not. Racing threads may lose counts.
    made: Hint,
    pub crowded: bool,
    has_few_neighbours: bool,
    /// By world rank.
    cards: Arc<[Bytes]>,
    pub heap: Option<Arc<dyn Heap>>,
    pub bootstrap: Arc<dyn Bootstrap>,
    /// The text of the error that has told this rank to end.
    pub farewell: std::sync::OnceLock<String>,
    /// It holds the engine in turn, until the [`Node`] is dropped.
    parent: Mutex<Option<InterComm>>,
}

impl Engine {
    fn new(
        bootstrap: Arc<dyn Bootstrap>,
        cards: Arc<[Bytes]>,
        heap: Option<Arc<dyn Heap>>,
        limits: credit::Limits,
    ) -> Self {
        let bell = Arc::new(Bell::default());
        let state = Lock::new(State::new(bootstrap.clone(), bell.clone(), limits));
        Self {
            state,
            bell,
            made: Hint::new(0),
            crowded: bootstrap.seat().crowded,
            has_few_neighbours: bootstrap.seat().ranks_on_host <= 64,
            cards,
            heap,
            bootstrap,
            parent: Mutex::default(),
            farewell: Default::default(),
        }
    }

    /// For copies of point-to-point messages. A rank keeps a descriptor for each heap that it has had a
    /// block from, so on a host of many ranks there are none.
    #[inline]
    pub fn heap_for_copies(&self) -> Option<&dyn Heap> {
        self.heap.as_deref().filter(|_| self.has_few_neighbours)
    }

    pub fn credentials(&self) -> &Credentials {
        &self.bootstrap.seat().credentials
    }

    pub fn me(&self) -> PeerId {
        self.credentials().me.rank() as PeerId
    }

    pub fn own_card(&self) -> &Bytes {
        &self.cards[self.me() as usize]
    }

    pub fn host(&self) -> u64 {
        Place::on_card(self.own_card()).host
    }

    /// `peer` is of this job, or a member of `group`.
    #[inline]
    pub fn card_of<'a>(&'a self, group: &'a Group, peer: PeerId) -> &'a Bytes {
        group.contact(peer).map_or_else(|| &self.cards[peer as usize], |contact| &contact.card)
    }

    pub fn parent(&self) -> MutexGuard<'_, Option<InterComm>> {
        lock(&self.parent)
    }

    /// False if no message of a collective waits for its receive.
    #[inline(always)]
    pub fn may_hold_collective_messages(&self) -> bool {
        self.bell.collective_messages.load(Relaxed)
    }

    /// Runs `work` under the lock, and then wakes whom it asked to: a waker may run any code.
    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut State) -> R) -> R {
        // `wake_all` takes them. A drop here would be a call in every operation.
        let mut due = std::mem::ManuallyDrop::new(None);
        let result = self.state.with(
            #[inline(always)]
            |state| {
                let result = work(state);
                if state.waiters.has_due() {
                    *due = Some(state.waiters.take_due());
                }
                result
            },
        );
        if let Some(due) = &mut *due {
            wake_all(due);
        }
        result
    }

    #[inline(always)]
    fn count_operation(&self) -> u32 {
        let ticket = self.operations_made().wrapping_add(1);
        self.made.store(ticket, Relaxed);
        ticket
    }

    #[inline(always)]
    fn operations_made(&self) -> u32 {
        self.made.load(Relaxed)
    }
}

#[inline(never)]
fn wake_all(due: &mut waiters::Due) {
    std::mem::take(due).into_iter().for_each(Waker::wake);
}
