//! Ranks die at random points of every collective, of `agree` and of `shrink`. Nobody may hang, get a wrong
//! result, or disagree.

use super::rig::{install, settle, worlds};
use super::wire::{Wire, WireLink};
use crate::{Algorithm, Comm, ErrorKind, Result, op};
use futures::future::LocalBoxFuture;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use std::cell::RefCell;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

const COLLECTIVES: u64 = 20;
const ALGORITHMS: [Algorithm; 4] =
    [Algorithm::Logarithmic, Algorithm::Star, Algorithm::Direct, Algorithm::Shared];

/// Panics on a wrong result.
async fn collective(comm: &Comm, which: u64, root: usize, len: usize) -> Result<()> {
    let (rank, size, root) = (comm.rank(), comm.size(), root % comm.size());
    let (ranks, sum) = (Vec::from_iter(0..size), |end: usize| (0..end).sum::<usize>());
    let (mine, all) = (vec![rank; len], Vec::from_iter((0..size * len).map(|at| at / len)));
    let (mut one, mut many) = (mine.clone(), vec![0; size * len]);
    let is_right = match which {
        0 => comm.barrier().await.map(|()| true)?,
        1 => comm.broadcast(root, Some(rank)).await? == root,
        2 => comm.scatter(root, Some(ranks)).await? == rank,
        3 => comm.gather(root, rank).await?.is_none_or(|got| got == ranks),
        4 => comm.all_gather(rank).await? == ranks,
        5 => comm.all_to_all(vec![rank; size]).await? == ranks,
        6 => comm.reduce(root, rank, op::sum).await?.is_none_or(|got| got == sum(size)),
        7 => comm.all_reduce(rank, op::sum).await? == sum(size),
        8 => comm.scan(rank, op::sum).await? == sum(rank + 1),
        9 => comm.exclusive_scan(rank, op::sum).await?.unwrap_or(0) == sum(rank),
        10 => {
            comm.sparse_all_to_all(vec![((rank + 1) % size, ())]).await? == [((rank + size - 1) % size, ())]
        }
        11 => comm.split(0, size - rank).await?.rank() == size - 1 - rank,
        12 => comm.broadcast_into(root, &mut one).await.map(|()| one == vec![root; len])?,
        13 => comm.gather_into(root, &mine, &mut many).await.map(|()| rank != root || many == all)?,
        14 => comm.scatter_into(root, &all, &mut one).await.map(|()| one == mine)?,
        15 => comm.all_gather_vec(&mine).await?.0 == all,
        16 => comm.all_to_all_into(&vec![rank; size * len], &mut many).await.map(|()| many == all)?,
        17 => comm.all_reduce_in_place(&mut one, op::sum).await.map(|()| one == vec![sum(size); len])?,
        18 => comm.scan_into(&mine, &mut one, op::sum).await.map(|()| one == vec![sum(rank + 1); len])?,
        _ => {
            comm.reduce_scatter_into(&all, &vec![len; size], &mut one, op::sum).await?;
            one == vec![rank * size; len]
        }
    };
    assert!(is_right, "collective {which} is wrong on rank {rank}");
    Ok(())
}

/// What all ranks have to see alike: an agreement, and the world ranks that are left after it.
type Decision = (u32, Vec<usize>, Vec<usize>);

