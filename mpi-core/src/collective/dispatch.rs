//! Runs the algorithm that `selection` names. Those that are rare or slow are boxed, so that the futures
//! of the others stay small.

use super::algorithms::operand::{Items, Operand};
use super::algorithms::relay::{self, Flow};
use super::algorithms::{barrier, broadcast, by_host, direct, doubling, gather, halving, scan, shares, tree};
use super::selection::{Job, SMALLEST_HALVED};
use super::{Algorithm, Call, Counts};
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::codec::{Encoding, encode};
use crate::{ErrorKind, Result};
use bytemuck::Pod;
use futures::future::Either;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// Bounds the copies that a rank holds of other ranks' data, and lets the levels of a tree overlap.
const SEGMENT_BYTES: usize = 256 << 10;

/// At least one, so that even a call on no items meets the other ranks'.
#[inline(always)]
fn segments<T>(items: &mut [T]) -> impl Iterator<Item = &mut [T]> {
    let mut rest = Some(items);
    std::iter::from_fn(move || {
        let items = rest.take()?;
        let len = items.len().min((SEGMENT_BYTES / size_of::<T>().max(1)).max(1));
        let (segment, after) = items.split_at_mut(len);
        rest = (!after.is_empty()).then_some(after);
        Some(segment)
    })
}

#[inline]
pub async fn barrier(call: &Call) -> Result<()> {
    match call.select(Job::Barrier, 0) {
        Algorithm::ByHost => Box::pin(by_host::barrier(call)).await,
        algorithm => barrier::barrier(call, algorithm).await,
    }
}

#[inline]
pub async fn broadcast(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    match call.select(Job::Broadcast, bytes.len()) {
        Algorithm::ByHost => Box::pin(by_host::broadcast(call, root, bytes)).await,
        algorithm => broadcast::sized(call, root, bytes, algorithm).await,
    }
}

/// Only the root knows the length.
#[inline]
pub async fn broadcast_any(call: &Call, root: usize, bytes: Encoding) -> Result<Encoding> {
    if call.is_wide() {
        return Box::pin(broadcast_or_announce(call, root, bytes)).await;
    }
    broadcast_whole(call, root, bytes).await
}

/// Long bytes are announced by their length, so that all ranks can choose an algorithm for it. The last
/// byte of the first message says which of the two it holds.
async fn broadcast_or_announce(call: &Call, root: usize, mut bytes: Encoding) -> Result<Encoding> {
    let is_long = bytes.len() >= SMALLEST_HALVED;
    let mut first = if is_long { encode(&bytes.len())? } else { std::mem::take(&mut bytes) };
    first.push(is_long.into());
    let mut first = broadcast_whole(call, root, first).await?;
    if first.pop() != Some(true.into()) {
        return Ok(first);
    }
    if call.place().0 != root {
        bytes = Encoding::from_vec(zeroed_vec(call.decode(&first)?)?);
    }
    broadcast(call, root, &mut bytes).await.map(|()| bytes)
}

#[inline]
async fn broadcast_whole(call: &Call, root: usize, bytes: Encoding) -> Result<Encoding> {
    match call.select(Job::Broadcast, 0) {
        Algorithm::ByHost => Box::pin(by_host::broadcast_any(call, root, bytes)).await,
        algorithm => broadcast::of_any_length(call, root, bytes, algorithm).await,
    }
}

