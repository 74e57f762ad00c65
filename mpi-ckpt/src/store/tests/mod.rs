//! The files by themselves: losses of power, hostile contents, and jobs that share a folder.

mod fuzz;
pub(super) mod journal;
mod ownership;
mod power_loss;

use super::{Author, Draft, PartRecord, Recipe, Series};
use crate::{Reader, Writer};
use mpi_core::Result;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

const RANKS: usize = 2;

/// In memory if possible, where syncs cost nothing.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

fn repeats(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |count| count.parse().unwrap())
}

fn of_job(directory: &Path, key: &str, is_rerun: bool) -> (Series, Vec<PathBuf>) {
    Series::of_job(directory, key, Author::default(), is_rerun).unwrap()
}

fn write_parts(draft: &Draft, step: u64, compress: bool) -> Vec<Option<PartRecord>> {
    let write = |rank: usize| {
        let mut writer = Writer::new(draft.part(rank, compress, Box::new(drop)), false, Vec::new());
        writer.common("step", &step)?;
        writer.value("name", &vec![format!("rank {rank}"); 3])?;
        writer.slice("own", &[step; 20])?;
        writer.block("grid", [4, 2 * RANKS], [0..4, 2 * rank..2 * rank + 2], &[step as u32; 8])?;
        writer.finish()
    };
    (0..RANKS).map(|rank| Some(write(rank).unwrap())).collect()
}

fn save(series: &mut Series, step: u64, keep: usize) -> Result<PathBuf> {
    let draft = series.draft(step);
    let parts = write_parts(&draft, step, step % 2 == 1);
    series.commit(draft, parts, Recipe::default(), keep).inspect(|_| series.next += 1)
}

/// The step of a snapshot that is sound.
fn step_of(snapshot: &Path) -> Result<u64> {
    super::verify(snapshot)?;
    Reader::open(snapshot, 0, RANKS, Box::new(drop))?.unwrap().value("step")
}

fn names_in(folder: &Path) -> Vec<String> {
    super::catalogue::entries(folder).unwrap().into_iter().map(|(name, _)| name).collect()
}
