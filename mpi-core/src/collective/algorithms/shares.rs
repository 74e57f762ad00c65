//! Large reductions by shares (after Rabenseifner, 2004): each rank gets everyone's piece of its share
//! and evaluates the tree on it. A rank sends less than twice the data, in 2(n - 1) messages a segment.

use super::operand::{Side, combine};
use super::{Call, direct};
use crate::Result;
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use bytemuck::Pod;

/// The pieces that a rank combines at once take this much, so that they stay in its cache.
const SEGMENT_BYTES: usize = 256 << 10;
/// With many ranks, fewer and larger messages matter more.
const SMALLEST_PIECE_BYTES: usize = 64 << 10;

/// Sends each rank its piece, and combines everyone's piece for this rank with `share`, which is its own.
pub async fn reduce_scatter<'a, T: Pod + Send + Sync>(
    call: &Call,
    piece: impl Fn(usize) -> &'a [T] + Send + Sync,
    share: &mut [T],
    scratch: &mut Vec<T>,
    operator: &(impl Fn(T, T) -> T + Sync),
) -> Result<()> {
    let (rank, size) = call.place();
    let len = share.len();
    if scratch.len() < (size - 1) * len {
        *scratch = zeroed_vec((size - 1) * len)?;
    }
    let mut slots = direct::split_mut(scratch, (0..size).map(|from| if from == rank { 0 } else { len }));
    let places = slots.iter_mut().map(|slot| bytes_of_mut(slot)).enumerate().collect::<direct::PerRank<_>>();
    direct::exchange(call, |to| Some(bytes_of(piece(to))), places).await?;
    slots[rank] = share;
    // A subtree's result is kept in this rank's slot if it has that, and otherwise in its first.
    let home = |start: usize, len: usize| if (start..start + len).contains(&rank) { rank } else { start };
    let mut half = 1;
    while half < size {
        for left in (0..size - half).step_by(2 * half) {
            let [on_left, on_right] =
                slots.get_disjoint_mut([home(left, half), home(left + half, half)]).expect("two slots");
            if home(left + half, half) == rank {
                combine(on_right, bytes_of(on_left), Side::Left, operator);
            } else {
                combine(on_left, bytes_of(on_right), Side::Right, operator);
            }
        }
        half *= 2;
    }
    Ok(())
}

/// Reduces `items`, or with `None` what `into` holds. The result goes to `root`, or to all.
pub async fn reduce<T: Pod + Send + Sync>(
    call: &Call,
    root: Option<usize>,
    items: Option<&[T]>,
    into: &mut [T],
    operator: &(impl Fn(T, T) -> T + Sync),
) -> Result<()> {
    let ((rank, size), mut scratch) = (call.place(), Vec::new());
    let segment = size * (SMALLEST_PIECE_BYTES.max(SEGMENT_BYTES / size) / size_of::<T>().max(1)).max(1);
    for (at, into) in into.chunks_mut(segment).enumerate() {
        let lengths = direct::even_shares(into.len(), size);
        let given = items.map(|items| direct::split(&items[at * segment..], lengths.clone()));
        let mut shares = direct::split_mut(into, lengths);
        let mine = std::mem::take(&mut shares[rank]);
        if let Some(given) = &given {
            crate::raw::copy(bytes_of_mut(mine), bytes_of(given[rank]));
        }
        let piece = |to: usize| given.as_ref().map_or(&*shares[to], |given| given[to]);
        reduce_scatter(call, piece, mine, &mut scratch, operator).await?;
        let listens = root.is_none_or(|root| root == rank);
        let places = shares
            .into_iter()
            .map(bytes_of_mut)
            .enumerate()
            .filter(|_| listens)
            .collect::<direct::PerRank<_>>();
        direct::exchange(call, |to| root.is_none_or(|root| root == to).then_some(bytes_of(mine)), places)
            .await?;
    }
    Ok(())
}