/// Runs the collective until it has succeeded everywhere.
async fn survive(mut comm: Comm, seed: u64, log: &RefCell<Vec<Decision>>) {
    let (which, mixed) = (seed % COLLECTIVES, (seed / COLLECTIVES) as usize);
    loop {
        let attempt = async {
            let forced = comm.duplicate_with(Some(ALGORITHMS[mixed % 4])).await?;
            collective(&forced, which, mixed / 4, [1, 3, 700][mixed % 3]).await
        };
        let revokes = mixed % 5 < 2;
        let mut result = attempt.await;
        if revokes && result.is_ok() {
            // Only a revocation frees a rank whose neighbour has given up.
            let (next, previous) =
                ((comm.rank() + 1) % comm.size(), (comm.rank() + comm.size() - 1) % comm.size());
            result = comm.send_recv_into(next, &[0u8], previous, &mut [0], 0).await.map(drop);
        }
        if let Err(error) = &result {
            std::assert_matches!(error.kind(), ErrorKind::PeerFailed | ErrorKind::Revoked, "{error:?}");
            revokes.then(|| comm.revoke());
        }
        let known = comm.failed_ranks();
        let agreed = comm.agree(!(2 << comm.rank() | u32::from(result.is_err()))).await.unwrap();
        assert!(agreed.flag & 2 << comm.rank() == 0 && known.iter().all(|dead| agreed.failed.contains(dead)));
        let shrunk = comm.shrink().await.unwrap();
        assert!(agreed.failed.iter().all(|&dead| comm.group().translate(dead, &shrunk.group()).is_none()));
        let is_done = agreed.flag & 1 == 1 && agreed.failed.is_empty();
        log.borrow_mut().push((agreed.flag, agreed.failed, shrunk.group().world_ranks().collect()));
        if is_done {
            return;
        }
        comm = shrunk;
    }
}

/// Returns whether a rank died before it had finished.
fn simulate(seed: u64) -> bool {
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, bytemuck::bytes_of(&[seed; 4]));
    let size = random.random_range(2..=5);
    let (worlds, logs) = (worlds(size), vec![RefCell::default(); size]);
    let wires = Vec::from_iter((0..size).map(|_| Vec::from_iter((0..size).map(|_| Wire::default()))));
    for (from, to) in (0..size).flat_map(|from| (0..size).map(move |to| (from, to))).filter(|(a, b)| a != b) {
        install(&worlds[from], to, WireLink::new(&wires[from][to], &wires[to][from]));
    }
    let start =
        |rank: usize| Some(Box::pin(survive(worlds[rank].clone(), seed, &logs[rank])) as LocalBoxFuture<()>);
    let mut running = Vec::from_iter((0..size).map(start));
    let mut dies_at = vec![usize::MAX; size];
    for _ in 0..random.random_range(1..size) {
        // Rank 0 leads, so it is the most telling victim.
        dies_at[random.random_range(0..=size) % size] = random.random_range(0..14 * size * size);
    }

    let (began, mut cut) = (Instant::now(), vec![vec![false; size]; size]);
    for step in 0.. {
        if (0..size).all(|rank| running[rank].is_none() || dies_at[rank] <= step) {
            break;
        }
        assert!(began.elapsed() < Duration::from_secs(20), "seed {seed} hangs");
        let rank = random.random_range(0..size);
        if dies_at[rank] <= step {
            continue;
        }
        for from in 0..size {
            if dies_at[from] <= step && random.random_ratio(1, 3) {
                wires[from][rank].close();
                cut[from][rank] = true;
            } else if !cut[from][rank] && random.random_ratio(2, 3) {
                wires[from][rank].deliver(1 << random.random_range(5..16));
            }
        }
        settle(&worlds[rank]);
        running[rank]
            .take_if(|future| future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready());
    }

    let longest = logs.iter().map(|log| log.borrow().clone()).max_by_key(Vec::len).unwrap();
    for (rank, log) in logs.iter().enumerate() {
        assert!(longest.starts_with(&log.borrow()), "seed {seed}: {logs:?}");
        let is_kept = |(.., left): &Decision| left.contains(&rank);
        assert!(
            dies_at[rank] < usize::MAX || *log.borrow() == longest && longest.iter().all(is_kept),
            "seed {seed}"
        );
    }
    running.iter().any(Option::is_some)
}

#[test]
fn survivors_neither_hang_nor_disagree() {
    let seeds = std::env::var("DEATH_SEEDS").map_or(400, |seeds| seeds.parse().unwrap());
    let with_deaths = (0..seeds).filter(|&seed| simulate(seed)).count();
    println!("{with_deaths} of {seeds} runs had a death under way");
    assert!(with_deaths as u64 > seeds / 2);
}
