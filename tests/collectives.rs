//! Every collective, with every family of algorithms forced, against a serial model.

#[macro_use]
mod common;
#[path = "../benches/traffic/meter.rs"]
mod meter;
#[path = "common/placement.rs"]
mod placement;

use anyhow::Result;
use async_mpi::Algorithm::{ByHost, Direct, Halving, Logarithmic, Shared, Star};
use async_mpi::transport::MemoryTransport;
use async_mpi::{Algorithm, Comm, Universe, op};
use common::numbers;
use futures::future::try_join_all;
use meter::{Meter, Metered};
use placement::{Placement, on_ranks};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// On one host, `ByHost` is the usual choice.
const ON_ONE_HOST: [Option<Algorithm>; 6] =
    [None, Some(Logarithmic), Some(Star), Some(Direct), Some(Shared), Some(Halving)];

/// Neither commutative nor associative, so that the result shows the whole tree.
fn scramble(a: u32, b: u32) -> u32 {
    a.wrapping_mul(0x9e37_79b1).rotate_left(7) ^ b.wrapping_mul(0x85eb_ca6b).wrapping_add(1)
}

/// The tree that every reduction follows.
fn tree<T: Copy>(ranks: Range<usize>, leaf: &impl Fn(usize) -> T, operator: fn(T, T) -> T) -> T {
    if ranks.len() == 1 {
        return leaf(ranks.start);
    }
    let middle = ranks.start + ranks.len().next_power_of_two() / 2;
    operator(tree(ranks.start..middle, leaf, operator), tree(middle..ranks.end, leaf, operator))
}

/// The result of `ranks` ranks' `numbers`. It is kept, since every rank asks for it many times.
fn reduced(ranks: usize, len: usize) -> Vec<u32> {
    static KNOWN: Mutex<BTreeMap<(usize, usize), Vec<u32>>> = Mutex::new(BTreeMap::new());
    let work_out = || (0..len).map(|at| tree(0..ranks, &|rank| (at * 31 + rank) as u32, scramble)).collect();
    KNOWN.lock().unwrap().entry((ranks, len)).or_insert_with(work_out).clone()
}

fn joined(size: usize, piece: impl Fn(usize) -> Vec<u32>) -> Vec<u32> {
    Vec::from_iter((0..size).map(piece)).concat()
}

async fn values(comm: &Comm, roots: &[usize]) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    // Some are too long to be relayed, and one is long enough to be announced.
    let name = |rank: usize| "x".repeat(if rank == 2 { 70_000 } else { rank % 5 * rank * 40 });
    let total = |ranks| reduced(ranks, 1)[0];
    let names: Vec<_> = (0..size).map(name).collect();
    for &root in roots {
        let is_root = rank == root;
        assert_eq!(comm.broadcast(root, is_root.then(|| name(root))).await?, name(root));
        assert_eq!(comm.scatter(root, is_root.then(|| names.clone())).await?, name(rank));
        assert_eq!(comm.gather(root, name(rank)).await?, is_root.then(|| names.clone()));
        assert_eq!(comm.reduce(root, rank as u32, scramble).await?, is_root.then(|| total(size)));
    }
    comm.barrier().await?;
    assert_eq!(comm.all_gather(name(rank)).await?, names);
    let letter = |from: usize, to: usize| (from, to, "x".repeat((from + 2 * to) % 3 * 150));
    assert_eq!(
        comm.all_to_all((0..size).map(|to| letter(rank, to)).collect()).await?,
        Vec::from_iter((0..size).map(|from| letter(from, rank)))
    );
    assert_eq!(comm.all_reduce(rank as u32, scramble).await?, total(size));
    assert_eq!(comm.scan(rank as u32, scramble).await?, total(rank + 1));
    assert_eq!(comm.exclusive_scan(rank as u32, scramble).await?, (rank > 0).then(|| total(rank)));
    assert_eq!(
        comm.all_reduce((rank / 2, rank), op::max_with_location).await?,
        ((size - 1) / 2, (size - 1) & !1)
    );

    let letters = |from: usize| (0..from % 3).map(move |at| ((from * 2 + at / 2) % size, at));
    let for_me =
        (0..size).flat_map(|from| letters(from).filter(|&(to, _)| to == rank).map(move |(_, at)| (from, at)));
    assert_eq!(comm.sparse_all_to_all(letters(rank).collect()).await?, Vec::from_iter(for_me));
    Ok(())
}

