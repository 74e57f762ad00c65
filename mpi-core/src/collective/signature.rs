//! What a collective's messages say about the call that they belong to.

use crate::datatype::Named;
use crate::{Error, ErrorKind};

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Barrier = 1,
    AllReduce,
}

impl Kind {
    pub fn signature(self) -> u64 {
        self as u64
    }
}

pub(super) fn describe(signature: u64) -> &'static str {
    match signature {
        1 => "barrier",
        2 => "all_reduce",
        _ => "an unknown collective",
    }
}

/// A rank, with the signature and the type of its call.
type Side<'a> = (usize, u64, Named<'a>);

pub(crate) fn mismatch(theirs: Side<'_>, ours: Side<'_>) -> Error {
    let side = |(rank, signature, datatype): Side<'_>| match signature {
        1 => format!("rank {rank} called barrier"),
        _ => format!("rank {rank} called {} on {datatype}", describe(signature)),
    };
    Error::about(theirs.0, ErrorKind::CollectiveMismatch, format!("{}, but {}", side(theirs), side(ours)))
}
