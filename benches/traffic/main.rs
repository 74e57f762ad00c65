//! Counts each collective's rounds, messages and bytes on a cluster that is played in one process.
//!
//! `traffic RANKS RANKS_PER_HOST [PART_OF_A_NAME]` prints a table. Every rank is told that it has a core.

mod meter;

use anyhow::{Context as _, Result, bail};
use async_mpi::transport::MemoryTransport;
use async_mpi::{Comm, Universe, block_on, op};
use futures::future::{LocalBoxFuture, try_join_all};
use futures::{FutureExt, TryFutureExt};
use meter::{Meter, Metered, Traffic};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Waker};

const LARGE_ITEMS: usize = (128 << 10) / size_of::<u64>();

type Call = LocalBoxFuture<'static, async_mpi::Result<()>>;
type Case = (&'static str, fn(Comm) -> Call);

macro_rules! cases {
    ($comm:ident; $($name:literal => $call:expr,)*) => {
        [$(($name, |$comm| async move { $call.map_ok(drop).await }.boxed_local())),*]
    };
}

fn one_each(comm: &Comm) -> Vec<u64> {
    vec![1; comm.size()]
}

fn large() -> Vec<u64> {
    vec![1; LARGE_ITEMS]
}

const CASES: &[Case] = &cases! { comm;
    "`barrier`" => comm.barrier(),
    "`broadcast_into`, 8 B" => comm.broadcast_into(0, &mut [1u64]),
    "`broadcast_into`, 128 KiB" => comm.broadcast_into(0, &mut large()),
    "`broadcast`, a value of 128 KiB" => comm.broadcast(0, (comm.rank() == 0).then(|| "x".repeat(128 << 10))),
    "`reduce_into`, 8 B" => comm.reduce_into(0, &[1u64], &mut [0], op::sum),
    "`reduce_into`, 128 KiB" => comm.reduce_into(0, &large(), &mut large(), op::sum),
    "`all_reduce_in_place`, 8 B" => comm.all_reduce_in_place(&mut [1u64], op::sum),
    "`all_reduce_in_place`, 128 KiB" => comm.all_reduce_in_place(&mut large(), op::sum),
    "`scan_into`, 8 B" => comm.scan_into(&[1u64], &mut [0], op::sum),
    "`scan_into`, 128 KiB" => comm.scan_into(&large(), &mut large(), op::sum),
    "`reduce_scatter_into`, 8 B each" =>
        comm.reduce_scatter_into(&one_each(&comm), &vec![1; comm.size()], &mut [0], op::sum),
    "`gather_into`, 8 B each" => comm.gather_into(0, &[1], &mut one_each(&comm)),
    "`scatter_into`, 8 B each" => comm.scatter_into(0, &one_each(&comm), &mut [0]),
    "`all_gather_into`, 8 B each" => comm.all_gather_into(&[1], &mut one_each(&comm)),
    "`all_to_all_in_place`, 8 B each" => comm.all_to_all_in_place(&mut one_each(&comm)),
    "`sparse_all_to_all`, one value" => comm.sparse_all_to_all(vec![((comm.rank() + 1) % comm.size(), 1)]),
    "`split`" => comm.split(comm.rank() / 32, 0),
};

/// A round lets each message make one hop. It ends when all have been read, which for a link that slept
/// may take the background thread, and two more passes over the calls have moved nothing.
fn count_rounds(mut calls: Vec<Call>, meter: &Meter) -> Result<usize> {
    let (mut rounds, mut outcome) = (0, Ok(()));
    while !calls.is_empty() && outcome.is_ok() {
        let (all_are_read, mut quiet_passes) = (meter.next_round(), 0);
        while quiet_passes < 2 && !calls.is_empty() && outcome.is_ok() {
            let (were_read, moves) = (all_are_read(), meter.moves.load(SeqCst));
            calls.retain_mut(|call| {
                let poll = call.poll_unpin(&mut Context::from_waker(Waker::noop()));
                poll.map_err(|error| outcome = Err(error)).is_pending()
            });
            quiet_passes = if were_read && moves == meter.moves.load(SeqCst) { quiet_passes + 1 } else { 0 };
        }
        rounds += 1;
    }
    // In the first, nothing had been sent yet.
    Ok(outcome.map(|()| rounds - 1)?)
}

fn spelled(bytes: u64) -> String {
    match bytes {
        ..10_000 => format!("{bytes} B"),
        10_000..10_000_000 => format!("{:.0} KiB", bytes as f64 / 1024.0),
        _ => format!("{:.0} MiB", bytes as f64 / 1024.0 / 1024.0),
    }
}

/// The most messages and bytes that any one group of ranks sent to the rest, or received from them.
fn busiest(traffic: &[((usize, usize), Traffic)], ranks: usize, group: usize) -> String {
    let mut totals = vec![[Traffic::default(); 2]; ranks.div_ceil(group)];
    for &((from, to), Traffic { messages, bytes }) in traffic {
        for (way, end) in [from, to].into_iter().enumerate().filter(|_| from / group != to / group) {
            totals[end / group][way].messages += messages;
            totals[end / group][way].bytes += bytes;
        }
    }
    let most = |of: fn(&Traffic) -> u64| totals.iter().flatten().map(of).max().unwrap_or(0);
    format!("{} | {}", most(|it| it.messages), spelled(most(|it| it.bytes)))
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [ranks, per_host, wanted @ ..] = &arguments[..] else {
        bail!("give the ranks, and the ranks per host")
    };
    let (ranks, per_host) = (ranks.parse()?, per_host.parse::<std::num::NonZero<usize>>()?.get());
    let (inner, meter) = (MemoryTransport::default(), Arc::new(Meter::default()));
    let universes = Universe::local_on_cores(ranks, ranks, |rank| {
        let transport = Metered { inner: inner.clone(), meter: meter.clone(), rank };
        Universe::builder().transport(transport).host((rank / per_host).to_string())
    })?;

    println!(
        "| Call | Rounds | Messages | Bytes | Host's messages | Host's bytes |\n|---|---|---|---|---|---|"
    );
    for (name, call) in CASES.iter().filter(|(name, _)| wanted.iter().all(|part| name.contains(part))) {
        let calls = || Vec::from_iter(universes.iter().map(|universe| call(universe.world())));
        // The first time makes the links, which takes a while that is no round.
        meter.holds_back.store(false, SeqCst);
        block_on(try_join_all(calls())).context(*name)?;
        meter.take_traffic();
        meter.holds_back.store(true, SeqCst);
        let rounds = count_rounds(calls(), &meter).context(*name)?;
        let traffic = Vec::from_iter(meter.take_traffic());
        println!(
            "| {name} | {rounds} | {} | {} |",
            busiest(&traffic, ranks, 1),
            busiest(&traffic, ranks, per_host)
        );
    }
    Ok(())
}
