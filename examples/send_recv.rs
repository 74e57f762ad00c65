//! Rank 0 sends a counter to rank 1, which checks that it sees each number once and in order. The
//! other ranks have nothing to do, and finish at once. It can be checkpointed and restarted.
//!
//! `send_recv [COUNT] [MILLISECONDS BETWEEN MESSAGES]`

use anyhow::{Result, ensure};
use async_mpi::{Checkpointer, Comm};
use std::time::Duration;

const TAG: u32 = 10;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> Result<()> {
    let argument = |at, default| std::env::args().nth(at).map_or(Ok(default), |text| text.parse::<u64>());
    let (count, pause) = (argument(1, 10)?, Duration::from_millis(argument(2, 100)?));
    ensure!(world.size() >= 2, "this needs two ranks");

    let (mut checkpoints, mut last) = (Checkpointer::new(&world).await?, 0);
    checkpoints.restore(&mut last).await?;
    while world.rank() < 2 && last < count {
        checkpoints.safe_point(&last).await?;
        last += 1;
        if world.rank() == 0 {
            world.send(1, TAG, &last).await?;
            tokio::time::sleep(pause).await;
        } else {
            let (number, _) = world.recv::<u64>(0, TAG).await?;
            ensure!(number == last, "received {number} in place of {last}");
            println!("received {number}");
        }
    }
    Ok(())
}
