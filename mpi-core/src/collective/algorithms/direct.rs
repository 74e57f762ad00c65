//! Each piece goes straight to its rank: one round, and up to n - 1 messages each way. Gather, scatter
//! and all-to-all are this, even or not, but for small pieces on many ranks.

use super::{Boxed, Call, pairwise};
use crate::Result;
use crate::codec::Stored;
use crate::collective::Parcel;
use crate::engine::Payload;
use futures::future::{try_join, try_join_all};
use std::pin::Pin;
use std::task::{Context, Waker};

/// A message of this size comes whole, so all can be sent before any is received.
pub const SMALL_BYTES: usize = 16 << 10;

/// Sends that have been started, and did not finish at once.
pub struct Sending<S>(Vec<S>);

impl<S: Future<Output = Result<()>> + Send + Unpin> Sending<S> {
    #[inline]
    pub fn start(sends: impl Iterator<Item = S>) -> Result<Self> {
        let mut unfinished = Vec::new();
        for mut send in sends {
            if Pin::new(&mut send).poll(&mut Context::from_waker(Waker::noop()))?.is_pending() {
                unfinished.push(send);
            }
        }
        Ok(Self(unfinished))
    }

    /// Waits for them, and for `receives`.
    #[inline]
    pub async fn and<T: Send>(self, receives: impl Future<Output = Result<T>> + Send) -> Result<T> {
        if self.0.is_empty() {
            return receives.await;
        }
        Ok(Box::pin(try_join(try_join_all(self.0), receives)).await?.1)
    }
}

/// Sends `pieces` to the ranks beside them, and fills `places` from theirs.
#[inline]
pub async fn exchange<'a, 'b>(
    call: &Call,
    mut pieces: impl Iterator<Item = (usize, &'a [u8])> + Send,
    mut places: impl Iterator<Item = (usize, &'b mut [u8])> + Send,
) -> Result<()> {
    let is_single = |(_, most): (usize, Option<usize>)| most.is_some_and(|most| most <= 1);
    if !(call.has_one_other() || is_single(pieces.size_hint()) && is_single(places.size_hint())) {
        let parcels = pieces.map(|(to, bytes)| (to, bytes.into())).collect();
        return exchange_many(call, parcels, places.collect()).await;
    }
    let ((to, bytes), (from, into)) = (pieces.next().unzip(), places.next().unzip());
    call.swap(to, bytes.unwrap_or_default(), from, into.unwrap_or_default()).await
}

/// Sends every other rank the same, and fills `places`.
pub fn spread<'a>(call: &'a Call, parcel: Parcel<'a>, places: Vec<(usize, &'a mut [u8])>) -> Boxed<'a, ()> {
    exchange_many(call, call.others().zip(parcel.copies(call.others().count())).collect(), places)
}

pub fn exchange_many<'a>(
    call: &'a Call,
    parcels: Vec<(usize, Parcel<'a>)>,
    mut places: Vec<(usize, &'a mut [u8])>,
) -> Boxed<'a, ()> {
    Box::pin(async move {
        let in_blocks = parcels.first().is_some_and(|(_, parcel)| parcel.is_block());
        let send = |(to, parcel)| call.send_parcel(to, parcel);
        if in_blocks || places.iter().all(|(_, into)| into.len() <= SMALL_BYTES) {
            let sending = Sending::start(parcels.into_iter().map(send))?;
            // Other ranks may go pairwise, and then send to this one only once it has taken earlier steps.
            places.sort_unstable_by_key(|(from, _)| pairwise::step_from(call, *from));
            let receives = async {
                for (from, into) in places {
                    call.receive(from, into).await?;
                }
                Ok(())
            };
            return sending.and(receives).await;
        }
        let pieces = parcels.iter().map(|(to, parcel)| (*to, parcel.bytes())).collect();
        pairwise::exchange(call, pieces, places, None).await
    })
}

/// Like `exchange`, for pieces of any length. With `listens`, it returns every other rank's, in order.
pub async fn exchange_any<'a>(
    call: &Call,
    piece: impl Fn(usize) -> Option<&'a Stored> + Send + Sync,
    listens: bool,
) -> Result<Vec<Stored>> {
    let (rank, size) = call.place();
    let sending =
        Sending::start(call.others().filter_map(|to| Some(call.send_parcel(to, piece(to)?.into()))))?;
    let receives = async {
        let mut all = Vec::with_capacity(if listens { size } else { 0 });
        for from in (0..size).filter(|&from| listens && from != rank) {
            all.push(call.receive_stored(from).await?);
        }
        Ok(all)
    };
    sending.and(receives).await
}
