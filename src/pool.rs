//! A pool of worker processes.

use crate::{Any, Comm, Command, Error, ErrorKind, InterComm, Result};
use futures_util::future::try_join_all;
use futures_util::{Stream, StreamExt};
use mpi_core::insight::{Located, excuse_unreceived};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::panic::Location;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::coop::unconstrained;

const TASK: u32 = 0;
const STOP: u32 = 1;
/// How many tasks for each worker `map` keeps under way or finished behind a slow one.
const LOOKAHEAD: usize = 32;

/// Worker processes that run tasks for one rank. A worker that dies is replaced, and its task is run again.
///
/// ```no_run
/// use async_mpi::{Comm, Command, Pool, Result};
/// use futures::{TryStreamExt, stream};
///
/// #[async_mpi::main(ranks = 1)]
/// async fn main(world: Comm) -> Result<()> {
///     if let Some(parent) = world.parent() {
///         return Pool::serve(parent, async |n: u64| n * n).await;
///     }
///     let pool = Pool::spawn(&world, Command::current(), 4).await?;
///     let squares: Vec<u64> = pool.map::<u64>(stream::iter(0..100u64)).try_collect().await?;
///     assert_eq!(squares[9], 81);
///     Ok(())
/// }
/// ```
///
/// Dropping it tells the workers to end.
#[derive(Debug)]
pub struct Pool {
    crew: Arc<Crew>,
    workers: usize,
    attempts: usize,
}

#[derive(Debug)]
struct Crew {
    owner: Comm,
    command: Command,
    /// A permit for each worker that is idle or has to be replaced.
    vacancies: Semaphore,
    idle: Mutex<Vec<InterComm>>,
}

/// A worker with a task. Dropping it kills the worker, whose answer nobody would take.
struct Busy<'a> {
    worker: Option<InterComm>,
    _vacancy: SemaphorePermit<'a>,
}

impl Drop for Busy<'_> {
    fn drop(&mut self) {
        let _ = self.worker.as_ref().map(|worker| worker.kill(0));
    }
}

impl Pool {
    /// Starts `workers` processes, each a world of its own, which have to call [`serve`](Self::serve). It
    /// involves no other rank of `comm`. If it fails or is dropped, none is left.
    pub async fn spawn(comm: &Comm, command: Command, workers: usize) -> Result<Self> {
        if !(1..=Semaphore::MAX_PERMITS).contains(&workers) {
            return Err(Error::new(
                ErrorKind::InvalidArgument,
                format!("a pool cannot have {workers} workers"),
            ));
        }
        let (owner, command) = (comm.alone()?, command.survive_failures(true));
        let crew = Crew { owner, command, vacancies: Semaphore::new(workers), idle: Mutex::default() };
        let pool = Self { crew: crew.into(), workers, attempts: 3 };
        // A few at a time, so that a mistyped number meets its limit before it has taken all memory.
        for batch in (0..workers).step_by(64) {
            let hire = |_| async { pool.crew.hire().await.map(|worker| pool.crew.idle().push(worker)) };
            try_join_all((batch..workers.min(batch + 64)).map(hire)).await?;
        }
        Ok(pool)
    }

    /// Sets how many workers may die on one task before it fails: 3 by default, and at least 1.
    #[must_use]
    pub fn attempts(mut self, attempts: usize) -> Self {
        self.attempts = attempts.max(1);
        self
    }

