//! Collectives on `ndarray` views.

use crate::buffer::bytes_of_mut;
use crate::collective::dispatch::broadcast;
use crate::collective::reducing::reduce_items;
use crate::collective::{Call, Kind, run};
use crate::{Comm, Result};
use bytemuck::Pod;
use ndarray::{ArrayViewMut, Dimension};

/// A view's items in row-major order: where they are, or in a copy.
struct Packed<'a, T, D>(ArrayViewMut<'a, T, D>, Vec<T>);

impl<'a, T: Pod, D: Dimension> Packed<'a, T, D> {
    fn of(view: ArrayViewMut<'a, T, D>) -> Self {
        let copy = if view.is_standard_layout() { Vec::new() } else { view.iter().copied().collect() };
        Self(view, copy)
    }

    fn items(&mut self) -> &mut [T] {
        self.0.as_slice_mut().unwrap_or(&mut self.1)
    }

    fn put_back(self) {
        self.0.into_iter().zip(self.1).for_each(|(place, item)| *place = item);
    }
}

/// # Collectives on `ndarray` views
///
/// Items are paired in row-major order, so ranks may differ in layout, or make the call on a slice.
impl Comm {
    /// [`broadcast_into`](Self::broadcast_into) on a view.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn broadcast_array<'a, T, D, A>(
        &self,
        root: usize,
        array: A,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, D, A>
    where
        T: Pod + Send,
        D: Dimension,
        A: Into<ArrayViewMut<'a, T, D>>,
    {
        let view = array.into();
        run!(call = Call::on_slices::<T>(self, Kind::Broadcast, Some(root), Some(view.len())) => {
            let mut packed = Packed::of(view);
            broadcast(call, root, bytes_of_mut(packed.items())).await.map(|()| packed.put_back())
        })
    }

    /// [`all_reduce_in_place`](Self::all_reduce_in_place) on a view.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_reduce_array<'a, T, D, A, F>(
        &self,
        array: A,
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, D, A, F>
    where
        T: Pod + Send + Sync,
        D: Dimension,
        A: Into<ArrayViewMut<'a, T, D>>,
        F: Fn(T, T) -> T + Send + Sync,
    {
        let view = array.into();
        run!(call = Call::on_slices::<T>(self, Kind::AllReduce, None, Some(view.len())) => {
            let mut packed = Packed::of(view);
            reduce_items(call, None, None, packed.items(), operator).await.map(|()| packed.put_back())
        })
    }
}
