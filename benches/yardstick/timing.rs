//! How a case is timed: the median of several batches, each as long as its slowest rank took.

use anyhow::Result;
use async_mpi::op;
use std::time::Instant;

use crate::cases::Bench;

const BATCHES: usize = 7;
const BATCH_NANOSECONDS: f64 = 20e6;

pub trait Case {
    /// A round's time is divided by this.
    const OPERATIONS: usize = 1;

    fn round(bench: &mut Bench, round: usize) -> impl Future<Output = Result<()>> + Send;
}

async fn batch<C: Case>(bench: &mut Bench, rounds: usize) -> Result<f64> {
    bench.world.barrier().await?;
    let start = Instant::now();
    for round in 0..rounds {
        C::round(bench, round).await?;
    }
    Ok(bench.world.all_reduce(start.elapsed().as_nanos() as f64, op::max).await?)
}

pub async fn nanoseconds<C: Case>(mut bench: Bench) -> Result<f64> {
    batch::<C>(&mut bench, 1).await?;
    let mut rounds = 1;
    while batch::<C>(&mut bench, rounds).await? < BATCH_NANOSECONDS {
        rounds *= 2;
    }
    let mut each = [0.0; BATCHES];
    for time in &mut each {
        *time = batch::<C>(&mut bench, rounds).await? / (rounds * C::OPERATIONS) as f64;
    }
    each.sort_by(f64::total_cmp);
    Ok(each[BATCHES / 2])
}
