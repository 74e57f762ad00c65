//! What a state saves itself with.

use crate::refusal;
use crate::region::Region;
use crate::store::{Content, Item, Label, PartRecord, PartWriter};
use bytemuck::Pod;
use mpi_core::Result;
use mpi_core::circle::Letter;
use serde::Serialize;
use std::collections::HashSet;
use std::io::Write;
use std::ops::Range;

/// Takes the named pieces of a rank's state, in any order. It streams them to the file, and blocks for that.
///
/// Only common values and blocks can be read on another number of ranks.
pub struct Writer {
    part: PartWriter,
    /// With a snapshot that is written in the background, the copies that wait for it.
    copies: Option<Vec<(Label, Vec<u8>)>>,
    letters: Vec<(String, Vec<Letter>)>,
    names: HashSet<String>,
    /// The first error, in case the program drops it.
    soundness: Result<()>,
}

impl Writer {
    pub(crate) fn new(part: PartWriter, in_background: bool, letters: Vec<(String, Vec<Letter>)>) -> Self {
        Self { part, copies: in_background.then(Vec::new), letters, names: HashSet::new(), soundness: Ok(()) }
    }

    /// A serde value of this rank's own.
    pub fn value<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
        self.add(name, Content::Value, 0, |into| encode(into, value))
    }

    /// A serde value that all ranks have alike, such as the step. If its encodings differ, as those of a
    /// `HashMap` may, the snapshot fails.
    pub fn common<T: Serialize + ?Sized>(&mut self, name: &str, value: &T) -> Result<()> {
        self.add(name, Content::Common, 0, |into| encode(into, value))
    }

    /// Plain data of this rank's own.
    pub fn slice<T: Pod>(&mut self, name: &str, items: &[T]) -> Result<()> {
        let item = self.item::<T>()?;
        self.add(name, Content::Slice(item), size_of_val(items), |into| {
            Ok(into.write_all(bytemuck::cast_slice(items))?)
        })
    }

    /// This rank's `part` of a global row-major array of `shape`. A rank may save several parts of one array.
    /// No two parts may overlap.
    pub fn block<T: Pod, const N: usize>(
        &mut self,
        name: &str,
        shape: [usize; N],
        part: [Range<usize>; N],
        items: &[T],
    ) -> Result<()> {
        self.block_from(name, shape, part, [items])
    }

    /// Like [`block`](Self::block), from pieces that together hold the part's items in order, such as rows
    /// without their ghost cells.
    pub fn block_from<'a, T: Pod, const N: usize>(
        &mut self,
        name: &str,
        shape: [usize; N],
        part: [Range<usize>; N],
        pieces: impl IntoIterator<Item = &'a [T]>,
    ) -> Result<()> {
        let region = Region(part.to_vec());
        let wanted = region.items().filter(|_| region.lies_in(&shape));
        let content = Content::Block { item: self.item::<T>()?, shape: shape.into(), region };
        self.add(name, content, wanted.unwrap_or(0).saturating_mul(size_of::<T>()), |into| {
            let (wanted, mut given) =
                (wanted.ok_or_else(|| refusal(format!("{part:?} is no part of {shape:?}")))?, 0);
            for piece in pieces {
                into.write_all(bytemuck::cast_slice(piece))?;
                given += piece.len();
            }
            if given == wanted { Ok(()) } else { Err(refusal(format!("{given} items do not fill {part:?}"))) }
        })
    }

    fn item<T>(&mut self) -> Result<Item> {
        Item::of::<T>().inspect_err(|error| self.soundness = Err(error.clone()))
    }

    fn add(
        &mut self,
        name: &str,
        content: Content,
        bytes: usize,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        self.soundness.clone()?;
        let is_new = matches!(content, Content::Block { .. }) || self.names.insert(name.into());
        let label = Label { name: name.into(), content };
        let added = match &mut self.copies {
            _ if !is_new => Err(refusal("it has been saved already")),
            None => self.part.add(label, fill),
            Some(copies) => {
                let mut copy = Vec::new();
                let room =
                    copy.try_reserve_exact(bytes).map_err(|_| refusal("there is no memory for a copy"));
                room.and_then(|()| fill(&mut copy)).map(|()| copies.push((label, copy)))
            }
        };
        self.soundness = added.map_err(|cause| refusal(format!("{name:?}: {cause}")));
        self.soundness.clone()
    }

    /// Writes what is left, and syncs the file.
    pub(crate) fn finish(mut self) -> Result<PartRecord> {
        self.soundness?;
        for (label, copy) in self.copies.into_iter().flatten() {
            self.part.add(label, |into| Ok(into.write_all(&copy)?))?;
        }
        for (name, letters) in self.letters.into_iter().filter(|(_, letters)| !letters.is_empty()) {
            let label = Label { name, content: Content::Messages(letters.len()) };
            self.part.add(label, |into| encode(into, &letters))?;
        }
        self.part.finish()
    }
}

fn encode<T: Serialize + ?Sized>(into: &mut dyn Write, value: &T) -> Result<()> {
    mpi_core::codec::write(into, value).map_err(refusal)
}