async fn rooted_slices(comm: &Comm, root: usize, len: usize) -> Result<()> {
    let (rank, size, is_root) = (comm.rank(), comm.size(), comm.rank() == root);
    let (mine, mut into) = (numbers(len, rank), numbers(len, rank));
    comm.broadcast_into(root, &mut into).await?;
    assert!(into == numbers(len, root));
    comm.reduce_into(root, &mine, &mut into, scramble).await?;
    assert!(into == if is_root { reduced(size, len) } else { numbers(len, root) });

    let mut all = vec![0; if is_root { size * len } else { 0 }];
    comm.gather_into(root, &mine, &mut all).await?;
    assert!(!is_root || all == joined(size, |from| numbers(len, from)));
    comm.scatter_into(root, &all, &mut into).await?;
    assert!(into == mine);

    let uneven = |rank: usize| numbers(len * (rank % 3), rank);
    let (all, counts) = comm.gather_vec(root, &uneven(rank)).await?.unwrap_or_default();
    assert!(!is_root || all == joined(size, uneven));
    assert!(comm.scatter_vec(root, is_root.then_some((&all[..], &counts[..]))).await? == uneven(rank));
    let (mut again, mut piece) = (vec![0; all.len()], vec![0; uneven(rank).len()]);
    comm.scatter_counts_into(root, &all, &counts, &mut piece).await?;
    comm.gather_counts_into(root, &piece, &mut again, &counts).await?;
    assert!(piece == uneven(rank) && again == all);
    Ok(())
}

async fn rootless_slices(comm: &Comm, len: usize) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let (mine, mut into, total) = (numbers(len, rank), vec![0; len], reduced(size, len));
    comm.all_reduce_into(&mine, &mut into, scramble).await?;
    assert!(into == total);
    into.copy_from_slice(&mine);
    comm.all_reduce_in_place(&mut into, scramble).await?;
    assert!(into == total);
    comm.exclusive_scan_into(&mine, &mut into, scramble).await?;
    assert!(into == if rank == 0 { total.clone() } else { reduced(rank, len) });
    comm.scan_into(&mine, &mut into, scramble).await?;
    assert!(into == reduced(rank + 1, len));
    let border = |rank: usize| len * rank * rank / (size * size);
    let counts: Vec<_> = (0..size).map(|rank| border(rank + 1) - border(rank)).collect();
    comm.reduce_scatter_into(&mine, &counts, &mut into[..counts[rank]], scramble).await?;
    assert!(into[..counts[rank]] == total[border(rank)..border(rank + 1)]);

    let (mut all, everyones) = (vec![0; size * len], joined(size, |from| numbers(len, from)));
    comm.all_gather_into(&mine, &mut all).await?;
    assert!(all == everyones);
    all.fill(0);
    all[rank * len..][..len].copy_from_slice(&mine);
    comm.all_gather_in_place(&mut all).await?;
    assert!(all == everyones);
    let sent = joined(size, |to| numbers(len, rank * size + to));
    comm.all_to_all_into(&sent, &mut all).await?;
    assert!(all == joined(size, |from| numbers(len, from * size + rank)));
    comm.all_to_all_in_place(&mut all).await?;
    assert!(all == sent);

    let uneven = |from: usize, to: usize| numbers(len * ((from + 2 * to) % 3), from * size + to);
    let (mut all, counts) = comm.all_gather_vec(&uneven(rank, 0)).await?;
    assert!(all == joined(size, |from| uneven(from, 0)));
    all.fill(0);
    comm.all_gather_counts_into(&uneven(rank, 0), &mut all, &counts).await?;
    assert!(all == joined(size, |from| uneven(from, 0)));
    let (mut sent, counts) =
        (joined(size, |to| uneven(rank, to)), Vec::from_iter((0..size).map(|to| uneven(rank, to).len())));
    let (all, received) = comm.all_to_all_vec(&sent, &counts).await?;
    assert!(all == joined(size, |from| uneven(from, rank)));
    sent.fill(0);
    comm.all_to_all_counts_into(&all, &received, &mut sent, &counts).await?;
    assert!(sent == joined(size, |to| uneven(rank, to)));
    Ok(())
}

