//! The futures that wait, and which of them drives the links for the rest.

use super::PeerId;
use super::slots::Slots;
use smallvec::SmallVec;
use std::panic::Location;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Instant;

pub(crate) type WaiterId = u32;
pub(super) type Due = SmallVec<Waker, 4>;

/// A future that has seen this many operations come and go is a listener beside busier tasks.
const OVERTAKEN_BY: u32 = 16;

/// What a future does in one poll, after it has tried to move on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    /// It spins, yields and sleeps for everyone.
    Driver,
    /// It asks to be polled again, and will drive then unless another has asked since.
    Candidate,
    /// It waits to be woken, for its own sake or to drive.
    Passenger,
    /// It waits to be woken for its own sake only.
    Bystander,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Deed {
    Send,
    Receive,
    Probe,
    Request,
    Finalize,
    /// It waits for other ranks' engines, which answer by themselves.
    Settle,
}

/// An operation, as a person would be told of it.
#[derive(Clone, Copy)]
pub(crate) struct About {
    pub deed: Deed,
    pub peer: Option<PeerId>,
    pub tag: Option<u32>,
    /// Of the collective that it is a part of.
    pub signature: Option<u64>,
    /// It is in its communicator's first context.
    pub is_ordinary: bool,
    pub source: &'static Location<'static>,
}

impl About {
    #[inline(always)]
    pub fn just(deed: Deed) -> Self {
        Self { deed, peer: None, tag: None, signature: None, is_ordinary: true, source: Location::caller() }
    }

    #[inline]
    pub fn name(&self) -> &'static str {
        const NAMES: [&str; 6] = ["send", "receive", "probe", "request", "finalize", "wait"];
        self.signature.map_or(NAMES[self.deed as usize], crate::collective::name)
    }
}

pub(super) struct Waiter {
    /// The context of its communicator.
    pub communicator: u64,
    pub about: About,
    /// When it was first seen to wait for long.
    pub since: Option<Instant>,
    /// By the recorder's clock, if there is one.
    pub began: u64,
    /// `None` while it is being polled, or is sure to be.
    waker: Option<Waker>,
    pub in_request: bool,
    woken: bool,
    /// It has asked to be polled again.
    nudged: bool,
    /// Its place in `passengers`.
    seat: Option<usize>,
    /// The count of operations at its first poll, and at its last.
    made_at_first: u32,
    made_at_last: u32,
}

#[derive(Default)]
pub(super) struct Waiters {
    all: Slots<Waiter>,
    driver: Option<WaiterId>,
    passengers: Vec<WaiterId>,
    in_requests: usize,
    /// Futures outside requests that have been woken and not polled since.
    woken: usize,
    /// Woken once the lock is released.
    due: Due,
}

