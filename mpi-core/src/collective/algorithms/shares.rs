//! Large reductions by shares (after Rabenseifner, 2004): each rank gets everyone's piece of its share
//! and evaluates the tree on it. A rank sends less than twice the data, in 2(n - 1) messages a segment.
//!
//! On one host the pieces come in shared blocks and are combined where they lie. The result goes back
//! in one of those blocks, whose lines are then in this core's cache.

use super::operand::{Combiner, Items, Side};
use super::{Call, direct};
use crate::buffer::zeroed_vec;
use crate::collective::counts::Others;
use crate::collective::{Counts, Parcel};
use crate::raw::copy;
use crate::{Buffer, Result};

/// A rank's share of one segment. Half as much costs more in messages, and more gains nothing.
pub const PIECE_BYTES: usize = 128 << 10;
/// The whole tree is evaluated on this much at a time, which stays in the first-level cache.
const STEP_BYTES: usize = 8 << 10;

/// Over a network each segment costs two round trips, so a few ranks take longer ones.
fn piece_bytes(call: &Call) -> usize {
    if call.on.layout.shares_memory || call.place().1 > 8 { PIECE_BYTES } else { 4 * PIECE_BYTES }
}

/// The other ranks' pieces of this rank's share, by rank.
struct Slots(Vec<Buffer<u8>>);

impl Slots {
    fn new(call: &Call) -> Self {
        Self((0..call.place().1).map(|_| Vec::new().into()).collect())
    }

    fn free_blocks(&mut self) {
        self.0.iter_mut().filter(|slot| slot.is_shared()).for_each(|slot| *slot = Vec::new().into());
    }

    /// Sends each rank its piece, and gets `len` bytes from each.
    async fn fill<'a>(
        &mut self,
        call: &Call,
        pieces: impl Iterator<Item = (usize, &'a [u8])> + Send,
        len: usize,
    ) -> Result<()> {
        self.free_blocks();
        if call.has_blocks_for(len) {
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
            places.push((from, &mut slot[..]));
        }
        direct::exchange(call, pieces, places.into_iter()).await
    }

    /// Combines them with this rank's piece. With `echo`, that slot gets the result too.
    fn evaluate(&mut self, call: &Call, share: Items<'_, dyn Combiner + '_>, echo: Option<usize>) {
        let ((rank, size), len, combiner) = (call.place(), share.into.len(), share.combiner);
        let mut slots = Vec::from_iter(self.0.iter_mut().map(|slot| &mut **slot));
        slots[rank] = share.into;
        // A subtree's result is kept in this rank's slot if it has that, and otherwise in its first.
        let home = |start: usize, len: usize| if (start..start + len).contains(&rank) { rank } else { start };
        let step = STEP_BYTES.next_multiple_of(combiner.unit());
        for start in (0..len).step_by(step) {
            let part = || start..len.min(start + step);
            let mut own = share.own.map(|own| &own[part()]);
            let mut half = 1;
            while half < size {
                for left in (0..size - half).step_by(2 * half) {
                    let (left, right) = (home(left, half), home(left + half, half));
                    let (kept, other, side) =
                        if right == rank { (right, left, Side::Left) } else { (left, right, Side::Right) };
                    let own = own.take_if(|_| kept == rank);
                    let [kept, other] = slots.get_disjoint_mut([kept, other]).expect("two slots");
                    combiner.combine(&mut kept[part()], own, &other[part()], side);
                }
                half *= 2;
            }
            own.into_iter().for_each(|alone| slots[rank][part()].copy_from_slice(alone));
            if let Some(Ok([echo, result])) = echo.map(|echo| slots.get_disjoint_mut([echo, rank])) {
                copy(&mut echo[part()], &result[part()]);
            }
        }
    }
}

/// The result goes to `root`, or to all. The others' `into` is not touched.
pub async fn reduce(call: &Call, root: Option<usize>, items: Items<'_, dyn Combiner + '_>) -> Result<()> {
    let ((rank, size), mut slots, Items { own, into, combiner }) = (call.place(), Slots::new(call), items);
    let (len, unit, mut spare) = (own.unwrap_or(into).len(), combiner.unit(), Vec::new());
    let segment = size * piece_bytes(call).next_multiple_of(unit);
    for part in (0..len).step_by(segment).map(|start| start..len.min(start + segment)) {
        let counts = Counts::even(part.len() / unit, size, unit);
        let (mine, pieces) = counts.pieces(call, &own.unwrap_or(into)[part.clone()]);
        slots.fill(call, pieces, mine.len()).await?;
        let echo = call.others().next().filter(|&next| root != Some(rank) && slots.0[next].is_shared());
        let (own, share, places) = if root.is_none_or(|root| root == rank) {
            let (share, places) = counts.places(call, &mut into[part.clone()]);
            (own.map(|own| counts.pieces(call, &own[part]).0), share, Some(places))
        } else {
            spare.resize(mine.len(), 0);
            (Some(mine), &mut spare[..], None)
        };
        slots.evaluate(call, Items { own, into: share, combiner }, echo);
        let block = echo.map(|echo| std::mem::replace(&mut slots.0[echo], Vec::new().into()));
        let result = Parcel::new(share, block.and_then(|block| block.into_block().ok()));
        slots.free_blocks();
        match (root, places) {
            (None, Some(places)) if result.is_block() => {
                direct::spread(call, result, places.collect()).await?
            }
            (None, Some(places)) => super::gather::direct(call, share, places).await?,
            (_, Some(places)) => direct::exchange(call, std::iter::empty(), places).await?,
            (root, None) => call.send_parcel(root.unwrap_or(rank), result).await?,
        }
    }
    Ok(())
}

/// Leaves the result for this rank's `share` there. `longest` is the longest rank's.
pub async fn scatter(
    call: &Call,
    pieces: Others<'_, &[u8]>,
    longest: usize,
    share: Items<'_, dyn Combiner + '_>,
) -> Result<()> {
    let (mut slots, Items { own, into, combiner }) = (Slots::new(call), share);
    let step = piece_bytes(call).next_multiple_of(combiner.unit());
    for start in (0..longest.max(1)).step_by(step) {
        let part = move |len: usize| len.min(start)..len.min(start + step);
        let mine = part(into.len());
        slots
            .fill(call, pieces.clone().map(|(to, piece)| (to, &piece[part(piece.len())])), mine.len())
            .await?;
        slots.evaluate(
            call,
            Items { own: own.map(|own| &own[mine.clone()]), into: &mut into[mine], combiner },
            None,
        );
    }
    Ok(())
}
