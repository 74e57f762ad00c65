//! Futures that run as requests: polled by whoever drives the engine, a waiting task or the
//! background thread.

use super::Engine;
use super::bell::{Bell, Pace};
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Mutex, lock};
use futures::future::BoxFuture;
use std::cell::Cell;
use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Wake, Waker};

/// Who is polling on this thread.
#[derive(Clone, Copy, PartialEq)]
enum Poller {
    Executor,
    /// One who starts a request, and hopes not to have to allocate it.
    Starter,
    /// Whoever runs requests.
    Driver,
    /// The one who awaits this very request.
    Awaiter,
}

#[cfg(not(mpi_loom))]
thread_local!(static POLLER: Cell<Poller> = const { Cell::new(Poller::Executor) });
#[cfg(mpi_loom)]
loom::thread_local!(static POLLER: Cell<Poller> = Cell::new(Poller::Executor));

/// Whether this thread is inside the poll of a request. There a future never drives or sleeps: that
/// is up to whoever runs the request.
#[inline(always)]
pub(crate) fn driven() -> bool {
    POLLER.with(Cell::get) != Poller::Executor
}

/// Whether it is inside one that its awaiter polls, and may therefore spin briefly on a link.
#[inline(always)]
pub(super) fn awaited() -> bool {
    POLLER.with(Cell::get) == Poller::Awaiter
}

/// Whether an operation that cannot finish at once is about to be polled again, with a real waker.
#[inline(always)]
pub(super) fn on_trial() -> bool {
    POLLER.with(Cell::get) == Poller::Starter
}

/// Returns `Pending` once.
pub(super) fn step_aside() -> impl Future<Output = ()> {
    let mut is_first = true;
    std::future::poll_fn(move |cx| {
        if std::mem::take(&mut is_first) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    })
}

/// Steps aside inside a request that nobody awaits yet. Its awaiter may be about to come, and unlike a driver may spin.
#[inline]
pub(crate) async fn let_awaiter_come() {
    if POLLER.with(Cell::get) == Poller::Driver {
        step_aside().await;
    }
}

#[inline(always)]
fn as_poller<R>(poller: Poller, poll: impl FnOnce() -> R) -> R {
    struct Restore(Poller);
    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            POLLER.with(|poller| poller.set(self.0));
        }
    }
    let _restore = Restore(POLLER.with(|outer| outer.replace(poller)));
    poll()
}

trait Run: Send + Sync {
    /// Returns whether a future was woken with the result.
    fn run(self: Arc<Self>) -> bool;
}

/// Requests that have been woken.
#[derive(Default)]
pub(super) struct Ready {
    queue: Mutex<VecDeque<Arc<dyn Run>>>,
    /// Whether the queue holds any. Written under its lock, and `SeqCst` for the sake of the bell's `pace`.
    any: std::sync::atomic::AtomicBool,
}

impl Ready {
    #[inline(always)]
    pub fn any(&self) -> bool {
        self.any.load(Ordering::SeqCst)
    }

    fn push(&self, task: Arc<dyn Run>) {
        let mut queue = lock(&self.queue);
        queue.push_back(task);
        self.any.store(true, Ordering::SeqCst);
    }

    /// Polls each once. Returns whether a future was woken with a result.
    pub fn run(&self) -> bool {
        if !self.any() {
            return false;
        }
        let tasks = {
            let mut queue = lock(&self.queue);
            self.any.store(false, Ordering::SeqCst);
            std::mem::take(&mut *queue)
        };
        tasks.into_iter().fold(false, |woke, task| task.run() | woke)
    }
}

struct Work<T> {
    /// With the task's own waker, a cycle that ends when the future does.
    future: Option<(BoxFuture<'static, T>, Waker)>,
    /// What it returned, or its panic.
    outcome: Option<std::thread::Result<T>>,
    awaiter: Option<Waker>,
}

impl<T> Work<T> {
    /// Returns the outcome if this poll has finished it.
    #[inline(always)]
    fn poll(&mut self, poller: Poller) -> Option<std::thread::Result<T>> {
        let (future, waker) = self.future.as_mut()?;
        let poll = || future.as_mut().poll(&mut Context::from_waker(waker));
        let outcome = match catch_unwind(AssertUnwindSafe(|| as_poller(poller, poll))) {
            Ok(Poll::Pending) => return None,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(panic) => Err(panic),
        };
        self.future = None;
        Some(outcome)
    }

