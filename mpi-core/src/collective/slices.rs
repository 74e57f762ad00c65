//! Collectives that move plain data.

use super::algorithms::{broadcast, direct};
use super::selection::Job;
use super::values::at_root;
use super::{Algorithm, Call, Kind, run};
use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::raw::copy;
use crate::{Comm, Result};
use bytemuck::Pod;

/// How many items each rank has.
#[derive(Clone, Copy)]
pub(super) enum Counts<'a> {
    Each(usize),
    Listed(&'a [usize]),
}

impl Counts<'_> {
    #[inline(always)]
    pub fn of(self, rank: usize) -> usize {
        match self {
            Self::Each(count) => count,
            Self::Listed(counts) => counts[rank],
        }
    }

    /// Fails unless they cover exactly `len` items.
    #[inline(always)]
    pub fn check(self, call: &Call, len: usize) -> Result<()> {
        let size = call.place().1;
        let total = match self {
            Self::Each(count) => count.checked_mul(size),
            Self::Listed(counts) => counts
                .iter()
                .try_fold(0usize, |sum, &count| sum.checked_add(count))
                .filter(|_| counts.len() == size),
        };
        call.require(total == Some(len), || match self {
            Self::Each(count) => format!("has a slice of {len} items, for {size} ranks of {count} each"),
            Self::Listed(counts) => {
                format!("has a slice of {len} items, for {size} ranks with the counts {counts:?}")
            }
        })
    }

    #[inline(always)]
    fn pieces<'a, T: Pod>(self, call: &Call, items: &'a [T]) -> Result<direct::PerRank<&'a [u8]>> {
        self.check(call, items.len())?;
        Ok(direct::split(bytes_of(items), (0..call.place().1).map(|rank| self.of(rank) * size_of::<T>())))
    }

    #[inline(always)]
    fn places<'a, T: Pod>(self, call: &Call, items: &'a mut [T]) -> Result<direct::PerRank<&'a mut [u8]>> {
        self.check(call, items.len())?;
        Ok(direct::split_mut(
            bytes_of_mut(items),
            (0..call.place().1).map(|rank| self.of(rank) * size_of::<T>()),
        ))
    }
}

#[inline(always)]
fn keep_own(call: &Call, into: &mut [u8], own: &[u8]) -> Result<()> {
    call.require(into.len() == own.len(), || {
        format!("has {} bytes for itself, and room for {}", own.len(), into.len())
    })?;
    copy(into, own);
    Ok(())
}

async fn gather<T: Pod + Send + Sync>(
    call: &Call,
    root: usize,
    items: &[T],
    into: &mut [T],
    counts: Counts<'_>,
) -> Result<()> {
    if call.place().0 != root {
        return call.send(root, bytes_of(items)).await;
    }
    let mut places = counts.places(call, into)?;
    keep_own(call, places[root], bytes_of(items))?;
    direct::exchange(call, |_| None, places.into_iter().enumerate()).await
}

async fn scatter<T: Pod + Send + Sync>(
    call: &Call,
    root: usize,
    items: &[T],
    counts: Counts<'_>,
    into: &mut [T],
) -> Result<()> {
    if call.place().0 != root {
        return call.receive(root, bytes_of_mut(into)).await;
    }
    let pieces = counts.pieces(call, items)?;
    direct::exchange(call, |to| Some(pieces[to]), []).await?;
    keep_own(call, bytes_of_mut(into), pieces[root])
}

/// With no `items`, this rank's are in their place already.
#[inline]
pub(super) async fn all_gather<T: Pod + Send + Sync>(
    call: &Call,
    items: Option<&[T]>,
    into: &mut [T],
    counts: Counts<'_>,
) -> Result<()> {
    let (rank, size) = call.place();
    let is_direct = call.select(Job::AllGather, size_of_val(into) / size) == Algorithm::Shared;
    let mut places = counts.places(call, into)?;
    let mine = std::mem::take(&mut places[rank]);
    items.map_or(Ok(()), |items| keep_own(call, mine, bytes_of(items)))?;
    let listens = is_direct || rank == 0;
    direct::exchange(
        call,
        |to| (is_direct || to == 0).then_some(&*mine),
        places.into_iter().enumerate().take(if listens { size } else { 0 }),
    )
    .await?;
    if is_direct { Ok(()) } else { Box::pin(broadcast::sized(call, 0, bytes_of_mut(into))).await }
}

