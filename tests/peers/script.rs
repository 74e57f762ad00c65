//! Plays seeded scripts of random splits, sends and collectives, and prints a digest of what each rank got
//! at each step. `script.c` does the same on a C MPI, and `check` compares them.
//!
//! `mpi-launch -n RANKS script STEPS SEED...`

use anyhow::{Context, Result};
use async_mpi::op::{self, Located};
use async_mpi::{Any, Comm};

/// The communicators in use: the world, and three that steps replace.
type Slots = [Option<Comm>; 4];

#[derive(Clone, Copy, PartialEq)]
enum Action {
    Split,
    Duplicate,
    Shift,
    Tags,
    Broadcast,
    Gather,
    Scatter,
    AllGather,
    AllToAll,
    GatherUneven,
    ScatterUneven,
    AllGatherUneven,
    AllToAllUneven,
    Reduce,
    AllReduce,
    Scan,
    ExclusiveScan,
    ReduceScatter,
    MaxWithLocation,
}
use Action::*;

#[rustfmt::skip]
const ACTIONS: [Action; 19] = [
    Split, Duplicate, Shift, Tags, Broadcast, Gather, Scatter, AllGather, AllToAll, GatherUneven, ScatterUneven,
    AllGatherUneven, AllToAllUneven, Reduce, AllReduce, Scan, ExclusiveScan, ReduceScatter, MaxWithLocation,
];
const OPERATORS: [fn(u64, u64) -> u64; 8] =
    [u64::wrapping_add, u64::wrapping_mul, op::min, op::max, op::bit_xor, compose, compose, compose];

/// The random number `what` of a step, which any rank can work out.
fn draw(key: u64, what: u64) -> u64 {
    let spread = what.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (key ^ key >> 31).wrapping_mul(0xbf58_476d_1ce4_e5b9).wrapping_add(spread);
    let x = (x ^ x >> 29).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 32
}

fn pick(key: u64, what: usize, among: usize) -> usize {
    (draw(key, what as u64) % among as u64) as usize
}

/// Of the maps `x * high + low` on 32 bits. It is associative, and does not commute.
fn compose(a: u64, b: u64) -> u64 {
    let factor = |map: u64| (map >> 32) as u32 | 1;
    let offset = (a as u32).wrapping_mul(factor(b)).wrapping_add(b as u32);
    u64::from(factor(a).wrapping_mul(factor(b))) << 32 | u64::from(offset)
}

async fn play(key: u64, slots: &mut Slots) -> Result<Vec<u64>> {
    let (action, slot) = (ACTIONS[pick(key, 0, ACTIONS.len())], pick(key, 1, slots.len()));
    if !matches!(action, Split | Duplicate) {
        return if let Some(comm) = &slots[slot] {
            exchange(action, key, comm).await
        } else {
            Ok(Vec::new())
        };
    }
    // Half of all new communicators come from the world, so that they do not dwindle.
    let (parent, made) = (slots[if slot == 1 { 0 } else { slot }].clone(), &mut slots[1 + pick(key, 6, 3)]);
    *made = None;
    let Some(parent) = parent else { return Ok(Vec::new()) };
    let own = draw(key, 100 + parent.rank() as u64);
    *made = match action {
        Split => {
            parent
                .split_or_leave((!own.is_multiple_of(7)).then_some(own % 2), (own / 7 % 3) as i32 - 1)
                .await?
        }
        _ => Some(parent.duplicate().await?),
    };
    Ok(if let Some(made) = made { made.all_gather(own).await? } else { Vec::new() })
}

