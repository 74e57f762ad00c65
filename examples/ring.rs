//! Several tokens travel round a ring of ranks at once, and each rank adds its number to them. A snapshot
//! catches the tokens in flight.
//!
//! `ring [LAPS]`

use async_mpi::{Checkpointer, Comm, Start};
use std::time::Instant;

const TOKENS: u32 = 3;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> anyhow::Result<()> {
    let laps: u64 = std::env::args().nth(1).map_or(Ok(1000), |laps| laps.parse())?;
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    let started = Instant::now();

    let (mut checkpoints, mut lap) = (Checkpointer::new(&world).await?, 0);
    if checkpoints.restore(&mut lap).await? == Start::Fresh && rank == 0 && laps > 0 {
        for token in 0..TOKENS {
            world.send(next, token, &1u64).await?;
        }
    }
    // Rank 0 has set the tokens off, and keeps them when they come back for the last time.
    let mut sums = [0; TOKENS as usize];
    while lap < laps {
        checkpoints.safe_point(&lap).await?;
        lap += 1;
        for (token, sum) in (0..).zip(&mut sums) {
            (*sum, _) = world.recv::<u64>(previous, token).await?;
            if rank != 0 || lap < laps {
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
