//! How a rank finds the rest of its job, and asks for more processes.

use crate::transport::{ProcessId, Seat};
use crate::{Error, ErrorKind, Result};
use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

/// A rank's connection to whatever started it. Its async methods but `finish` run on the background
/// thread's runtime. The others may be called under the engine's lock, on any thread, and must not block.
#[async_trait]
pub trait Bootstrap: Send + Sync + 'static {
    /// This rank's place in the job.
    fn seat(&self) -> &Seat;

    /// Publishes this rank's card, and returns every rank's once all have been published.
    async fn exchange(&self, card: Bytes) -> Result<Arc<[Bytes]>>;

    /// Records that this rank has finalized. It is called before the rank stops listening.
    async fn finish(&self);

    /// Records that this rank is gone, finalized or not.
    fn leave(&self) {}

    /// Whether `process`, which no longer answers, had finalized. False for one that is unknown here.
    async fn has_finished(&self, process: ProcessId) -> bool;

    /// Notes that `process` was lost or failed a collective, so that this rank is not blamed for what
    /// follows.
    fn report_loss(&self, process: ProcessId);

    /// Ends the whole job with `code`.
    fn abort(&self, code: i32) -> !;

    /// Starts a job that has this one's secret, and returns once all its ranks have published their
    /// cards. After an error, or if the future is dropped, none of them is left.
    async fn spawn(&self, _order: SpawnOrder) -> Result<Spawned> {
        Err(Error::new(ErrorKind::Launch, "whatever started this job cannot spawn"))
    }

    /// The [`SpawnOrder::letter`] of a rank that was spawned.
    fn letter(&self) -> Option<Bytes> {
        None
    }

    /// Says that this rank now has a communicator with processes of another job, or has none any more.
    /// A failure spreads only along such ties, so this must be known before anything the rank does next.
    /// A spawned rank starts out tied to nothing.
    fn tie(&self, _job: u64, _tied: bool) {}

    /// Kills one rank of a spawned job, or all. That fails no other job.
    fn kill(&self, _job: u64, _rank: Option<usize>) {}

    /// The next process, of this job or of one that it is tied to, that has ended without finalizing.
    async fn next_death(&self) -> ProcessId {
        std::future::pending().await
    }

    /// Tells the launcher something, in order with all else that this rank says. Returns false if no launcher
    /// listens to that topic.
    fn report(&self, _topic: Topic, _bytes: Bytes) -> bool {
        false
    }

    /// The processor time that this process has used.
    fn busy_seconds(&self) -> f64 {
        0.0
    }

    /// The next thing that the launcher says on a topic. Dropping the future loses nothing.
    async fn next_order(&self, _topic: Topic) -> Bytes {
        std::future::pending().await
    }
}

/// A matter on which a layer above the engine talks to the launcher, in words of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Topic {
    /// Checkpoints.
    Snapshots,
    /// How to start the job again. It is apart, so that a checkpointer that waits for orders cannot take what
    /// a new one waits for.
    Recipe,
    /// What a rank waits for, and where its time goes.
    Insight,
}

/// What to spawn. The programs' ranks are numbered in their order, in one new world.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpawnOrder {
    /// At least one, each with at least one rank.
    pub programs: Vec<Program>,
    /// Whether the others go on when one of these ranks dies.
    pub survive_failures: bool,
    /// The engine's word to each of the new ranks.
    pub letter: Bytes,
}

/// One program of a [`SpawnOrder`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Program {
    /// `None` for the spawning rank's own.
    pub path: Option<OsString>,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// Added to the environment that the spawning rank was started with.
    pub variables: Vec<(OsString, OsString)>,
    /// `None` for the spawning rank's working directory, which a relative one starts from too.
    pub directory: Option<PathBuf>,
    /// `None` for wherever there is room.
    pub host: Option<String>,
    /// The number of its ranks.
    pub count: usize,
}

/// A job that has been spawned.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawned {
    /// As in [`ProcessId::job`].
    pub job: u64,
    /// By rank.
    pub cards: Vec<Bytes>,
}

/// The status for a process that aborts with `code`. Only eight bits survive, and a failure must not
/// turn into 0.
pub fn abort_status(code: i32) -> u8 {
    if code != 0 && code as u8 == 0 { 1 } else { code as u8 }
}