/// The model's bits are the same for every family, transport and placement, so theirs are too.
async fn float_sums(comm: &Comm, len: usize) -> Result<()> {
    const PERIOD: usize = 11;
    let (rank, size) = (comm.rank(), comm.size());
    let term = |rank: usize, at: usize| 0.1 * (-7f64).powi(((rank + at) % PERIOD) as i32) + 1e-9;
    let bits = |ranks, at| tree(0..ranks, &|rank| term(rank, at), op::sum).to_bits();
    assert_eq!(comm.all_reduce(term(rank, 0), op::sum).await?.to_bits(), bits(size, 0));
    assert_eq!(comm.scan(term(rank, 0), op::sum).await?.to_bits(), bits(rank + 1, 0));

    let mine = std::array::from_fn::<_, PERIOD, _>(|at| term(rank, at)).repeat(len / PERIOD);
    let total = std::array::from_fn::<_, PERIOD, _>(|at| bits(size, at)).repeat(len / PERIOD);
    let mut into = vec![0.0; mine.len()];
    comm.reduce_into(size - 1, &mine, &mut into, op::sum).await?;
    assert!(rank < size - 1 || bytemuck::cast_slice::<f64, u64>(&into) == total);
    comm.all_reduce_into(&mine, &mut into, op::sum).await?;
    assert!(bytemuck::cast_slice::<f64, u64>(&into) == total);
    Ok(())
}

async fn from_roots(comm: &Comm, roots: &[usize], lengths: &[usize]) -> Result<()> {
    values(comm, roots).await?;
    for &len in lengths {
        float_sums(comm, len.max(11)).await?;
        rootless_slices(comm, len).await?;
        for &root in roots {
            rooted_slices(comm, root, len).await?;
        }
    }
    Ok(())
}

async fn everything(world: &Comm, algorithms: &[Option<Algorithm>], large: usize) -> Result<()> {
    for &algorithm in algorithms {
        let comm = world.duplicate_with(algorithm).await?;
        from_roots(&comm, &Vec::from_iter(0..comm.size()), &[0, 1, 7, large]).await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 1, timeout = 600)]
async fn one_to_nine_ranks_agree_with_the_model(_: Comm) -> Result<()> {
    for size in 1..=9 {
        // More than a frame, or than a relayed piece.
        let large = if size <= 5 { 9001 } else { 1031 };
        on_ranks(size, Placement::OneHost, async |world| everything(&world, &ON_ONE_HOST, large).await)
            .await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 1, timeout = 600)]
async fn sixteen_ranks_agree_with_the_model(_: Comm) -> Result<()> {
    on_ranks(16, Placement::OneHost, async |world| everything(&world, &ON_ONE_HOST, 1031).await).await
}

#[async_mpi::test(ranks = 1, timeout = 600)]
async fn thirty_three_ranks_agree_with_the_model(_: Comm) -> Result<()> {
    on_ranks(33, Placement::OneHost, async |world| everything(&world, &ON_ONE_HOST, 301).await).await
}

