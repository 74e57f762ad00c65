//! Runs the algorithm that `selection` names. Those that are rare or slow are boxed, so that the futures
//! of the others stay small.

use super::algorithms::operand::{Items, Operand};
use super::algorithms::{barrier, broadcast, by_host, doubling, gather, shares, tree};
use super::selection::Job;
use super::{Algorithm, Call, Counts};
use crate::Result;
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::codec::Encoding;
use bytemuck::Pod;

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
    match call.select(Job::Broadcast, 0) {
        Algorithm::ByHost => Box::pin(by_host::broadcast_any(call, root, bytes)).await,
        algorithm => broadcast::of_any_length(call, root, bytes, algorithm).await,
    }
}

/// With no `items`, this rank's are in their place already.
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
        Algorithm::ByHost => Box::pin(by_host::all_gather(call, into, counts)).await,
        algorithm => {
            Box::pin(async {
                gather::to_rank_0(call, into, counts, algorithm).await?;
                broadcast(call, 0, bytes_of_mut(into)).await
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
    all_gather(call, Some(items), &mut all, Counts::Listed(&counts)).await?;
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
        (None, Algorithm::Logarithmic | Algorithm::Shared) => doubling::all_reduce(call, operand).await,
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
    /// Bounds the copies that a rank holds of other ranks' data, and lets the levels of a tree overlap.
    const SEGMENT_BYTES: usize = 256 << 10;
    let algorithm = call.select(Job::Reduce, size_of_val(into));
    if algorithm == Algorithm::Shared {
        items.map_or(Ok(()), |items| call.same_length(into, items))?;
        return Box::pin(shares::reduce(call, root, items, into, &operator)).await;
    }
    items.map_or(Ok(()), |items| call.keep_own(into, items))?;
    let mut rest = into;
    loop {
        let len = rest.len().min((SEGMENT_BYTES / size_of::<T>().max(1)).max(1));
        let segment = rest.split_off_mut(..len).unwrap_or_default();
        reduce(call, root, &mut Items(segment, &operator), algorithm).await?;
        if rest.is_empty() {
            return Ok(());
        }
    }
}
