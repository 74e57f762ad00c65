//! Sorts keys that are spread over the ranks. A sample of them decides which range of keys each rank gets,
//! and one all-to-all takes every key there.
//!
//! `sample_sort [KEYS PER RANK]`

use async_mpi::{Comm, Result, op};
use std::time::Instant;

/// More samples share the keys out more evenly, but every rank must sort them all.
const SAMPLES_PER_RANK: usize = 256;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> anyhow::Result<()> {
    let count: u64 = std::env::args().nth(1).map_or(Ok(1_000_000), |count| count.parse())?;
    let (rank, size) = (world.rank(), world.size());
    let first = rank as u64 * count;
    let keys: Vec<u64> = (first..first + count).map(scramble).collect();
    let before = checksum(&world, &keys).await?;

    let started = Instant::now();
    let keys = sample_sort(&world, keys).await?;
    let most = world.all_reduce(keys.len(), op::max).await?;
    // Where ranks share cores, some have done much of their work before others start their clocks.
    let elapsed = world.all_reduce(started.elapsed(), Ord::max).await?;

    // A scan looks past ranks that were left with no keys, which asking the previous rank would not.
    let largest_below = world.exclusive_scan(keys.last().copied().unwrap_or(0), op::max).await?;
    anyhow::ensure!(
        largest_below.iter().chain(&keys).is_sorted(),
        "the keys of rank {rank} are out of order"
    );
    let after = checksum(&world, &keys).await?;
    anyhow::ensure!(after == before, "the keys' count and checksum went from {before:?} to {after:?}");

    if rank == 0 {
        println!("{} keys sorted on {size} ranks in {elapsed:.2?}; the fullest rank holds {most}", after[0]);
    }
    Ok(())
}

/// Returns this rank's part of the sorted whole.
async fn sample_sort(world: &Comm, mut keys: Vec<u64>) -> Result<Vec<u64>> {
    keys.sort_unstable();
    let stride = keys.len().div_ceil(SAMPLES_PER_RANK).max(1);
    let samples: Vec<u64> = keys.iter().copied().step_by(stride).collect();
    let (mut samples, _) = world.all_gather_vec(&samples).await?;
    samples.sort_unstable();

    // Every rank holds the same samples, so all choose the same splitters without another message.
    let size = world.size();
    let splitter = |rank: usize| samples.get(samples.len() * rank / size);
    let start =
        |rank| splitter(rank).map_or(keys.len(), |splitter| keys.partition_point(|key| key < splitter));
    let counts: Vec<usize> = (0..size).map(|rank| start(rank + 1) - start(rank)).collect();

    (keys, _) = world.all_to_all_vec(&keys, &counts).await?;
    // What arrives is one sorted run per rank, and the stable sort finds and merges runs.
    keys.sort();
    Ok(keys)
}

/// The count of all ranks' keys and a sum of their hashes, neither of which depends on where the keys are.
async fn checksum(world: &Comm, keys: &[u64]) -> Result<[u64; 2]> {
    let mut sums = [keys.len() as u64, keys.iter().copied().map(scramble).fold(0, u64::wrapping_add)];
    world.all_reduce_in_place(&mut sums, u64::wrapping_add).await?;
    Ok(sums)
}

/// A cheap hash, which also stands in for a random generator.
fn scramble(mut value: u64) -> u64 {
    // 2^64 over the golden ratio: odd, so no two values give the same hash.
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    for _ in 0..3 {
        value = value.wrapping_add(1).wrapping_mul(MULTIPLIER);
        value ^= value >> 32;
    }
    value
}
