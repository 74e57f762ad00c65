//! The future that runs an operation: tries it at once, and otherwise registers it and waits.

use super::bell::Pace;
use super::deferral::Serial;
use super::failure::finalized;
use super::patience::Patience;
use super::vigil::Vigil;
use super::waiters::{Role, WaiterId};
use super::{About, Engine, PeerId, State, awaited, driven, on_trial};
use crate::Result;
use crate::comm::Channel;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

const MANY: u32 = 16;

/// One kind of operation. Every method runs under the engine's lock, inside the `poll` or `drop` of
/// the operation's own future, and so may touch what that future borrows. An operation keeps its
/// output for the caller to take, since moving it through these calls would double their time.
pub(crate) trait Operation {
    /// What it waits for now. The caller fills in the source.
    fn about(&self, on: &Channel) -> About;

    /// Whether it goes on once `finalize` has begun.
    fn outlives_finalize(&self, _state: &State) -> bool {
        false
    }

    /// The hot path: succeeds without leaving a trace in the engine, or returns false.
    #[inline(always)]
    fn at_once(&mut self, _on: &Channel, _state: &mut State, _spin: Spin<'_>) -> bool {
        false
    }

    /// The same for a poll after `begin`.
    #[inline(always)]
    fn at_once_again(&mut self, _on: &Channel, _state: &mut State, _spin: Spin<'_>) -> bool {
        false
    }

    /// Takes its place in the order of operations, and names the link that it mostly waits on.
    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>>;

    /// In place of `begin`, leaves only a note (see `deferral`), if this operation can.
    #[inline(always)]
    fn defer(&mut self, _on: &Channel, _state: &mut State) -> Option<Serial> {
        None
    }

    /// Carries on as if `begin` had posted it in `slot`.
    fn resume(&mut self, _on: &Channel, _slot: u32) -> Option<PeerId> {
        unreachable!("it has left no note")
    }

    fn advance(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Option<Result<()>>;

    /// Called when its future stops polling itself, and waits to be woken.
    fn before_resting(&mut self, _on: &Channel, _state: &mut State) {}

    /// Leaves the engine. It is called once after `begin`, however the operation ended.
    fn leave(&mut self, on: &Channel, state: &mut State);

    /// Takes back a success that its caller will never hear of, where that can be done.
    fn undo(&mut self, _on: &Channel, _state: &mut State) {}
}

#[derive(Clone, Copy, PartialEq)]
enum Attempt {
    First,
    /// No sibling is waiting for its first poll, or too many to wait for.
    Unhurried,
    /// The operation is a waiter itself.
    AfterBeginning,
}

/// Lets an operation find out whether it may spin.
#[derive(Clone, Copy)]
pub(crate) struct Spin<'a> {
    engine: &'a Engine,
    poll: Attempt,
}

impl Spin<'_> {
    /// An operation that has been made and not polled may be the next arm of a `join!`.
    #[inline(always)]
    pub(super) fn expects_sibling(&self, state: &State) -> bool {
        self.poll == Attempt::First && self.engine.operations_made() != state.latest_polled
    }

    /// The same, but with no regard for siblings if they are many. An executor takes longer over so many
    /// second polls than a message takes on a fast link, and only one can spin in vain.
    #[inline(always)]
    pub(super) fn among_many(self, state: &State) -> Option<Self> {
        let siblings = self.engine.operations_made().wrapping_sub(state.latest_polled);
        (siblings >= MANY && !self.engine.crowded).then_some(Self { poll: Attempt::Unhurried, ..self })
    }

    #[inline(always)]
    fn is_allowed(&self, state: &State) -> bool {
        (self.poll != Attempt::First || !self.expects_sibling(state) && state.patience.allows_first_spin())
            && !driven()
    }

    /// Whether to spin on one link, with the lock held.
    #[inline(always)]
    pub(super) fn on_one_link(&self, state: &State) -> bool {
        let alone =
            state.waiters.len() == usize::from(self.poll == Attempt::AfterBeginning) && !state.output_owed;
        alone && (self.is_allowed(state) || awaited())
    }

    #[inline(always)]
    pub(super) fn is_crowded(&self) -> bool {
        self.engine.crowded
    }

    #[inline(always)]
    pub(super) fn has_core(&self, patience: &Patience) -> bool {
        !self.engine.crowded || patience.has_core()
    }

    #[inline(always)]
    pub(super) fn is_in_the_way(&self) -> bool {
        self.engine.state.is_wanted()
    }
}

/// How the first poll ended, until the second.
#[derive(Clone, Copy, PartialEq)]
enum FirstPoll {
    SteppedBack,
    SpunInVain,
}

#[derive(Clone, Copy)]
enum Stage {
    Fresh,
    Deferred(Serial),
    Waiting { me: WaiterId, link: Option<PeerId>, first_poll: Option<FirstPoll> },
    Done,
}

pub(crate) struct Wait<H: Deref<Target = Channel>, O: Operation> {
    pub on: H,
    pub operation: O,
    stage: Stage,
    /// The count of operations when this one was made.
    ticket: u32,
    source: &'static Location<'static>,
    /// By the recorder's clock, if there is one.
    began: u64,
}

