//! What a rank tells the launcher about itself: what it waits for, and where its time has gone. It is no
//! part of the users' API.

use crate::Endpoint;
use crate::transport::ProcessId;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::panic::Location;
use std::time::Instant;

/// Has a rank record its time. It holds the number of [`Event`]s to keep, which may be 0.
pub const RECORD_VARIABLE: &str = "ASYNC_MPI_RECORD";

/// From the launcher.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Question {
    /// For how many seconds has the oldest wait gone on?
    Pulse,
    /// The answer repeats the number.
    Portrait(u64),
    /// It is also answered unasked, when the rank finalizes.
    Recording,
}

/// From a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "they answer the questions of the same names")]
pub enum Answer {
    Pulse(f64),
    Portrait(u64, Portrait),
    Recording(Recording),
}

/// A rank at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Portrait {
    /// The oldest of them, if there are very many.
    pub operations: Vec<Operation>,
    /// Of all, without the awaiting of requests.
    pub operation_count: usize,
    /// The oldest of them, if there are very many kinds.
    pub unreceived: Vec<Unreceived>,
    /// With the ranks that it has dealt with.
    pub traffic: Vec<Traffic>,
    /// The ranks from which a receive of its is getting a long message.
    pub arriving: Vec<ProcessId>,
    /// What has come of all messages that are not whole yet.
    pub partial_bytes: u64,
    /// The other jobs that it has a communicator with.
    pub tied_jobs: Vec<u64>,
    /// For each communicator, the number of collectives that this rank has called.
    pub collectives: Vec<(Communicator, u32)>,
    /// Where it last called the library.
    pub last_call: Option<String>,
    /// The processor time of the whole process so far, if the bootstrap knows it.
    pub busy_seconds: f64,
}

/// A communicator's id, in hexadecimal, or `world` for that of the first job.
pub type Communicator = String;

/// One that is pending.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Operation {
    /// `send`, `receive`, `probe`, or a collective's name and the like.
    pub kind: String,
    /// `None` for any.
    pub peer: Option<ProcessId>,
    /// `None` for any, and in a collective.
    pub tag: Option<u32>,
    /// The number of the collective that it is a part of.
    pub collective: Option<u32>,
    /// Where it is.
    pub communicator: Communicator,
    /// Since it began to wait.
    pub seconds: f64,
    /// The caller's file and line.
    pub source: String,
    /// It runs in the background, and nothing has to be waiting for it.
    pub is_request: bool,
}

impl Operation {
    /// It only says that the program awaits the requests that were made at its line.
    pub fn is_await(&self) -> bool {
        self.kind == "request"
    }
}

/// Messages of one kind that have arrived and not been received.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Unreceived {
    pub from: ProcessId,
    pub tag: u32,
    pub communicator: Communicator,
    pub datatype: String,
    pub messages: u64,
    pub bytes: u64,
}

impl fmt::Display for Unreceived {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tag, communicator, datatype, messages, bytes, .. } = self;
        let plural = if *messages == 1 { "" } else { "s" };
        write!(f, "{messages} message{plural} with tag {tag} on {communicator} ({datatype}, {bytes} bytes)")
    }
}

/// With one peer. Each pair is of the program's own messages and of those of collectives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Traffic {
    pub peer: ProcessId,
    pub messages_sent: [u64; 2],
    pub bytes_sent: [u64; 2],
    pub messages_arrived: [u64; 2],
}

/// What a rank has recorded. The events are those since its last recording, and the rest is of its whole run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Recording {
    /// The origin of its times, by its host's clock.
    pub unix_nanoseconds: u64,
    /// How long it has run.
    pub nanoseconds: u64,
    /// How much of that it has been in a call that is no request.
    pub waiting_nanoseconds: u64,
    /// By [`Event::site`].
    pub sites: Vec<Site>,
    /// With the ranks that it has dealt with.
    pub traffic: Vec<Traffic>,
    /// With those that it has forgotten since its last recording.
    pub former_traffic: Vec<Traffic>,
    /// The oldest of the calls that have not returned, each as a site of its own.
    pub unfinished: Vec<Site>,
    /// The newest [`Event`]s, in the order of their ends.
    pub events: Bytes,
    /// How many older ones there was no room for.
    pub lost_events: u64,
}

/// A line of the program, and what it does there.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Site {
    pub name: String,
    pub source: String,
    /// It is a span of the program's own, and no call of the library.
    pub is_span: bool,
    pub calls: u64,
    pub nanoseconds: u64,
    pub longest_nanoseconds: u64,
}

/// A stretch of time at a [`Site`], or one end of a message.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Event {
    /// In nanoseconds.
    pub time: u64,
    /// A stretch's nanoseconds, or a message's bytes.
    pub amount: u64,
    /// The other end of a message.
    pub peer: ProcessId,
    /// An index of the sites, or one of the constants.
    pub site: u32,
    /// A message's.
    pub tag: u32,
    /// Counts a pair's messages in one direction: twice the count, plus one in a collective.
    pub serial: u64,
}

impl Event {
    /// In place of a site.
    pub const SENT: u32 = u32::MAX;
    /// In place of a site.
    pub const RECEIVED: u32 = u32::MAX - 1;
}

/// A line as it is shown. Those of this crate, where it waits on its own account, would tell a user nothing.
pub(crate) fn source(file: &str, line: u32) -> String {
    let is_own = file.starts_with(file!().trim_end_matches("insight.rs"));
    if is_own { "(async-mpi)".into() } else { format!("{file}:{line}") }
}

/// A future that the library may await on behalf of a line of the user's.
pub trait Located {
    /// Shows it at that line.
    #[must_use]
    fn at(self, source: &'static Location<'static>) -> Self;
}

/// Keeps `finalize` from reporting the messages of a communicator that only the library uses.
pub fn excuse_unreceived(on: &Endpoint) {
    on.channel.engine.with(|state| state.excuse_unreceived(on.channel.membership.context));
}

/// Whether this rank records a timeline.
pub fn is_tracing(on: &Endpoint) -> bool {
    on.channel.engine.with(|state| state.is_tracing())
}

/// Adds a span of the program's own to the timeline, which ends now.
pub fn record_span(on: &Endpoint, name: &'static str, source: (&'static str, u32), began: Instant) {
    on.channel.engine.with(|state| state.record_span(name, source, began));
}
