//! Collectives that move plain data.

#[cfg(feature = "ndarray")]
mod arrays;

use super::algorithms::bulletin;
use super::algorithms::relay::Flow;
use super::dispatch::{all_gather, all_gather_uneven, broadcast, exchange};
use super::values::at_root;
use super::{Call, Counts, Kind, run};
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::{Comm, Result};
use bytemuck::Pod;
use std::iter::{empty, once};

async fn gather<T: Pod + Send + Sync>(
    call: &Call,
    root: usize,
    items: &[T],
    into: &mut [T],
    counts: Counts<'_>,
) -> Result<()> {
    if call.place().0 != root {
        return exchange::<T>(call, Flow::ToRoot(root), counts, once((root, bytes_of(items))), empty()).await;
    }
    let (mine, places) = counts.check(call, into.len())?.places(call, into);
    call.keep_own(mine, items)?;
    exchange::<T>(call, Flow::ToRoot(root), counts, empty(), places).await
}

async fn scatter<T: Pod + Send + Sync>(
    call: &Call,
    root: usize,
    items: &[T],
    counts: Counts<'_>,
    into: &mut [T],
) -> Result<()> {
    if call.place().0 != root {
        return exchange::<T>(call, Flow::FromRoot(root), counts, empty(), once((root, bytes_of_mut(into))))
            .await;
    }
    let (mine, pieces) = counts.check(call, items.len())?.pieces(call, items);
    exchange::<T>(call, Flow::FromRoot(root), counts, pieces, empty()).await?;
    call.keep_own(into, mine)
}

#[inline]
async fn all_to_all<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
    sent: Counts<'_>,
    into: &mut [T],
    received: Counts<'_>,
) -> Result<()> {
    let (sent, received) = (sent.check(call, items.len())?, received.check(call, into.len())?);
    if let Some(round) = call.take_round()
        && bulletin::all_to_all(call, round, bytes_of(items), bytes_of_mut(into)).await?
    {
        return Ok(());
    }
    let ((own, pieces), (mine, places)) = (sent.pieces(call, items), received.places(call, into));
    exchange::<T>(call, Flow::AllToAll, sent, pieces, places).await?;
    call.keep_own(mine, own)
}

/// A call with `count` items in each piece, which goes on the board if `posted` items fit there.
#[inline(always)]
#[track_caller]
fn posting<T>(comm: &Comm, kind: Kind, count: usize, posted: usize) -> Call {
    Call::on_slices::<T>(comm, kind, None, Some(count)).booked_if(|call| call.posts(posted * size_of::<T>()))
}

