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
    /// This rank's `Universe` has been finalized or dropped.
    Finalized,
    /// The job could not be started or joined.
    Launch,
    /// An error from the operating system.
    Io,
}

/// An error whose text names its cause.
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    rank: Option<usize>,
    text: String,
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

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The rank that the error is about, if there is one. Here and in the text, ranks are the world's.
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
