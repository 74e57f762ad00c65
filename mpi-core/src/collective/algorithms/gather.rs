//! All-gather: with all telling all in one round; by doubling what each rank has in ceil(log2 n) rounds
//! (Bruck and others, 1997), in which a rank sends the data once; or by gathering at rank 0 for a broadcast.

use super::{Call, direct};
use crate::Result;
use crate::collective::Counts;
use crate::collective::counts::Others;

#[inline]
pub async fn direct(call: &Call, mine: &[u8], mut places: Others<'_, &mut [u8]>) -> Result<()> {
    if !call.has_one_other() {
        return direct::spread(call, call.parcel(mine), places.collect()).await;
    }
    let (other, into) = places.next().unzip();
    call.swap(other, mine, other, into.unwrap_or_default()).await
}

/// This rank's bytes are in `all` as piece number `place`, and the next rank has the next piece.
pub async fn by_doubling(call: &Call, all: &mut [u8], counts: Counts<'_>, place: usize) -> Result<()> {
    let ((rank, size), before, mut step) = (call.place(), counts.before(place), 1);
    let items =
        |pieces: std::ops::Range<usize>| pieces.map(|at| counts.of((place + at) % size)).sum::<usize>();
    // So that what a rank has is always in one piece.
    all.rotate_left(before);
    while step < size {
        let ((known, rest), pieces) = (all.split_at_mut(items(0..step)), step.min(size - step));
        let (sent, into) = (&known[..items(0..pieces)], &mut rest[..items(step..step + pieces)]);
        let (to, from) = ((rank + size - step) % size, (rank + step) % size);
        call.swap(Some(to), sent, Some(from), into).await?;
        step *= 2;
    }
    all.rotate_right(before);
    Ok(())
}

/// This rank's bytes are in their place in `all`.
pub async fn to_rank_0(call: &Call, all: &mut [u8], counts: Counts<'_>) -> Result<()> {
    let (mine, places) = counts.places(call, all);
    match call.place().0 {
        0 => direct::exchange(call, std::iter::empty(), places).await,
        _ => call.send(0, mine).await,
    }
}
