//! Collectives that combine values or items with an operator.

use super::algorithms::operand::{Items, Operand, Value};
use super::algorithms::{broadcast, direct, doubling, scan, shares, tree};
use super::selection::Job;
use super::slices::Counts;
use super::{Algorithm, Call, Kind, run};
use crate::buffer::{bytes_of, bytes_of_mut};
use crate::codec::Encoding;
use crate::{Comm, Result};
use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Leaves the result in the operand of `root`, or of all ranks. `algorithm` is one for small data.
#[inline]
async fn reduce(
    call: &Call,
    root: Option<usize>,
    operand: &mut impl Operand,
    algorithm: Algorithm,
) -> Result<()> {
    if root.is_none() && algorithm != Algorithm::Star {
        doubling::all_reduce(call, operand).await
    } else {
        Box::pin(reduce_through_rank_0(call, root, operand, algorithm)).await
    }
}

async fn reduce_through_rank_0(
    call: &Call,
    root: Option<usize>,
    operand: &mut impl Operand,
    algorithm: Algorithm,
) -> Result<()> {
    tree::reduce(call, operand, algorithm).await?;
    match (call.place().0, root) {
        (0, None) => {
            broadcast::of_any_length(call, 0, Encoding::from_slice(operand.bytes()?)).await.map(drop)
        }
        (_, None) => operand.replace(call, &broadcast::of_any_length(call, 0, Encoding::new()).await?),
        (0, Some(root @ 1..)) => call.send(root, operand.bytes()?).await,
        (rank @ 1.., Some(root)) if rank == root => operand.replace(call, &call.receive_any(0).await?),
        _ => Ok(()),
    }
}

/// Reduces `items`, or with `None` what `into` holds.
#[inline]
async fn reduce_items<T, F>(
    call: &Call,
    root: Option<usize>,
    items: Option<&[T]>,
    into: &mut [T],
    operator: F,
) -> Result<()>
where
    T: Pod + Send + Sync,
    F: Fn(T, T) -> T + Send + Sync,
{
    let algorithm = call.select(Job::Reduce, size_of_val(into));
    if algorithm == Algorithm::Shared {
        items.map_or(Ok(()), |items| same_length(call, items, into))?;
        return Box::pin(shares::reduce(call, root, items, into, &operator)).await;
    }
    items.map_or(Ok(()), |items| start_from(call, items, into))?;
    reduce(call, root, &mut Items(into, operator), algorithm).await
}

#[inline(always)]
fn same_length<T>(call: &Call, items: &[T], into: &[T]) -> Result<()> {
    call.require(items.len() == into.len(), || {
        format!("has {} items, and room for {} results", items.len(), into.len())
    })
}

#[inline(always)]
fn start_from<T: Pod>(call: &Call, items: &[T], into: &mut [T]) -> Result<()> {
    same_length(call, items, into).map(|()| crate::raw::copy(bytes_of_mut(into), bytes_of(items)))
}

/// # Reductions
///
/// The operator is one of [`op`](crate::op), or any associative closure; it need not commute. Ranks
/// are combined in order by one fixed tree, so a result has the same bits on every rank, in every run
/// and on every transport. Slices are combined item by item.
impl Comm {
    /// Combines every rank's value, and gives all ranks the result.
    #[inline]
    pub fn all_reduce<T, F>(
        &self,
        value: T,
        operator: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::AllReduce, None) => {
            let mut value = Value::new(value, operator);
            reduce(call, None, &mut value, call.select(Job::Reduce, 0)).await.map(|()| value.take())
        })
    }

    /// Combines every rank's value, and gives the root the result.
    pub fn reduce<T, F>(
        &self,
        root: usize,
        value: T,
        operator: F,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Reduce, Some(root)) => {
            let mut value = Value::new(value, operator);
            reduce(call, Some(root), &mut value, call.select(Job::Reduce, 0)).await?;
            Ok((call.place().0 == root).then(|| value.take()))
        })
    }

    /// Combines the values of the ranks up to and including this one.
    pub fn scan<T, F>(&self, value: T, operator: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Scan, None) => {
            let mut value = Value::new(value, operator);
            scan::scan(call, &mut value, true).await.map(|_| value.take())
        })
    }

    /// Combines the values of the ranks before this one. Rank 0 gets `None`.
    pub fn exclusive_scan<T, F>(
        &self,
        value: T,
        operator: F,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::ExclusiveScan, None) => {
            let mut value = Value::new(value, operator);
            Ok(scan::scan(call, &mut value, false).await?.then(|| value.take()))
        })
    }

    /// Combines every rank's `items` into every rank's `into`.
    #[inline]
    pub fn all_reduce_into<'a, T, F>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = Call::on_slices::<T>(self, Kind::AllReduce, None, Some(items.len())) => {
            reduce_items(call, None, Some(items), into, operator).await
        })
    }

    /// Like [`all_reduce_into`](Self::all_reduce_into), on one slice.
    #[inline]
    pub fn all_reduce_in_place<'a, T, F>(
        &self,
        items: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = Call::on_slices::<T>(self, Kind::AllReduce, None, Some(items.len())) => {
            reduce_items(call, None, None, items, operator).await
        })
    }

    /// Combines every rank's `items` into the root's `into`. The other ranks' `into` is not touched,
    /// and may be empty.
    pub fn reduce_into<'a, T, F>(
        &self,
        root: usize,
        items: &'a [T],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = Call::on_slices::<T>(self, Kind::Reduce, Some(root), Some(items.len())) => {
            let (is_root, mut spare) = (call.place().0 == root, Vec::new());
            let (items, into) = if is_root { (Some(items), into) } else { (None, { spare.extend(items); &mut spare[..] }) };
            reduce_items(call, Some(root), items, into, operator).await
        })
    }

    /// Combines every rank's `items`, and gives rank `r` the next `counts[r]` of the results.
    pub fn reduce_scatter_into<'a, T, F>(
        &self,
        items: &'a [T],
        counts: &'a [usize],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = Call::on_slices::<T>(self, Kind::ReduceScatter, None, Some(items.len())) => {
            Counts::Listed(counts).check(call, items.len())?;
            let pieces = direct::split(items, counts.iter().copied());
            start_from(call, pieces[call.place().0], into)?;
            shares::reduce_scatter(call, |to| pieces[to], into, &mut Vec::new(), &operator).await
        })
    }

    /// Combines the `items` of the ranks up to and including this one.
    pub fn scan_into<'a, T, F>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = Call::on_slices::<T>(self, Kind::Scan, None, Some(items.len())) => {
            start_from(call, items, into)?;
            scan::scan(call, &mut Items(into, operator), true).await.map(drop)
        })
    }

    /// Combines the `items` of the ranks before this one. Rank 0's `into` is not touched.
    pub fn exclusive_scan_into<'a, T, F>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = Call::on_slices::<T>(self, Kind::ExclusiveScan, None, Some(items.len())) => {
            let mut prefix = items.to_vec();
            let has_prefix = scan::scan(call, &mut Items(&mut prefix, operator), false).await?;
            if has_prefix { start_from(call, &prefix, into) } else { Ok(()) }
        })
    }
}
