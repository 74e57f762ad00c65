//! Rank 0 sends a counter to rank 1, which checks that it sees each number once and in order. The
//! other ranks have nothing to do, and finish at once.
//!
//! `send_recv [COUNT] [MILLISECONDS BETWEEN MESSAGES]`

use anyhow::{Result, ensure};
use async_mpi::Comm;
use futures::TryStreamExt;
use std::time::Duration;

const TAG: u32 = 10;

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> Result<()> {
    let argument = |at, default| std::env::args().nth(at).map_or(Ok(default), |text| text.parse::<u64>());
    let (count, pause) = (argument(1, 10)?, Duration::from_millis(argument(2, 100)?));
    ensure!(world.size() >= 2, "this needs two ranks");

    if world.rank() == 0 {
        for number in 1..=count {
            world.send(1, TAG, &number).await?;
            tokio::time::sleep(pause).await;
        }
    } else if world.rank() == 1 {
        // The stream ends when rank 0 has finished.
        let (mut numbers, mut seen) = (world.incoming::<u64>(0, TAG), 0);
        while let Some((number, _)) = numbers.try_next().await? {
            seen += 1;
            ensure!(number == seen, "received {number} in place of {seen}");
            println!("received {number}");
        }
        ensure!(seen == count, "received {seen} numbers of {count}");
    }
    Ok(())
}
