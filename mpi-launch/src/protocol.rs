//! What launcher, agent and ranks say to each other.

use crate::Failure;
use bytes::Bytes;
use mpi_core::transport::Credentials;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;

/// Set for a process that is to be an agent. Its stdin is then the link to the launcher.
pub(crate) const AGENT_VARIABLE: &str = "ASYNC_MPI_AGENT";
/// A rank's means to check in, once: the name of the agent's socket, a colon and a token.
pub(crate) const TICKET_VARIABLE: &str = "ASYNC_MPI_TICKET";

pub(crate) const ENDING_SIGNALS: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub program: OsString,
    pub arguments: Vec<OsString>,
    pub variables: Vec<(OsString, OsString)>,
    pub ranks: usize,
    pub credentials: Credentials,
    pub stdin_rank: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToAgent {
    Start(Plan),
    TellAll(ToRank),
    Tell(usize, ToRank),
    Signal(i32),
    /// Bytes for the stdin of the plan's rank. Empty at its end.
    Input(Bytes),
    /// This much of each stream has been dealt with, so as much more may come.
    OutputTaken([usize; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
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
    Said(usize, FromRank),
    /// The rank's connection has closed.
    Left(usize),
    /// It comes after all that the rank said.
    Exited(usize, Exit),
    /// Empty at the stream's end.
    Output(usize, Stream, Bytes),
    InputTaken,
    /// The agent has been asked to end.
    Signalled(i32),
    Failed(Failure),
    /// No process of the job is left, and all output has been sent.
    Done,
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
        cores: usize,
    },
    /// The ticket's rank is running, so the caller is a program that it has started.
    NotARank,
    Refused(String),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum FromRank {
    Card(Bytes),
    Finished,
    HasFinished(usize),
    Lost(usize),
    Abort(i32),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ToRank {
    Cards(Vec<Bytes>),
    HasFinished(usize, bool),
}