    /// Runs `task` on the next free worker. Dropping the future kills that worker, so a timeout around it
    /// deals with a task that hangs.
    ///
    /// From its first poll it is a [request](crate::Endpoint::start), so a future that is left alone holds
    /// no worker for longer than its task takes.
    #[track_caller]
    pub fn run<R>(&self, task: impl Serialize + Send + 'static) -> impl Future<Output = Result<R>>
    where
        R: DeserializeOwned + Send + 'static,
    {
        self.run_at(task, Location::caller())
    }

    async fn run_at<R>(
        &self,
        task: impl Serialize + Send + 'static,
        source: &'static Location<'static>,
    ) -> Result<R>
    where
        R: DeserializeOwned + Send + 'static,
    {
        self.crew.owner.start(self.crew.clone().run(task, self.attempts, source)).at(source).await
    }

    /// The results of `tasks`, in their order. A task that fails gives an error in its place, and the rest go
    /// on. Dropping the stream kills the workers that are busy with it.
    #[track_caller]
    pub fn map<R: DeserializeOwned + Send + 'static>(
        &self,
        tasks: impl Stream<Item: Serialize + Send + 'static>,
    ) -> impl Stream<Item = Result<R>> {
        let source = Location::caller();
        tasks.map(move |task| self.run_at(task, source)).buffered(self.workers.saturating_mul(LOOKAHEAD))
    }

    /// A worker's side: answers tasks until the pool is dropped or its rank has finished. Dropping the
    /// future leaves the task in hand unanswered, until this process ends and another worker gets it.
    #[track_caller]
    pub fn serve<T: DeserializeOwned, R: Serialize>(
        parent: InterComm,
        work: impl AsyncFnMut(T) -> R,
    ) -> impl Future<Output = Result<()>> {
        excuse_unreceived(&parent);
        Self::serve_at(parent, work, Location::caller())
    }

    async fn serve_at<T: DeserializeOwned, R: Serialize>(
        parent: InterComm,
        mut work: impl AsyncFnMut(T) -> R,
        source: &'static Location<'static>,
    ) -> Result<()> {
        loop {
            match parent.probe(0, Any).at(source).await {
                Ok(status) if status.tag() == TASK => {}
                Ok(_) => return parent.recv::<()>(0, STOP).at(source).await.map(drop),
                Err(error) if error.kind() != ErrorKind::PeerFinished => return Err(error),
                _ => return Ok(()),
            }
            let (task, _) = parent.recv(0, TASK).at(source).await?;
            parent.send(0, TASK, &work(task).await).at(source).await?;
        }
    }
}

impl Crew {
    async fn run<R: DeserializeOwned>(
        self: Arc<Self>,
        task: impl Serialize,
        attempts: usize,
        source: &'static Location<'static>,
    ) -> Result<R> {
        // Whichever task drives this request may have used up its budget.
        let vacancy = unconstrained(self.vacancies.acquire()).await.expect("it is never closed");
        let mut busy = Busy { worker: None, _vacancy: vacancy };
        let mut attempt = 0;
        loop {
            let living =
                std::iter::from_fn(|| self.idle().pop()).find(|worker| worker.failed_ranks().is_empty());
            let worker = match living {
                Some(worker) => busy.worker.insert(worker),
                None => busy.worker.insert(self.hire().await?),
            };
            let sending = worker.send(0, TASK, &task).at(source);
            let answer = match sending.await {
                Ok(()) => worker.recv(0, TASK).at(source).await,
                Err(error) => Err(error),
            };
            attempt += 1;
            match answer {
                Ok((answer, _)) => {
                    self.idle().extend(busy.worker.take());
                    return Ok(answer);
                }
                Err(error) if !matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::PeerFinished) => {
                    return Err(error);
                }
                Err(error) if attempt == attempts => {
                    let text = format!(
                        "a task was given up after {attempt} workers had ended on it; the last: {error}"
                    );
                    return Err(Error::new(ErrorKind::PeerFailed, text));
                }
                Err(_) => drop(busy.worker.take().map(|worker| worker.kill(0))),
            }
        }
    }

    /// On a communicator of its own, which a dropped spawn poisons.
    async fn hire(&self) -> Result<InterComm> {
        let worker = self.owner.alone()?.spawn(0, self.command.clone(), 1).await?;
        // Nobody takes the answer to a task that has been dropped.
        excuse_unreceived(&worker);
        Ok(worker)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<InterComm>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        // A send that has begun arrives.
        self.crew.idle().iter().for_each(|worker| drop(worker.isend(0, STOP, &())));
    }
}
