//! What a state restores itself with.

use crate::refusal;
use crate::region::Region;
use crate::store::{Content, Item, Label, Manifest, Meter, PartReader};
use bytemuck::Pod;
use mpi_core::circle::Letter;
use mpi_core::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

/// Gives the pieces that a [`Writer`](crate::Writer) took, by name and in any order. It checks every byte
/// that it reads, and blocks for the file.
pub struct Reader {
    path: PathBuf,
    manifest: Manifest,
    rank: usize,
    size: usize,
    /// The part that was read last, and whose it is.
    open: Option<(usize, PartReader)>,
    meter: Meter,
    damage: Option<Error>,
}

impl Reader {
    /// `None` if this rank had ended before the snapshot.
    pub(crate) fn open(path: &Path, rank: usize, size: usize, meter: Meter) -> Result<Option<Self>> {
        let manifest = Manifest::read(path)?;
        let saved = manifest.ranks();
        let obstacle = manifest.parts.iter().enumerate().find_map(|(rank, part)| match part {
            None => Some(format!("rank {rank} had ended")),
            Some(part) => {
                (part.messages > 0).then(|| format!("rank {rank} had {} unreceived messages", part.messages))
            }
        });
        if let Some(obstacle) = obstacle.filter(|_| saved != size) {
            return Err(refusal(format!(
                "{} is of {saved} ranks, and cannot be restored on {size}: {obstacle}",
                path.display()
            )));
        }
        let had_ended = saved == size && manifest.parts[rank].is_none();
        Ok((!had_ended).then(|| Self {
            path: path.into(),
            manifest,
            rank,
            size,
            open: None,
            meter,
            damage: None,
        }))
    }

    /// The number of ranks that saved the snapshot.
    pub fn saved_ranks(&self) -> usize {
        self.manifest.ranks()
    }

    /// Whether something of that name was saved that this rank can read.
    pub fn contains(&mut self, name: &str) -> Result<bool> {
        let is_shared = self.manifest.shared().any(|(_, label)| label.name == name);
        let is_named = |label: &Label| label.name == name && !matches!(label.content, Content::Messages(_));
        Ok(is_shared
            || self.saved_ranks() == self.size
                && self.with_part(self.rank, |part, _| Ok(part.labels().any(is_named)))?)
    }

