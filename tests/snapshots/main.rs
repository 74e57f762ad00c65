//! Checkpoint and restart, as a program sees them.

#[path = "../common/mod.rs"]
#[macro_use]
mod common;

mod arrays;
mod damage;
mod disks;
mod fixture;
mod kills;
mod protocol;
mod refusals;
mod simulation;

use anyhow::Result;
use async_mpi::checkpoint::{Settings, all_snapshots};
use async_mpi::{Checkpointer, Comm, Universe, block_on};
use std::fmt::Debug;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use tempfile::TempDir;

/// In memory if possible, where syncs cost nothing.
fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

/// Runs a job in this process, with a thread for each rank, and returns the ranks' results.
fn job<T: Send>(ranks: usize, rank: impl AsyncFn(Comm) -> Result<T> + Sync) -> Vec<T> {
    let name = std::thread::current().name().unwrap_or_default().to_owned();
    let (_running, ended) = channel::<()>();
    let run = |universe: Universe| {
        let number = universe.world().rank();
        let result =
            block_on(rank(universe.world())).unwrap_or_else(|error| panic!("rank {number}: {error:?}"));
        block_on(universe.finalize()).unwrap();
        result
    };
    std::thread::scope(|scope| {
        let start =
            |universe| std::thread::Builder::new().name(name.clone()).spawn_scoped(scope, || run(universe));
        let threads = Vec::from_iter(Universe::local(ranks).unwrap().into_iter().map(start));
        std::thread::spawn(move || {
            if ended.recv_timeout(Duration::from_secs(120)) == Err(RecvTimeoutError::Timeout) {
                let _ = writeln!(std::io::stderr(), "{name} hangs");
                std::process::exit(1);
            }
        });
        threads.into_iter().map(|thread| thread.unwrap().join().unwrap()).collect()
    })
}

fn settings(directory: impl AsRef<Path>) -> Settings {
    let mut settings = Settings::default();
    settings.directory = directory.as_ref().into();
    settings
}

async fn saving(comm: &Comm, directory: impl AsRef<Path>) -> async_mpi::Result<Checkpointer> {
    Checkpointer::with_settings(comm, settings(directory)).await
}

async fn resuming(comm: &Comm, path: impl AsRef<Path>) -> async_mpi::Result<Checkpointer> {
    let mut settings = settings(&path);
    settings.resume = Some(path.as_ref().into());
    Checkpointer::with_settings(comm, settings).await
}

/// Newest first.
fn snapshots_in(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    all_snapshots(directory.as_ref()).unwrap().concat()
}

#[track_caller]
fn assert_fails<T: Debug>(result: async_mpi::Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert!(error.to_string().contains(words), "{error:?} does not say {words:?}");
}

/// Runs `check` on each seed, several at a time since their ranks mostly wait, and adds up its results.
fn over_seeds(seeds: usize, check: impl Fn(u64) -> usize + Sync) -> usize {
    let at_once = (seeds / 100).clamp(4, 48);
    let share = |first| {
        let one = |seed| {
            let named = std::thread::Builder::new().name(format!("seed {seed}"));
            std::thread::scope(|scope| {
                named.spawn_scoped(scope, || check(seed as u64)).unwrap().join().unwrap()
            })
        };
        (first..seeds).step_by(at_once).map(one).sum::<usize>()
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter((0..at_once).map(|first| scope.spawn(move || share(first))));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}