pub(super) async fn all_gather_uneven<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
) -> Result<(Vec<T>, Vec<usize>)> {
    let mut counts = vec![0; call.place().1];
    all_gather(call, Some(&[items.len()]), &mut counts, Counts::Each(1)).await?;
    let mut all = zeroed_vec(counts.iter().sum())?;
    all_gather(call, Some(items), &mut all, Counts::Listed(&counts)).await?;
    Ok((all, counts))
}

#[inline]
async fn all_to_all<T: Pod + Send + Sync>(
    call: &Call,
    items: &[T],
    sent: Counts<'_>,
    into: &mut [T],
    received: Counts<'_>,
) -> Result<()> {
    let (rank, pieces, mut places) =
        (call.place().0, sent.pieces(call, items)?, received.places(call, into)?);
    let mine = std::mem::take(&mut places[rank]);
    direct::exchange(call, |to| Some(pieces[to]), places.into_iter().enumerate()).await?;
    keep_own(call, mine, pieces[rank])
}

/// # Collectives on slices
///
/// Pieces lie in rank order. `_into` forms have pieces of one length, `_counts_into` forms are given
/// the lengths, and `_vec` forms work them out and return them. A slice or a list of counts that only
/// the root uses may be empty on the other ranks.
impl Comm {
    /// Copies the root's `items` into every other rank's.
    #[inline]
    pub fn broadcast_into<'a, T: Pod + Send>(
        &self,
        root: usize,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::Broadcast, Some(root), Some(items.len())) => {
            broadcast::sized(call, root, bytes_of_mut(items)).await
        })
    }

    /// Collects every rank's `items` in the root's `into`.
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
    #[inline]
    pub fn all_gather_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllGather, None, Some(items.len())) => {
            all_gather(call, Some(items), into, Counts::Each(items.len())).await
        })
    }

    /// Like [`all_gather_into`](Self::all_gather_into), with this rank's piece in its place already.
    pub fn all_gather_in_place<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let count = items.len() / self.size();
        run!(call = Call::on_slices::<T>(self, Kind::AllGather, None, Some(count)) => all_gather(call, None, items, Counts::Each(count)).await)
    }

    /// Like [`all_gather_into`](Self::all_gather_into), with `counts[r]` items from rank `r`.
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
    pub fn all_gather_vec<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
    ) -> impl Future<Output = Result<Uneven<T>>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllGatherVec, None, None) => all_gather_uneven(call, items).await)
    }

    /// Sends each rank its piece of `items`, and fills `into` with the pieces for this rank.
    #[inline]
    pub fn all_to_all_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let count = items.len() / self.size();
        run!(call = Call::on_slices::<T>(self, Kind::AllToAll, None, Some(count)) => {
            all_to_all(call, items, Counts::Each(count), into, Counts::Each(count)).await
        })
    }

    /// Like [`all_to_all_into`](Self::all_to_all_into), on one slice. It makes a copy to send from.
    pub fn all_to_all_in_place<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let count = items.len() / self.size();
        run!(call = Call::on_slices::<T>(self, Kind::AllToAll, None, Some(count)) => {
            let sent = items.to_vec();
            all_to_all(call, &sent, Counts::Each(count), items, Counts::Each(count)).await
        })
    }

    /// Like [`all_to_all_into`](Self::all_to_all_into), with `sent[r]` items for rank `r` and
    /// `received[r]` from it.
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
    pub fn all_to_all_vec<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        counts: &'a [usize],
    ) -> impl Future<Output = Result<Uneven<T>>> + Send + use<'a, T> {
        run!(call = Call::on_slices::<T>(self, Kind::AllToAllVec, None, None) => {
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
