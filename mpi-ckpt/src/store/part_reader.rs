//! Reading one rank's file. Nothing in it is used before its checksum has been compared.

use super::{
    CHUNK_BYTES, Content, Entry, Index, Label, Manifest, Meter, checksum, damaged, disk, parse, part_path,
    unreadable,
};
use crate::refusal;
use mpi_core::Result;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

/// From here on a read is worth a second thread.
const SMALLEST_SHARED_BYTES: usize = 8 << 20;

pub(crate) struct PartReader {
    file: File,
    path: PathBuf,
    entries: Vec<Entry>,
    by_name: HashMap<String, Vec<usize>>,
    /// By entry and chunk: where it starts in the file.
    offsets: Vec<Vec<u64>>,
    /// The last chunk of which only a part was wanted, with its entry and number.
    cached: Option<((usize, usize), Vec<u8>)>,
}

impl PartReader {
    pub fn open(snapshot: &Path, manifest: &Manifest, rank: usize) -> Result<Self> {
        let path = part_path(snapshot, rank);
        let record =
            manifest.parts[rank].as_ref().ok_or_else(|| refusal(format!("rank {rank} had ended")))?;
        let unreadable = |cause| unreadable(&path, &cause);
        let file = File::open(&path).map_err(unreadable)?;
        // Only a hint, which doubles how far the kernel reads ahead.
        let _ = disk::expect_sequential(&file);
        let len = file.metadata().map_err(unreadable)?.len();
        let index_at = len.checked_sub(record.index_bytes).filter(|_| len == record.bytes);
        let index_at = index_at
            .ok_or_else(|| damaged(&path, format!("has {len} bytes, and should have {}", record.bytes)))?;
        let mut index = vec![0; record.index_bytes as usize];
        file.read_exact_at(&mut index, index_at).map_err(unreadable)?;
        if checksum(&index) != record.index_checksum {
            return Err(damaged(&path, "does not match its checksum"));
        }
        let Index { entries, .. } = parse(&path, &index)?;

        let (mut end, mut by_name) = (0, HashMap::<_, Vec<_>>::new());
        let mut place = |&(stored, _): &(u32, u64)| {
            end += u64::from(stored);
            end - u64::from(stored)
        };
        let offsets = entries.iter().map(|entry| entry.chunks.iter().map(&mut place).collect()).collect();
        if end != index_at || !entries.iter().all(is_sound) {
            return Err(damaged(&path, "contradicts itself"));
        }
        entries
            .iter()
            .enumerate()
            .for_each(|(at, entry)| by_name.entry(entry.label.name.clone()).or_default().push(at));
        Ok(Self { file, path, entries, by_name, offsets, cached: None })
    }

    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.entries.iter().map(|entry| &entry.label)
    }

    /// The number of the entry with this label.
    pub fn find(&self, Label { name, content }: &Label) -> Result<usize> {
        let named =
            self.by_name.get(name).ok_or_else(|| refusal(format!("nothing was saved as {name:?}")))?;
        let content_of = |at: usize| &self.entries[at].label.content;
        let found = named.iter().copied().find(|&at| content_of(at) == content);
        found.ok_or_else(|| refusal(format!("{name:?} is {}, and not {content}", content_of(named[0]))))
    }

    pub fn bytes_of(&self, entry: usize) -> usize {
        self.entries[entry].bytes
    }

    /// Fills `into` from an entry's bytes, which reach that far.
    pub fn read(
        &mut self,
        entry: usize,
        mut at: usize,
        mut into: &mut [u8],
        meter: &mut Meter,
    ) -> Result<()> {
        while !into.is_empty() {
            let (chunk, skipped) = (at / CHUNK_BYTES, at % CHUNK_BYTES);
            if skipped == 0 && into.len() >= SMALLEST_SHARED_BYTES {
                let len = into.len().min(16 * SMALLEST_SHARED_BYTES) / CHUNK_BYTES * CHUNK_BYTES;
                self.read_on_two_threads(entry, chunk, into.split_off_mut(..len).expect("it is no longer"))?;
                at += len;
                meter(len);
                continue;
            }
            let whole = CHUNK_BYTES.min(self.bytes_of(entry) - (at - skipped));
            let piece =
                into.split_off_mut(..into.len().min(whole - skipped)).expect("it is no longer than the rest");
            if piece.len() == whole {
                self.read_chunk(entry, chunk, piece)?;
            } else {
                let (was, mut bytes) =
                    self.cached.take().map_or((None, Vec::new()), |(was, bytes)| (Some(was), bytes));
                if was != Some((entry, chunk)) {
                    bytes.resize(whole, 0);
                    self.read_chunk(entry, chunk, &mut bytes)?;
                }
                piece.copy_from_slice(&bytes[skipped..][..piece.len()]);
                self.cached = Some(((entry, chunk), bytes));
            }
            at += piece.len();
            meter(piece.len());
        }
        Ok(())
    }

    /// One thread checks a chunk while the other waits for the next. They take turns, so that the kernel still
    /// reads ahead. `into` is whole chunks.
    fn read_on_two_threads(&self, entry: usize, first: usize, into: &mut [u8]) -> Result<()> {
        let chunks = Mutex::new((first..).zip(into.chunks_mut(CHUNK_BYTES)));
        let next = || chunks.lock().ok()?.next();
        let work =
            || std::iter::from_fn(next).try_for_each(|(chunk, into)| self.read_chunk(entry, chunk, into));
        std::thread::scope(|scope| {
            // With no second thread, this one reads them all.
            let helper = std::thread::Builder::new().spawn_scoped(scope, work);
            work().and(helper.map_or(Ok(()), |helper| helper.join().expect("reading does not panic")))
        })
    }

    fn read_chunk(&self, entry: usize, chunk: usize, into: &mut [u8]) -> Result<()> {
        let ((stored, sum), offset) = (self.entries[entry].chunks[chunk], self.offsets[entry][chunk]);
        let fetch = |stored: &mut [u8]| {
            self.file.read_exact_at(stored, offset).map_err(|cause| unreadable(&self.path, &cause))?;
            let mismatch = || damaged(&self.path, format!("does not match its checksum after byte {offset}"));
            if checksum(stored) == sum { Ok(()) } else { Err(mismatch()) }
        };
        if stored as usize == into.len() {
            return fetch(into);
        }
        let mut packed = vec![0; stored as usize];
        fetch(&mut packed)?;
        let is_whole = lz4_flex::block::decompress_into(&packed, into).is_ok_and(|len| len == into.len());
        if is_whole {
            Ok(())
        } else {
            Err(damaged(&self.path, format!("cannot be decompressed after byte {offset}")))
        }
    }

    /// Reads all of it.
    pub fn verify(&self) -> Result<()> {
        let mut bytes = vec![0; CHUNK_BYTES];
        for (at, entry) in self.entries.iter().enumerate() {
            for chunk in 0..entry.chunks.len() {
                self.read_chunk(at, chunk, &mut bytes[..CHUNK_BYTES.min(entry.bytes - chunk * CHUNK_BYTES)])?;
            }
        }
        Ok(())
    }
}

fn is_sound(Entry { label, bytes, chunks }: &Entry) -> bool {
    /// LZ4 gains no more, so a short file cannot claim a long entry.
    const BEST_RATIO: usize = 256;
    let fits = |&(stored, _): &(u32, u64)| stored as usize <= CHUNK_BYTES;
    let stored = chunks.iter().map(|&(stored, _)| stored as usize).sum::<usize>();
    let has_its_items = match &label.content {
        Content::Block { item, region, .. } => {
            region.items().and_then(|items| items.checked_mul(item.bytes)) == Some(*bytes)
        }
        Content::Slice(item) => bytes.is_multiple_of(item.bytes),
        _ => true,
    };
    chunks.len() == bytes.div_ceil(CHUNK_BYTES)
        && chunks.iter().all(fits)
        && bytes / BEST_RATIO <= stored
        && has_its_items
}