    /// A value that was saved as this rank's own, or as a common one.
    pub fn value<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        let common = Label { name: name.into(), content: Content::Common };
        let holder = self.manifest.shared().find(|(_, label)| **label == common).map(|(rank, _)| rank);
        match holder {
            // This rank's own copy, if it has one, so that damage to it does not go unnoticed.
            Some(_) if self.manifest.shared().any(|(rank, label)| rank == self.rank && *label == common) => {
                self.decode(self.rank, &common)
            }
            Some(rank) => self.decode(rank, &common),
            None => self
                .own(name)
                .and_then(|rank| self.decode(rank, &Label { name: name.into(), content: Content::Value })),
        }
    }

    /// A slice of this rank's own.
    pub fn vec<T: Pod>(&mut self, name: &str) -> Result<Vec<T>> {
        let label = Label { name: name.into(), content: Content::Slice(Item::of::<T>()?) };
        let bytes = self
            .own(name)
            .and_then(|rank| self.with_part(rank, |part, _| Ok(part.bytes_of(part.find(&label)?))))?;
        let mut items = mpi_core::zeroed_vec(bytes / size_of::<T>())?;
        self.slice_into(name, &mut items).map(|()| items)
    }

    /// Like [`vec`](Self::vec), into a slice of the same length.
    pub fn slice_into<T: Pod>(&mut self, name: &str, into: &mut [T]) -> Result<()> {
        let (rank, label) =
            (self.own(name)?, Label { name: name.into(), content: Content::Slice(Item::of::<T>()?) });
        self.with_part(rank, |part, meter| {
            let entry = part.find(&label)?;
            if part.bytes_of(entry) != size_of_val(into) {
                let saved = part.bytes_of(entry) / size_of::<T>();
                return Err(refusal(format!(
                    "{name:?} has {saved} items, and there is room for {}",
                    into.len()
                )));
            }
            part.read(entry, 0, bytemuck::cast_slice_mut(into), meter)
        })
    }

    /// The shape of a global array.
    pub fn shape(&self, name: &str) -> Result<Vec<usize>> {
        let shape = self.manifest.shared().find_map(|(_, label)| match &label.content {
            Content::Block { shape, .. } if label.name == name => Some(shape.clone()),
            _ => None,
        });
        shape.ok_or_else(|| refusal(format!("no array {name:?} was saved")))
    }

    /// Any `part` of a global array, whichever ranks saved it.
    pub fn block<T: Pod, const N: usize>(&mut self, name: &str, part: [Range<usize>; N]) -> Result<Vec<T>> {
        let mut items = mpi_core::zeroed_vec(self.region(name, &part)?.items().unwrap_or(usize::MAX))?;
        self.block_into(name, part, &mut items).map(|()| items)
    }

    /// Like [`block`](Self::block), into a slice of the part's size.
    pub fn block_into<T: Pod, const N: usize>(
        &mut self,
        name: &str,
        part: [Range<usize>; N],
        into: &mut [T],
    ) -> Result<()> {
        let (wanted, asked, mut filled) = (self.region(name, &part)?, Item::of::<T>()?, 0usize);
        if wanted.items() != Some(into.len()) {
            return Err(refusal(format!("{part:?} of {name:?} does not fill {} items", into.len())));
        }
        let blocks = self.manifest.shared().filter(|(_, label)| label.name == name);
        for (rank, label) in Vec::from_iter(blocks.map(|(rank, label)| (rank, label.clone()))) {
            let Content::Block { item, region, .. } = &label.content else { continue };
            if *item != asked {
                return Err(refusal(format!("{name:?} is {}, and not an array of {asked}", label.content)));
            }
            let Some(overlap) = region.overlap(&wanted) else { continue };
            self.with_part(rank, |part, meter| {
                let entry = part.find(&label)?;
                overlap.runs(region, &wanted).try_for_each(|(from, to, len)| {
                    filled += len;
                    part.read(
                        entry,
                        from * size_of::<T>(),
                        bytemuck::cast_slice_mut(&mut into[to..][..len]),
                        meter,
                    )
                })
            })?;
        }
        if filled == into.len() {
            Ok(())
        } else {
            Err(refusal(format!("some of {part:?} of {name:?} was saved by no rank")))
        }
    }

    fn region(&self, name: &str, part: &[Range<usize>]) -> Result<Region> {
        let (shape, region) = (self.shape(name)?, Region(part.into()));
        if region.lies_in(&shape) {
            Ok(region)
        } else {
            Err(refusal(format!("{part:?} is no part of {name:?}, which is {shape:?}")))
        }
    }

    pub(crate) fn letters(&mut self) -> Result<Vec<(String, Vec<Letter>)>> {
        if self.saved_ranks() != self.size {
            return Ok(Vec::new());
        }
        let is_mail = |label: &&Label| matches!(label.content, Content::Messages(_));
        let labels =
            self.with_part(self.rank, |part, _| Ok(Vec::from_iter(part.labels().filter(is_mail).cloned())))?;
        labels
            .into_iter()
            .map(|label| self.decode(self.rank, &label).map(|letters| (label.name, letters)))
            .collect()
    }

    pub(crate) fn damage(&self) -> Option<Error> {
        self.damage.clone()
    }

    fn own(&self, name: &str) -> Result<usize> {
        let (saved, size) = (self.saved_ranks(), self.size);
        let text = || {
            format!(
                "{name:?} is no common value or global array, so it cannot go from {saved} ranks to {size}"
            )
        };
        if saved == size { Ok(self.rank) } else { Err(refusal(text())) }
    }

    fn decode<T: DeserializeOwned>(&mut self, rank: usize, label: &Label) -> Result<T> {
        self.with_part(rank, |part, meter| {
            let mut source = Source { entry: part.find(label)?, part, meter, at: 0, failure: None };
            let len = source.part.bytes_of(source.entry);
            let decoded = mpi_core::codec::read(&mut source, len);
            let misfit =
                |cause| refusal(format!("{:?} is no `{}`: {cause}", label.name, std::any::type_name::<T>()));
            source.failure.map_or_else(|| decoded.map_err(misfit), Err)
        })
    }

    fn with_part<T>(
        &mut self,
        rank: usize,
        read: impl FnOnce(&mut PartReader, &mut Meter) -> Result<T>,
    ) -> Result<T> {
        let open = self.open.take().filter(|&(open, _)| open == rank);
        let open = open
            .map_or_else(|| PartReader::open(&self.path, &self.manifest, rank).map(|part| (rank, part)), Ok);
        open.and_then(|open| read(&mut self.open.insert(open).1, &mut self.meter)).inspect_err(|error| {
            self.damage = self.damage.take().or((error.kind() == ErrorKind::Damaged).then(|| error.clone()));
        })
    }
}

/// An entry as a stream.
struct Source<'a> {
    part: &'a mut PartReader,
    meter: &'a mut Meter,
    entry: usize,
    at: usize,
    failure: Option<Error>,
}

impl io::Read for Source<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let len = into.len().min(self.part.bytes_of(self.entry) - self.at);
        let read = self.part.read(self.entry, self.at, &mut into[..len], self.meter);
        read.map_err(|error| io::Error::other(self.failure.insert(error).clone()))?;
        self.at += len;
        Ok(len)
    }
}
