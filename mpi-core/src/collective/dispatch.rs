//! Runs the algorithm that `selection` names, for the collectives that only move data. The shortest ones are
//! inlined into their callers, and the rest are [`Boxed`].

use super::algorithms::relay::{self, Flow};
use super::algorithms::{barrier, broadcast, bulletin, by_host, direct, gather, pairwise};
use super::selection::{Job, SMALLEST_HALVED};
use super::{Algorithm, Boxed, Call, Counts};
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::codec::{Encoding, Stored, encode};
use crate::{ErrorKind, Result};
use bytemuck::Pod;
use futures::future::{Either, TryFutureExt};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

#[inline]
pub async fn barrier(call: &Call) -> Result<()> {
    if let Some(round) = call.take_round()
        && bulletin::barrier(call, round).await?
    {
        return Ok(());
    }
    match call.select(Job::Barrier, 0) {
        Algorithm::Logarithmic => barrier::disseminate(call).await,
        Algorithm::ByHost => by_host::barrier(call).await,
        algorithm => barrier::barrier(call, algorithm).await,
    }
}

#[inline]
pub async fn broadcast(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    match call.select(Job::Broadcast, bytes.len()) {
        Algorithm::Logarithmic => broadcast::down_the_tree(call, root, bytes).await,
        algorithm => broadcast_by(call, root, bytes, algorithm).await,
    }
}

fn broadcast_by<'a>(call: &'a Call, root: usize, bytes: &'a mut [u8], algorithm: Algorithm) -> Boxed<'a, ()> {
    match algorithm {
        Algorithm::ByHost => Box::pin(by_host::broadcast(call, root, bytes)),
        algorithm => Box::pin(broadcast::sized(call, root, bytes, algorithm)),
    }
}

/// Only the root knows the length.
pub fn broadcast_any(call: &Call, root: usize, bytes: impl Into<Stored>) -> Boxed<'_, Stored> {
    if call.is_wide() {
        Box::pin(broadcast_or_announce(call, root, bytes.into().into_private()).map_ok(Stored::Private))
    } else {
        broadcast_whole(call, root, bytes.into())
    }
}

/// Long bytes are announced by their length, so that all ranks can choose an algorithm for it. The last
/// byte of the first message says which of the two it holds.
async fn broadcast_or_announce(call: &Call, root: usize, mut bytes: Encoding) -> Result<Encoding> {
    let is_long = bytes.len() >= SMALLEST_HALVED;
    let mut first = if is_long { encode(&bytes.len())? } else { std::mem::take(&mut bytes) };
    first.push(is_long.into());
    let mut first = broadcast_whole(call, root, first.into()).await?.into_private();
    if first.pop() != Some(true.into()) {
        return Ok(first);
    }
    if call.place().0 != root {
        bytes = Encoding::from(zeroed_vec(call.decode(&first)?)?);
    }
    broadcast(call, root, &mut bytes).await.map(|()| bytes)
}

fn broadcast_whole(call: &Call, root: usize, bytes: Stored) -> Boxed<'_, Stored> {
    match call.select(Job::Broadcast, 0) {
        Algorithm::ByHost => Box::pin(by_host::broadcast_any(call, root, bytes)),
        algorithm => Box::pin(broadcast::of_any_length(call, root, bytes, algorithm)),
    }
}

/// Sends `pieces` to the ranks beside them, and fills `places` from theirs.
#[inline(always)]
pub fn exchange<'a, T>(
    call: &'a Call,
    flow: Flow,
    counts: Counts<'_>,
    pieces: impl Iterator<Item = (usize, &'a [u8])> + Send,
    places: impl Iterator<Item = (usize, &'a mut [u8])> + Send,
) -> impl Future<Output = Result<()>> + Send {
    let each = if let Counts::Each(count) = counts { count.saturating_mul(size_of::<T>()) } else { 0 };
    if call.relays(flow, each) {
        Either::Left(relay::exchange(call, flow, pieces.collect(), places.collect()))
    } else if call.swaps_blocks(if let Counts::Each(_) = counts { each } else { usize::MAX }) {
        Either::Left(pairwise::in_blocks(call, pieces.collect(), places.collect()))
    } else {
        Either::Right(direct::exchange(call, pieces, places))
    }
}

/// Fails on a rank whose `counts` are not rank 0's. It is for algorithms whose messages would not show that.
pub async fn compare_counts(call: &Call, counts: &[usize]) -> Result<()> {
    let mine = BuildHasherDefault::<DefaultHasher>::new().hash_one(counts).to_le_bytes();
    let mut first = mine;
    broadcast(call, 0, &mut first).await?;
    if first == mine {
        return Ok(());
    }
    let first = call.on.peer(0).map(|peer| call.on.engine.with(|state| state.who(peer)))?;
    Err(call.error(ErrorKind::CollectiveMismatch, &format!("has other counts than {first}")))
}

/// With no `items`, this rank's are in their place already, and all ranks are known to have the same `counts`.
#[inline]
pub async fn all_gather<T: Pod + Send + Sync>(
    call: &Call,
    items: Option<&[T]>,
    into: &mut [T],
    counts: Counts<'_>,
) -> Result<()> {
    counts.check(call, into.len())?;
    if let Some(round) = call.take_round()
        && bulletin::all_gather(call, round, items.map(bytes_of), bytes_of_mut(into)).await?
    {
        return Ok(());
    }
    let each = if let Counts::Each(count) = counts { count } else { into.len() / call.place().1 };
    let (mine, places) = counts.places(call, into);
    items.map_or(Ok(()), |items| call.keep_own(mine, items))?;
    match call.select(Job::AllGather, each * size_of::<T>()) {
        Algorithm::Direct | Algorithm::Shared => gather::direct(call, bytes_of(mine), places).await,
        algorithm => {
            all_gather_by(call, bytes_of_mut(into), (counts, size_of::<T>()), items.is_some(), algorithm)
                .await
        }
    }
}

fn all_gather_by<'a>(
    call: &'a Call,
    all: &'a mut [u8],
    (counts, item_bytes): (Counts<'a>, usize),
    compares: bool,
    algorithm: Algorithm,
) -> Boxed<'a, ()> {
    Box::pin(async move {
        if let (true, Counts::Listed(counts)) = (compares, counts) {
            compare_counts(call, counts).await?;
        }
        let mut storage = Vec::new();
        let counts = counts.in_bytes(item_bytes, &mut storage);
        match algorithm {
            Algorithm::ByHost => Box::pin(by_host::all_gather(call, all, counts)).await,
            Algorithm::Star => {
                gather::to_rank_0(call, all, counts).await?;
                broadcast(call, 0, all).await
            }
            _ => gather::by_doubling(call, all, counts, call.place().0).await,
        }
    })
}

pub async fn all_gather_uneven<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
) -> Result<(Vec<T>, Vec<usize>)> {
    let mut counts = vec![0; call.place().1];
    all_gather(call, Some(&[items.len()]), &mut counts, Counts::Each(1)).await?;
    let mut all = zeroed_vec(counts.iter().sum())?;
    call.keep_own(Counts::Listed(&counts).places(call, &mut all).0, items)?;
    all_gather(call, None, &mut all, Counts::Listed(&counts)).await?;
    Ok((all, counts))
}