#[async_mpi::test(ranks = 1, timeout = 600)]
async fn every_placement_agrees_with_the_model(_: Comm) -> Result<()> {
    for size in 1..=9 {
        for placement in
            [Placement::Blocks(2), Placement::RoundRobin(2), Placement::Uneven, Placement::Random(3)]
        {
            on_ranks(size, placement, async |world| everything(&world, &[Some(ByHost)], 1031).await).await?;
        }
    }
    on_ranks(3, Placement::RoundRobin(2), async |world| everything(&world, &[Some(ByHost)], 70_001).await)
        .await?;
    on_ranks(5, Placement::Uneven, async |world| everything(&world, &[None], 9001).await).await?;
    on_ranks(16, Placement::Blocks(3), async |world| everything(&world, &[Some(ByHost)], 1031).await).await?;
    on_ranks(33, Placement::Random(7), async |world| everything(&world, &[Some(ByHost)], 301).await).await
}

#[async_mpi::test(ranks = 1)]
async fn data_crosses_the_network_once_for_each_host(_: Comm) -> Result<()> {
    const SIZE: usize = 14;
    for placement in [Placement::Blocks(3), Placement::RoundRobin(4), Placement::Uneven, Placement::Random(5)]
    {
        let (inner, meter) = (MemoryTransport::default(), Arc::new(Meter::default()));
        let host = |rank| placement.host_of(rank, SIZE);
        let hosts = std::collections::BTreeSet::from_iter((0..SIZE).map(host)).len() as u64;
        let universes = Universe::local_on_cores(SIZE, SIZE, |rank| {
            let transport = Metered { inner: inner.clone(), meter: meter.clone(), rank };
            Universe::builder().transport(transport).host(host(rank).to_string())
        })?;
        let crossings =
            async |call: &dyn Fn(Comm) -> futures::future::BoxFuture<'static, async_mpi::Result<()>>| {
                try_join_all(universes.iter().map(|universe| call(universe.world()))).await.unwrap();
                let crossing =
                    meter.take_traffic().into_iter().filter(|&((from, to), _)| host(from) != host(to));
                crossing.fold((0, 0), |(messages, bytes), (_, it)| (messages + it.messages, bytes + it.bytes))
            };
        for root in 0..SIZE {
            let sent =
                crossings(&|comm| Box::pin(async move { comm.broadcast_into(root, &mut [0u8; 999]).await }))
                    .await;
            assert_eq!(sent, (hosts - 1, (hosts - 1) * 999), "{placement:?}");
        }
        let sent =
            crossings(&|comm| Box::pin(async move { comm.all_gather_in_place(&mut [0u8; SIZE]).await }))
                .await;
        assert_eq!(sent.1, (hosts - 1) * SIZE as u64, "{placement:?}");
        // Once up and once down.
        let sent =
            crossings(&|comm| Box::pin(async move { comm.all_reduce(1, op::sum).await.map(drop) })).await;
        assert_eq!(sent.0, 2 * (hosts - 1), "{placement:?}");
    }
    Ok(())
}

/// Here the usual choice is another, and the ranks of a short last block serve many.
#[async_mpi::test(ranks = 1, timeout = 600)]
async fn more_than_64_ranks_agree_with_the_model(_: Comm) -> Result<()> {
    for (size, placement) in [(67, Placement::OneHost), (70, Placement::Random(9))] {
        on_ranks(size, placement, async |world| {
            float_sums(&world, 9001).await?;
            from_roots(&world, &[2, size - 1], &[3]).await
        })
        .await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 3)]
async fn slices_find_their_extremes_with_location(world: Comm) -> Result<()> {
    let rank = world.rank();
    let mine = [[1.0, 5.0, 0.0], [-2.0, 5.0, f32::NAN], [3.0, 5.0, f32::NAN]][rank]
        .map(|it| op::Located::new(it, rank));
    let (mut least, mut most) = (mine, mine);
    world.all_reduce_in_place(&mut least, op::min_with_location).await?;
    world.all_reduce_in_place(&mut most, op::max_with_location).await?;
    assert_eq!((least.map(op::Located::location), most.map(op::Located::location)), ([1, 0, 1], [2, 0, 1]));
    assert!(least[0].value() == -2.0 && most[0].value() == 3.0 && most[2].value().is_nan());
    Ok(())
}

