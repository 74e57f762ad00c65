//! Small collectives on one host, once a communicator has made enough of them to have a board.

mod common;

use anyhow::Result;
use async_mpi::{Comm, ErrorKind, op};
use common::{die, numbers, pause, random, repeats};
use futures::future::try_join_all;

async fn with_board(world: &Comm) -> Result<Comm> {
    let comm = world.duplicate().await?;
    for _ in 0..12 {
        comm.barrier().await?;
    }
    Ok(comm)
}

/// One call that `seed` chooses, with lengths on both sides of what a post holds.
async fn some_collective(comm: Comm, seed: u64) -> async_mpi::Result<()> {
    let (mut dice, rank, size) = (fastrand::Rng::with_seed(seed), comm.rank(), comm.size());
    let (len, long_rank) = (dice.usize(..1500) >> dice.u32(..11), dice.usize(..2 * size));
    let text = move |rank: usize| format!("{rank}.{seed} ").repeat(if rank == long_rank { 900 } else { 1 });
    let all = |piece: &dyn Fn(usize) -> Vec<u32>| Vec::from_iter((0..size).flat_map(piece));
    let sum = |at: usize| (0..size).map(|rank| (at * 31 + rank + seed as usize) as u32).sum::<u32>();
    let (mine, mut into) = (numbers(len, rank + seed as usize), vec![0; size * len]);
    match dice.u32(..7) {
        0 => comm.barrier().await?,
        1 => assert!(
            comm.all_reduce(text(rank), |a, b| a + &b).await? == String::from_iter((0..size).map(text))
        ),
        2 => assert!(comm.all_gather(text(rank)).await?.into_iter().eq((0..size).map(text))),
        3 => {
            comm.all_reduce_into(&mine, &mut into[..len], op::sum).await?;
            assert!(into[..len].iter().copied().eq((0..len).map(sum)));
        }
        4 => {
            comm.all_gather_into(&mine, &mut into).await?;
            assert!(into == all(&|from| numbers(len, from + seed as usize)));
        }
        5 => {
            let pieces = all(&|to| numbers(len, rank + 100 * to));
            comm.all_to_all_into(&pieces, &mut into).await?;
            assert!(into == all(&|from| numbers(len, from + 100 * rank)));
        }
        _ => {
            let terms = numbers(size * len, rank + seed as usize);
            comm.reduce_scatter_into(&terms, &vec![len; size], &mut into[..len], op::sum).await?;
            assert!(into[..len].iter().copied().eq((rank * len..(rank + 1) * len).map(sum)));
        }
    }
    Ok(())
}

