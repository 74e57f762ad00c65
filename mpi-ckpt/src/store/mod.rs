//! Snapshots on disk. `docs/snapshot-format.md` describes the files.
//!
//! ```text
//! DIRECTORY/JOB/series           marks the folder as one job's
//!               owner            the run that may commit
//!               0/manifest       a snapshot
//!               0/rank-0 ...
//!               1.draft-RUN-N/   one that is being written
//! ```

mod catalogue;
mod disk;
mod label;
mod manifest;
mod part_reader;
mod part_writer;
mod recipe;
mod series;
#[cfg(test)]
mod tests;

pub use catalogue::{all_snapshots, resumable, verify};
pub(crate) use label::{Content, Item, Label};
pub use manifest::Manifest;
pub(crate) use manifest::{Author, PartRecord};
pub(crate) use part_reader::PartReader;
pub(crate) use part_writer::PartWriter;
pub use recipe::{Program, Recipe};
pub(crate) use series::{Draft, Series};

use mpi_core::{Error, ErrorKind};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// Each entry is cut into chunks of this size, which are checked and compressed by themselves. One stays in
/// the cache between being read and being checked.
const CHUNK_BYTES: usize = 256 << 10;

/// Is told of the bytes that are written or read.
pub(crate) type Meter = Box<dyn FnMut(usize) + Send>;

/// The end of a part's file.
#[derive(Serialize, Deserialize)]
struct Index {
    /// These two make every part's checksum its own.
    draft: String,
    rank: usize,
    /// Their chunks lie one after the other from the start of the file.
    entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    label: Label,
    bytes: usize,
    /// The stored length and its checksum. A chunk is compressed if that is shorter than its contents.
    chunks: Vec<(u32, u64)>,
}

pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

/// The manifest or an index, from `file`.
fn parse<T: serde::de::DeserializeOwned>(file: &Path, bytes: &[u8]) -> mpi_core::Result<T> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    // An unknown field is skipped by recursion.
    decoder.set_max_depth(32);
    T::deserialize(&mut decoder).map_err(|cause| damaged(file, format!("is malformed: {cause}")))
}

fn part_path(snapshot: &Path, rank: usize) -> PathBuf {
    snapshot.join(format!("rank-{rank}"))
}

fn damaged(file: &Path, how: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Damaged, format!("{} {how}", file.display()))
}

/// Only what is wrong with the file itself is damage. A lack of rights or descriptors is no reason to go
/// back to older work.
fn unreadable(file: &Path, cause: &std::io::Error) -> Error {
    use std::io::ErrorKind::{IsADirectory, NotFound, UnexpectedEof};
    match cause.kind() {
        NotFound | IsADirectory => damaged(file, "is missing"),
        UnexpectedEof => damaged(file, "is cut short"),
        _ if cause.raw_os_error() == Some(libc::EIO) => damaged(file, format!("cannot be read: {cause}")),
        _ => crate::refusal(format!("cannot read {}: {cause}", file.display())),
    }
}
