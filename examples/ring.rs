//! Several tokens travel round a ring of ranks at once, and each rank adds its number to them.
//!
//! `ring [LAPS]`

use async_mpi::Comm;
use std::time::Instant;

const TOKENS: u32 = 3;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> anyhow::Result<()> {
    let laps: u64 = std::env::args().nth(1).map_or(Ok(1000), |laps| laps.parse())?;
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let started = Instant::now();

    // Rank 0 sets the tokens off, and keeps them when they come back for the last time.
    let mut sums = [0; TOKENS as usize];
    for _ in 0..laps {
        if rank == 0 {
            for (token, sum) in (0..).zip(sums) {
                world.send(next, token, &(sum + 1)).await?;
            }
        }
        for (token, sum) in (0..).zip(&mut sums) {
            (*sum, _) = world.recv::<u64>(previous, token).await?;
            if rank != 0 {
                world.send(next, token, &(*sum + rank as u64 + 1)).await?;
            }
        }
    }

    if rank == 0 {
        let expected = laps * (1..=size as u64).sum::<u64>();
        anyhow::ensure!(sums == [expected; TOKENS as usize], "the tokens hold {sums:?}, not {expected}");
        println!(
            "{TOKENS} tokens went {laps} times round {size} ranks in {:.1?}; each holds {expected}",
            started.elapsed()
        );
    }
    Ok(())
}
