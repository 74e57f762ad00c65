//! One poll of a waiting future: drive the links, and when nothing moves spin, yield the core, sleep.

use super::bell::Pace;
use super::patience::Patience;
use super::waiters::{Role, WaiterId};
use super::{Engine, PeerId, State, driven};
use crate::sync::{spin_loop, yield_now};
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

/// How long the engine may be quiet before its driver starts to yield the core.
const SPIN: Duration = Duration::from_micros(20);
/// How long a poll may wait before its executor gets a turn. The first is brief, because the
/// message may depend on something that this very task does next.
const FIRST_TURN: Duration = Duration::from_micros(2);
const TURN: Duration = Duration::from_micros(15);
/// A future that has been woken and is not polled in this time is probably another thread's.
const PROMPT_POLL: Duration = Duration::from_nanos(500);
/// The same as `TURN` for a poll that keeps moving bytes.
const BUSY_TURN: Duration = Duration::from_micros(500);
/// Rounds between looks at the clock and at other links, which each cost more than a round.
const ROUNDS_PER_LOOK: u32 = if cfg!(test) { 1 } else { 16 };

enum Next {
    /// The operation is over, or will be woken.
    Return,
    /// Ask to be polled again.
    Nudge,
    RunRequests,
    YieldCore,
    /// The same, for a rank that should have a core to itself.
    LookForCore,
    /// Let go of the lock, so that wakers run.
    Breathe,
}

pub(super) struct Vigil<'a> {
    engine: &'a Engine,
    me: WaiterId,
    link: Option<PeerId>,
    /// For a first poll, whether it may spin.
    first: Option<bool>,
    held_up_sibling: Option<bool>,
    role: Option<Role>,
    old_waker: Option<Waker>,
    rounds: u32,
    /// Since when this poll has run, and when it last saw something move.
    clock: Option<(Instant, Instant)>,
    moved_at_look: u64,
    /// A request has finished for a future that may share this one's task.
    sibling_ready: bool,
    /// A future that has been woken, or another rank, may be waiting for this core.
    makes_way: bool,
}

impl<'a> Vigil<'a> {
    #[inline]
    pub fn new(
        engine: &'a Engine,
        me: WaiterId,
        link: Option<PeerId>,
        first: Option<bool>,
        held_up_sibling: Option<bool>,
    ) -> Self {
        Self {
            engine,
            me,
            link,
            first,
            held_up_sibling,
            role: None,
            old_waker: None,
            rounds: 0,
            clock: None,
            moved_at_look: 0,
            sibling_ready: false,
            makes_way: false,
        }
    }

    /// Calls `advance` until it returns true, or until the future is sure to be polled again.
    /// Returns false if that is because it has woken itself.
    pub fn keep(&mut self, cx: &Context<'_>, advance: &mut dyn FnMut(&mut State) -> bool) -> bool {
        let engine = self.engine;
        loop {
            match engine.with(|state| self.watch(state, cx.waker(), advance)) {
                Next::Return => return true,
                Next::Nudge => {
                    if self.makes_way {
                        yield_now();
                    }
                    cx.waker().wake_by_ref();
                    return false;
                }
                Next::RunRequests => self.sibling_ready |= engine.bell.requests.run(),
                Next::YieldCore => yield_now(),
                Next::LookForCore => self.look_for_core(),
                Next::Breathe => {}
            }
        }
    }

    fn enter(&mut self, state: &mut State) -> Role {
        if let Some(held_up_sibling) = self.held_up_sibling {
            state.patience.judge_first_spin(held_up_sibling);
        }
        let (role, old_waker) = state.waiters.enter(self.me, driven(), self.engine.operations_made());
        self.old_waker = old_waker;
        *self.role.insert(match (role, self.first) {
            (Role::Bystander, _) | (_, None) => role,
            (_, Some(true)) => Role::Driver,
            (_, Some(false)) => Role::Candidate,
        })
    }

    fn watch(
        &mut self,
        state: &mut State,
        waker: &Waker,
        advance: &mut dyn FnMut(&mut State) -> bool,
    ) -> Next {
        let role = self.role.unwrap_or_else(|| self.enter(state));
        let (engine, in_request) = (self.engine, driven());
        let slow = engine.crowded || self.has_slow_link(state) != Some(false);
        loop {
            let before = state.moved;
            if advance(state) {
                return Next::Return;
            }
            self.rounds += 1;
            let look = self.rounds.is_multiple_of(ROUNDS_PER_LOOK);
            self.drive(state, look, in_request);
            if state.waiters.has_due() {
                return Next::Breathe;
            }
            if !in_request && !self.sibling_ready && engine.bell.requests.any() {
                return Next::RunRequests;
            }
            if state.moved != before {
                if (look || slow || state.waiters.woken() > 0) && self.has_been_busy(state) {
                    return self.nudge(state);
                }
            } else if matches!(role, Role::Passenger | Role::Bystander) {
                state.need(if in_request { Pace::Fast } else { Pace::Brisk });
                return self.rest(state, waker, role);
            } else if (look
                || slow
                || state.patience.is_dormant(state.moved)
                || role != Role::Driver
                || self.sibling_ready
                || state.waiters.woken() > 0)
                && let Some(next) = self.idle(state, waker, role)
            {
                return next;
            }
            if state.moved == before {
                spin_loop();
            }
            if engine.state.is_wanted() {
                return Next::YieldCore;
            }
        }
    }

