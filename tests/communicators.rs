//! Splits, groups, grids and strided data.

mod common;
#[path = "common/placement.rs"]
mod placement;

use anyhow::Result;
use async_mpi::{Any, Comm, ErrorKind, Strided, op};
use placement::{Placement, on_ranks};

#[async_mpi::test(ranks = 6)]
async fn a_split_orders_by_key_and_then_by_rank(world: Comm) -> Result<()> {
    let half = world.split(world.rank() % 2, -(world.rank() as i32 / 4)).await?;
    assert_eq!(half.all_gather(world.rank()).await?, [[4, 0, 2], [5, 1, 3]][world.rank() % 2]);
    let next = (half.rank() + 1) % 3;
    let ((), (heard, status)) =
        tokio::try_join!(half.send(next, 0, &half.rank()), half.recv::<usize>(Any, Any))?;
    assert_eq!(heard, status.source());

    let some = half.split_or_leave((half.rank() > 0).then_some(0), 0).await?;
    assert_eq!(some.map(|some| (some.rank(), some.size())), half.rank().checked_sub(1).map(|rank| (rank, 2)));
    Ok(())
}

#[async_mpi::test(ranks = 3)]
async fn a_split_by_host_follows_the_placement(world: Comm) -> Result<()> {
    assert_eq!(world.split_by_host().await?.size(), 3);
    for placement in
        [Placement::Blocks(1), Placement::Blocks(4), Placement::RoundRobin(2), Placement::Random(3)]
    {
        on_ranks(7, placement, async |world| {
            let (host, reversed) =
                (|rank| placement.host_of(rank, 7), world.split(0, 7 - world.rank()).await?);
            let neighbours = Vec::from_iter((0..7).rev().filter(|&rank| host(rank) == host(world.rank())));
            assert_eq!(reversed.split_by_host().await?.all_gather(world.rank()).await?, neighbours);
            Ok(())
        })
        .await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 2)]
async fn communicators_keep_their_messages_and_failures_apart(world: Comm) -> Result<()> {
    let (first, second) = tokio::try_join!(world.duplicate(), world.duplicate())?;
    let peer = 1 - world.rank();
    for (comm, text) in [(&first, "first"), (&world, "world"), (&second, "second")] {
        comm.send(peer, 0, text).await?;
    }
    for (comm, text) in [(&second, "second"), (&world, "world"), (&first, "first")] {
        assert_eq!(comm.recv::<String>(Any, Any).await?.0, text);
    }
    drop(first.barrier());
    assert_eq!(second.all_reduce(1, op::sum).await?, 2);
    Ok(())
}

#[async_mpi::test(ranks = 4)]
async fn groups_combine_and_become_communicators(world: Comm) -> Result<()> {
    let all = world.group();
    let (some, others) = (all.include(&[3, 1])?, all.exclude(&[0, 3])?);
    assert_eq!(Vec::from_iter(some.union(&others).world_ranks()), [3, 1, 2]);
    assert_eq!(
        (some.intersection(&others), some.difference(&others)),
        (all.include(&[1])?, all.include(&[3])?)
    );
    assert!(all.include(&[1, 1]).is_err() && all.include(&[4]).is_err());
    match world.create(&some).await? {
        Some(comm) => assert_eq!(comm.all_gather(world.rank()).await?, [3, 1]),
        None => assert!([0, 2].contains(&world.rank())),
    }
    Ok(())
}

#[async_mpi::test(ranks = 6)]
async fn a_halo_takes_in_edges_and_corners(world: Comm) -> Result<()> {
    let grid = world.cartesian([0, 0], [false, true]).await?;
    assert_eq!((grid.dims(), grid.rank_at(grid.coords())), ([3, 2], Some(world.rank())));
    // Each rank has 3 x 4 cells of a 9 x 8 field, and two ghosts on every side.
    let [row, column] = grid.coords();
    let global = |at: usize| {
        (row * 3 + at / 8).checked_sub(2).filter(|&y| y < 9).map(|y| y * 8 + (column * 4 + at % 8 + 6) % 8)
    };
    let is_inside = |at: usize| (2..5).contains(&(at / 8)) && (2..6).contains(&(at % 8));
    let mut field: Vec<_> =
        (0..7 * 8).map(|at| global(at).filter(|_| is_inside(at)).unwrap_or(usize::MAX)).collect();
    let mut other = vec![7; 7 * 8];
    tokio::try_join!(grid.exchange_halo(&mut field, [7, 8], 2), grid.exchange_halo(&mut other, [7, 8], 2))?;
    assert_eq!(other, [7; 7 * 8]);
    assert_eq!((grid.neighbour(2, 1), grid.neighbour(0, isize::MAX)), (None, None));
    assert_eq!(field, Vec::from_iter((0..7 * 8).map(|at| global(at).unwrap_or(usize::MAX))));
    assert_eq!(world.cartesian([4, 0], [false; 2]).await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[async_mpi::test(ranks = 1)]
async fn a_column_travels_without_packing(world: Comm) -> Result<()> {
    let (matrix, mut other) = ([1, 2, 3, 4, 5, 6], [0; 4]);
    world.send_strided(0, 0, &matrix[1..], Strided::column(2, 3)).await?;
    assert!(world.recv_strided(0, 0, &mut other[2..], Strided::column(2, 2)).await.is_err());
    world.recv_strided(0, 0, &mut other[1..], Strided::column(2, 2)).await?;
    assert_eq!(other, [0, 2, 0, 5]);
    let huge = usize::MAX;
    for (count, block, stride) in [(3, 1, 3), (1, 7, 0), (huge, 1, huge), (huge, 2, 0)] {
        let error = world.send_strided(0, 0, &matrix, Strided { count, block, stride }).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
    let overlapping = Strided { count: 2, block: 2, stride: 1 };
    world.send_strided(0, 0, &matrix, overlapping).await?;
    assert!(world.recv_strided(0, 0, &mut other, overlapping).await.is_err());
    assert_eq!(world.recv_vec::<i32>(0, 0).await?.0, [1, 2, 2, 3]);
    Ok(())
}

#[async_mpi::test(ranks = 2)]
async fn splitting_and_dropping_leaves_memory_flat(world: Comm) -> Result<()> {
    // Without the program's code, whose pages come in as rare paths are taken.
    let kibibytes = || common::kibibytes("RssAnon") + common::kibibytes("RssShmem");
    let mut before = 0;
    for cycle in 0..100_000 {
        if cycle == 2000 {
            before = kibibytes();
        }
        drop(world.split(0, cycle * world.rank() % 3).await?);
    }
    assert!(kibibytes() < before + 512, "from {before} KiB to {}", kibibytes());
    Ok(())
}
