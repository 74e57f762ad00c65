//! Operations that go on in the background.

use crate::codec::Stored;
use crate::comm::Channel;
use crate::engine::{About, Deed};
use crate::engine::{Operation, PeerId, Receipt, State, Task, Wait, WaiterId};
use crate::sync::Mutex;
use crate::{Endpoint, Result};
use futures::future::BoxFuture;
use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

/// An operation that has begun, and goes on while the caller computes. Await it for the result.
///
/// Dropping it drops the operation's future: a send still arrives whole, and a receive takes
/// nothing, even if it had finished in the background.
#[must_use = "dropping a request cancels a receive"]
pub struct Request<T>(Progress<T>);

/// A result that nobody has collected yet. Dropping a receive's puts its message back.
pub(crate) struct Outcome<T> {
    result: Option<Result<T>>,
    undo: Option<Undo<T>>,
}

pub(crate) struct Undo<T> {
    pub on: Arc<Channel>,
    pub _counted: Arc<()>,
    pub receipt: Receipt,
    /// The message's bytes, where the result does not hold them. In line they would slow every move of an outcome.
    pub encoding: Option<Box<Stored>>,
    pub bytes: fn(T, Stored) -> Vec<u8>,
}

impl<T> Outcome<T> {
    #[inline]
    pub fn received(result: Result<(T, Undo<T>)>) -> Self {
        match result {
            Ok((received, undo)) => Self { result: Some(Ok(received)), undo: Some(undo) },
            Err(error) => Err(error).into(),
        }
    }
}

impl<T> From<Result<T>> for Outcome<T> {
    #[inline]
    fn from(result: Result<T>) -> Self {
        Self { result: Some(result), undo: None }
    }
}

impl<T> Drop for Outcome<T> {
    #[inline]
    fn drop(&mut self) {
        if self.result.is_some()
            && let (Some(Ok(received)), Some(undo)) = (self.result.take(), self.undo.take())
        {
            undo.receipt.put_back(&undo.on, (undo.bytes)(received, *undo.encoding.unwrap_or_default()));
        }
    }
}

enum Progress<T> {
    Finished(Outcome<T>),
    /// It has outlived its `Universe`, and is an ordinary future again. The mutex keeps requests `Sync`.
    Reclaimed(Mutex<BoxFuture<'static, Outcome<T>>>),
    Running {
        task: Arc<Task<Outcome<T>>>,
        channel: Arc<Channel>,
        _counted: Arc<()>,
        source: &'static Location<'static>,
        wait: Option<Wait<Arc<Channel>, Completion<T>>>,
    },
}

impl<T> Unpin for Request<T> {}

impl<T: Send + 'static> Request<T> {
    #[track_caller]
    pub(crate) fn start(on: &Endpoint, future: impl Future<Output = Outcome<T>> + Send + 'static) -> Self {
        let task = Task::start(&on.channel.engine, Box::pin(future));
        Self(Progress::Running {
            task,
            channel: on.channel.clone(),
            _counted: on.channel.membership.requests.clone(),
            source: Location::caller(),
            wait: None,
        })
    }

    /// Allocates nothing if the operation finishes at once.
    #[inline]
    #[track_caller]
    pub(crate) fn try_inline(
        on: &Endpoint,
        mut future: impl Future<Output = Outcome<T>> + Send + Unpin + 'static,
    ) -> Self {
        match Task::<()>::try_out(|| Pin::new(&mut future).poll(&mut Context::from_waker(Waker::noop()))) {
            Poll::Ready(outcome) => Self(Progress::Finished(outcome)),
            Poll::Pending => Self::start(on, future),
        }
    }
}

impl<T> Request<T> {
    /// Whether awaiting it would return at once, after giving the links a turn.
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Progress::Finished(_) => true,
            Progress::Reclaimed(_) => false,
            Progress::Running { task, channel, .. } => {
                if !task.is_done() {
                    channel.engine.move_requests_on();
                }
                task.is_done()
            }
        }
    }
}

impl<T> crate::insight::Located for Request<T> {
    fn at(mut self, line: &'static Location<'static>) -> Self {
        if let Progress::Running { source, .. } = &mut self.0 {
            *source = line;
        }
        self
    }
}

impl<T> Future for Request<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let progress = &mut self.get_mut().0;
        let mut outcome = match progress {
            Progress::Finished(outcome) => {
                let result = outcome.result.take().expect("a request was polled after it had finished");
                outcome.undo = None;
                return Poll::Ready(result);
            }
            Progress::Reclaimed(future) => ready!(crate::sync::lock(future).as_mut().poll(cx)),
            Progress::Running { task, channel, wait: None, .. }
                if let Some(outcome) = task.hasten(&channel.engine) =>
            {
                outcome
            }
            Progress::Running { task, channel, wait, source, .. } => {
                if !task.is_done() {
                    let driving = wait.get_or_insert_with(|| {
                        Wait::new(channel.clone(), Completion(task.clone())).at(source)
                    });
                    if let Poll::Ready(driven) = Pin::new(driving).poll(cx) {
                        *wait = None;
                        if let Some(future) = driven.err().and_then(|_| task.reclaim()) {
                            *progress = Progress::Reclaimed(Mutex::new(future));
                            cx.waker().wake_by_ref();
                            return Poll::Pending;
                        }
                    }
                }
                ready!(task.collect(cx.waker()))
            }
        };
        *progress = Progress::Finished(Outcome { result: None, undo: None });
        Poll::Ready(outcome.result.take().expect("an outcome holds its result until now"))
    }
}

impl<T> Drop for Request<T> {
    fn drop(&mut self) {
        if let Progress::Running { task, .. } = &self.0 {
            task.cancel();
        }
    }
}

impl<T> fmt::Debug for Request<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let finished = match &self.0 {
            Progress::Running { task, .. } => task.is_done(),
            other => matches!(other, Progress::Finished(_)),
        };
        f.debug_struct("Request").field("finished", &finished).finish()
    }
}

/// Drives the engine until a request's future has finished.
struct Completion<T>(Arc<Task<Outcome<T>>>);

impl<T> Operation for Completion<T> {
    #[inline(always)]
    fn about(&self, _: &Channel) -> About {
        About::just(Deed::Request)
    }

    fn outlives_finalize(&self, state: &State) -> bool {
        !state.gone
    }

    fn begin(&mut self, _: &Channel, _: &mut State, _: WaiterId) -> Result<Option<PeerId>> {
        Ok(None)
    }

    fn advance(&mut self, _: &Channel, _: &mut State, _: WaiterId) -> Option<Result<()>> {
        self.0.is_done().then_some(Ok(()))
    }

    fn leave(&mut self, _: &Channel, _: &mut State) {}
}
