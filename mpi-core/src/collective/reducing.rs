//! Runs the algorithm that `selection` names, for reductions and scans. The shortest ones are inlined into their
//! callers, and the rest are [`Boxed`].

use super::algorithms::operand::{Combiner, Items, Itemwise, Operand, Side};
use super::algorithms::{bulletin, by_host, doubling, fan_out, halving, scan, shares, tree};
use super::dispatch::{broadcast_any, compare_counts};
use super::selection::{Job, SMALLEST_BLOCK};
use super::{Algorithm, Boxed, Call, Counts};
use crate::Result;
use crate::buffer::{bytes_of, bytes_of_mut};
use crate::codec::Encoding;
use bytemuck::Pod;
use std::ops::Range;

/// Bounds the copies that a rank holds of other ranks' data, and lets the levels of a tree overlap.
const SEGMENT_BYTES: usize = 256 << 10;

type AnyItems<'a> = Items<'a, dyn Combiner + 'a>;

/// At least one, so that even a call on no items meets the other ranks'.
fn segments(len: usize, unit: usize) -> impl Iterator<Item = Range<usize>> {
    let step = SEGMENT_BYTES.next_multiple_of(unit);
    (0..len.max(1)).step_by(step).map(move |start| start..len.min(start + step))
}

#[inline(always)]
fn select(call: &Call, root: Option<usize>, bytes: usize) -> Algorithm {
    call.select(if root.is_some() { Job::ReduceToRoot } else { Job::Reduce }, bytes)
}

/// Leaves the result in the operand of `root`, or of all ranks.
#[inline]
pub async fn reduce(
    call: &Call,
    root: Option<usize>,
    operand: &mut impl Operand,
    bytes: usize,
) -> Result<()> {
    if let Some(round) = call.take_round()
        && bulletin::reduce(call, round, None, operand).await?
    {
        return Ok(());
    }
    match (root, select(call, root, bytes)) {
        (None, Algorithm::Logarithmic | Algorithm::Shared | Algorithm::Halving) => {
            doubling::all_reduce(call, operand).await
        }
        (Some(root), Algorithm::Logarithmic) => tree::climb(call, root, operand).await,
        (_, algorithm) => reduce_by(call, root, operand, algorithm).await,
    }
}

fn reduce_by<'a>(
    call: &'a Call,
    root: Option<usize>,
    operand: &'a mut dyn Operand,
    algorithm: Algorithm,
) -> Boxed<'a, ()> {
    match (root, algorithm) {
        (_, Algorithm::Direct) => Box::pin(tree::direct(call, root, operand)),
        (Some(root), Algorithm::Logarithmic | Algorithm::Shared | Algorithm::Halving) => {
            Box::pin(tree::climb(call, root, operand))
        }
        _ => Box::pin(reduce_through_rank_0(call, root, operand, algorithm)),
    }
}

async fn reduce_through_rank_0(
    call: &Call,
    root: Option<usize>,
    operand: &mut dyn Operand,
    algorithm: Algorithm,
) -> Result<()> {
    match algorithm {
        Algorithm::ByHost => Box::pin(by_host::reduce(call, operand)).await?,
        _ => tree::direct(call, Some(0), operand).await?,
    }
    match (call.place().0, root) {
        (0, None) => broadcast_any(call, 0, Encoding::from(operand.bytes()?)).await.map(drop),
        (_, None) => operand.replace(call, &broadcast_any(call, 0, Encoding::new()).await?),
        (0, Some(root @ 1..)) => call.send(root, operand.bytes()?).await,
        (rank @ 1.., Some(root)) if rank == root => operand.replace(call, &call.receive_any(0).await?),
        _ => Ok(()),
    }
}

/// Reduces `items`, or with `None` what `into` holds. Only a rank that gets the result has its `into` touched.
#[inline]
pub async fn reduce_items<T: Pod + Send + Sync>(
    call: &Call,
    root: Option<usize>,
    items: Option<&[T]>,
    into: &mut [T],
    operator: impl Fn(T, T) -> T + Send + Sync,
) -> Result<()> {
    let gets_result = root.is_none_or(|root| root == call.place().0);
    if gets_result {
        items.map_or(Ok(()), |items| call.same_length(into, items))?;
    }
    let (own, len) = (items.map(bytes_of), size_of_val(items.unwrap_or(into)));
    let (into, combiner) = (bytes_of_mut(into), &Itemwise::new(operator));
    let algorithm = select(call, root, len);
    let needs_spare = !gets_result && (call.place().1 > 2 || algorithm != Algorithm::Logarithmic);
    if needs_spare || len > SEGMENT_BYTES || matches!(algorithm, Algorithm::Shared | Algorithm::Halving) {
        return reduce_in_segments(call, root, Items { own, into, combiner }, algorithm).await;
    }
    let mut items = Items { own, into, combiner };
    reduce(call, root, &mut items, len).await?;
    if gets_result {
        items.settle();
    }
    Ok(())
}

