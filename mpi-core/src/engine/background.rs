//! The background thread's share: it makes links, and drives the engine when no task does.

use super::bell::Pace;
use super::linking::Linker;
use super::{Engine, PeerId, State};
use futures::future::BoxFuture;
use futures::stream::{FuturesUnordered, StreamExt};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

/// How long to drive before the thread's other work gets a turn.
const TURN: Duration = Duration::from_micros(500);

/// The background thread's timer.
pub trait Ticker: Send + 'static {
    /// Ready once in each `period`, which may differ from call to call and may be well under a
    /// millisecond. `None` stops it.
    fn poll_tick(&mut self, period: Option<Duration>, cx: &mut Context<'_>) -> Poll<()>;
}

/// Runs until it is dropped.
pub(super) async fn run(engine: Arc<Engine>, mut linker: Linker, mut ticker: impl Ticker) {
    let (mut shift, mut overdue) = (Shift::default(), false);
    let mut chores = FuturesUnordered::<BoxFuture<'static, ()>>::new();
    chores.push(Box::pin(hear_of_deaths(engine.clone())));
    chores.push(Box::pin(super::portrait::answer_questions(engine.clone())));
    poll_fn(|cx| {
        let errands = engine.bell.listen(cx);
        chores.extend(errands.chores);
        while let Poll::Ready(Some(())) = chores.poll_next_unpin(cx) {}
        let linked = linker.poll(&errands.links_to_make, cx);
        let mut tick = |cx: &mut Context<'_>| {
            // On a crowded host the ranks' quick ticks would fill the cores.
            let pace = match engine.bell.pace() {
                Pace::Brisk | Pace::Fast if engine.crowded => Pace::Slow,
                pace => pace,
            };
            let ticked = ticker.poll_tick(pace.period(), cx).is_ready();
            engine.bell.ticks_fast.store(pace == Pace::Holding, Relaxed);
            ticked
        };
        let ticked = std::mem::take(&mut overdue) | tick(cx);
        let busy = shift.attend(&engine, &errands.woken_links, ticked, linked);
        // The ticker has to hear of its next period.
        overdue = tick(cx);
        if busy || overdue {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}

async fn hear_of_deaths(engine: Arc<Engine>) {
    loop {
        let dead = engine.bootstrap.next_death().await;
        engine.with(|state| state.hear_of_death(dead));
    }
}

#[derive(Default)]
pub(super) struct Shift {
    /// The thread has taken over, and no task has come back since.
    in_charge: bool,
    moved_at_last_tick: u64,
}

impl Shift {
    /// Returns true if there is more to do at once.
    pub fn attend(&mut self, engine: &Engine, woken_links: &[PeerId], ticked: bool, linked: bool) -> bool {
        let bell = &engine.bell;
        let unattended = bell.is_unattended();
        self.in_charge &= unattended;
        if ticked && bell.holding.load(Relaxed) {
            engine.with(State::flush_links);
        }
        if ticked && !unattended {
            bell.set_unattended(true);
        }
        if !woken_links.is_empty() || unattended && bell.requests.any() {
            engine.with(|state| {
                // With every link asleep, no task is driving.
                self.in_charge |= unattended && state.active.is_empty();
                for &peer in woken_links {
                    // Its number may have been given up since.
                    if state.peers.find(peer).is_some() {
                        state.activate(peer);
                    }
                }
            });
        } else if !(ticked || linked || self.in_charge) {
            return false;
        }
        self.in_charge |= unattended && (ticked || linked);
        self.in_charge && self.drive(engine, ticked)
    }

    fn drive(&mut self, engine: &Engine, ticked: bool) -> bool {
        let began = Instant::now();
        while engine.bell.is_unattended() {
            let woke_awaiter = engine.bell.requests.run();
            if engine.with(|state| self.step(state, ticked, woke_awaiter)) && !engine.bell.requests.any() {
                self.in_charge = false;
                return false;
            }
            if began.elapsed() >= TURN {
                return true;
            }
        }
        false
    }

    /// Returns true once the engine is asleep, or back in a task's hands.
    fn step(&mut self, state: &mut State, ticked: bool, woke_awaiter: bool) -> bool {
        let (before, woken_before) = (state.moved, state.waiters.woken());
        let stuck = !state.waiters.is_empty();
        state.sweep(None);
        state.sound_alarm();
        if woke_awaiter || state.waiters.woken() > woken_before {
            state.bell.set_unattended(false);
            let pace = state.pace_while_attended();
            state.need(pace);
            return true;
        }
        if state.moved == before && !state.starving.is_empty() {
            // A future that is only late for its poll may have its message already, and needs no loan.
            state.relieve_starving(state.waiters.any_resting());
        }
        // Two ranks that both send before they receive would otherwise wait for each other.
        if ticked
            && stuck
            && state.moved == self.moved_at_last_tick
            && let Some((peer, arrival)) = state.absorbable_large_offer()
        {
            state.absorb(peer, arrival);
        }
        if state.moved != before || !state.park_all() {
            return false;
        }
        if ticked {
            self.moved_at_last_tick = state.moved;
        }
        let watchful = state.alarm.is_some() || stuck && state.absorbable_large_offer().is_some();
        state.bell.slow_down(if watchful { Pace::Slow } else { Pace::Asleep });
        true
    }
}
