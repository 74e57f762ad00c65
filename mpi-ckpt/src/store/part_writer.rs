//! Writing one rank's file: its entries' chunks, and then the index.

use super::disk::{self, NewFile};
use super::{CHUNK_BYTES, Content, Entry, Index, Label, Meter, PartRecord, checksum, part_path};
use crate::refusal;
use mpi_core::Result;
use std::io;
use std::path::PathBuf;

pub(crate) struct PartWriter {
    folder: PathBuf,
    /// Made on first use, on the thread that writes.
    file: Option<NewFile>,
    index: Index,
    compress: bool,
    meter: Meter,
    /// The start of the last entry's next chunk.
    pending: Vec<u8>,
}

impl PartWriter {
    pub(super) fn new(folder: PathBuf, rank: usize, compress: bool, meter: Meter) -> Self {
        let draft = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self {
            folder,
            file: None,
            index: Index { draft, rank, entries: Vec::new() },
            compress,
            meter,
            pending: Vec::new(),
        }
    }

    pub fn add(&mut self, label: Label, fill: impl FnOnce(&mut dyn io::Write) -> Result<()>) -> Result<()> {
        self.index.entries.push(Entry { label, bytes: 0, chunks: Vec::new() });
        fill(self)?;
        Ok(self.write_pending()?)
    }

    pub fn finish(mut self) -> Result<PartRecord> {
        let (index, mut file) = (rmp_serde::to_vec_named(&self.index).map_err(refusal)?, self.take_file()?);
        file.write(&index)?;
        let bytes = file.len;
        file.sync()?;
        // The rank that commits syncs the folder too, but perhaps on another host.
        disk::sync_folder(&self.folder)?;

        let entries = self.index.entries;
        let count =
            |entry: &Entry| if let Content::Messages(count) = entry.label.content { count } else { 0 };
        let messages = entries.iter().map(count).sum();
        let summarise = |Entry { label, chunks, .. }| {
            (label, checksum(&Vec::from_iter(chunks.into_iter().flat_map(|(_, sum)| sum.to_le_bytes()))))
        };
        let shared =
            entries.into_iter().filter(|entry| entry.label.content.is_shared()).map(summarise).collect();
        Ok(PartRecord {
            bytes,
            index_bytes: index.len() as u64,
            index_checksum: checksum(&index),
            messages,
            shared,
        })
    }

    fn take_file(&mut self) -> io::Result<NewFile> {
        let create = || {
            disk::make_folder(&self.folder)
                .and_then(|()| NewFile::create(part_path(&self.folder, self.index.rank)))
        };
        self.file.take().map_or_else(create, Ok)
    }

    fn write_pending(&mut self) -> io::Result<()> {
        let mut pending = std::mem::take(&mut self.pending);
        if !pending.is_empty() {
            self.write_chunk(&pending)?;
        }
        pending.clear();
        self.pending = pending;
        Ok(())
    }

    fn write_chunk(&mut self, chunk: &[u8]) -> io::Result<()> {
        let packed = self
            .compress
            .then(|| lz4_flex::block::compress(chunk))
            .filter(|packed| packed.len() < chunk.len());
        let (stored, file) = (packed.as_deref().unwrap_or(chunk), self.take_file()?);
        let entry = self.index.entries.last_mut().expect("an entry is being written");
        entry.chunks.push((stored.len() as u32, checksum(stored)));
        entry.bytes += chunk.len();
        (self.meter)(chunk.len());
        self.file.insert(file).write(stored)
    }
}

impl io::Write for PartWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = &bytes[..bytes.len().min(CHUNK_BYTES - self.pending.len())];
        if taken.len() == CHUNK_BYTES {
            self.write_chunk(taken)?;
        } else {
            self.pending.extend_from_slice(taken);
            if self.pending.len() == CHUNK_BYTES {
                self.write_pending()?;
            }
        }
        Ok(taken.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
