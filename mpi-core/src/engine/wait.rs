//! The future that runs an operation: tries it at once, and otherwise registers it and waits.

use super::bell::Pace;
use super::failure::finalized;
use super::vigil::Vigil;
use super::waiters::WaiterId;
use super::{Engine, PeerId, State, driven};
use crate::Result;
use crate::comm::Channel;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll};

/// One kind of operation. Every method runs under the engine's lock, inside the `poll` or `drop` of
/// the operation's own future, and so may touch what that future borrows.
pub(crate) trait Operation {
    type Output;

    /// Whether it goes on once `finalize` has begun.
    fn outlives_finalize(&self, _state: &State) -> bool {
        false
    }

    /// Finishes without leaving a trace in the engine, or returns `None`.
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> Option<Result<Self::Output>>;

    /// Takes its place in the order of operations, and names the link that it mostly waits on.
    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>>;

    fn advance(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Option<Result<Self::Output>>;

    /// Leaves the engine. It is called once after `begin`, however the operation ended.
    fn leave(&mut self, state: &mut State);
}

/// Lets a first poll find out whether it may spin.
#[derive(Clone, Copy)]
pub(crate) struct Spin<'a> {
    engine: &'a Engine,
    ticket: u32,
}

impl Spin<'_> {
    /// A later operation that has been made may be the other arm of a `join!`, and a spin would
    /// keep it from being polled.
    #[inline(always)]
    pub(super) fn is_allowed(&self, state: &State) -> bool {
        self.engine.operations_made() == self.ticket && state.patience.allows_first_spin() && !driven()
    }

    /// Whether to spin on one link, with the lock held and nothing posted.
    #[inline(always)]
    pub(super) fn on_one_link(&self, state: &State) -> bool {
        self.is_allowed(state) && !self.engine.crowded && !state.output_owed && state.waiters.is_empty()
    }

    #[inline(always)]
    pub(super) fn is_in_the_way(&self) -> bool {
        self.engine.state.is_wanted()
    }
}

#[derive(Clone, Copy)]
enum Stage {
    Fresh,
    Waiting { me: WaiterId, link: Option<PeerId>, spun_in_vain: bool },
    Done,
}

pub(crate) struct Wait<H: Deref<Target = Channel>, O: Operation> {
    pub on: H,
    operation: O,
    stage: Stage,
    /// The count of operations when this one was made.
    ticket: u32,
}

/// Nothing points into a future: the engine knows it only by its `WaiterId`.
impl<H: Deref<Target = Channel>, O: Operation> Unpin for Wait<H, O> {}

impl<H: Deref<Target = Channel>, O: Operation> Wait<H, O> {
    #[inline(always)]
    pub fn new(on: H, operation: O) -> Self {
        let ticket = on.engine.count_operation();
        Self { on, operation, stage: Stage::Fresh, ticket }
    }

    #[inline(never)]
    fn poll_first(&mut self, cx: &mut Context<'_>, must_yield: bool) -> Poll<Result<O::Output>> {
        let (on, operation) = (&*self.on, &mut self.operation);
        let (engine, in_request) = (&*on.engine, driven());
        let spin = Spin { engine, ticket: self.ticket };
        let mut may_spin = false;
        let mut step_back = must_yield;
        let begun = engine.with(|state| {
            if state.closed && !operation.outlives_finalize(state) {
                return Poll::Ready(Err(finalized()));
            }
            let me = state.waiters.add(in_request, engine.operations_made());
            let result = match operation.begin(on, state, me) {
                Ok(link) => {
                    may_spin = spin.is_allowed(state);
                    self.stage = Stage::Waiting { me, link, spun_in_vain: may_spin };
                    if must_yield { None } else { operation.advance(on, state, me) }
                }
                Err(error) => Some(Err(error)),
            };
            if let Some(result) = result {
                leave(operation, state, me);
                return Poll::Ready(result);
            }
            state.need(Pace::Slow);
            step_back |= !may_spin && !in_request && !state.output_owed;
            if step_back {
                state.patience.note_skipped_spin();
                state.step_back(me, cx.waker().clone());
            }
            Poll::Pending
        });
        if begun.is_ready() {
            self.stage = Stage::Done;
            begun
        } else if step_back {
            cx.waker().wake_by_ref();
            Poll::Pending
        } else {
            self.poll_waiting(cx, Some(may_spin))
        }
    }

    /// `first` says, for the first poll, whether it may spin.
    #[inline(never)]
    fn poll_waiting(&mut self, cx: &mut Context<'_>, first: Option<bool>) -> Poll<Result<O::Output>> {
        let Stage::Waiting { me, link, spun_in_vain } = &mut self.stage else {
            panic!("a future was polled after it had finished");
        };
        let (on, operation, me) = (&*self.on, &mut self.operation, *me);
        let judged = first.is_none() && std::mem::take(spun_in_vain);
        let held_up_sibling = judged.then(|| on.engine.operations_made() != self.ticket);
        let mut result = Poll::Pending;
        Vigil::new(&on.engine, me, *link, first, held_up_sibling).keep(cx, &mut |state| {
            let finished = match operation.advance(on, state, me) {
                None if state.closed && !operation.outlives_finalize(state) => Some(Err(finalized())),
                finished => finished,
            };
            if let Some(finished) = finished {
                leave(operation, state, me);
                result = Poll::Ready(finished);
            }
            result.is_ready()
        });
        if result.is_ready() {
            self.stage = Stage::Done;
        }
        result
    }

    #[cold]
    fn cancel(&mut self, me: WaiterId) {
        let waker = self.on.engine.with(|state| leave(&mut self.operation, state, me));
        drop(waker);
    }
}

#[inline]
fn leave(operation: &mut impl Operation, state: &mut State, me: WaiterId) -> Option<std::task::Waker> {
    operation.leave(state);
    state.hand_over_output();
    state.waiters.remove(me)
}

impl<H: Deref<Target = Channel>, O: Operation> Future for Wait<H, O> {
    type Output = Result<O::Output>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if !matches!(this.stage, Stage::Fresh) {
            return this.poll_waiting(cx, None);
        }
        let (on, operation) = (&*this.on, &mut this.operation);
        let engine = &*on.engine;
        if engine.bell.is_unattended() {
            engine.keep_house();
        }
        let mut must_yield = false;
        let finished = engine.with(|state| {
            must_yield = state.patience.must_yield();
            if must_yield || state.closed {
                return None;
            }
            let finished = operation.at_once(on, state, Spin { engine, ticket: this.ticket })?;
            state.waiters.find_driver();
            Some(finished)
        });
        match finished {
            Some(result) => {
                this.stage = Stage::Done;
                Poll::Ready(result)
            }
            None => this.poll_first(cx, must_yield),
        }
    }
}

impl<H: Deref<Target = Channel>, O: Operation> Drop for Wait<H, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Stage::Waiting { me, .. } = self.stage {
            self.cancel(me);
        }
    }
}