    /// The same, but keeps the outcome.
    #[inline]
    fn advance(&mut self) -> bool {
        self.poll(Poller::Driver).map(|outcome| self.outcome = Some(outcome)).is_some()
    }
}

pub(crate) struct Task<T> {
    work: Mutex<Work<T>>,
    queued: AtomicBool,
    /// Lets an awaiter spin without the lock. It publishes nothing, since the outcome is read under that.
    done: AtomicBool,
    bell: Weak<Bell>,
}

impl<T: Send + 'static> Task<T> {
    /// Polls `future` once, and goes on with it in the background.
    pub fn start(engine: &Engine, future: BoxFuture<'static, T>) -> Arc<Self> {
        let task = Arc::new(Self {
            work: Mutex::new(Work { future: None, outcome: None, awaiter: None }),
            queued: AtomicBool::new(false),
            done: AtomicBool::new(false),
            bell: Arc::downgrade(&engine.bell),
        });
        let mut work = lock(&task.work);
        work.future = Some((future, task.clone().into()));
        task.done.store(work.advance(), Ordering::Relaxed);
        drop(work);
        task
    }
}

impl<T> Task<T> {
    /// Runs `poll` as part of a request.
    #[cfg(all(test, mpi_loom))]
    pub fn within<R>(poll: impl FnOnce() -> R) -> R {
        as_poller(Poller::Driver, poll)
    }

    /// Runs `poll` so that an operation either finishes at once or does not begin.
    #[inline(always)]
    pub fn try_out<R>(poll: impl FnOnce() -> R) -> R {
        as_poller(Poller::Starter, poll)
    }

    /// Polls the future out of turn, unless another thread is doing so. Mostly its message is the next on the
    /// link, and then nothing has to be queued or woken.
    #[inline]
    pub fn hasten(&self, engine: &Engine) -> Option<T> {
        engine.attend();
        let mut work = self.work.try_lock().ok().filter(|work| work.awaiter.is_none() && !driven())?;
        let outcome = work.outcome.take().or_else(|| work.poll(Poller::Awaiter))?;
        self.done.store(true, Ordering::Relaxed);
        drop(work);
        Some(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.done.load(Ordering::Relaxed)
    }

    /// Takes the result, or has `awaiter` woken when there is one. A panic is passed on.
    pub fn collect(&self, awaiter: &Waker) -> Poll<T> {
        let mut work = lock(&self.work);
        let Some(outcome) = work.outcome.take() else {
            work.awaiter = Some(awaiter.clone());
            return Poll::Pending;
        };
        drop(work);
        Poll::Ready(outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    }

    /// Takes the future back from an engine that will never run it again.
    pub fn reclaim(&self) -> Option<BoxFuture<'static, T>> {
        lock(&self.work).future.take().map(|(future, _)| future)
    }

    /// Drops the future, or its result if it has finished.
    pub fn cancel(&self) {
        let mut work = lock(&self.work);
        let remains = (work.future.take(), work.outcome.take(), work.awaiter.take());
        drop(work);
        drop(remains);
    }
}

impl<T: Send + 'static> Run for Task<T> {
    fn run(self: Arc<Self>) -> bool {
        // Acquire: [requeue]. A wake that finds the task queued relies on this poll seeing its cause.
        self.queued.swap(false, Ordering::Acquire);
        let mut work = lock(&self.work);
        if !work.advance() {
            return false;
        }
        self.done.store(true, Ordering::Relaxed);
        let awaiter = work.awaiter.take();
        drop(work);
        awaiter.map(Waker::wake).is_some()
    }
}

impl<T: Send + 'static> Wake for Task<T> {
    fn wake(self: Arc<Self>) {
        // Release: [requeue].
        if !self.queued.swap(true, Ordering::Release)
            && let Some(bell) = self.bell.upgrade()
        {
            bell.requests.push(self);
            bell.quicken(Pace::Fast);
            if bell.is_unattended() {
                bell.ring();
            }
        }
    }
}