async fn exchange(action: Action, key: u64, comm: &Comm) -> Result<Vec<u64>> {
    let (rank, size) = (comm.rank(), comm.size());
    let len = pick(key, 2, [1, 2, 40, 40, 1500, 20_000][pick(key, 3, 6)]);
    let (root, operator) = (pick(key, 4, size), OPERATORS[pick(key, 5, OPERATORS.len())]);
    let (next, previous) = ((rank + root) % size, (rank + size - root) % size);
    let count = |from: usize, to: usize| len * pick(key, 1000 + from * size + to, 3) / 2;
    let sent = Vec::from_iter((0..size).map(|to| count(rank, to)));
    let column = Vec::from_iter((0..size).map(|from| count(from, 0)));
    let (own, total) = (draw(key, 100 + rank as u64), column.iter().sum());
    // Below 2^63, since some C MPIs compare unsigned numbers as signed ones.
    let numbers = |len: usize| Vec::from_iter((0..len as u64).map(|at| draw(own, at) >> 1));

    let mut got = match action {
        Gather if rank == root => vec![0; len * size],
        AllGather | AllToAll => vec![0; len * size],
        ReduceScatter => vec![0; column[rank]],
        Gather | Tags => Vec::new(),
        Reduce if rank != root => Vec::new(),
        ExclusiveScan if rank == 0 => Vec::new(),
        _ => numbers(len),
    };
    match action {
        Split | Duplicate => unreachable!("they exchange no numbers"),
        Shift => {
            let items = numbers(sent[next]);
            got = tokio::try_join!(comm.send_slice(next, 0, &items), comm.recv_vec(previous, 0))?.1.0;
        }
        Tags => {
            for (at, number) in (0..).zip(numbers(3)) {
                comm.send(next, (own >> at & 1) as u32 + at / 2 * 2, &number).await?;
            }
            let last_tag = (draw(key, 100 + previous as u64) >> 2 & 1) as u32 + 2;
            for receive in [comm.recv(previous, last_tag), comm.recv(previous, Any), comm.recv(previous, Any)]
            {
                let (number, status) = receive.await?;
                got.extend([number, u64::from(status.tag())]);
            }
        }
        Broadcast => comm.broadcast_into(root, &mut got).await?,
        Gather => comm.gather_into(root, &numbers(len), &mut got).await?,
        Scatter => comm.scatter_into(root, &numbers(len * size), &mut got).await?,
        AllGather => comm.all_gather_into(&numbers(len), &mut got).await?,
        AllToAll => comm.all_to_all_into(&numbers(len * size), &mut got).await?,
        GatherUneven => got = comm.gather_vec(root, &numbers(column[rank])).await?.unwrap_or_default().0,
        ScatterUneven => got = comm.scatter_vec(root, Some((&numbers(total), &column))).await?,
        AllGatherUneven => got = comm.all_gather_vec(&numbers(column[rank])).await?.0,
        AllToAllUneven => got = comm.all_to_all_vec(&numbers(sent.iter().sum()), &sent).await?.0,
        Reduce => comm.reduce_into(root, &numbers(len), &mut got, operator).await?,
        AllReduce => comm.all_reduce_in_place(&mut got, operator).await?,
        Scan => comm.scan_into(&numbers(len), &mut got, operator).await?,
        ExclusiveScan => comm.exclusive_scan_into(&numbers(len), &mut got, operator).await?,
        ReduceScatter => comm.reduce_scatter_into(&numbers(total), &column, &mut got, operator).await?,
        MaxWithLocation => {
            let mut pairs = Vec::from_iter(got.iter().map(|number| Located::new((number % 4) as u8, rank)));
            comm.all_reduce_in_place(&mut pairs, op::max_with_location).await?;
            got = pairs
                .iter()
                .map(|pair| (usize::from(pair.value()) * size + pair.location()) as u64)
                .collect();
        }
    }
    Ok(got)
}

#[async_mpi::main(ranks = 4)]
async fn main(world: Comm) -> Result<()> {
    let arguments: Vec<u64> = std::env::args().skip(1).map(|text| text.parse()).collect::<Result<_, _>>()?;
    let (&steps, seeds) = arguments.split_first().context("give the number of steps, and the seeds")?;
    for &seed in seeds {
        let (mut slots, mut digests) = (Slots::default(), Vec::new());
        for slot in &mut slots {
            *slot = Some(world.duplicate().await?);
        }
        for step in 0..steps {
            let got = play(draw(seed, step), &mut slots).await?;
            digests.push(got.iter().fold(got.len() as u64, |digest, &number| draw(digest, number)));
        }
        let Some(all) = world.gather(0, digests).await? else { continue };
        for step in 0..steps {
            let action = pick(draw(seed, step), 0, ACTIONS.len());
            let digests = String::from_iter(all.iter().map(|digests| format!(" {}", digests[step as usize])));
            println!("seed {seed} step {step} action {action}:{digests}");
        }
    }
    Ok(())
}
