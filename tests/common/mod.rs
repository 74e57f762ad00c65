//! What several test files share.

#![allow(unused, reason = "not every test file needs all of it")]

use async_mpi::Command;
use std::hash::{BuildHasher, RandomState};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Makes two tests of each function, for shared memory and for TCP, with that many ranks.
macro_rules! on_both_transports {
    ($($ranks:literal => $name:ident,)*) => {
        on_both_transports!(@on shm "shm" $($ranks $name)*);
        on_both_transports!(@on tcp "tcp" $($ranks $name)*);
    };
    (@on $module:ident $transport:literal $($ranks:literal $name:ident)*) => {
        mod $module {$(
            #[async_mpi::test(ranks = $ranks, transport = $transport, timeout = 180)]
            async fn $name(world: async_mpi::Comm) -> anyhow::Result<()> {
                super::$name(world).await
            }
        )*}
    };
}

/// Numbers in which a shifted or swapped piece shows.
pub fn numbers(len: usize, seed: usize) -> Vec<u32> {
    (0..len).map(|at| (at * 31 + seed) as u32).collect()
}

/// How often to repeat something: `usual`, unless `variable` asks for a longer run.
pub fn repeats(variable: &str, usual: usize) -> usize {
    std::env::var(variable).map_or(usual, |count| count.parse().unwrap())
}

/// For delays and victims, where real processes would not repeat a seed's run anyway.
pub fn random(below: usize) -> usize {
    RandomState::new().hash_one(()) as usize % below
}

/// Often none, and at most 2 ms.
pub async fn pause() {
    std::thread::sleep(Duration::from_micros(random(2000) as u64 >> random(12)));
    tokio::task::yield_now().await;
}

pub fn die() -> ! {
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    std::process::abort()
}

/// A file by which children that have disconnected or died count something for their parent.
pub struct Scratch(PathBuf, bool);

impl Scratch {
    pub fn new() -> anyhow::Result<Self> {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("ticks-{}", std::process::id()));
        Ok(std::fs::write(&path, "").map(|()| Self(path, true))?)
    }

    pub fn pass_to(&self, child: Command) -> Command {
        child.env("SCRATCH", &self.0)
    }

    pub fn inherited() -> Self {
        Self(std::env::var_os("SCRATCH").unwrap().into(), false)
    }

    pub fn tick(&self) -> anyhow::Result<()> {
        Ok(std::fs::File::options().append(true).open(&self.0)?.write_all(b".")?)
    }

    pub async fn await_ticks(&self, count: usize) -> anyhow::Result<()> {
        while self.0.metadata()?.len() < count as u64 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        anyhow::ensure!(self.0.metadata()?.len() == count as u64, "more than {count} ticks");
        Ok(())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.1.then(|| std::fs::remove_file(&self.0));
    }
}

/// A figure of this process's memory, by its name in `/proc/self/status`.
pub fn kibibytes(name: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with(name)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse().unwrap()
}
