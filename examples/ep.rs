//! EP, the "embarrassingly parallel" kernel of the NAS Parallel Benchmarks: each rank turns its part of one
//! random sequence into Gaussian deviates, and their sums must match the published ones.
//!
//! `ep [S|W]`

mod nas;

use async_mpi::{Comm, op};
use std::time::Instant;

const SEED: u64 = 271_828_183;
/// The relative error that the benchmark allows.
const TOLERANCE: f64 = 1e-8;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> anyhow::Result<()> {
    let class = std::env::args().nth(1).unwrap_or_else(|| "S".into());
    let (pairs, published): (u64, [f64; 2]) = match class.as_str() {
        "S" => (1 << 24, [-3.247_834_652_034_74e3, -6.958_407_078_382_297e3]),
        "W" => (1 << 25, [-2.863_319_731_645_753e3, -6.320_053_679_109_499e3]),
        _ => anyhow::bail!("the class is S or W, not {class:?}"),
    };
    let (rank, size) = (world.rank() as u64, world.size() as u64);
    let started = Instant::now();

    let share = pairs * rank / size..pairs * (rank + 1) / size;
    let mut random = nas::Random::new(SEED, 2 * share.start);
    let (mut sums, mut accepted) = ([0.0; 2], 0u64);
    for _ in share {
        // Marsaglia's polar method: a point inside the unit circle gives two deviates.
        let (x, y) = (2.0 * random.uniform() - 1.0, 2.0 * random.uniform() - 1.0);
        let radius_squared = x * x + y * y;
        if radius_squared <= 1.0 {
            let scale = (-2.0 * radius_squared.ln() / radius_squared).sqrt();
            sums[0] += x * scale;
            sums[1] += y * scale;
            accepted += 1;
        }
    }
    world.all_reduce_in_place(&mut sums, op::sum).await?;
    let accepted = world.all_reduce(accepted, op::sum).await?;

    if rank == 0 {
        for (sum, expected) in sums.into_iter().zip(published) {
            let error = ((sum - expected) / expected).abs();
            anyhow::ensure!(error <= TOLERANCE, "the sums are {sums:?}, not {published:?}");
        }
        println!(
            "EP class {class} on {size} ranks in {:.1?}: {accepted} pairs sum to {sums:.6?}, as published",
            started.elapsed(),
        );
    }
    Ok(())
}