    /// `None` if it waits on no link in particular.
    #[inline]
    fn has_slow_link(&self, state: &mut State) -> Option<bool> {
        self.link.map(|link| state.peers.get(link).slow_to_poll)
    }

    #[inline]
    fn drive(&mut self, state: &mut State, look: bool, in_request: bool) {
        let me = Some(self.me);
        if !in_request && self.engine.bell.is_unattended() && !state.active.is_empty() {
            state.keep_house(me);
        }
        // With a yield in every round, `look` is seldom true on a crowded host.
        let look = look
            || self.engine.crowded
                && (self.has_slow_link(state) != Some(true) || state.patience.looks_around());
        let everything = look || state.output_owed || state.waiters.len() > 1;
        match self.link {
            Some(link) if !everything || in_request => drop(state.serve(link, me)),
            _ => state.sweep(me),
        }
    }

    /// The time now, how long this poll has run, and how long it has seen nothing move.
    fn look_at_clock(&mut self, state: &State) -> (Instant, Duration, Duration) {
        let now = Instant::now();
        let (began, last_move) = self.clock.get_or_insert((now, now));
        if std::mem::replace(&mut self.moved_at_look, state.moved) != state.moved {
            *last_move = now;
        }
        (now, now - *began, now - *last_move)
    }

    fn has_been_busy(&mut self, state: &mut State) -> bool {
        // A future that has been woken may be in this task, and its link waits for it only briefly. One round on
        // a slow link can take longer than that.
        if state.waiters.woken() > 0 && self.has_slow_link(state) == Some(true) {
            return true;
        }
        let turn = if state.waiters.woken() > 0 { TURN } else { BUSY_TURN };
        // The first rounds are spared the clock, since most waits end in them.
        self.rounds > 4 && self.look_at_clock(state).1 >= turn
    }

    /// Decides what to do when a round has moved nothing. `None` is to spin.
    fn idle(&mut self, state: &mut State, waker: &Waker, role: Role) -> Option<Next> {
        if !state.starving.is_empty() {
            let before = state.moved;
            state.relieve_starving(true);
            if state.moved != before {
                return None;
            }
        }
        let (now, running, waiting) = self.look_at_clock(state);
        let quiet = state.patience.quiet_for(now, state.moved);
        if self.sibling_ready || state.waiters.woken() > 0 && quiet < SPIN {
            self.makes_way = !self.sibling_ready && quiet >= PROMPT_POLL;
            return Some(self.nudge(state));
        }
        if state.patience.is_spent(quiet, self.engine.crowded) && state.park_all() {
            state.patience.note_sleep();
            return Some(self.rest(state, waker, Role::Passenger));
        }
        let turn = if self.first.is_some() && !self.engine.crowded { FIRST_TURN } else { TURN };
        if role != Role::Driver || waiting >= turn || running >= BUSY_TURN {
            // The arms of a `join!` can take turns as candidates, so that none gets to yield as the driver.
            self.makes_way = self.engine.crowded && role != Role::Driver && self.first.is_none();
            if self.makes_way {
                state.patience.note_quiet_yield();
            }
            Some(self.nudge(state))
        } else if self.engine.crowded {
            state.patience.note_quiet_yield();
            Some(Next::YieldCore)
        } else {
            (quiet >= SPIN || state.patience.shares_core(now)).then_some(Next::LookForCore)
        }
    }

    /// The kernel may wake two ranks on one core, and leave them to spin in turn for tens of milliseconds
    /// beside an idle one.
    #[cold]
    fn look_for_core(&self) {
        let began = Instant::now();
        yield_now();
        let now = Instant::now();
        let is_shared = Patience::suggests_sharing(now - began) && crate::raw::has_lost_core();
        if self.engine.with(|state| state.patience.should_move(is_shared, now)) {
            crate::raw::change_core();
        }
    }

    fn nudge(&mut self, state: &mut State) -> Next {
        state.step_back(self.me);
        Next::Nudge
    }

    fn rest(&mut self, state: &mut State, waker: &Waker, role: Role) -> Next {
        state.hand_over_output();
        let waker = self.old_waker.take_if(|old| old.will_wake(waker)).unwrap_or_else(|| waker.clone());
        state.waiters.rest(self.me, waker, role);
        Next::Return
    }
}

impl State {
    /// Ends a poll of a future that is about to wake itself.
    #[inline]
    pub(super) fn step_back(&mut self, me: WaiterId) {
        self.patience.note_yield();
        self.hand_over_output();
        self.waiters.nudge(me);
    }

    /// Makes sure that output does not wait for a task that may not come back.
    #[inline]
    pub(super) fn hand_over_output(&mut self) {
        if self.output_owed && self.has_orphaned_output() {
            self.need(Pace::Fast);
        }
    }
}

impl Engine {
    /// Tells the background thread that a task is here.
    #[inline(always)]
    pub(crate) fn attend(&self) {
        if self.bell.is_unattended() {
            self.keep_house();
        }
    }

    pub(crate) fn move_requests_on(&self) {
        if !driven() {
            self.with(|state| state.sweep(None));
            self.bell.requests.run();
        }
    }

    #[cold]
    fn keep_house(&self) {
        if !driven() {
            self.with(|state| state.keep_house(None));
            self.bell.requests.run();
        }
    }
}
