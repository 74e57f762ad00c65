//! Large data on many ranks, in about 2 log2 n rounds in which a rank sends about twice the data.
//!
//! All-reduce is Rabenseifner's (2004) in binary blocks. The ranks fall into blocks of falling powers of
//! two, which are the tree's left subtrees. In each round a block's ranks swap halves of what they still
//! answer for. Then each block hands its total to the one before it, and the result goes back the same way.
//! Near ranks swap the large halves, so little leaves a host that has consecutive ranks.
//!
//! Broadcast is van de Geijn's: shares go down a binomial tree, and are then gathered by all.

use super::operand::{Combiner, Side};
use super::{Call, broadcast, gather};
use crate::Result;
use crate::buffer::zeroed_vec;
use crate::collective::Counts;
use std::ops::Range;

/// Bounds the copy that a rank holds of others' data.
const SEGMENT_BYTES: usize = 16 << 20;

/// The part of `len` items that a rank answers for once `ranks` have joined theirs.
fn part(len: usize, rank: usize, ranks: usize) -> Range<usize> {
    (0..ranks.ilog2()).fold(0..len, |Range { start, end }, bit| {
        let middle = start.midpoint(end);
        if rank >> bit & 1 == 0 { start..middle } else { middle..end }
    })
}

pub async fn all_reduce(call: &Call, items: &mut [u8], combiner: &dyn Combiner) -> Result<()> {
    let segment = SEGMENT_BYTES.next_multiple_of(combiner.unit());
    let mut spare = zeroed_vec(items.len().min(segment))?;
    for items in items.chunks_mut(segment) {
        all_reduce_segment(call, items, &mut spare, combiner).await?;
    }
    Ok(())
}

async fn all_reduce_segment(
    call: &Call,
    items: &mut [u8],
    spare: &mut [u8],
    combiner: &dyn Combiner,
) -> Result<()> {
    let ((rank, size), unit, count) = (call.place(), combiner.unit(), items.len() / combiner.unit());
    let part = |rank, ranks| {
        let Range { start, end } = part(count, rank, ranks);
        start * unit..end * unit
    };
    let block = 1 << (rank ^ size).ilog2();
    let (place, start) = (rank % block, rank - rank % block);
    let next_block = (size % block).checked_ilog2().map(|log| 1 << log);
    let halves = || (0..block.ilog2()).map(|log| 1 << log);

    for half in halves() {
        let (partner, side) = (rank ^ half, if rank & half == 0 { Side::Right } else { Side::Left });
        let (kept, given) = (part(rank, 2 * half), part(partner, 2 * half));
        let theirs = &mut spare[..kept.len()];
        call.swap(Some(partner), &items[given], Some(partner), theirs).await?;
        combiner.combine(&mut items[kept], None, theirs, side);
    }
    let mine = || part(rank, block);
    if let Some(next_block) = next_block {
        // The next block's parts are larger than this one's, so they are split on their way down a tree.
        let ranks = (place + 1).next_power_of_two().max(next_block);
        let from = if place < next_block { rank + block } else { rank - ranks / 2 };
        call.receive(from, &mut spare[part(rank, ranks)]).await?;
        for half in halves().filter(|&half| half >= ranks) {
            call.send(rank + half, &spare[part(rank + half, 2 * half)]).await?;
        }
        combiner.combine(&mut items[mine()], None, &spare[mine()], Side::Right);
    }
    if start > 0 {
        let before = (start & (start - 1)) + place;
        call.send(before, &items[mine()]).await?;
        call.receive(before, &mut items[mine()]).await?;
    }
    for half in halves().rev() {
        let (partner, both) = (rank ^ half, part(rank, half));
        let (left, right) = items[both.clone()].split_at_mut(both.len() / unit / 2 * unit);
        let (known, missing) = if rank & half == 0 { (left, right) } else { (right, left) };
        call.swap(Some(partner), known, Some(partner), missing).await?;
        if next_block == Some(half) && place < half {
            call.send(rank + block, &items[both]).await?;
        }
    }
    Ok(())
}

pub async fn broadcast(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    let (rank, size) = call.place();
    let (shares, place_of) = (Counts::even(bytes.len(), size, 1), |rank| (rank + size - root) % size);
    let subtree = |rank: usize| {
        let place = place_of(rank);
        shares.before(place)..shares.before(size.min(place + (1 << place.trailing_zeros())))
    };
    let (parent, children) = broadcast::relatives(call, root);
    if let Some(parent) = parent {
        call.receive(parent, &mut bytes[subtree(rank)]).await?;
    }
    for child in children {
        call.send(child, &bytes[subtree(child)]).await?;
    }
    gather::by_doubling(call, bytes, shares, place_of(rank)).await
}