/// Nothing points into a future: the engine knows it only by its `WaiterId`.
impl<H: Deref<Target = Channel>, O: Operation> Unpin for Wait<H, O> {}

impl<H: Deref<Target = Channel>, O: Operation> Wait<H, O> {
    #[inline(always)]
    #[track_caller]
    pub fn new(on: H, operation: O) -> Self {
        let ticket = on.engine.count_operation();
        Self { on, operation, stage: Stage::Fresh, ticket, source: Location::caller(), began: 0 }
    }

    /// Names the user's line, for an operation that is a part of a longer call.
    #[inline(always)]
    pub fn at(mut self, source: &'static Location<'static>) -> Self {
        self.source = source;
        self
    }

    /// The same future, with an output that `finish` takes from the operation.
    #[inline(always)]
    pub fn then<T, F: Fn(&Channel, &mut O) -> T>(self, finish: F) -> Then<H, O, F> {
        Then(self, finish)
    }

    #[inline(never)]
    fn poll_first(&mut self, cx: &mut Context<'_>, must_yield: bool) -> Poll<Result<()>> {
        let (on, operation) = (&*self.on, &mut self.operation);
        let (engine, in_request) = (&*on.engine, driven());
        let spin = Spin { engine, poll: Attempt::First };
        let mut may_spin = false;
        let (mut step_back, mut rests) = (must_yield, false);
        let begun = engine.with(|state| {
            if state.closed && !operation.outlives_finalize(state) {
                return Poll::Ready(Err(finalized()));
            }
            let me = state.waiters.add(
                on.membership.context,
                about(operation, on, self.source),
                in_request,
                engine.operations_made(),
            );
            state.waiters.get(me).began = self.began;
            let moved = state.moved;
            let result = match operation.begin(on, state, me) {
                Ok(link) => {
                    may_spin = spin.is_allowed(state);
                    let first_poll = Some(if may_spin && !must_yield {
                        FirstPoll::SpunInVain
                    } else {
                        FirstPoll::SteppedBack
                    });
                    self.stage = Stage::Waiting { me, link, first_poll };
                    if must_yield { None } else { operation.advance(on, state, me) }
                }
                Err(error) => Some(Err(error)),
            };
            if let Some(result) = result {
                leave(operation, on, state, me);
                return Poll::Ready(result);
            }
            // The background thread takes them in if this wait turns out to be in vain.
            if !state.large_offers.is_empty() {
                state.need(Pace::Slow);
            }
            step_back |= !may_spin && !in_request && !state.output_owed;
            if step_back {
                state.patience.note_skipped_spin();
                state.step_back(me);
            } else if in_request && state.moved == moved && !state.output_owed {
                // Its message is better left on the link, for its awaiter to take.
                state.need(Pace::Fast);
                state.waiters.rest(me, cx.waker().clone(), Role::Bystander);
                operation.before_resting(on, state);
                rests = true;
            }
            Poll::Pending
        });
        if begun.is_ready() {
            self.stage = Stage::Done;
            begun
        } else if step_back {
            cx.waker().wake_by_ref();
            Poll::Pending
        } else if rests {
            Poll::Pending
        } else {
            self.poll_waiting(cx, Some(may_spin))
        }
    }

    #[inline(never)]
    fn poll_deferred(&mut self, cx: &mut Context<'_>, serial: Serial) -> Poll<Result<()>> {
        let (on, operation) = (&*self.on, &mut self.operation);
        let spin = Spin { engine: &on.engine, poll: Attempt::Unhurried };
        let waiting = on.engine.with(
            #[inline(always)]
            |state| {
                state.patience.note_yield();
                if !state.closed
                    && state.retry_deferred(
                        serial,
                        #[inline(always)]
                        |state| operation.at_once(on, state, spin),
                    )
                {
                    state.waiters.find_driver();
                    if let Some(recorder) = &mut state.recorder {
                        recorder.end_call(&about(operation, on, self.source), self.began, false, false);
                    }
                    return None;
                }
                let (me, slot) = state.claim_deferred(serial);
                let waiter = state.waiters.get(me);
                (waiter.about, waiter.began) = (about(operation, on, self.source), self.began);
                Some((me, operation.resume(on, slot)))
            },
        );
        let Some((me, link)) = waiting else {
            self.stage = Stage::Done;
            return Poll::Ready(Ok(()));
        };
        self.stage = Stage::Waiting { me, link, first_poll: Some(FirstPoll::SteppedBack) };
        self.poll_waiting(cx, None)
    }

