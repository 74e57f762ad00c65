//! Every rank greets the next, and all count themselves.

use async_mpi::{Any, Comm, Result, op};

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);

    let (_, (heard, status)) = tokio::try_join!(
        world.send(next, 0, &format!("hello from {rank}")),
        world.recv::<String>(previous, Any),
    )?;
    assert_eq!(heard, format!("hello from {}", status.source()));
    println!("rank {rank} of {size} heard \"{heard}\"");

    assert_eq!(world.all_reduce(rank, op::sum).await?, size * (size - 1) / 2);
    Ok(())
}
