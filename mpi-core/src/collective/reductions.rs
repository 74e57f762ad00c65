//! Collectives that combine values or items with an operator.

use super::algorithms::operand::Value;

use super::reducing::{reduce, reduce_items, reduce_scatter, scan, scan_items};
use super::{Call, Kind, run};
use crate::{Comm, Result};
use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

#[inline(always)]
#[track_caller]
fn all_reduce_of<T>(comm: &Comm, items: &[T]) -> Call {
    let call = Call::on_slices::<T>(comm, Kind::AllReduce, None, Some(items.len()));
    call.booked_if(|call| size_of_val(items) <= call.longest_posted_term())
}

/// # Reductions
///
/// The operator is one of [`op`](crate::op), or any associative closure; it need not commute. Ranks
/// are combined in order by one fixed tree, so a result has the same bits on every rank, in every run
/// and on every transport. Slices are combined item by item.
impl Comm {
    /// Combines every rank's value, and gives all ranks the result.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
    pub fn all_reduce<T, F>(
        &self,
        value: T,
        operator: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::AllReduce, None).booked() => {
            let mut value = Value::new(value, operator);
            reduce(call, None, &mut value, 0).await.map(|()| value.take())
        })
    }

    /// Combines every rank's value, and gives the root the result.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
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
            reduce(call, Some(root), &mut value, 0).await?;
            Ok((call.place().0 == root).then(|| value.take()))
        })
    }

    /// Combines the values of the ranks up to and including this one.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scan<T, F>(&self, value: T, operator: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Scan, None) => {
            let mut value = Value::new(value, operator);
            scan(call, &mut value, 0, true).await.map(|()| value.take())
        })
    }

    /// Combines the values of the ranks before this one. Rank 0 gets `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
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
            scan(call, &mut value, 0, false).await.map(|()| (call.place().0 > 0).then(|| value.take()))
        })
    }

    /// Combines every rank's `items` into every rank's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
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
        run!(call = all_reduce_of(self, items) => {
            reduce_items(call, None, Some(items), into, operator).await
        })
    }

    /// Like [`all_reduce_into`](Self::all_reduce_into), on one slice.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
    pub fn all_reduce_in_place<'a, T, F>(
        &self,
        items: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        run!(call = all_reduce_of(self, items) => {
            reduce_items(call, None, None, items, operator).await
        })
    }

    /// Combines every rank's `items` into the root's `into`. The other ranks' `into` is not touched,
    /// and may be empty.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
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
            reduce_items(call, Some(root), Some(items), into, operator).await
        })
    }

    /// Combines every rank's `items`, and gives rank `r` the next `counts[r]` of the results.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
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
        let is_even = counts.windows(2).all(|two| two[0] == two[1]);
        let kind = if is_even { Kind::ReduceScatter } else { Kind::UnevenReduceScatter };
        let call = Call::on_slices::<T>(self, kind, None, Some(items.len()));
        let call = call.booked_if(|call| is_even && call.posts(size_of_val(items)));
        run!(call = call => reduce_scatter(call, items, counts, into, operator).await)
    }

    /// Combines the `items` of the ranks up to and including this one.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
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
            scan_items(call, items, into, operator, true).await
        })
    }

    /// Combines the `items` of the ranks before this one. Rank 0's `into` is not touched.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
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
            scan_items(call, items, into, operator, false).await
        })
    }
}
