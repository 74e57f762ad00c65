//! Times serde values between two ranks: `values CASE:ITEMS...`. It prints the yardstick's lines.

use anyhow::{Context, Result};
use async_mpi::{Comm, op};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::hint::black_box;
use std::time::Instant;

trait Value: Clone + Serialize + DeserializeOwned + Send {}
impl<T: Clone + Serialize + DeserializeOwned + Send> Value for T {}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    id: usize,
    name: String,
    place: [f64; 3],
}

#[derive(Clone, Serialize, Deserialize)]
struct Grid {
    step: u32,
    field: Vec<f64>,
}

#[async_mpi::main(ranks = 2)]
async fn main(world: Comm) -> Result<()> {
    for case in std::env::args().skip(1) {
        let (name, count) = case.split_once(':').with_context(|| format!("{case} is not CASE:ITEMS"))?;
        let items = 0..count.parse()?;
        let thirds = Vec::from_iter(items.clone().map(|at| at as f64 / 3.0));
        let record =
            |id| Record { id, name: format!("item {id}"), place: [3.0, 5.0, 7.0].map(|by| id as f64 / by) };
        let nanoseconds = match name {
            "text" => median(&world, name, "x".repeat(items.len())).await,
            "list" => median(&world, name, thirds).await,
            "records" => median(&world, name, Vec::from_iter(items.map(record))).await,
            "map" => {
                median(&world, name, HashMap::<_, _>::from_iter(items.map(|at| (format!("key {at}"), at))))
                    .await
            }
            _ => median(&world, name, Grid { step: 7, field: thirds }).await,
        }?;
        if world.rank() == 0 {
            println!("{name}\t{count}\t{nanoseconds:.1}");
        }
    }
    Ok(())
}

async fn median(world: &Comm, name: &str, mine: impl Value) -> Result<f64> {
    let (mut rounds, mut times) = (2, [0; 5]);
    batch(world, name, &mine, rounds).await?;
    while batch(world, name, &mine, rounds).await? < 10_000_000 {
        rounds *= 2;
    }
    for time in &mut times {
        *time = batch(world, name, &mine, rounds).await?;
    }
    times.sort();
    Ok(times[2] as f64 / rounds as f64)
}

async fn batch<T: Value>(world: &Comm, name: &str, mine: &T, rounds: usize) -> Result<u64> {
    let (rank, mut mine) = (world.rank(), mine.clone());
    world.barrier().await?;
    let began = Instant::now();
    for sender in (0..rounds).map(|turn| turn % 2) {
        match name {
            "broadcast" => mine = world.broadcast(sender, (rank == sender).then_some(mine)).await?,
            "allgather" => mine = world.all_gather(mine).await?.swap_remove(rank),
            _ if rank == sender => world.send(1 - rank, 0, &mine).await?,
            _ => drop(black_box(world.recv::<T>(1 - rank, 0).await?)),
        }
    }
    Ok(world.all_reduce(began.elapsed().as_nanos() as u64, op::max).await?)
}
