//! Global arrays, saved by one number of ranks and read by another.

use crate::common::repeats;
use crate::refusals::Saves;
use crate::{assert_fails, job, over_seeds, resuming, saving, scratch, settings};
use anyhow::ensure;
use async_mpi::{Checkpoint, Checkpointer, Reader, Result, Writer};
use fastrand::Rng;
use std::ops::Range;

/// A state that loads whatever its function does.
pub struct Loads<F>(pub F);

impl<F: FnMut(&mut Reader) -> Result<()>> Checkpoint for Loads<F> {
    async fn save(&self, _: &mut Writer) -> Result<()> {
        Ok(())
    }

    async fn load(&mut self, reader: &mut Reader) -> Result<()> {
        self.0(reader)
    }
}

/// Each item is its own place in the array, in 12 bytes so that some lie across two chunks.
fn items<const N: usize>(shape: [usize; N], part: &[Range<usize>; N]) -> Vec<[u32; 3]> {
    let extend = |places: Vec<usize>, (len, range): (usize, &Range<usize>)| {
        places.into_iter().flat_map(|outer| range.clone().map(move |at| outer * len + at)).collect()
    };
    shape
        .into_iter()
        .zip(part)
        .fold(vec![0], extend)
        .into_iter()
        .map(|at| [at as u32, 1, !at as u32])
        .collect()
}

fn check<const N: usize>(mut random: Rng) -> usize {
    let longest = if random.u8(..6) == 0 { [100_000, 400, 60][N - 1] } else { 9 };
    let shape = [(); N].map(|()| random.usize(1..longest));
    let mut blocks = vec![shape.map(|len| 0..len)];
    for _ in 0..random.usize(..8) {
        let (at, dim) = (random.usize(..blocks.len()), random.usize(..N));
        let mut rest = blocks[at].clone();
        rest[dim].start = random.usize(rest[dim].start..=rest[dim].end);
        blocks[at][dim].end = rest[dim].start;
        blocks.push(rest);
    }
    let (directory, savers, seed) = (scratch(), random.usize(1..5), random.u64(..1 << 32));
    let mut settings = settings(&directory);
    settings.compress = random.bool();
    job(savers, async |world| {
        let state = Saves(|writer: &mut Writer| {
            writer.common("seed", &seed)?;
            let mut own = blocks.iter().skip(world.rank()).step_by(savers);
            own.try_for_each(|part| {
                writer.block_from("array", shape, part.clone(), items(shape, part).chunks(999))
            })
        });
        Ok(Checkpointer::with_settings(&world, settings.clone()).await?.save(&state).await?)
    });
    let read = job(random.usize(1..7), async |world| {
        let (mut random, mut read) = (Rng::with_seed(seed + world.rank() as u64), 0);
        let mut state = Loads(|reader: &mut Reader| {
            assert_eq!((reader.value("seed")?, reader.shape("array")?), (seed, shape.to_vec()));
            for _ in 0..3 {
                let ends =
                    |len| if random.bool() { (0, len) } else { (random.usize(..=len), random.usize(..=len)) };
                let part = shape.map(ends).map(|(a, b)| a.min(b)..a.max(b));
                let block = reader.block::<[u32; 3], N>("array", part.clone())?;
                assert!(block == items(shape, &part), "{part:?} of {shape:?}");
                read += block.len();
            }
            Ok(())
        });
        resuming(&world, &directory).await?.restore(&mut state).await?;
        Ok(read)
    });
    read.into_iter().sum()
}

#[test]
fn any_range_is_read_back_on_any_number_of_ranks() {
    let checks = [check::<1>, check::<2>, check::<3>];
    assert!(
        over_seeds(repeats("ARRAY_SEEDS", 60), |seed| checks[seed as usize % 3](Rng::with_seed(seed))) > 0
    );
}

#[test]
fn what_cannot_be_right_is_refused_with_its_reason() {
    let directory = scratch();
    let paths = job(2, async |world| {
        let (rank, mut checkpoints) = (world.rank(), saving(&world, &directory).await?);
        for (shape, part, len, words) in [
            (9, rank..rank + 2, 2, "ranks 0 and 1 have saved the same items [1..2] of \"a\""),
            (9 + rank, rank..rank + 1, 1, "an array [9] of `u8` of 1 bytes and an array [10]"),
            (9, 8..10, 2, "[8..10] is no part of [9]"),
            (9, 0..2, 3, "3 items do not fill [0..2]"),
        ] {
            let state =
                Saves(|writer: &mut Writer| writer.block("a", [shape], [part.clone()], &vec![0u8; len]));
            assert_fails(checkpoints.save(&state).await, words);
        }
        let state = Saves(|writer: &mut Writer| {
            writer.value("own", &rank)?;
            writer.block("a", [1, 3], [0..1, rank..rank + 1], &[1u32])
        });
        let plain = checkpoints.save(&state).await?;
        if rank == 0 {
            world.send(1, 0, &()).await?;
        }
        let with_message = checkpoints.save(&state).await?;
        Ok(if rank == 0 { vec![plain, with_message, checkpoints.save(&state).await?] } else { Vec::new() })
    });
    job(3, async |world| {
        let mut state = Loads(|reader: &mut Reader| {
            assert_eq!(
                (reader.saved_ranks(), reader.contains("a")?, reader.contains("own")?),
                (2, true, false)
            );
            assert_fails(reader.block::<u32, 2>("a", [0..1, 0..3]), "was saved by no rank");
            assert_fails(reader.block::<u32, 2>("a", [0..2, 0..1]), "is no part of \"a\", which is [1, 3]");
            assert_fails(reader.block::<u32, 3>("a", [0..1, 0..1, 0..1]), "is no part of");
            assert_fails(reader.block::<f32, 2>("a", [0..1, 0..1]), "not an array of `f32`");
            assert_fails(reader.block_into("a", [0..1, 0..1], &mut [0u32; 2]), "does not fill 2 items");
            assert_fails(reader.shape("b"), "no array \"b\" was saved");
            reader.value::<usize>("own").map(drop)
        });
        for (path, words) in paths[0].iter().zip([
            "\"own\" is no common value or global array, so it cannot go from 2 ranks to 3",
            "cannot be restored on 3: rank 1 had 1 unreceived messages",
            "cannot be restored on 3: rank 1 had ended",
        ]) {
            assert_fails(resuming(&world, path).await?.restore(&mut state).await, words);
        }
        ensure!(paths[0].len() == 3);
        Ok(())
    });
}