/// # Collectives on slices
///
/// Pieces lie in rank order. `_into` forms have pieces of one length, `_counts_into` forms are given
/// the lengths, and `_vec` forms work them out and return them. A slice or a list of counts that only
/// the root uses may be empty on the other ranks.
impl Comm {
    /// Copies the root's `items` into every other rank's.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
    pub fn broadcast_into<'a, T: Pod + Send>(
        &self,
        root: usize,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::Broadcast, Some(root), Some(items.len())) => {
            broadcast(call, root, bytes_of_mut(items)).await
        })
    }

    /// Collects every rank's `items` in the root's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn gather_into<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::Gather, Some(root), Some(items.len())) => {
            gather(call, root, items, into, Counts::Each(items.len())).await
        })
    }

    /// Like [`gather_into`](Self::gather_into), with `counts[r]` items from rank `r`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn gather_counts_into<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        items: &'a [T],
        into: &'a mut [T],
        counts: &'a [usize],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::Gather, Some(root), None) => gather(call, root, items, into, Counts::Listed(counts)).await)
    }

    /// Gives the root every rank's items, and how many each had.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn gather_vec<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        items: &'a [T],
    ) -> impl Future<Output = Result<Option<Uneven<T>>>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::GatherVec, Some(root), None) => {
            let (rank, size) = call.place();
            let mut counts = vec![0; if rank == root { size } else { 0 }];
            gather(call, root, &[items.len()], &mut counts, Counts::Each(1)).await?;
            let mut all = zeroed_vec(counts.iter().sum())?;
            gather(call, root, items, &mut all, Counts::Listed(&counts)).await?;
            Ok((rank == root).then_some((all, counts)))
        })
    }

    /// Gives each rank its piece of the root's `items`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scatter_into<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::Scatter, Some(root), Some(into.len())) => {
            scatter(call, root, items, Counts::Each(into.len()), into).await
        })
    }

    /// Like [`scatter_into`](Self::scatter_into), with `counts[r]` items for rank `r`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scatter_counts_into<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        items: &'a [T],
        counts: &'a [usize],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::Scatter, Some(root), None) => scatter(call, root, items, Counts::Listed(counts), into).await)
    }

    /// Gives each rank its piece of the root's items, by the root's counts. The others pass `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scatter_vec<'a, T: Pod + Send + Sync>(
        &self,
        root: usize,
        pieces: Option<(&'a [T], &'a [usize])>,
    ) -> impl Future<Output = Result<Vec<T>>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::ScatterVec, Some(root), None) => {
            let ((items, counts), mut count) = (at_root(call, root, pieces)?.unwrap_or_default(), [0]);
            scatter(call, root, counts, Counts::Each(1), &mut count).await?;
            let mut mine = zeroed_vec(count[0])?;
            scatter(call, root, items, Counts::Listed(counts), &mut mine).await.map(|()| mine)
        })
    }

    /// Collects every rank's `items` in every rank's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
    pub fn all_gather_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = posting::<T>(self, Kind::AllGather, items.len(), items.len()) => {
            all_gather(call, Some(items), into, Counts::Each(items.len())).await
        })
    }

    /// Like [`all_gather_into`](Self::all_gather_into), with this rank's piece in its place already.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_gather_in_place<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let count = items.len() / self.size();
        run!(call = posting::<T>(self, Kind::AllGather, count, count) => all_gather(call, None, items, Counts::Each(count)).await)
    }

    /// Like [`all_gather_into`](Self::all_gather_into), with `counts[r]` items from rank `r`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_gather_counts_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
        counts: &'a [usize],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllGatherVec, None, Some(into.len())) => {
            all_gather(call, Some(items), into, Counts::Listed(counts)).await
        })
    }

    /// Gives every rank every rank's items, and how many each had.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_gather_vec<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
    ) -> impl Future<Output = Result<Uneven<T>>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllGatherVec, None, None).booked() => all_gather_uneven(call, items).await)
    }

    /// Sends each rank its piece of `items`, and fills `into` with the pieces for this rank.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
    pub fn all_to_all_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let count = items.len() / self.size();
        run!(call = posting::<T>(self, Kind::AllToAll, count, items.len()) => {
            all_to_all(call, items, Counts::Each(count), into, Counts::Each(count)).await
        })
    }

    /// Like [`all_to_all_into`](Self::all_to_all_into), on one slice. It makes a copy to send from.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_to_all_in_place<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let count = items.len() / self.size();
        run!(call = posting::<T>(self, Kind::AllToAll, count, items.len()) => {
            let sent = items.to_vec();
            all_to_all(call, &sent, Counts::Each(count), items, Counts::Each(count)).await
        })
    }

    /// Like [`all_to_all_into`](Self::all_to_all_into), with `sent[r]` items for rank `r` and
    /// `received[r]` from it.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_to_all_counts_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        sent: &'a [usize],
        into: &'a mut [T],
        received: &'a [usize],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllToAll, None, None) => {
            all_to_all(call, items, Counts::Listed(sent), into, Counts::Listed(received)).await
        })
    }

    /// Sends `counts[r]` items to each rank `r`. Returns the items for this rank, and how many each sent.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_to_all_vec<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        counts: &'a [usize],
    ) -> impl Future<Output = Result<Uneven<T>>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllToAllVec, None, None).booked() => {
            Counts::Listed(counts).check(call, items.len())?;
            let mut received = vec![0; counts.len()];
            all_to_all(call, counts, Counts::Each(1), &mut received, Counts::Each(1)).await?;
            let mut all = zeroed_vec(received.iter().sum())?;
            all_to_all(call, items, Counts::Listed(counts), &mut all, Counts::Listed(&received)).await?;
            Ok((all, received))
        })
    }
}

/// Items in rank order, and how many are from each rank.
type Uneven<T> = (Vec<T>, Vec<usize>);