/// Each rank decides by itself whether to dawdle, and whether the next calls overlap.
async fn mixed_calls(world: Comm, batches: usize) -> Result<()> {
    for batch in 0..repeats("BOARD_BATCHES", batches) as u64 {
        let calls = (0..1 + batch % 4).map(|call| some_collective(world.clone(), 4 * batch + call));
        match random(40) {
            0 => drop(try_join_all(calls).await?),
            1 => drop(try_join_all(Vec::from_iter(calls.map(|call| world.start(call)))).await?),
            choice => {
                for call in calls {
                    if choice == 2 {
                        pause().await;
                    }
                    call.await?;
                }
            }
        }
    }
    Ok(())
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn three_ranks_get_right_answers_however_their_calls_overlap(world: Comm) -> Result<()> {
    mixed_calls(world, 400).await
}

#[async_mpi::test(ranks = 32, transport = "shm", timeout = 180)]
async fn so_do_as_many_as_a_board_takes(world: Comm) -> Result<()> {
    mixed_calls(world, 20).await
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn a_call_that_is_not_polled_holds_up_no_later_one(world: Comm) -> Result<()> {
    let comm = with_board(&world).await?;
    let first = comm.all_reduce(1, op::sum);
    for term in 0..10 {
        assert_eq!(comm.all_reduce(term, op::sum).await?, 3 * term);
    }
    assert_eq!(first.await?, 3);
    Ok(comm.barrier().await?)
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn types_that_suit_each_other_go_together(world: Comm) -> Result<()> {
    let comm = with_board(&world).await?;
    for _ in 0..5 {
        match comm.rank() {
            1 => assert_eq!(comm.all_gather(Box::<str>::from("b")).await?.concat(), "aba"),
            _ => assert_eq!(comm.all_gather(String::from("a")).await?.concat(), "aba"),
        }
    }
    Ok(())
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn calls_that_differ_are_an_error_that_names_both(world: Comm) -> Result<()> {
    for (odd_one, named) in
        ["barrier", "`i64`", "of 3 items", "of 9000 items", "broadcast"].into_iter().enumerate()
    {
        let comm = with_board(&world).await?;
        let mut usual = [0.0; 2];
        let first = match (comm.rank(), odd_one) {
            (1, 0) => comm.barrier().await,
            (1, 1) => comm.all_reduce_in_place(&mut [0i64; 2], op::sum).await,
            (1, 2) => comm.all_reduce_in_place(&mut [0.0; 3], op::sum).await,
            (1, 3) => comm.all_reduce_in_place(&mut vec![0.0; 9000], op::sum).await,
            (1, _) => comm.broadcast_into(1, &mut usual).await,
            _ => comm.all_reduce_in_place(&mut usual, op::sum).await,
        };
        assert!(first.is_err() || odd_one == 4 && comm.rank() == 1);
        let error = first.and(comm.all_reduce_in_place(&mut usual, op::sum).await).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CollectiveMismatch);
        assert!(
            [named, "rank 1", "of 2 items"].iter().all(|text| error.to_string().contains(text)),
            "{error}"
        );
        world.barrier().await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn ranks_that_only_send_hear_of_it_from_the_next_call(world: Comm) -> Result<()> {
    let comm = with_board(&world).await?;
    // A rank reads only links that are awake.
    for _ in 0..3 {
        comm.all_to_all(vec![0; 3]).await?;
    }
    let sent = comm.broadcast_into(comm.rank(), &mut [1]).await;
    let error = sent.and(comm.barrier().await).and(comm.barrier().await).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CollectiveMismatch, "{error}");
    Ok(world.barrier().await?)
}

#[async_mpi::test(ranks = 3, transport = "shm")]
async fn as_many_items_of_another_size_are_an_error(world: Comm) -> Result<()> {
    for is_posted_by_all in [true, false] {
        let comm = with_board(&world).await?;
        let result = match (comm.rank(), is_posted_by_all) {
            (0, true) => comm.all_to_all_into(&[[0.0; 2]; 3], &mut [[0.0; 2]; 3]).await,
            (_, true) => comm.all_to_all_into(&[0.0; 3], &mut [0.0; 3]).await,
            (0, false) => comm.all_reduce_in_place(&mut [[0.0; 2]; 400], |first, _| first).await,
            (_, false) => comm.all_reduce_in_place(&mut [0.0; 400], op::sum).await,
        };
        assert_eq!(result.unwrap_err().kind(), ErrorKind::CollectiveMismatch);
    }
    Ok(world.barrier().await?)
}

#[async_mpi::test(ranks = 4, transport = "shm", survive_failures = true)]
async fn a_dropped_call_a_revocation_and_a_death_are_errors(world: Comm) -> Result<()> {
    for kind in [ErrorKind::Poisoned, ErrorKind::Revoked, ErrorKind::PeerFailed] {
        let comm = with_board(&world).await?;
        world.barrier().await?;
        match (world.rank(), kind) {
            (2, ErrorKind::Poisoned) => drop(comm.barrier()),
            (2, ErrorKind::Revoked) => comm.revoke(),
            (2, _) => {
                for other in [0, 1, 3] {
                    world.recv::<()>(other, 0).await?;
                }
                die()
            }
            (_, ErrorKind::PeerFailed) => world.send(2, 0, &()).await?,
            _ => {}
        }
        assert_eq!(comm.barrier().await.unwrap_err().kind(), kind);
    }
    Ok(())
}
