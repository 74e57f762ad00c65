//! Sending and receiving `ndarray` views, and their halos.

use crate::buffer::zeroed_vec;
use crate::comm::cartesian::Field;
use crate::comm::futures::SendBuffer;
use crate::{CartComm, Endpoint, Result, Source, Status, Tag};
use bytemuck::Pod;
use ndarray::{ArrayViewMut, AsArray, Axis, Dimension};
use std::borrow::Cow;
use std::ops::Range;

fn fill<T: Pod, D: Dimension>(view: ArrayViewMut<'_, T, D>, packed: &[T]) {
    view.into_iter().zip(packed).for_each(|(place, item)| *place = *item);
}

/// # `ndarray` views
///
/// These take a view, or a reference to an array, of any dimension and strides. It travels as a slice
/// of its items in row-major order, so the two sides may differ in layout. The shape is not sent.
impl Endpoint {
    /// Sends the items of `array`. They are copied at the call.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn send_array<'a, T: Pod + Send, D: Dimension>(
        &self,
        to: usize,
        tag: u32,
        array: impl AsArray<'a, T, D>,
    ) -> SendBuffer<T> {
        let view = array.into();
        let items = view.as_slice().map_or_else(|| view.iter().copied().collect(), <[T]>::to_vec);
        self.send_buffer(to, tag, items.into())
    }

    /// Receives a slice into the first items of `array`. [`Status::count`] says how many came.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn recv_array_into<'a, T: Pod + Send, D: Dimension>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        array: impl Into<ArrayViewMut<'a, T, D>>,
    ) -> impl Future<Output = Result<Status>> {
        let (from, tag, mut view) = (from.into(), tag.into(), array.into());
        let source = std::panic::Location::caller();
        async move {
            if let Some(into) = view.as_slice_mut() {
                return self.recv_at(from, tag, into, source).await;
            }
            let mut packed = zeroed_vec(view.len())?;
            let status = self.recv_at(from, tag, &mut packed, source).await?;
            fill(view, &packed[..status.count::<T>()]);
            Ok(status)
        }
    }
}

impl<T: Pod, D: Dimension> Field<T> for ArrayViewMut<'_, T, D> {
    fn lengths(&self) -> Result<&[usize]> {
        Ok(self.shape())
    }

    fn pack(&self, dim: usize, layers: Range<usize>) -> Result<Cow<'_, [T]>> {
        Ok(self.slice_axis(Axis(dim), layers.into()).iter().copied().collect())
    }

    fn unpack(&mut self, dim: usize, layers: Range<usize>, packed: &[T]) {
        fill(self.slice_axis_mut(Axis(dim), layers.into()), packed);
    }
}

impl<const N: usize> CartComm<N> {
    /// [`exchange_halo`](Self::exchange_halo) on an `ndarray` view. Its first `N` axes are the grid's;
    /// any further ones, such as a cell's components, have no ghost cells.
    ///
    /// If it is dropped unfinished, the neighbours' go on waiting.
    #[track_caller]
    pub fn exchange_array_halo<'a, T: Pod + Send, D: Dimension>(
        &self,
        array: impl Into<ArrayViewMut<'a, T, D>>,
        width: usize,
    ) -> impl Future<Output = Result<()>> {
        self.exchange(array.into(), width, self.next_tag(), std::panic::Location::caller())
    }
}
