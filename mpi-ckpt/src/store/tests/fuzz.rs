//! Random changes to a snapshot, with its checksums repaired so that the parsers are reached.

use super::{RANKS, of_job, repeats, scratch};
use crate::store::{Content, Index, Label, Manifest, checksum, manifest, part_path, verify};
use crate::{Reader, Writer};
use fastrand::Rng;
use mpi_core::Result;
use std::fs;
use std::path::Path;

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    /// MessagePack for the largest numbers, lengths and counts.
    const EXTREMES: [&[u8]; 6] = [
        b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff",
        b"\xcf\x40\0\0\0\0\0\0\0",
        b"\xce\xff\xff\xff\xff",
        b"\xdd\xff\xff\xff\xff",
        b"\xdb\xff\xff\xff\xff",
        b"\xc6\xff\xff\xff\xff",
    ];
    // Small numbers are the sizes and ranges, whose change still parses.
    let numbers = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at] < 0x20));
    let Some(anywhere) = random.choice(0..bytes.len()) else { return };
    let at = random.choice(numbers).filter(|_| random.bool()).unwrap_or(anywhere);
    match random.u8(..16) {
        0 => bytes.truncate(at),
        1 => drop(bytes.splice(at..at, vec![0x91; 5000])),
        2..5 => bytes[at] = random.u8(..),
        5..9 => drop(bytes.splice(at..=at, EXTREMES[random.usize(..EXTREMES.len())].to_vec())),
        _ => bytes[at] = random.u8(..10),
    }
}

fn spoil(snapshot: &Path, random: &mut Rng) {
    let (mut manifest, rank, victim) =
        (Manifest::read(snapshot).unwrap(), random.usize(..RANKS), random.u8(..3));
    let (record, path) = (manifest.parts[rank].as_mut().unwrap(), part_path(snapshot, rank));
    let mut data = fs::read(&path).unwrap();
    let mut index: Index =
        rmp_serde::from_slice(&data.split_off((record.bytes - record.index_bytes) as usize)).unwrap();
    if victim == 0 {
        let entry = random.usize(..index.entries.len());
        let start: usize = index.entries[..entry].iter().map(|entry| entry.chunks[0].0 as usize).sum();
        let (entry, mut chunk) = (&mut index.entries[entry], Vec::new());
        let old = start..start + entry.chunks[0].0 as usize;
        chunk.extend(&data[old.clone()]);
        mutate(&mut chunk, random);
        entry.bytes = if entry.bytes == old.len() { chunk.len() } else { entry.bytes };
        entry.chunks[0] = (chunk.len() as u32, checksum(&chunk));
        data.splice(old, chunk);
    }
    let mut index = rmp_serde::to_vec_named(&index).unwrap();
    if victim == 1 {
        (0..random.u8(1..3)).for_each(|_| mutate(&mut index, random));
    }
    (record.index_bytes, record.index_checksum) = (index.len() as u64, checksum(&index));
    record.bytes = (data.len() + index.len()) as u64;
    fs::write(path, [data, index].concat()).unwrap();

    let mut bytes = manifest.encode().unwrap();
    bytes.truncate(bytes.len() - 8);
    if victim == 2 {
        (0..random.u8(1..3)).for_each(|_| mutate(&mut bytes, random));
    }
    bytes.extend(checksum(&bytes).to_le_bytes());
    fs::write(manifest::path_in(snapshot), bytes).unwrap();
}

/// Asks for everything, whatever fails. Returns how many answers were errors.
fn read_all(snapshot: &Path, rank: usize, size: usize) -> Result<usize> {
    let Some(mut reader) = Reader::open(snapshot, rank, size, Box::new(drop))? else { return Ok(0) };
    let answers = [
        reader.contains("own").is_ok(),
        reader.value::<u64>("step").is_ok(),
        reader.value::<Vec<String>>("name").is_ok(),
        reader.value::<serde::de::IgnoredAny>("name").is_ok(),
        reader.vec::<u64>("own").is_ok(),
        reader.block::<u32, 2>("grid", [0..4, 0..4]).is_ok(),
        reader.block::<u32, 2>("grid", [1..3, 1..3]).is_ok(),
        reader.letters().is_ok(),
    ];
    Ok(answers.into_iter().filter(|is_ok| !is_ok).count())
}

#[test]
fn no_contents_make_the_reader_panic() {
    let root = scratch();
    let mut series = of_job(root.path(), "job", false).0;
    let letter = rmp_serde::to_vec(&(1, 2, 3, "u8", [4, 5])).unwrap();
    let originals = [false, true].map(|compress| {
        let draft = series.draft(0);
        let mut parts = super::write_parts(&draft, 7, compress);
        // Rank 0 has messages in one of the two, and the other can be read on any number of ranks.
        if compress {
            fs::remove_file(part_path(draft.path(), 0)).unwrap();
            let letters = vec![(String::new(), vec![rmp_serde::from_slice(&letter).unwrap(); 3])];
            let mut writer = Writer::new(draft.part(0, true, Box::new(drop)), false, letters);
            writer.block("grid", [4, 4], [0..4, 0..2], &[7u32; 8]).unwrap();
            parts[0] = Some(writer.finish().unwrap());
        }
        let path = series.commit(draft, parts, Default::default(), 2).unwrap();
        series.next += 1;
        let files = [manifest::path_in(&path), part_path(&path, 0), part_path(&path, 1)];
        (path, files.map(|file| (fs::read(&file).unwrap(), file)))
    });
    assert_eq!(read_all(&originals[0].0, 1, RANKS).unwrap(), 0);

    let (seeds, mut verified) = (repeats("FUZZ_SEEDS", 1500), 0);
    for seed in 0..seeds {
        let (snapshot, files) = &originals[seed as usize % 2];
        files.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
        spoil(snapshot, &mut Rng::with_seed(seed));
        let read = || {
            let _ = [(0, 2), (1, 2), (2, 3)].map(|(rank, size)| read_all(snapshot, rank, size));
            verify(snapshot).map(|it| (it.bytes(), it.messages(), it.time()))
        };
        let outcome = std::panic::catch_unwind(read).unwrap_or_else(|_| panic!("seed {seed}"));
        verified += u64::from(outcome.is_ok());
    }
    assert!((seeds / 10..seeds * 9 / 10).contains(&verified), "{verified} of {seeds} got past the checksums");
}

#[test]
fn a_hundred_thousand_blocks_are_checked_for_overlaps_quickly() {
    let rows = 100_000;
    let block = |rows_of_it| {
        let (item, region) =
            (crate::store::Item::of::<u8>().unwrap(), crate::region::Region(vec![rows_of_it]));
        (Label { name: "rows".into(), content: Content::Block { item, shape: vec![rows], region } }, 0)
    };
    let part = |shared| {
        Some(crate::store::PartRecord { bytes: 0, index_bytes: 0, index_checksum: 0, messages: 0, shared })
    };
    let parts =
        vec![part((0..rows).map(|row| block(row..row + 1)).collect()), part(vec![block(rows - 1..rows)])];
    let error = Manifest::new(Default::default(), Default::default(), parts).unwrap_err();
    assert!(error.to_string().contains("the same items [99999..100000]"), "{error}");
}
