//! Collectives between real processes: their timing, and how they fail.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::{Comm, ErrorKind, op};

use std::time::{Duration, SystemTime};

on_both_transports! {
    5 => nobody_leaves_a_barrier_before_the_last_has_entered,
    3 => collectives_may_overlap_and_finish_in_any_order,
    4 => a_dropped_collective_fails_on_every_rank_and_spares_messages,
    2 => ranks_that_both_wait_for_the_other_as_root_get_an_error,
    2 => ranks_that_both_send_as_root_get_an_error_by_the_next_collective,
    3 => another_count_or_type_is_an_error_that_names_both,
    3 => a_bad_argument_on_one_rank_fails_all,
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

#[track_caller]
fn assert_mismatch<T>(result: async_mpi::Result<T>, parts: [&str; 2]) {
    let error = result.err().expect("a mismatch");
    assert_eq!(error.kind(), ErrorKind::CollectiveMismatch, "{error}");
    assert!(parts.iter().all(|part| error.to_string().contains(part)), "{error}");
}

/// Keeps every rank running until all have seen their error.
async fn meet(world: &Comm) -> Result<()> {
    Ok(world.barrier().await?)
}

async fn ranks_that_both_wait_for_the_other_as_root_get_an_error(world: Comm) -> Result<()> {
    let comm = world.duplicate().await?;
    assert_mismatch(comm.broadcast::<u8>(1 - world.rank(), None).await, ["with root 0", "with root 1"]);
    meet(&world).await
}

async fn ranks_that_both_send_as_root_get_an_error_by_the_next_collective(world: Comm) -> Result<()> {
    let comm = world.duplicate().await?;
    let first = comm.broadcast_into(world.rank(), &mut [1u8]).await;
    assert_mismatch(first.and(comm.barrier().await), ["with root 0", "with root 1"]);
    meet(&world).await
}

async fn another_count_or_type_is_an_error_that_names_both(world: Comm) -> Result<()> {
    let (counts, types, is_odd_one) = (world.duplicate().await?, world.duplicate().await?, world.rank() == 2);
    let mut items = vec![0f64; if is_odd_one { 100_000 } else { 3 }];
    assert_mismatch(counts.all_reduce_in_place(&mut items, op::sum).await, ["of 3 items", "of 100000 items"]);
    let result = match is_odd_one {
        true => types.all_reduce_in_place(&mut [0i64], op::sum).await,
        false => types.all_reduce_in_place(&mut [0f64], op::sum).await,
    };
    assert_mismatch(result, ["`i64`", "`f64`"]);
    meet(&world).await
}

async fn a_bad_argument_on_one_rank_fails_all(world: Comm) -> Result<()> {
    let comm = world.duplicate().await?;
    let error = comm.all_to_all(vec![0; if world.rank() == 1 { 2 } else { 3 }]).await.unwrap_err();
    assert_eq!((error.kind(), error.rank()), (ErrorKind::InvalidArgument, Some(1)), "{error}");
    meet(&world).await
}

#[async_mpi::test(ranks = 1)]
async fn a_mismatch_in_the_last_collective_fails_finalize(_: Comm) -> Result<()> {
    let universes = async_mpi::Universe::local(2)?;
    let rank = async |universe: async_mpi::Universe| {
        let world = universe.world();
        world.broadcast(world.rank(), Some(1)).await?;
        universe.finalize().await
    };
    let results = futures::future::join_all(universes.into_iter().map(rank)).await;
    assert!(
        results
            .iter()
            .any(|result| result.as_ref().is_err_and(|error| error.kind() == ErrorKind::CollectiveMismatch)),
        "{results:?}"
    );
    Ok(())
}