#[async_mpi::test(ranks = 3)]
async fn halving_takes_more_than_one_segment(world: Comm) -> Result<()> {
    let (comm, len) = (world.duplicate_with(Some(Halving)).await?, 4200);
    let mut pages = Vec::from_iter(numbers(len, comm.rank()).into_iter().map(|number| [number; 1024]));
    comm.all_reduce_in_place(&mut pages, |a, b| [scramble(a[0], b[1023]); 1024]).await?;
    assert!(pages.iter().map(|page| page[512]).eq(reduced(3, len)));
    Ok(())
}

on_both_transports! {
    2 => two_processes_agree_with_the_model,
    3 => three_processes_agree_with_the_model,
    5 => five_processes_agree_with_the_model,
    4 => long_and_short_pieces_go_together,
    4 => ranks_that_exchange_in_different_ways_do_not_deadlock,
}

/// Rank 0's piece goes in a shared block, so it alone sends all at once. Rank 3's is too long to be copied aside.
async fn ranks_that_exchange_in_different_ways_do_not_deadlock(world: Comm) -> Result<()> {
    let (lengths, rank) = ([100_000, 100, 100, 60 << 20], world.rank());
    let (all, counts) = world.all_gather_vec(&vec![rank as u8; lengths[rank]]).await?;
    assert_eq!(counts, lengths);
    assert!(all == Vec::from_iter((0..4).map(|rank| vec![rank as u8; lengths[rank]])).concat());
    Ok(())
}

/// In some calls only some ranks have a long piece, and in the last a piece lacks one whole segment.
async fn long_and_short_pieces_go_together(world: Comm) -> Result<()> {
    const LENGTHS: [usize; 9] = [0, 1, 5, 100, 4096, 4097, 65_536, 65_537, 150_000];
    let (rank, size) = (world.rank(), world.size());
    for seed in 0..20 {
        let len = |from, to| {
            LENGTHS[fastrand::Rng::with_seed((seed * 100 + from * 10 + to) as u64).usize(..5 + seed % 5)]
        };
        let piece = |from, to| common::numbers(len(from, to), from * size + to);
        let counts = Vec::from_iter((0..size).map(|to| len(rank, to)));
        let items = Vec::from_iter((0..size).flat_map(|to| piece(rank, to)));
        let (theirs, _) = world.all_to_all_vec(&items, &counts).await?;
        assert!(theirs.into_iter().eq((0..size).flat_map(|from| piece(from, rank))));
    }
    let (sent, mut received) = ([1 << 19; 4], [1 << 19; 4]);
    received[0] >>= usize::from(rank == 2);
    let mut into = vec![0u8; received.iter().sum()];
    let result = world.all_to_all_counts_into(&vec![1; 1 << 21], &sent, &mut into, &received).await;
    assert_eq!(
        result.and(world.barrier().await).unwrap_err().kind(),
        async_mpi::ErrorKind::CollectiveMismatch
    );
    Ok(())
}

/// Two segments of every algorithm that has them.
async fn two_processes_agree_with_the_model(world: Comm) -> Result<()> {
    everything(&world, &ON_ONE_HOST, 70_001).await
}

/// The last segment gives one rank a share that is just enough for a shared block, and the others less.
async fn three_processes_agree_with_the_model(world: Comm) -> Result<()> {
    everything(&world, &ON_ONE_HOST, 3 * (32_768 + 2047) + 1).await
}

/// Shared blocks with four readers.
async fn five_processes_agree_with_the_model(world: Comm) -> Result<()> {
    everything(&world, &ON_ONE_HOST, 10_301).await
}
