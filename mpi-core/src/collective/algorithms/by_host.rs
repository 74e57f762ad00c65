//! Collectives over several hosts, as one among each host's ranks and one among the hosts' leaders. Only
//! leaders use the network.
//!
//! A leader evaluates the parts of the reduction tree that lie wholly on its host and passes the rest
//! on, so the bits do not depend on the placement. Runs of consecutive ranks leave the least to pass on.

use super::forest::Forest;
use super::operand::Operand;
use super::{Boxed, Call, barrier, broadcast, direct, gather};
use crate::Result;
use crate::buffer::zeroed_vec;
use crate::codec::{Encoding, Stored};
use crate::collective::selection::Job;
use crate::collective::{Algorithm, Counts};
use crate::comm::Hosts;

fn hosts(call: &Call) -> &Hosts {
    call.on.layout.hosts.as_ref().expect("it is selected only for several hosts")
}

/// The call among this host's ranks, and among the leaders if this rank is one.
fn levels(call: &Call) -> (Call, Option<Call>) {
    let hosts = hosts(call);
    (call.among(&hosts.local), hosts.leaders.as_ref().map(|leaders| call.among(leaders)))
}

pub fn barrier(call: &Call) -> Boxed<'_, ()> {
    Box::pin(async move {
        let (local, leaders) = levels(call);
        barrier::enter(&local).await?;
        if let Some(leaders) = &leaders {
            barrier::barrier(leaders, leaders.select(Job::Barrier, 0)).await?;
        }
        barrier::release(&local).await
    })
}

/// The broadcasts that this rank takes part in, in order, each with its root.
fn route(call: &Call, root: usize) -> Vec<(Call, usize)> {
    let ((local, leaders), places) = (levels(call), &hosts(call).places);
    let (host, place) = places[root];
    let mut route = Vec::from_iter(leaders.map(|leaders| (leaders, host)));
    if places[call.place().0].0 == host && place > 0 {
        route.insert(0, (local, place));
    } else {
        route.push((local, 0));
    }
    route
}

pub async fn broadcast(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    for (level, root) in route(call, root) {
        broadcast::sized(&level, root, bytes, level.select(Job::Broadcast, bytes.len())).await?;
    }
    Ok(())
}

pub async fn broadcast_any(call: &Call, root: usize, mut bytes: Stored) -> Result<Stored> {
    for (level, root) in route(call, root) {
        bytes = broadcast::of_any_length(&level, root, bytes, level.select(Job::Broadcast, 0)).await?;
    }
    Ok(bytes)
}

/// This rank's bytes are in their place in `all`.
pub async fn all_gather(call: &Call, all: &mut [u8], counts: Counts<'_>) -> Result<()> {
    let ((rank, size), hosts, (local, leaders)) = (call.place(), hosts(call), levels(call));
    let mut end = 0;
    let spans = Vec::from_iter((0..size).map(|rank| {
        end += counts.of(rank);
        end - counts.of(rank)..end
    }));
    if let Some(leaders) = &leaders {
        let lengths = |ranks: &[usize]| Vec::from_iter(ranks.iter().map(|&rank| counts.of(rank)));
        let totals = Vec::from_iter(hosts.ranks.iter().map(|ranks| lengths(ranks).iter().sum()));
        let (here, mut by_host) = (lengths(&hosts.ranks[hosts.places[rank].0]), zeroed_vec(all.len())?);
        let (ours, theirs) = Counts::Listed(&totals).places(leaders, &mut by_host);
        let (mine, neighbours) = Counts::Listed(&here).places(&local, ours);
        mine.copy_from_slice(&all[spans[rank].clone()]);
        direct::exchange(&local, std::iter::empty(), neighbours).await?;
        if leaders.select(Job::AllGather, all.len() / totals.len()) == Algorithm::Direct {
            direct::spread(leaders, (&*ours).into(), theirs.collect()).await?;
        } else {
            gather::by_doubling(leaders, &mut by_host, Counts::Listed(&totals), leaders.place().0).await?;
        }
        let mut rest = &by_host[..];
        for &rank in hosts.ranks.iter().flatten() {
            all[spans[rank].clone()].copy_from_slice(rest.split_off(..counts.of(rank)).unwrap_or_default());
        }
    } else {
        local.send(0, &all[spans[rank].clone()]).await?;
    }
    let algorithm = local.select(Job::Broadcast, all.len());
    broadcast::sized(&local, 0, all, algorithm).await
}

/// Leaves the result in rank 0's operand.
pub async fn reduce(call: &Call, operand: &mut dyn Operand) -> Result<()> {
    let (local, Some(leaders)) = levels(call) else {
        return levels(call).0.send(0, operand.bytes()?).await;
    };
    let ((host, count), mut forest, mut half) = (leaders.place(), Forest::default(), 1);
    for (from, &rank) in hosts(call).ranks[host].iter().enumerate() {
        let bytes =
            if from == 0 { Encoding::from(operand.bytes()?) } else { local.receive_any(from).await? };
        forest.add(call, operand, rank..rank + 1, &bytes)?;
    }
    while host & half == 0 && half < count {
        if host + half < count {
            forest.merge(call, operand, &leaders.receive_any(host + half).await?)?;
        }
        half *= 2;
    }
    if host == 0 { Ok(()) } else { leaders.send(host - half, &forest.encode()?).await }
}
