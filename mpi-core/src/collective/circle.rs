//! What `mpi-ckpt` needs of the engine. It is no part of the users' API.

use super::dynamic::consensus;
use super::{Birth, Call, Kind};
use crate::comm::{Channel, Purpose};
pub use crate::engine::Letter;
use crate::engine::Task;
use crate::{Bootstrap, Comm, Error, ErrorKind, Result};
use futures::future::select;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// A communicator's ranks, for votes that go on when some of them have ended.
pub struct Circle(Arc<Channel>);

impl Circle {
    /// It sends nothing, but all ranks that have not ended make their circles in the same order.
    pub fn new(comm: &Comm) -> Result<Self> {
        let mut call = Call::for_recovery::<()>(&comm.channel, Kind::Snapshot);
        let context = call.finish(Ok(Birth::derived(&call, 0).complete()))?;
        let new = Self(Channel::new(comm.channel.engine.clone(), context, comm.group(), None));
        new.0.engine.with(|state| new.contexts().into_iter().for_each(|context| state.note_circle(context)));
        Ok(new)
    }

    fn contexts(&self) -> [u64; 2] {
        [self.0.context, Purpose::Recovery.context(self.0.context)]
    }

    /// Counts a checkpointer, and returns how many this rank has made before.
    pub fn count_checkpointer(&self) -> u32 {
        self.0.engine.with(|state| state.count_checkpointer())
    }

    /// Makes the next vote fail on all ranks, and all later ones.
    pub fn abandon(&self) {
        drop(Call::for_recovery::<()>(&self.0, Kind::Snapshot));
    }

    /// Whatever started this rank.
    pub fn bootstrap(&self) -> Arc<dyn Bootstrap> {
        self.0.engine.bootstrap.clone()
    }

    /// Gives all the same decision, which one rank makes from each one's vote, or `None` where it has ended.
    pub fn vote<V, T>(
        &self,
        mine: V,
        decide: impl FnOnce(Vec<Option<V>>) -> T + Send,
    ) -> impl Future<Output = Result<T>> + Send
    where
        V: Serialize + DeserializeOwned + Send + Sync,
        T: Serialize + DeserializeOwned + Send,
    {
        super::run!(call = Call::for_recovery::<()>(&self.0, Kind::Snapshot) => consensus(call, &mine, decide, true).await)
    }

    /// Finishes when another rank has begun the next vote.
    pub async fn called(&self) {
        let (context, vote) =
            (Purpose::Recovery.context(self.0.context), self.0.membership.agreements.load(Relaxed));
        poll_fn(|cx| self.0.engine.with(|state| state.poll_call_to_vote(context, vote, cx))).await;
    }

    /// The ranks that are known to have died.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.0.engine.with(|state| state.failed_ranks(&self.0))
    }

    /// Runs `work` as a request that nobody holds, until it ends or this rank does. A circle has one.
    pub fn detach(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (engine, context) = (self.0.engine.clone(), self.0.context);
        let work = async move {
            select(poll_fn(|cx| engine.with(|state| state.poll_closed(context, cx))), pin!(work)).await;
        };
        Task::start(&self.0.engine, Box::pin(work));
    }

    /// Runs `work` on the background thread's tokio runtime.
    pub async fn on_runtime<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        self.0.engine.in_background(work).await
    }

    /// While it is on, this rank takes in all that the others send, whatever their credit.
    pub fn hoard(&self, on: bool) {
        self.0.engine.with(|state| state.hoard(self.0.context, on.then(|| self.0.group.clone())));
    }

    /// Waits until the envelope of all that this rank has sent has arrived.
    pub async fn flush(&self) -> Result<()> {
        self.0.confirm(std::panic::Location::caller(), self.0.group.peers()).await
    }

    /// Copies of this rank's unreceived messages on each of `tracked`, of which the first is the circle's
    /// communicator. All ranks but the `finished` have to have stopped and flushed. The error says what
    /// this rank has that could not be restored.
    pub async fn letters(
        &self,
        tracked: &[Comm],
        finished: &[usize],
    ) -> Result<Result<Vec<Vec<Letter>>, String>> {
        let tracked = Vec::from_iter(tracked.iter().map(|comm| &*comm.channel));
        if let Some(obstacle) = self.0.engine.with(|state| state.obstacle(&tracked)) {
            return Ok(Err(obstacle.into()));
        }
        let group = &self.0.group;
        self.0
            .until(|state| state.has_gathered(group, finished).then(|| state.letters(group, &tracked)))
            .await
    }

    /// Keeps places for `count` messages ahead of all that arrive from now on, and returns the first.
    pub fn reserve_places(&self, count: usize) -> u64 {
        self.0.engine.with(|state| state.reserve_places(count))
    }

    /// Makes saved messages receivable on `comm`.
    pub fn put_back(comm: &Comm, letters: Vec<Letter>, first_place: u64) -> Result<()> {
        letters.iter().try_for_each(|letter| comm.channel.peer(letter.source).map(drop))?;
        comm.channel.engine.with(|state| state.put_back(&comm.channel, letters, first_place));
        Ok(())
    }

    /// The error that tells a rank to end, which [`is_farewell`] knows again inside another's text.
    pub fn farewell(&self, text: String) -> Error {
        Error::new(ErrorKind::Finished, self.0.engine.farewell.get_or_init(|| text))
    }
}

impl Drop for Circle {
    fn drop(&mut self) {
        self.0
            .engine
            .with(|state| self.contexts().into_iter().for_each(|context| state.forget_circle(context)));
    }
}

/// Whether the text of the error that a rank's program has returned is that of a [`Circle::farewell`].
pub fn is_farewell(world: &Comm, text: &str) -> bool {
    world.channel.engine.farewell.get().is_some_and(|farewell| text.contains(farewell))
}
