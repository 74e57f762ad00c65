//! Collectives that combine values or items with an operator.

use super::algorithms::operand::Value;
use super::algorithms::scan;
use super::dispatch::{reduce, reduce_items, reduce_scatter, scan_items};
use super::selection::Job;
use super::{Call, Kind, run};
use crate::{Comm, Result};
use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// # Reductions
///
/// The operator is one of [`op`](crate::op), or any associative closure; it need not commute. Ranks
/// are combined in order by one fixed tree, so a result has the same bits on every rank, in every run
/// and on every transport. Slices are combined item by item.
impl Comm {
    /// Combines every rank's value, and gives all ranks the result.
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
        run!(call = Call::on_values::<T>(self, Kind::AllReduce, None) => {
            let mut value = Value::new(value, operator);
            reduce(call, None, &mut value, call.select(Job::Reduce, 0)).await.map(|()| value.take())
        })
    }

    /// Combines every rank's value, and gives the root the result.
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
            reduce(call, Some(root), &mut value, call.select(Job::Reduce, 0)).await?;
            Ok((call.place().0 == root).then(|| value.take()))
        })
    }

    /// Combines the values of the ranks up to and including this one.
    #[track_caller]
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
            Ok(scan::scan(call, &mut value, false).await?.then(|| value.take()))
        })
    }

    /// Combines every rank's `items` into every rank's `into`.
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
        run!(call = Call::on_slices::<T>(self, Kind::AllReduce, None, Some(items.len())) => {
            reduce_items(call, None, Some(items), into, operator).await
        })
    }

    /// Like [`all_reduce_into`](Self::all_reduce_into), on one slice.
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
        run!(call = Call::on_slices::<T>(self, Kind::AllReduce, None, Some(items.len())) => {
            reduce_items(call, None, None, items, operator).await
        })
    }

    /// Combines every rank's `items` into the root's `into`. The other ranks' `into` is not touched,
    /// and may be empty.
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
            let (is_root, mut spare) = (call.place().0 == root, Vec::new());
            let (items, into) = if is_root { (Some(items), into) } else { (None, { spare.extend(items); &mut spare[..] }) };
            reduce_items(call, Some(root), items, into, operator).await
        })
    }

    /// Combines every rank's `items`, and gives rank `r` the next `counts[r]` of the results.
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
        run!(call = Call::on_slices::<T>(self, Kind::ReduceScatter, None, Some(items.len())) => {
            reduce_scatter(call, items, counts, into, operator).await
        })
    }

    /// Combines the `items` of the ranks up to and including this one.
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
            call.keep_own(into, items)?;
            scan_items(call, into, operator, true).await
        })
    }

    /// Combines the `items` of the ranks before this one. Rank 0's `into` is not touched.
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
            if call.place().0 == 0 {
                return scan_items(call, &mut items.to_vec(), operator, false).await;
            }
            call.keep_own(into, items)?;
            scan_items(call, into, operator, false).await
        })
    }
}
