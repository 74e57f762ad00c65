//! What launcher, agents and ranks say to each other.

use crate::Failure;
use crate::hosts::Binding;
use bytes::Bytes;
use mpi_core::bootstrap::{SpawnOrder, Topic};
use mpi_core::transport::{Credentials, ProcessId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Set, to the name of its role, for a process that is to be an agent.
pub(crate) const AGENT_VARIABLE: &str = "ASYNC_MPI_AGENT";
/// A rank's means to check in, once: the name of the agent's socket, a colon and a token.
pub(crate) const TICKET_VARIABLE: &str = "ASYNC_MPI_TICKET";

pub(crate) const ENDING_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// Those of the others that may ask for a snapshot.
pub(crate) const WARNING_SIGNALS: [i32; 4] = [libc::SIGUSR1, libc::SIGUSR2, libc::SIGXCPU, libc::SIGURG];

pub(crate) type Variables = BTreeMap<OsString, OsString>;

/// A rank in tags and in the names of files.
pub(crate) fn label(job_number: usize, rank: usize) -> String {
    if job_number == 0 { rank.to_string() } else { format!("{job_number}.{rank}") }
}

/// One host's share of a job.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// Those of the job's rank 0.
    pub credentials: Credentials,
    /// 0 for the first job, and then in the order of spawning.
    pub number: usize,
    pub size: usize,
    pub spans_hosts: bool,
    pub batches: Vec<Batch>,
    pub binding: Option<Binding>,
    pub stdin_rank: Option<usize>,
    /// Patterns, by stream.
    pub output_files: [Option<PathBuf>; 2],
    /// The job has run before, so its files are not emptied.
    pub is_rerun: bool,
    pub ignored_signals: Vec<i32>,
    pub letter: Option<Bytes>,
}

impl Plan {
    /// Of no ranks as yet.
    pub fn new(credentials: Credentials) -> Self {
        let (batches, binding, stdin_rank, output_files, letter) = Default::default();
        Self {
            credentials,
            number: 0,
            size: 0,
            spans_hosts: false,
            batches,
            binding,
            stdin_rank,
            output_files,
            is_rerun: false,
            ignored_signals: Vec::new(),
            letter,
        }
    }

    pub fn job(&self) -> u64 {
        self.credentials.me.job()
    }

    pub fn ranks_on_host(&self) -> usize {
        self.batches.iter().map(|batch| batch.ranks.len()).sum()
    }
}

/// Ranks that are started alike.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Batch {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    /// What `variables` are added to, in place of the agent's own.
    pub environment: Option<Variables>,
    pub variables: Variables,
    pub directory: Option<PathBuf>,
    pub ranks: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToAgent {
    Start(Plan),
    TellAll(u64, ToRank),
    Tell(ProcessId, ToRank),
    /// For one rank of a job, or for all.
    Signal(u64, Option<usize>, i32),
    /// Bytes for the stdin of the plan's rank. Empty at its end.
    Input(Bytes),
    /// This much of the stream has been dealt with, so as much more may come.
    OutputTaken(Stream, usize),
    /// End whatever is left, and close the link.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Stream {
    Out,
    Err,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Exit {
    Code(u8),
    Signal(i32),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToLauncher {
    Said(ProcessId, FromRank),
    /// It comes after all that the rank said.
    Exited(ProcessId, Exit),
    /// Empty at the end of a stream that has had any.
    Output(ProcessId, Stream, Bytes),
    InputTaken,
    /// The agent has been asked to end, or warned.
    Signalled(i32),
    /// The job could not be started.
    Failed(u64, Failure),
    /// No rank of the job is left on this host, and all its output has been sent.
    Done(u64),
}

/// A rank's first message.
#[derive(Serialize, Deserialize)]
pub(crate) struct CheckIn {
    pub token: String,
    pub version: String,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Admission {
    Admitted {
        credentials: Credentials,
        size: usize,
        ranks_on_host: usize,
        crowded: bool,
        spans_hosts: bool,
        letter: Option<Bytes>,
    },
    /// The ticket's rank is running, so the caller is a program that it has started.
    NotARank,
    Refused(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromRank {
    Card(Bytes),
    Finished,
    /// The agent also says this for a rank whose connection has closed.
    Left,
    /// Its function has panicked or returned an error.
    Failing,
    HasFinished(ProcessId),
    Lost(ProcessId),
    Abort(i32),
    Spawn(Spawn),
    Tie(u64, bool),
    Kill(u64, Option<usize>),
    Report(Topic, Bytes),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Spawn {
    /// The spawner picks the id, so that it can call the job off at any moment.
    pub job: u64,
    /// Every program has a path, and a directory if the spawner has one.
    pub order: SpawnOrder,
    /// The spawner's, for children on its own host.
    pub environment: Variables,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToRank {
    /// Those of the rank's own job, or of one that it has spawned.
    Cards(u64, Vec<Bytes>),
    SpawnFailed(u64, String),
    HasFinished(ProcessId, bool),
    Died(ProcessId),
    Order(Topic, Bytes),
}
