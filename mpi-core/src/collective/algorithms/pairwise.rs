//! Large pieces, in n - 1 steps: in step k a rank sends to the rank k after it and receives from the rank k
//! before. So little is under way at a time, and nothing arrives that has to be copied aside.
//!
//! On one host they go in shared blocks, which are used again while they are in the cache. The rings of all
//! pairs would not fit there.

use super::{Boxed, Call, direct};
use crate::Result;
use crate::collective::Parcel;
use std::cmp::Reverse;

/// The last segment of a piece is shorter, so that a piece of another length shows.
const SEGMENT_BYTES: usize = 256 << 10;

type Pieces<'a> = Vec<(usize, &'a [u8])>;
type Places<'a> = Vec<(usize, &'a mut [u8])>;

/// Both ends of each piece have to call this.
pub fn in_blocks<'a>(call: &'a Call, pieces: Pieces<'a>, places: Places<'a>) -> Boxed<'a, ()> {
    let lengths =
        pieces.iter().map(|(_, piece)| piece.len()).chain(places.iter().map(|(_, into)| into.len()));
    if lengths.max() <= Some(direct::SMALL_BYTES) {
        return Box::pin(direct::exchange(call, pieces.into_iter(), places.into_iter()));
    }
    Box::pin(exchange(call, pieces, places, Some(SEGMENT_BYTES)))
}

/// The step in which this rank receives from `from`.
pub fn step_from(call: &Call, from: usize) -> usize {
    let (rank, size) = circle(call);
    if from <= rank { rank - from } else { rank + size - from }
}

/// Between two groups, both count as the larger does, and a rank also meets the one of its own number.
fn circle(call: &Call) -> (usize, usize) {
    let (rank, size) = call.place();
    (rank, size.max(call.on.own_size.unwrap_or(0)))
}

/// With no `segment`, each piece is one message and no block.
pub async fn exchange(
    call: &Call,
    mut pieces: Pieces<'_>,
    mut places: Places<'_>,
    segment: Option<usize>,
) -> Result<()> {
    let ((rank, size), step) = (circle(call), segment.unwrap_or(usize::MAX));
    pieces.sort_unstable_by_key(|(to, _)| Reverse((to + size - rank) % size));
    places.sort_unstable_by_key(|(from, _)| Reverse(step_from(call, *from)));
    for distance in 0..size {
        let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
        let mut piece = pieces.pop_if(|piece| piece.0 == to).map(|piece| piece.1);
        let mut place = places.pop_if(|place| place.0 == from).map(|place| place.1);
        while piece.is_some() || place.is_some() {
            let bytes = piece.as_mut().and_then(|rest| rest.split_off(..step)).or_else(|| piece.take());
            let into = place.as_mut().and_then(|rest| rest.split_off_mut(..step)).or_else(|| place.take());
            let parcel =
                bytes.map(|bytes| if segment.is_some() { call.parcel(bytes) } else { Parcel::from(bytes) });
            call.swap_parcel(parcel.map(|parcel| (to, parcel)), into.map(|into| (from, into))).await?;
        }
    }
    assert!(pieces.is_empty() && places.is_empty(), "every rank is at one distance");
    Ok(())
}
