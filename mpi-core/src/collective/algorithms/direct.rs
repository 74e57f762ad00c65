//! Each piece goes straight to its rank: one round, and up to n - 1 messages each way. Gather, scatter
//! and all-to-all are this, even or not.

use super::Call;
use crate::Result;
use crate::codec::Encoding;
use futures::future::{try_join, try_join_all};
use smallvec::SmallVec;

/// A send of this size finishes without its receiver, so a loop does as well as a join.
const SMALL_BYTES: usize = 16 << 10;

pub type PerRank<T> = SmallVec<[T; 4]>;

/// Lengths that add up to `total` and differ by at most one.
pub fn even_shares(total: usize, shares: usize) -> impl Iterator<Item = usize> + Clone + Send {
    (0..shares).map(move |share| total / shares + usize::from(share < total % shares))
}

#[inline]
pub fn split<T>(mut items: &[T], lengths: impl Iterator<Item = usize>) -> PerRank<&[T]> {
    lengths.map(|len| items.split_off(..len).expect("the lengths were checked")).collect()
}

#[inline]
pub fn split_mut<T>(mut items: &mut [T], lengths: impl Iterator<Item = usize>) -> PerRank<&mut [T]> {
    lengths.map(|len| items.split_off_mut(..len).expect("the lengths were checked")).collect()
}

/// The other ranks, from the next on, so that all do not turn to the same one first.
#[inline]
fn others(call: &Call) -> impl Iterator<Item = usize> + Clone + Send + use<> {
    let (rank, size) = call.place();
    (rank + 1..size).chain(0..rank)
}

/// Sends each other rank its `piece`, and fills `places` from theirs. This rank's own are skipped.
#[inline]
pub async fn exchange<'a>(
    call: &Call,
    piece: impl Fn(usize) -> Option<&'a [u8]> + Send + Sync,
    places: impl IntoIterator<Item = (usize, &'a mut [u8]), IntoIter: Send> + Send,
) -> Result<()> {
    let (rank, size) = call.place();
    let mut places = places.into_iter().filter(move |&(from, _)| from != rank);
    let sends = others(call).filter_map(|to| Some((to, piece(to)?)));
    if size == 2 {
        let (send, place) = (piece(1 - rank), places.next());
        let from = place.as_ref().map(|_| 1 - rank);
        call.swap(
            send.map(|_| 1 - rank),
            send.unwrap_or_default(),
            from,
            place.map(|(_, into)| into).unwrap_or_default(),
        )
        .await
    } else if sends.clone().all(|(_, bytes)| bytes.len() <= SMALL_BYTES) {
        for (to, bytes) in sends {
            call.send(to, bytes).await?;
        }
        for (from, into) in places {
            call.receive(from, into).await?;
        }
        Ok(())
    } else {
        let sends: Vec<_> = sends.map(|(to, bytes)| call.send(to, bytes)).collect();
        let receives: Vec<_> = places.map(|(from, into)| call.receive(from, into)).collect();
        try_join(try_join_all(receives), try_join_all(sends)).await.map(drop)
    }
}

/// Like `exchange`, for pieces of any length. With `listens`, it returns every other rank's, in order.
pub async fn exchange_any<'a>(
    call: &Call,
    piece: impl Fn(usize) -> Option<&'a [u8]> + Send + Sync,
    listens: bool,
) -> Result<Vec<Encoding>> {
    let (rank, size) = call.place();
    let receives = async {
        let mut all = Vec::with_capacity(if listens { size } else { 0 });
        for from in (0..size).filter(|&from| listens && from != rank) {
            all.push(call.receive_any(from).await?);
        }
        Ok(all)
    };
    Ok(try_join(exchange(call, piece, []), receives).await?.1)
}
