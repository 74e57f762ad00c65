//! Every collective, with every family of algorithms forced, against a serial model.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::{Algorithm, Comm, Universe, op};
use common::numbers;
use futures::future::try_join_all;
use std::ops::Range;

const ALGORITHMS: [Option<Algorithm>; 4] =
    [None, Some(Algorithm::Logarithmic), Some(Algorithm::Star), Some(Algorithm::Shared)];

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

fn reduced(ranks: Range<usize>, len: usize) -> Vec<u32> {
    (0..len).map(|at| tree(ranks.clone(), &|rank| (at * 31 + rank) as u32, scramble)).collect()
}

fn joined(size: usize, piece: impl Fn(usize) -> Vec<u32>) -> Vec<u32> {
    (0..size).flat_map(piece).collect()
}

async fn values(comm: &Comm) -> Result<()> {
    let (rank, size) = (comm.rank(), comm.size());
    let (name, total) = (|rank: usize| "x".repeat(rank * 20), |ranks| reduced(ranks, 1)[0]);
    let names: Vec<_> = (0..size).map(name).collect();
    for root in 0..size {
        let is_root = rank == root;
        assert_eq!(comm.broadcast(root, is_root.then(|| name(root))).await?, name(root));
        assert_eq!(comm.scatter(root, is_root.then(|| names.clone())).await?, name(rank));
        assert_eq!(comm.gather(root, name(rank)).await?, is_root.then(|| names.clone()));
        assert_eq!(comm.reduce(root, rank as u32, scramble).await?, is_root.then(|| total(0..size)));
    }
    comm.barrier().await?;
    assert_eq!(comm.all_gather(name(rank)).await?, names);
    assert_eq!(
        comm.all_to_all((0..size).map(|to| (rank, to)).collect()).await?,
        Vec::from_iter((0..size).map(|from| (from, rank)))
    );
    assert_eq!(comm.all_reduce(rank as u32, scramble).await?, total(0..size));
    assert_eq!(comm.scan(rank as u32, scramble).await?, total(0..rank + 1));
    assert_eq!(comm.exclusive_scan(rank as u32, scramble).await?, (rank > 0).then(|| total(0..rank)));
    let term = |rank: usize| 0.1 * 7f64.powi(rank as i32 % 9) + 1e-9;
    assert_eq!(
        comm.all_reduce(term(rank), op::sum).await?.to_bits(),
        tree(0..size, &term, op::sum).to_bits()
    );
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
    assert!(into == if is_root { reduced(0..size, len) } else { numbers(len, root) });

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
    let (mine, mut into, total) = (numbers(len, rank), vec![0; len], reduced(0..size, len));
    comm.all_reduce_into(&mine, &mut into, scramble).await?;
    assert!(into == total);
    into.copy_from_slice(&mine);
    comm.all_reduce_in_place(&mut into, scramble).await?;
    assert!(into == total);
    comm.exclusive_scan_into(&mine, &mut into, scramble).await?;
    assert!(into == if rank == 0 { total.clone() } else { reduced(0..rank, len) });
    comm.scan_into(&mine, &mut into, scramble).await?;
    assert!(into == reduced(0..rank + 1, len));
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

/// `large` is a length that is tried from one root only.
async fn everything(world: Comm, large: usize) -> Result<()> {
    for algorithm in ALGORITHMS {
        let comm = world.duplicate_with(algorithm).await?;
        values(&comm).await?;
        for len in [0, 1, 7, large] {
            rootless_slices(&comm, len).await?;
            for root in (0..comm.size()).filter(|&root| len < large || root == comm.size() / 2) {
                rooted_slices(&comm, root, len).await?;
            }
        }
    }
    Ok(())
}

async fn in_memory(size: usize, large: usize) -> Result<()> {
    try_join_all(Universe::local(size)?.iter().map(|universe| everything(universe.world(), large)))
        .await
        .map(drop)
}

#[async_mpi::test(ranks = 1, timeout = 300)]
async fn one_to_nine_ranks_agree_with_the_model(_: Comm) -> Result<()> {
    for size in 1..=9 {
        in_memory(size, 9001).await?;
    }
    Ok(())
}

#[async_mpi::test(ranks = 1, timeout = 300)]
async fn many_ranks_agree_with_the_model(_: Comm) -> Result<()> {
    in_memory(16, 4099).await?;
    in_memory(33, 301).await
}

on_both_transports! {
    3 => processes_agree_with_the_model,
}

async fn processes_agree_with_the_model(world: Comm) -> Result<()> {
    everything(world, 140_001).await
}
