//! The file that makes a snapshot one.
//!
//! ```text
//! | "async-mpi snapshot\n" | version: u32 | MessagePack | checksum of all before: u64 |
//! ```

use super::{Content, Label, Recipe, checksum, damaged, parse, unreadable};
use crate::refusal;
use mpi_core::Result;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

const MAGIC: &[u8] = b"async-mpi snapshot\n";
const VERSION: u32 = 1;
/// Enough for millions of blocks.
const LONGEST: u64 = 1 << 30;

/// What a snapshot holds.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// How to start the job again.
    pub recipe: Recipe,
    pub(crate) author: Author,
    unix_seconds: u64,
    big_endian: bool,
    /// By rank; `None` for one that had ended.
    pub(crate) parts: Vec<Option<PartRecord>>,
}

/// Which of a job's checkpointers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Author {
    /// In the world, of its communicator's rank 0.
    pub first_rank: Option<usize>,
    /// How many that rank had made before.
    pub ordinal: u32,
}

impl std::fmt::Display for Author {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "checkpointer {}", self.ordinal)?;
        self.first_rank.map_or(Ok(()), |rank| write!(f, " of rank {rank}"))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PartRecord {
    pub bytes: u64,
    pub index_bytes: u64,
    pub index_checksum: u64,
    pub messages: usize,
    /// The entries that other ranks may read, each with a checksum of its chunks' checksums.
    pub shared: Vec<(Label, u64)>,
}

pub(super) fn path_in(snapshot: &Path) -> PathBuf {
    snapshot.join("manifest")
}

impl Manifest {
    /// Fails if the ranks disagree about what they have in common.
    pub(super) fn new(recipe: Recipe, author: Author, parts: Vec<Option<PartRecord>>) -> Result<Self> {
        let unix_seconds = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let manifest = Self { recipe, author, unix_seconds, big_endian: cfg!(target_endian = "big"), parts };
        manifest.check_shared().map_err(refusal).map(|()| manifest)
    }

    fn check_shared(&self) -> Result<(), String> {
        // In the order of their first rows, each block need only be compared with those that reach that far.
        let rows = |content: &Content| match content {
            Content::Block { region, .. } => region.0.first().cloned(),
            _ => None,
        };
        let parts = self.parts.iter().enumerate().filter_map(|(rank, part)| Some((rank, part.as_ref()?)));
        let mut all =
            Vec::from_iter(parts.flat_map(|(rank, part)| part.shared.iter().map(move |it| (rank, it))));
        all.sort_by_key(|(_, (label, _))| rows(&label.content).map(|rows| rows.start));
        let mut by_name = HashMap::<&str, Vec<(usize, &Content, u64)>>::new();
        for (rank, (Label { name, content }, sum)) in all {
            let earlier = by_name.entry(name).or_default();
            for &(other, theirs, their_sum) in &*earlier {
                let flaw = match (theirs, content) {
                    (Content::Common, Content::Common) if their_sum == *sum => continue,
                    (Content::Common, Content::Common) => "different values as the common".into(),
                    (
                        Content::Block { item, shape, region },
                        Content::Block { item: a, shape: b, region: ours },
                    ) if (item, shape) == (a, b) => {
                        let Some(overlap) = region.overlap(ours) else { continue };
                        format!("the same items {:?} of", overlap.0)
                    }
                    _ => format!("{theirs} and {content} as"),
                };
                return Err(format!("ranks {other} and {rank} have saved {flaw} {name:?}"));
            }
            let start = rows(content).map(|rows| rows.start);
            earlier.retain(|(_, theirs, _)| rows(theirs).map(|rows| rows.end) > start);
            earlier.push((rank, content, *sum));
        }
        Ok(())
    }

    pub(super) fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes =
            [MAGIC, &VERSION.to_le_bytes(), &rmp_serde::to_vec_named(self).map_err(refusal)?].concat();
        bytes.extend(checksum(&bytes).to_le_bytes());
        Ok(bytes)
    }

    /// That of the snapshot in this folder.
    pub fn read(snapshot: &Path) -> Result<Self> {
        let path = path_in(snapshot);
        let unreadable = |cause| unreadable(&path, &cause);
        if path.metadata().map_err(unreadable)?.len() > LONGEST {
            return Err(damaged(&path, "is too long"));
        }
        let bytes = std::fs::read(&path).map_err(unreadable)?;
        let checked =
            bytes.split_last_chunk().filter(|(rest, sum)| checksum(rest) == u64::from_le_bytes(**sum));
        let fields = checked.and_then(|(rest, _)| rest.strip_prefix(MAGIC)?.split_first_chunk());
        let (version, body) = fields.ok_or_else(|| damaged(&path, "does not match its checksum"))?;
        let version = u32::from_le_bytes(*version);
        if version != VERSION {
            return Err(refusal(format!(
                "{} has format {version}, and this async-mpi reads {VERSION}",
                path.display()
            )));
        }
        let manifest: Self = parse(&path, body)?;
        if manifest.big_endian != cfg!(target_endian = "big") {
            return Err(refusal(format!("{} is from a machine of the other byte order", path.display())));
        }
        let is_sound = |(_, label): (usize, &Label)| match &label.content {
            Content::Block { shape, region, .. } => region.lies_in(shape),
            content => content.is_shared(),
        };
        if manifest.parts.is_empty() || !manifest.shared().all(is_sound) || manifest.check_shared().is_err() {
            return Err(damaged(&path, "contradicts itself"));
        }
        Ok(manifest)
    }

    pub(crate) fn shared(&self) -> impl Iterator<Item = (usize, &Label)> {
        let parts = self.parts.iter().enumerate().filter_map(|(rank, part)| Some((rank, part.as_ref()?)));
        parts.flat_map(|(rank, part)| part.shared.iter().map(move |(label, _)| (rank, label)))
    }

    /// The number of ranks that were saved, with those that had ended.
    pub fn ranks(&self) -> usize {
        self.parts.len()
    }

    /// The size of the ranks' files.
    pub fn bytes(&self) -> u64 {
        self.parts.iter().flatten().fold(0, |bytes, part| part.bytes.saturating_add(bytes))
    }

    /// The number of messages that were under way.
    pub fn messages(&self) -> usize {
        self.parts.iter().flatten().fold(0, |messages, part| part.messages.saturating_add(messages))
    }

    /// When it was committed.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH
            .checked_add(Duration::from_secs(self.unix_seconds))
            .unwrap_or(SystemTime::UNIX_EPOCH)
    }
}
