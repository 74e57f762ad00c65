//! Broadcast: down a binomial tree in ceil(log2 n) rounds; straight from the root, which copies the data
//! once where all can read a shared block; or by scattering shares that all then swap (van de Geijn),
//! in which no rank sends more than twice the data.

use super::{Call, direct, halving};
use crate::Result;
use crate::codec::Stored;
use crate::collective::{Algorithm, Counts, Parcel};

/// The root fills a block while the others read the last.
const BLOCK_BYTES: usize = 256 << 10;

/// Whom a rank hears from in the binomial tree, and whom it tells.
#[inline]
pub fn relatives(call: &Call, root: usize) -> (Option<usize>, impl Iterator<Item = usize> + Send) {
    let (rank, size) = call.place();
    let wrap = move |rank: usize| if rank < size { rank } else { rank - size };
    let place = wrap(rank + size - root);
    let parent = (place > 0).then(|| wrap(root + (place & (place - 1))));
    let levels = if place == 0 { size.next_power_of_two() } else { place }.trailing_zeros();
    let distances = (0..levels).rev().map(|level| 1 << level).filter(move |distance| place + distance < size);
    (parent, distances.map(move |distance| wrap(rank + distance)))
}

/// All ranks know the length.
pub async fn sized(call: &Call, root: usize, bytes: &mut [u8], algorithm: Algorithm) -> Result<()> {
    match algorithm {
        Algorithm::Shared => Box::pin(by_shares(call, root, bytes)).await,
        Algorithm::Halving => Box::pin(halving::broadcast(call, root, bytes)).await,
        Algorithm::Star | Algorithm::Direct => from_root(call, root, bytes).await,
        _ => down_the_tree(call, root, bytes).await,
    }
}

#[inline]
pub async fn down_the_tree(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    let (parent, children) = relatives(call, root);
    if let Some(parent) = parent {
        call.receive(parent, bytes).await?;
    }
    for child in children {
        call.send(child, bytes).await?;
    }
    Ok(())
}

async fn from_root(call: &Call, root: usize, mut rest: &mut [u8]) -> Result<()> {
    loop {
        let segment = rest.split_off_mut(..rest.len().min(BLOCK_BYTES)).unwrap_or_default();
        if call.place().0 == root {
            direct::spread(call, call.parcel(segment), Vec::new()).await?;
        } else {
            call.receive(root, segment).await?;
        }
        if rest.is_empty() {
            return Ok(());
        }
    }
}

async fn by_shares(call: &Call, root: usize, bytes: &mut [u8]) -> Result<()> {
    let (rank, size) = call.place();
    let counts = Counts::even(bytes.len(), size, 1);
    if rank == root {
        let (mine, pieces) = counts.pieces(call, bytes);
        direct::exchange(call, pieces, std::iter::empty()).await?;
        return direct::spread(call, mine.into(), Vec::new()).await;
    }
    let (mine, places) = counts.places(call, bytes);
    call.receive(root, mine).await?;
    let sends = Vec::from_iter(call.others().filter(|&to| to != root).map(|to| (to, &*mine)));
    direct::exchange(call, sends.into_iter(), places).await
}

/// Only the root knows the length.
pub async fn of_any_length(
    call: &Call,
    root: usize,
    mut bytes: Stored,
    algorithm: Algorithm,
) -> Result<Stored> {
    if matches!(algorithm, Algorithm::Star | Algorithm::Direct) {
        if call.place().0 != root {
            return call.receive_stored(root).await;
        }
        let parcel =
            bytes.share().map_or_else(|| call.parcel(&bytes), |block| Parcel::new(&bytes, Some(block)));
        direct::spread(call, parcel, Vec::new()).await?;
        return Ok(bytes);
    }
    let (parent, children) = relatives(call, root);
    if let Some(parent) = parent {
        bytes = call.receive_stored(parent).await?;
    }
    for child in children {
        call.send_parcel(child, Parcel::from(&bytes)).await?;
    }
    Ok(bytes)
}
