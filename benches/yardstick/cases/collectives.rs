//! The cases that time one collective call.

use super::{Bench, consume, produce};
use crate::timing::Case;
use anyhow::{Result, ensure};
use async_mpi::{Command, op};

pub struct Barrier;

impl Case for Barrier {
    async fn round(bench: &mut Bench, _: usize) -> Result<()> {
        Ok(bench.world.barrier().await?)
    }
}

pub struct Broadcast;

impl Case for Broadcast {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let (root, items) = (round % bench.world.size(), &mut bench.incoming[..bench.size]);
        if bench.rank == root {
            produce(items, round);
        }
        bench.world.broadcast_into(root, items).await?;
        consume(items, round)
    }
}

fn expected_sum(round: usize, ranks: usize) -> f64 {
    (round * ranks + ranks * (ranks - 1) / 2) as f64
}

pub struct AllReduce;

impl Case for AllReduce {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let terms: &mut [f64] = bytemuck::cast_slice_mut(&mut bench.outgoing[..bench.size / 8 * 8]);
        let sums: &mut [f64] = bytemuck::cast_slice_mut(&mut bench.incoming[..bench.size / 8 * 8]);
        terms.iter_mut().step_by(8).for_each(|term| *term = (round + bench.rank) as f64);
        bench.world.all_reduce_into(terms, sums, op::sum).await?;
        let sum = expected_sum(round, bench.world.size());
        ensure!(
            !sums.iter().step_by(8).fold(false, |differs, &got| differs | (got != sum)),
            "a wrong result"
        );
        Ok(())
    }
}

pub struct AllReduceValue;

impl Case for AllReduceValue {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let sum = bench.world.all_reduce((round + bench.rank) as f64, op::sum).await?;
        ensure!(sum == expected_sum(round, bench.world.size()), "a wrong result");
        Ok(())
    }
}

pub struct AllGather;

impl Case for AllGather {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let (size, ranks) = (bench.size, bench.world.size());
        let mine = produce(&mut bench.outgoing[..size], round + bench.rank);
        bench.world.all_gather_into(mine, &mut bench.incoming[..size * ranks]).await?;
        (0..ranks).try_for_each(|from| consume(&bench.incoming[from * size..][..size], round + from))
    }
}

pub struct AllToAll;

impl Case for AllToAll {
    async fn round(bench: &mut Bench, round: usize) -> Result<()> {
        let (size, ranks) = (bench.size, bench.world.size());
        for to in 0..ranks {
            produce(&mut bench.outgoing[to * size..][..size], round + bench.rank + 3 * to);
        }
        bench
            .world
            .all_to_all_into(&bench.outgoing[..size * ranks], &mut bench.incoming[..size * ranks])
            .await?;
        (0..ranks).try_for_each(|from| {
            consume(&bench.incoming[from * size..][..size], round + from + 3 * bench.rank)
        })
    }
}

pub struct Split;

impl Case for Split {
    async fn round(bench: &mut Bench, _: usize) -> Result<()> {
        let ranks = bench.world.size();
        ensure!(
            bench.world.split(0, ranks - bench.rank).await?.rank() == ranks - 1 - bench.rank,
            "a wrong result"
        );
        Ok(())
    }
}

pub struct Spawn;

impl Case for Spawn {
    async fn round(bench: &mut Bench, _: usize) -> Result<()> {
        let children = bench.world.spawn(0, Command::current(), bench.size).await?;
        children.barrier().await?;
        Ok(children.disconnect().await?)
    }
}