/// Sends `pieces` to the ranks beside them, and fills `places` from theirs.
#[inline(always)]
pub fn exchange<'a, 'b, T>(
    call: &Call,
    flow: Flow,
    counts: Counts<'_>,
    pieces: impl Iterator<Item = (usize, &'a [u8])> + Send,
    places: impl Iterator<Item = (usize, &'b mut [u8])> + Send,
) -> impl Future<Output = Result<()>> + Send {
    let each = if let Counts::Each(count) = counts { count.saturating_mul(size_of::<T>()) } else { 0 };
    if call.relays(flow, each) {
        Either::Left(Box::pin(relay::exchange(call, flow, pieces, places)))
    } else {
        Either::Right(direct::exchange(call, pieces, places))
    }
}

/// Fails on a rank whose `counts` are not rank 0's. It is for algorithms whose messages would not show that.
async fn compare_counts(call: &Call, counts: &[usize]) -> Result<()> {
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
    let each = if let Counts::Each(count) = counts { count } else { into.len() / call.place().1 };
    let (mine, places) = counts.check(call, into.len())?.places(call, into);
    items.map_or(Ok(()), |items| call.keep_own(mine, items))?;
    match call.select(Job::AllGather, each * size_of::<T>()) {
        Algorithm::Direct | Algorithm::Shared => gather::direct(call, bytes_of(mine), places).await,
        algorithm => {
            Box::pin(async {
                if let (Some(_), Counts::Listed(counts)) = (items, counts) {
                    compare_counts(call, counts).await?;
                }
                match algorithm {
                    Algorithm::ByHost => by_host::all_gather(call, into, counts).await,
                    Algorithm::Star => {
                        gather::to_rank_0(call, into, counts).await?;
                        broadcast(call, 0, bytes_of_mut(into)).await
                    }
                    _ => gather::by_doubling(call, into, counts, call.place().0).await,
                }
            })
            .await
        }
    }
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

/// Leaves the result in the operand of `root`, or of all ranks.
#[inline]
pub async fn reduce(
    call: &Call,
    root: Option<usize>,
    operand: &mut impl Operand,
    algorithm: Algorithm,
) -> Result<()> {
    match (root, algorithm) {
        (None, Algorithm::Logarithmic | Algorithm::Shared | Algorithm::Halving) => {
            doubling::all_reduce(call, operand).await
        }
        (_, Algorithm::Direct) => Box::pin(tree::direct(call, root, operand)).await,
        _ => Box::pin(reduce_through_rank_0(call, root, operand, algorithm)).await,
    }
}

async fn reduce_through_rank_0(
    call: &Call,
    root: Option<usize>,
    operand: &mut impl Operand,
    algorithm: Algorithm,
) -> Result<()> {
    match algorithm {
        Algorithm::ByHost => by_host::reduce(call, operand).await?,
        Algorithm::Star => tree::direct(call, Some(0), operand).await?,
        _ => tree::climb(call, operand).await?,
    }
    match (call.place().0, root) {
        (0, None) => broadcast_any(call, 0, Encoding::from_slice(operand.bytes()?)).await.map(drop),
        (_, None) => operand.replace(call, &broadcast_any(call, 0, Encoding::new()).await?),
        (0, Some(root @ 1..)) => call.send(root, operand.bytes()?).await,
        (rank @ 1.., Some(root)) if rank == root => operand.replace(call, &call.receive_any(0).await?),
        _ => Ok(()),
    }
}

/// Reduces `items`, or with `None` what `into` holds.
#[inline]
pub async fn reduce_items<T, F>(
    call: &Call,
    root: Option<usize>,
    items: Option<&[T]>,
    into: &mut [T],
    operator: F,
) -> Result<()>
where
    T: Pod + Send + Sync,
    F: Fn(T, T) -> T + Send + Sync,
{
    let algorithm = call.select(Job::Reduce, size_of_val(into));
    if algorithm == Algorithm::Shared {
        items.map_or(Ok(()), |items| call.same_length(into, items))?;
        return Box::pin(shares::reduce(call, root, items, into, &operator)).await;
    }
    items.map_or(Ok(()), |items| call.keep_own(into, items))?;
    if algorithm == Algorithm::Halving {
        return Box::pin(halving::all_reduce(call, into, &operator)).await;
    }
    for segment in segments(into) {
        reduce(call, root, &mut Items(segment, &operator), algorithm).await?;
    }
    Ok(())
}

/// Leaves this rank's part of the results in `into`.
pub async fn reduce_scatter<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
    counts: &[usize],
    into: &mut [T],
    operator: impl Fn(T, T) -> T + Send + Sync,
) -> Result<()> {
    let (own, pieces) = Counts::Listed(counts).check(call, items.len())?.pieces(call, items);
    call.same_length(into, own)?;
    if call.is_wide() {
        // An all-reduce sends twice the data, but over log2 n links.
        let mut all = items.to_vec();
        compare_counts(call, counts).await?;
        reduce_items(call, None, None, &mut all, operator).await?;
        return call.keep_own(into, Counts::Listed(counts).pieces(call, &all).0);
    }
    let mut slots = shares::Slots::new(call);
    slots.fill(call, pieces, own.len()).await.map(|()| slots.evaluate(call, Some(own), into, None, &operator))
}

/// Leaves the prefix in `items`, unless this is rank 0 of an exclusive scan.
pub async fn scan_items<T: Pod + Send>(
    call: &Call,
    items: &mut [T],
    operator: impl Fn(T, T) -> T + Send + Sync,
    inclusive: bool,
) -> Result<()> {
    for segment in segments(items) {
        scan::scan(call, &mut Items(segment, &operator), inclusive).await?;
    }
    Ok(())
}