impl Waiters {
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.all.len()
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.all.len() == 0
    }

    pub fn any_in_requests(&self) -> bool {
        self.in_requests > 0
    }

    /// Whether some future waits to be woken.
    pub fn any_resting(&self) -> bool {
        self.all().any(|waiter| waiter.waker.is_some())
    }

    /// How many futures could move if their executors got to them.
    #[inline(always)]
    pub fn woken(&self) -> usize {
        self.woken
    }

    #[inline(always)]
    pub fn has_due(&self) -> bool {
        !self.due.is_empty()
    }

    pub fn take_due(&mut self) -> Due {
        std::mem::take(&mut self.due)
    }

    #[inline(always)]
    pub fn add(&mut self, communicator: u64, about: About, in_request: bool, made: u32) -> WaiterId {
        self.in_requests += usize::from(in_request);
        self.all.insert(Waiter {
            communicator,
            in_request,
            made_at_first: made,
            made_at_last: made,
            about,
            since: None,
            began: 0,
            waker: None,
            woken: false,
            nudged: false,
            seat: None,
        })
    }

    /// Starts a poll. The old waker is returned, to be dropped outside the lock.
    #[inline(always)]
    pub fn enter(&mut self, id: WaiterId, in_request: bool, made: u32) -> (Role, Option<Waker>) {
        self.unseat(id);
        let waiter = &mut self.all[id];
        self.woken -= usize::from(std::mem::take(&mut waiter.woken));
        self.in_requests = self.in_requests + usize::from(in_request) - usize::from(waiter.in_request);
        waiter.in_request = in_request;
        let nudged = std::mem::take(&mut waiter.nudged);
        let overtaken =
            made.wrapping_sub(waiter.made_at_first) >= OVERTAKEN_BY && made != waiter.made_at_last;
        waiter.made_at_last = made;
        let role = match self.driver {
            _ if in_request || nudged && overtaken => Role::Bystander,
            Some(driver) if driver != id && nudged => Role::Passenger,
            Some(driver) if driver != id => Role::Candidate,
            _ => Role::Driver,
        };
        (role, waiter.waker.take())
    }

    /// Ends a poll after which the future wakes itself.
    #[inline(always)]
    pub fn nudge(&mut self, id: WaiterId) {
        let waiter = &mut self.all[id];
        if !waiter.in_request {
            waiter.nudged = true;
            self.driver = Some(id);
        }
    }

    /// Ends a poll after which the future waits to be woken.
    pub fn rest(&mut self, id: WaiterId, waker: Waker, role: Role) {
        let waiter = &mut self.all[id];
        waiter.waker = Some(waker);
        waiter.since.get_or_insert_with(Instant::now);
        if role != Role::Bystander {
            waiter.seat = Some(self.passengers.len());
            self.passengers.push(id);
        }
        self.driver.take_if(|driver| *driver == id);
    }

    #[inline(always)]
    pub fn remove(&mut self, id: WaiterId) -> Option<Waker> {
        self.unseat(id);
        let waiter = &mut self.all[id];
        self.woken -= usize::from(waiter.woken);
        self.in_requests -= usize::from(waiter.in_request);
        let waker = waiter.waker.take();
        self.all.discard(id);
        self.driver.take_if(|driver| *driver == id);
        self.find_driver();
        waker
    }

    /// Wakes a passenger to drive, if nobody does.
    #[inline(always)]
    pub fn find_driver(&mut self) {
        if let Some(&id) = self.passengers.last()
            && self.driver.is_none()
        {
            self.appoint(id);
        }
    }

    fn appoint(&mut self, id: WaiterId) {
        self.unseat(id);
        self.driver = Some(id);
        let waiter = &mut self.all[id];
        waiter.nudged = !waiter.woken;
        self.due.extend(waiter.waker.take());
    }

    #[inline(always)]
    fn unseat(&mut self, id: WaiterId) {
        if let Some(seat) = self.all[id].seat.take() {
            self.passengers.swap_remove(seat);
            if let Some(&moved) = self.passengers.get(seat) {
                self.all[moved].seat = Some(seat);
            }
        }
    }

    #[inline(always)]
    pub fn wake(&mut self, id: WaiterId) {
        let waiter = &mut self.all[id];
        if std::mem::take(&mut waiter.nudged) || waiter.waker.is_some() {
            self.due.extend(waiter.waker.take());
            waiter.woken = !waiter.in_request;
            self.woken += usize::from(waiter.woken);
        }
    }

    /// Has a value dropped once the lock is released, since its `Drop` may be the user's.
    pub fn drop_later<T: Send + Sync + 'static>(&mut self, value: Option<T>) {
        struct Keeper<T>(T);
        #[expect(clippy::manual_noop_waker, reason = "it is there to be dropped")]
        impl<T> Wake for Keeper<T> {
            fn wake(self: Arc<Self>) {}
        }
        self.due.extend(value.map(|value| Waker::from(Arc::new(Keeper(value)))));
    }

    #[inline(always)]
    pub fn get(&mut self, id: WaiterId) -> &mut Waiter {
        &mut self.all[id]
    }

    pub fn all(&self) -> impl Iterator<Item = &Waiter> {
        self.all.values()
    }

    pub fn stamp_all(&mut self, now: Instant) {
        self.all.values_mut().for_each(|waiter| _ = waiter.since.get_or_insert(now));
    }

    pub fn wake_later(&mut self, waker: Option<Waker>) {
        self.due.extend(waker);
    }

    /// The contexts of those on which some future waits.
    pub fn communicators(&self) -> hashbrown::HashSet<u64> {
        self.all().map(|waiter| waiter.communicator).collect()
    }

    pub fn wake_all(&mut self) {
        self.all.ids_where(|_| true).into_iter().for_each(|id| self.wake(id));
    }
}
