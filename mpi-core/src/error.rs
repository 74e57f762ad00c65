//! The one error type.

use std::sync::Arc;
use std::{fmt, io};

/// The result of an operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for code that handles errors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A rank is outside the communicator, or the arguments disagree with each other.
    InvalidArgument,
    /// The message holds another type than the receive asked for. It can still be received.
    TypeMismatch,
    /// The message is longer than the receive's buffer. It can still be received.
    Truncated,
    /// A value could not be serialised.
    Encode,
    /// There is no memory for a message or a buffer.
    OutOfMemory,
    /// A rank that the operation needs has called `finalize`.
    PeerFinished,
    /// A rank that the operation needs has died, or cannot be reached.
    PeerFailed,
    /// A rank sent bytes that break the protocol. Its link is closed.
    Protocol,
    /// The ranks did not call the same collective with the same root, type and count.
    CollectiveMismatch,
    /// A rank dropped an unfinished collective of this communicator.
    Poisoned,
    /// A rank has revoked the communicator.
    Revoked,
    /// The communicator has been disconnected.
    Disconnected,
    /// This rank's `Universe` has been finalized or dropped.
    Finalized,
    /// A job could not be started, joined or connected to.
    Launch,
    /// A snapshot could not be taken, or does not suit the program that is to restore it.
    Snapshot,
    /// A file of a snapshot is missing or has changed.
    Damaged,
    /// This rank is to end, and that is no failure: the job is stopped after a snapshot, or the rank had
    /// ended before the one that is restored.
    Finished,
    /// An error from the operating system.
    Io,
}

/// An error whose text names its cause.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
#[serde(from = "Details", into = "Details")]
pub struct Error(Arc<Details>);

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    text: String,
}

impl From<Details> for Error {
    fn from(details: Details) -> Self {
        Self(Arc::new(details))
    }
}

impl From<Error> for Details {
    fn from(error: Error) -> Self {
        Arc::unwrap_or_clone(error.0)
    }
}

impl Error {
    /// An error that concerns no other rank.
    #[cold]
    pub fn new(kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self::build(kind, None, text)
    }

    /// An error that `rank` is the cause of.
    #[cold]
    pub fn about(rank: usize, kind: ErrorKind, text: impl fmt::Display) -> Self {
        Self::build(kind, Some(rank), text)
    }

    pub(crate) fn build(kind: ErrorKind, rank: Option<usize>, text: impl fmt::Display) -> Self {
        Self(Arc::new(Details { kind, rank, text: text.to_string() }))
    }

    /// Whether the two are clones of one error.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank that the error is about, if there is one. Here and in the text, ranks are the world's.
    /// A process of another job has the rank that it has in its own world.
    pub fn rank(&self) -> Option<usize> {
        self.0.rank
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.text)
    }
}

/// Readable, because this is the form that `unwrap` and a failing `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:?})", self.0.text, self.0.kind)
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::new(ErrorKind::Io, error)
    }
}