fn reduce_in_segments<'a>(
    call: &'a Call,
    root: Option<usize>,
    items: AnyItems<'a>,
    algorithm: Algorithm,
) -> Boxed<'a, ()> {
    Box::pin(async move {
        if algorithm == Algorithm::Shared {
            return Box::pin(shares::reduce(call, root, items)).await;
        }
        let (Items { own, into, combiner }, mut spare) = (items, Encoding::new());
        let (len, gets_result) = (own.unwrap_or(into).len(), root.is_none_or(|root| root == call.place().0));
        if algorithm == Algorithm::Halving {
            if !gets_result {
                spare = Encoding::from(own.unwrap_or(into));
            }
            let all = if gets_result { into } else { &mut spare[..] };
            own.filter(|_| gets_result).inspect(|own| all.copy_from_slice(own));
            return Box::pin(halving::all_reduce(call, all, combiner)).await;
        }
        for part in segments(len, combiner.unit()) {
            let mut items = if gets_result {
                Items { own: own.map(|own| &own[part.clone()]), into: &mut into[part], combiner }
            } else {
                spare.resize(part.len(), 0);
                Items { own: Some(&own.unwrap_or(into)[part]), into: &mut spare[..], combiner }
            };
            match (root, algorithm) {
                (None, Algorithm::Logarithmic) => Box::pin(doubling::all_reduce(call, &mut items)).await?,
                (Some(root), Algorithm::Logarithmic) => tree::climb(call, root, &mut items).await?,
                _ => reduce_by(call, root, &mut items, algorithm).await?,
            }
            if gets_result {
                items.settle();
            }
        }
        Ok(())
    })
}

/// Leaves this rank's part of the results in `into`.
pub async fn reduce_scatter<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
    counts: &[usize],
    into: &mut [T],
    operator: impl Fn(T, T) -> T + Send + Sync,
) -> Result<()> {
    call.same_length(into, Counts::Listed(counts).check(call, items.len())?.pieces(call, items).0)?;
    let (counts, combiner) = ((counts, size_of::<T>()), &Itemwise::new(operator));
    scatter_results(call, bytes_of(items), counts, bytes_of_mut(into), combiner).await
}

fn scatter_results<'a>(
    call: &'a Call,
    terms: &'a [u8],
    (listed, item_bytes): (&'a [usize], usize),
    into: &'a mut [u8],
    combiner: &'a dyn Combiner,
) -> Boxed<'a, ()> {
    Box::pin(async move {
        let mut storage = Vec::new();
        let counts = Counts::Listed(listed).in_bytes(item_bytes, &mut storage);
        let (own, pieces) = counts.pieces(call, terms);
        if let Some(round) = call.take_round()
            && bulletin::reduce(call, round, Some(terms), &mut Items { own: Some(own), into, combiner })
                .await?
        {
            return Ok(());
        }
        let longest = listed.iter().max().map_or(0, |count| count * item_bytes);
        // Even counts follow from the call's signature, and others show in the lengths of whole pieces.
        let is_even = longest * listed.len() == terms.len();
        let reduces_all = call.scatters_by_all_reduce(terms.len());
        if !is_even && (reduces_all || terms.len() > shares::PIECE_BYTES) {
            compare_counts(call, listed).await?;
        }
        if reduces_all {
            let (mut all, algorithm) = (terms.to_vec(), select(call, None, terms.len()));
            reduce_in_segments(call, None, Items { own: None, into: &mut all, combiner }, algorithm).await?;
            return call.keep_own(into, counts.pieces(call, &all).0);
        }
        if is_even
            && longest < SMALLEST_BLOCK
            && call.has_one_other()
            && let Some((other, piece)) = pieces.clone().next()
        {
            let theirs = call.swap_any(Some(other), piece, Some(other)).await?.0;
            let side = if other == 0 { Side::Left } else { Side::Right };
            return Items { own: Some(own), into, combiner }.absorb(call, &theirs, side);
        }
        shares::scatter(call, pieces, longest, Items { own: Some(own), into, combiner }).await
    })
}

/// Leaves the prefix in the operand, except on rank 0 of an exclusive scan.
#[inline]
pub async fn scan(call: &Call, operand: &mut dyn Operand, bytes: usize, inclusive: bool) -> Result<()> {
    match call.place().1 {
        2 => fan_out::between_two(call, operand, inclusive).await,
        _ => scan_among_many(call, operand, bytes, inclusive).await,
    }
}

fn scan_among_many<'a>(
    call: &'a Call,
    operand: &'a mut dyn Operand,
    bytes: usize,
    inclusive: bool,
) -> Boxed<'a, ()> {
    match call.select(Job::Scan, bytes) {
        Algorithm::Direct | Algorithm::Star | Algorithm::Shared => {
            Box::pin(fan_out::scan(call, operand, inclusive))
        }
        _ => Box::pin(scan::scan(call, operand, inclusive)),
    }
}

/// Rank 0 of an exclusive scan does not touch `into`.
pub async fn scan_items<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
    into: &mut [T],
    operator: impl Fn(T, T) -> T + Send + Sync,
    inclusive: bool,
) -> Result<()> {
    let (has_prefix, combiner, mut spare) =
        (inclusive || call.place().0 > 0, &Itemwise::new(operator), Encoding::new());
    if has_prefix {
        call.same_length(into, items)?;
    }
    let (own, into) = (bytes_of(items), bytes_of_mut(into));
    for part in segments(own.len(), combiner.unit()) {
        // Doubling has even rank 0 combine totals.
        spare.resize(if has_prefix || call.place().1 <= 2 { 0 } else { part.len() }, 0);
        let into = if has_prefix { &mut into[part.clone()] } else { &mut spare[..] };
        let mut items = Items { own: Some(&own[part]), into, combiner };
        scan(call, &mut items, own.len(), inclusive).await?;
        if has_prefix {
            items.settle();
        }
    }
    Ok(())
}
