//! Collectives between real processes: their timing, and how they fail.

#[macro_use]
mod common;
#[path = "common/placement.rs"]
mod placement;

use anyhow::Result;
use async_mpi::{Algorithm, Comm, ErrorKind, op};
use placement::{Placement, on_ranks};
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

/// The odd rank's count may make it choose another algorithm than the rest.
#[async_mpi::test(ranks = 1, timeout = 300)]
async fn another_count_is_an_error_in_every_collective_and_placement(_: Comm) -> Result<()> {
    async fn call(comm: &Comm, which: usize, len: usize) -> async_mpi::Result<()> {
        let (mut one, mut all) = (vec![0u64; len], vec![0u64; len * comm.size()]);
        match which {
            0 => comm.broadcast_into(1, &mut one).await,
            1 => comm.all_reduce_in_place(&mut one, op::sum).await,
            2 => comm.reduce_into(1, &one, &mut all[..len], op::sum).await,
            3 => comm.all_gather_in_place(&mut all).await,
            4 => comm.all_to_all_in_place(&mut all).await,
            5 => comm.gather_into(1, &one, &mut all).await,
            6 => comm.scatter_into(1, &all, &mut one).await,
            _ => comm.scan_into(&one, &mut all[..len], op::sum).await,
        }
    }
    for placement in [Placement::OneHost, Placement::Blocks(2)] {
        on_ranks(5, placement, async |world| {
            for (which, forced) in (0..8).flat_map(|which| [(which, None), (which, Some(Algorithm::Halving))])
            {
                for (odd_one, odd, usual) in [(0, 20_000, 3), (1, 3, 20_000), (4, 0, 20_000)] {
                    let comm = world.duplicate_with(forced).await?;
                    let first = call(&comm, which, if world.rank() == odd_one { odd } else { usual }).await;
                    let (next, last) = (comm.barrier().await, comm.barrier().await);
                    assert_mismatch(
                        first.and(next).and(last),
                        [&format!("of {odd} items"), &format!("of {usual} items")],
                    );
                }
            }
            meet(&world).await
        })
        .await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 4)]
async fn other_counts_with_the_same_total_are_an_error(world: Comm) -> Result<()> {
    use Algorithm::{Direct, Logarithmic, Star};
    let counts = if world.rank() == 3 { [1, 3, 2, 2] } else { [2; 4] };
    for (forced, which) in
        [Direct, Logarithmic, Star].into_iter().flat_map(|forced| [0, 1].map(|it| (forced, it)))
    {
        let (comm, mut all) = (world.duplicate_with(Some(forced)).await?, [0u8; 8]);
        let result = match which {
            0 => comm.all_gather_counts_into(&[0; 2], &mut all, &counts).await,
            _ => comm.reduce_scatter_into(&all, &counts, &mut [0; 2], op::sum).await,
        };
        assert_mismatch(result.and(comm.barrier().await), ["rank 3", "rank"]);
    }
    let comm = world.duplicate_with(Some(Logarithmic)).await?;
    let result = comm.gather_counts_into(3, &[0u8; 2], &mut [0; 8], &counts).await;
    assert_mismatch(result.and(comm.barrier().await), ["rank 0 sent 2 bytes", "rank 3 expected 1"]);
    meet(&world).await
}

/// Neither send can finish, and neither rank receives.
#[async_mpi::test(ranks = 2, timeout = 20)]
async fn ranks_that_both_send_more_than_their_credit_as_root_get_an_error(world: Comm) -> Result<()> {
    let comm = world.duplicate().await?;
    let first = comm.broadcast_into(world.rank(), &mut vec![1u8; 80 << 20]).await;
    assert_mismatch(first.and(comm.barrier().await), ["with root 0", "with root 1"]);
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