    /// `first` says, for the first poll, whether it may spin.
    #[inline(never)]
    fn poll_waiting(&mut self, cx: &mut Context<'_>, first: Option<bool>) -> Poll<Result<()>> {
        let Stage::Waiting { me, link, first_poll } = &mut self.stage else {
            panic!("a future was polled after it had finished");
        };
        let (on, operation, me) = (&*self.on, &mut self.operation, *me);
        let first_poll = first_poll.take_if(|_| first.is_none());
        if first_poll == Some(FirstPoll::SteppedBack) && !driven() || first.is_none() && awaited() {
            let spin = Spin { engine: &on.engine, poll: Attempt::AfterBeginning };
            let left = on.engine.with(|state| {
                operation.at_once_again(on, state, spin).then(|| leave(operation, on, state, me))
            });
            if left.is_some() {
                self.stage = Stage::Done;
                return Poll::Ready(Ok(()));
            }
        }
        let spun_in_vain = first_poll == Some(FirstPoll::SpunInVain);
        let held_up_sibling = spun_in_vain.then(|| on.engine.operations_made() != self.ticket);
        let mut result = Poll::Pending;
        let rests = Vigil::new(&on.engine, me, *link, first, held_up_sibling).keep(cx, &mut |state| {
            let finished = match operation.advance(on, state, me) {
                None if state.closed && !operation.outlives_finalize(state) => Some(Err(finalized())),
                finished => finished,
            };
            if let Some(finished) = finished {
                leave(operation, on, state, me);
                result = Poll::Ready(finished);
            }
            result.is_ready()
        });
        if result.is_ready() {
            self.stage = Stage::Done;
        } else if rests {
            on.engine.with(|state| {
                state.waiters.get(me).about = about(operation, on, self.source);
                operation.before_resting(on, state);
            });
        }
        result
    }

    #[cold]
    fn cancel(&mut self) {
        let (on, operation) = (&*self.on, &mut self.operation);
        let waker = on.engine.with(|state| {
            let me = match self.stage {
                Stage::Fresh | Stage::Done => return None,
                Stage::Waiting { me, .. } => me,
                Stage::Deferred(serial) => {
                    let (me, slot) = state.claim_deferred(serial);
                    operation.resume(on, slot);
                    let waiter = state.waiters.get(me);
                    (waiter.about, waiter.began) = (about(operation, on, self.source), self.began);
                    me
                }
            };
            leave(operation, on, state, me)
        });
        drop(waker);
    }
}

#[inline(always)]
fn leave(
    operation: &mut impl Operation,
    on: &Channel,
    state: &mut State,
    me: WaiterId,
) -> Option<std::task::Waker> {
    operation.leave(on, state);
    state.hand_over_output();
    if let Some(recorder) = &mut state.recorder {
        let waiter = state.waiters.get(me);
        recorder.end_call(&waiter.about, waiter.began, waiter.in_request, false);
    }
    state.waiters.remove(me)
}

#[inline(always)]
fn about(operation: &impl Operation, on: &Channel, source: &'static Location<'static>) -> About {
    About { source, is_ordinary: on.context == on.membership.context, ..operation.about(on) }
}

impl<H: Deref<Target = Channel>, O: Operation> Future for Wait<H, O> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        match this.stage {
            Stage::Fresh => {}
            Stage::Deferred(serial) => return this.poll_deferred(cx, serial),
            _ => return this.poll_waiting(cx, None),
        }
        let (on, operation) = (&*this.on, &mut this.operation);
        let engine = &*on.engine;
        engine.attend();
        let (mut must_yield, mut deferred) = (false, None);
        let finished = engine.with(
            #[inline(always)]
            |state| {
                if this.ticket == engine.operations_made() {
                    state.latest_polled = this.ticket;
                }
                must_yield = state.patience.must_yield();
                state.last_call = Some(this.source);
                if let Some(recorder) = &mut state.recorder {
                    this.began = recorder.begin_call();
                }
                let (may_try, spin) = (!must_yield && !state.closed, Spin { engine, poll: Attempt::First });
                let finished = may_try && operation.at_once(on, state, spin);
                if finished {
                    state.waiters.find_driver();
                    if let Some(recorder) = &mut state.recorder {
                        recorder.end_call(&about(operation, on, this.source), this.began, driven(), true);
                    }
                } else if may_try && spin.expects_sibling(state) && !driven() {
                    deferred = operation.defer(on, state);
                }
                finished
            },
        );
        if let Some(serial) = deferred {
            this.stage = Stage::Deferred(serial);
            cx.waker().wake_by_ref();
            return Poll::Pending;
        } else if !finished {
            return if on_trial() { Poll::Pending } else { this.poll_first(cx, must_yield) };
        }
        this.stage = Stage::Done;
        Poll::Ready(Ok(()))
    }
}

pub(crate) struct Then<H: Deref<Target = Channel>, O: Operation, F>(Wait<H, O>, F);

impl<H: Deref<Target = Channel>, O: Operation, T, F: Fn(&Channel, &mut O) -> T + Unpin> Future
    for Then<H, O, F>
{
    type Output = Result<T>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Self(wait, finish) = self.get_mut();
        std::task::ready!(Pin::new(&mut *wait).poll(cx))?;
        Poll::Ready(Ok(finish(&wait.on, &mut wait.operation)))
    }
}

impl<H: Deref<Target = Channel>, O: Operation> Drop for Wait<H, O> {
    #[inline(always)]
    fn drop(&mut self) {
        if !matches!(self.stage, Stage::Fresh | Stage::Done) {
            self.cancel();
        }
    }
}
