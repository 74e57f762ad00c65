//! Large reductions by shares (after Rabenseifner, 2004): each rank gets everyone's piece of its share
//! and evaluates the tree on it. A rank sends less than twice the data, in 2(n - 1) messages a segment.
//!
//! On one host the pieces come in shared blocks and are combined where they lie. The result goes back
//! in one of those blocks, whose lines are then in this core's cache.

use super::operand::{Side, combine, combine_into};
use super::{Call, direct};
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::collective::counts::Others;
use crate::collective::{Counts, Parcel};
use crate::raw::copy;
use crate::{Buffer, Result};
use bytemuck::Pod;

/// A rank's share of one segment. Half as much costs more in messages, and more gains nothing.
const PIECE_BYTES: usize = 128 << 10;
/// The whole tree is evaluated on this much at a time, which stays in the first-level cache.
const STEP_BYTES: usize = 8 << 10;

/// The other ranks' pieces of this rank's share, by rank.
pub struct Slots<T>(Vec<Buffer<T>>);

impl<T: Pod + Send + Sync> Slots<T> {
    pub fn new(call: &Call) -> Self {
        Self((0..call.place().1).map(|_| Vec::new().into()).collect())
    }

    /// Sends each rank its piece, and gets `len` items from each.
    pub async fn fill(&mut self, call: &Call, pieces: Others<'_, &[u8]>, len: usize) -> Result<()> {
        if call.has_blocks_for(len * size_of::<T>()) {
            let receives = async {
                for from in call.others() {
                    self.0[from] = call.receive_buffer(from, len).await?;
                }
                Ok(())
            };
            let sending =
                direct::Sending::start(pieces.map(|(to, piece)| call.send_parcel(to, call.parcel(piece))))?;
            return sending.and(receives).await;
        }
        let mut places = Vec::new();
        for (from, slot) in self.0.iter_mut().enumerate().filter(|&(from, _)| from != call.place().0) {
            if slot.len() != len {
                *slot = zeroed_vec(len)?.into();
            }
            places.push((from, bytes_of_mut(slot)));
        }
        direct::exchange(call, pieces, places.into_iter()).await
    }

    /// Combines them into `share`, with this rank's `own` piece or with what `share` holds. With `echo`,
    /// that slot gets the result too.
    pub fn evaluate(
        &mut self,
        call: &Call,
        own: Option<&[T]>,
        share: &mut [T],
        echo: Option<usize>,
        operator: &impl Fn(T, T) -> T,
    ) {
        let ((rank, size), len) = (call.place(), share.len());
        let mut slots = Vec::from_iter(self.0.iter_mut().map(|slot| &mut **slot));
        slots[rank] = share;
        // A subtree's result is kept in this rank's slot if it has that, and otherwise in its first.
        let home = |start: usize, len: usize| if (start..start + len).contains(&rank) { rank } else { start };
        let step = (STEP_BYTES / size_of::<T>().max(1)).max(1);
        for start in (0..len).step_by(step) {
            let part = || start..len.min(start + step);
            let mut own = own.map(|own| &own[part()]);
            let mut half = 1;
            while half < size {
                for left in (0..size - half).step_by(2 * half) {
                    let (left, right) = (home(left, half), home(left + half, half));
                    let (kept, other, side) =
                        if right == rank { (right, left, Side::Left) } else { (left, right, Side::Right) };
                    let own = own.take_if(|_| kept == rank);
                    let [kept, other] = slots.get_disjoint_mut([kept, other]).expect("two slots");
                    let (kept, other) = (&mut kept[part()], &other[part()]);
                    match (own, side) {
                        (None, _) => combine(kept, bytes_of(other), side, operator),
                        (Some(own), Side::Left) => combine_into(kept, other, own, operator),
                        (Some(own), Side::Right) => combine_into(kept, own, other, operator),
                    }
                }
                half *= 2;
            }
            own.into_iter().for_each(|alone| slots[rank][part()].copy_from_slice(alone));
            if let Some(Ok([echo, result])) = echo.map(|echo| slots.get_disjoint_mut([echo, rank])) {
                copy(bytes_of_mut(&mut echo[part()]), bytes_of(&result[part()]));
            }
        }
    }
}

/// Reduces `items`, or with `None` what `into` holds. The result goes to `root`, or to all.
pub async fn reduce<T: Pod + Send + Sync>(
    call: &Call,
    root: Option<usize>,
    items: Option<&[T]>,
    into: &mut [T],
    operator: &(impl Fn(T, T) -> T + Sync),
) -> Result<()> {
    let ((rank, size), mut slots) = (call.place(), Slots::new(call));
    let segment = size * (PIECE_BYTES / size_of::<T>().max(1)).max(1);
    for (at, into) in into.chunks_mut(segment).enumerate() {
        let (counts, given) =
            (Counts::even(into.len(), size), items.map(|items| &items[at * segment..][..into.len()]));
        slots.fill(call, counts.pieces(call, given.unwrap_or(into)).1, counts.of(rank)).await?;
        let (share, places) = counts.places(call, into);
        let echo = call.others().next().filter(|&next| root != Some(rank) && slots.0[next].is_shared());
        slots.evaluate(call, given.map(|given| counts.pieces(call, given).0), share, echo, operator);
        let block = echo.map(|echo| std::mem::replace(&mut slots.0[echo], Vec::new().into()));
        let result = Parcel::new(bytes_of(share), block.and_then(|block| block.into_block().ok()));
        // So that the next segment finds their blocks free.
        slots.0.iter_mut().filter(|slot| slot.is_shared()).for_each(|slot| *slot = Vec::new().into());
        match root {
            None if result.is_block() => direct::spread(call, result, places).await?,
            None => super::gather::direct(call, bytes_of(share), places).await?,
            Some(root) if root == rank => direct::exchange(call, std::iter::empty(), places).await?,
            Some(root) => call.send_parcel(root, result).await?,
        }
    }
    Ok(())
}
