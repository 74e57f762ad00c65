//! What a collective's messages say about the call that they belong to.
//!
//! ```text
//! kind: 6 bits | root: 22 | count: 36
//! ```

use crate::datatype::Named;
use crate::engine::Who;
use crate::{Error, ErrorKind};

const KIND_BITS: u32 = 6;
const ROOT_BITS: u32 = 22;
/// In place of a root or a count that the call does not have.
const NO_ROOT: u64 = (1 << ROOT_BITS) - 1;
const NO_COUNT: u64 = u64::MAX >> (KIND_BITS + ROOT_BITS);

macro_rules! kinds {
    ($($kind:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq)]
        pub(super) enum Kind { $($kind),* }

        const NAMES: &[&str] = &[$($name),*];
    };
}

kinds! {
    Barrier "barrier" Spawn "spawn" Accept "accept" Connect "connect" CreateIntercomm "create_intercomm"
    Disconnect "disconnect" Merge "merge" Shrink "shrink" Snapshot "checkpointer" Duplicate "duplicate" Split "split"
    Broadcast "broadcast" Gather "gather" Scatter "scatter" AllGather "all_gather" AllToAll "all_to_all"
    GatherVec "gather_vec" ScatterVec "scatter_vec" AllGatherVec "all_gather_vec" AllToAllVec "all_to_all_vec"
    Sparse "sparse_all_to_all" Reduce "reduce" AllReduce "all_reduce" ReduceScatter "reduce_scatter"
    UnevenReduceScatter "uneven reduce_scatter" Agree "agree" Scan "scan" ExclusiveScan "exclusive_scan"
}

impl Kind {
    #[inline(always)]
    pub fn signature(self, root: Option<usize>, count: Option<usize>) -> u64 {
        let root = root.map_or(NO_ROOT, |root| root as u64 & NO_ROOT);
        self as u64
            | root << KIND_BITS
            | count.map_or(NO_COUNT, |count| count as u64) << (KIND_BITS + ROOT_BITS)
    }
}

pub(crate) fn name(signature: u64) -> &'static str {
    NAMES.get(signature as usize % (1 << KIND_BITS)).unwrap_or(&"an unknown collective")
}

pub(crate) fn has_count(signature: u64) -> bool {
    signature >> (KIND_BITS + ROOT_BITS) != NO_COUNT
}

/// A process, with the signature and the type of its call.
type Side<'a> = (Who, u64, Named<'a>);

pub(crate) fn mismatch(theirs: Side<'_>, ours: Side<'_>) -> Error {
    let side = |(rank, signature, datatype): Side<'_>| {
        let (root, count) = (signature >> KIND_BITS & NO_ROOT, signature >> (KIND_BITS + ROOT_BITS));
        let mut text = format!("{rank} called {}", name(signature));
        if signature % (1 << KIND_BITS) > Kind::Split as u64 {
            text += &format!(" on {datatype}");
        }
        if count != NO_COUNT {
            text += &format!(" of {count} items");
        }
        if root != NO_ROOT {
            text += &format!(" with root {root}");
        }
        text
    };
    theirs.0.error(ErrorKind::CollectiveMismatch, format!("{}, but {}", side(theirs), side(ours)))
}
