//! Barrier and all-reduce.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::{Comm, ErrorKind, Universe, block_on, op};
use futures::future::try_join_all;
use std::time::{Duration, SystemTime};

/// The tree that every reduction follows.
fn tree(ranks: std::ops::Range<usize>) -> String {
    if ranks.len() == 1 {
        return ranks.start.to_string();
    }
    let middle = ranks.start + ranks.len().next_power_of_two() / 2;
    format!("({} {})", tree(ranks.start..middle), tree(middle..ranks.end))
}

#[async_mpi::test(ranks = 1)]
async fn all_reduce_follows_one_tree_at_every_rank_count(_: Comm) -> Result<()> {
    for size in (1..=9).chain([16, 33]) {
        let universes = Universe::local(size)?;
        let reduce = |universe: &Universe| {
            universe.world().all_reduce(universe.world().rank().to_string(), |a, b| format!("({a} {b})"))
        };
        assert_eq!(block_on(try_join_all(universes.iter().map(reduce)))?, vec![tree(0..size); size]);
    }
    Ok(())
}

on_both_transports! {
    5 => nobody_leaves_a_barrier_before_the_last_has_entered,
    3 => collectives_may_overlap_and_finish_in_any_order,
    4 => a_dropped_collective_fails_on_every_rank_and_spares_messages,
    2 => different_collectives_are_an_error_that_names_both,
}

async fn nobody_leaves_a_barrier_before_the_last_has_entered(world: Comm) -> Result<()> {
    for late in 0..world.size() {
        tokio::time::sleep(Duration::from_millis(if late == world.rank() { 20 } else { 0 })).await;
        let entered = SystemTime::now();
        world.barrier().await?;
        let left = SystemTime::now();
        assert!(world.all_reduce(entered, Ord::max).await? <= left);
    }
    Ok(())
}

async fn collectives_may_overlap_and_finish_in_any_order(world: Comm) -> Result<()> {
    let rank = world.rank() as f64;
    let (first, second) = (
        world.all_reduce(rank, op::sum),
        world.all_reduce(if rank == 1.0 { f64::NAN } else { rank }, op::min),
    );
    assert!(second.await?.is_nan());
    assert_eq!(first.await?, 3.0);
    Ok(())
}

async fn a_dropped_collective_fails_on_every_rank_and_spares_messages(world: Comm) -> Result<()> {
    if world.rank() == 2 {
        drop(world.barrier());
    } else {
        let error = world.barrier().await.unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::Poisoned, Some(2)));
    }
    assert_eq!(world.all_reduce(1, op::sum).await.unwrap_err().kind(), ErrorKind::Poisoned);
    for peer in (1..4).map(|distance| world.rank() ^ distance) {
        world.send_recv_into(peer, &[0u8], peer, &mut [0], 0).await?;
    }
    Ok(())
}

async fn different_collectives_are_an_error_that_names_both(world: Comm) -> Result<()> {
    let result = if world.rank() == 0 {
        world.barrier().await
    } else {
        world.all_reduce(1u8, op::sum).await.map(drop)
    };
    let error = result.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CollectiveMismatch);
    assert!(
        ["rank 0 called barrier", "rank 1 called all_reduce"]
            .iter()
            .all(|part| error.to_string().contains(part)),
        "{error}"
    );
    Ok(())
}
