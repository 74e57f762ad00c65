//! Counts primes in a pool of spawned workers. One of them dies on its third task, which another then does.

use anyhow::{Result, ensure};
use async_mpi::{Comm, Command, Pool};
use futures::{TryStreamExt, stream};
use std::ops::Range;
use std::path::Path;

const LIMIT: u32 = 1_000_000;
const PRIMES_BELOW_LIMIT: usize = 78_498;
const STEP: u32 = 20_000;

fn count_primes(numbers: Range<u32>) -> usize {
    numbers.filter(|&n| n > 1 && (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count()
}

#[async_mpi::main(ranks = 1)]
async fn main(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        let (fuse, mut tasks) = (std::env::var("FUSE")?, 0);
        let work = async |numbers| {
            tasks += 1;
            // Only one worker can remove the file.
            if tasks == 3 && std::fs::remove_file(Path::new(&fuse)).is_ok() {
                std::process::exit(1);
            }
            count_primes(numbers)
        };
        return Ok(Pool::serve(parent, work).await?);
    }
    let fuse = std::env::temp_dir().join(format!("task-farm-{}", std::process::id()));
    std::fs::write(&fuse, "")?;
    let pool = Pool::spawn(&world, Command::current().env("FUSE", &fuse), 3).await?;
    let tasks = stream::iter((0..LIMIT).step_by(STEP as usize).map(|start| start..start + STEP));
    let counts: Vec<usize> = pool.map::<usize>(tasks).try_collect().await?;
    let primes: usize = counts.iter().sum();
    println!("{primes} primes below {LIMIT}");
    ensure!(primes == PRIMES_BELOW_LIMIT, "expected {PRIMES_BELOW_LIMIT}");
    Ok(())
}
