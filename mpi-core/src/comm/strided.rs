//! Data that is not contiguous.

#[cfg(feature = "ndarray")]
mod arrays;

use super::Endpoint;
use crate::buffer::zeroed_vec;
use crate::{Error, ErrorKind, Result, Source, Status, Tag};
use bytemuck::Pod;
use futures::future::{TryFutureExt, ready};
use std::ops::Range;

/// `count` blocks of `block` items, each `stride` items after the last, from the start of a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    /// The number of blocks.
    pub count: usize,
    /// The items in each.
    pub block: usize,
    /// The distance between their starts.
    pub stride: usize,
}

impl Strided {
    /// A column of a row-major matrix. Pass the matrix from that column's first item on.
    pub fn column(rows: usize, columns: usize) -> Self {
        Self { count: rows, block: 1, stride: columns }
    }

    pub(super) fn blocks(self) -> impl Iterator<Item = Range<usize>> {
        (0..self.count).map(move |at| at * self.stride..at * self.stride + self.block)
    }

    fn check(self, len: usize) -> Result<()> {
        let end = self
            .count
            .checked_sub(1)
            .map_or(Some(0), |last| last.checked_mul(self.stride)?.checked_add(self.block));
        if end.is_some_and(|end| end <= len) && self.count.checked_mul(self.block).is_some() {
            return Ok(());
        }
        Err(Error::new(ErrorKind::InvalidArgument, format!("{self:?} overruns {len} items")))
    }

    pub(super) fn pack<T: Pod>(self, items: &[T]) -> Result<Vec<T>> {
        self.check(items.len())?;
        let mut packed = zeroed_vec(self.count * self.block)?;
        // A column would cost a call for each item.
        if self.block == 1 {
            packed.iter_mut().enumerate().for_each(|(at, item)| *item = items[at * self.stride]);
            return Ok(packed);
        }
        for (part, block) in packed.chunks_mut(self.block.max(1)).zip(self.blocks()) {
            part.copy_from_slice(&items[block]);
        }
        Ok(packed)
    }

    pub(super) fn unpack<T: Pod>(self, packed: &[T], items: &mut [T]) {
        if self.block == 1 {
            return packed.iter().enumerate().for_each(|(at, item)| items[at * self.stride] = *item);
        }
        for (block, part) in self.blocks().zip(packed.chunks(self.block.max(1))) {
            items[block][..part.len()].copy_from_slice(part);
        }
    }
}

impl Endpoint {
    /// Sends the items that `layout` picks, as a slice. They are copied at the call.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn send_strided<T: Pod + Send>(
        &self,
        to: usize,
        tag: u32,
        items: &[T],
        layout: Strided,
    ) -> impl Future<Output = Result<()>> + Send + Unpin + use<T> {
        // In a closure the send would not know its caller.
        let sending = match layout.pack(items) {
            Ok(packed) => Ok(self.send_buffer(to, tag, packed.into())),
            Err(error) => Err(error),
        };
        ready(sending).try_flatten()
    }

    /// Receives a slice into the places that `layout` picks.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn recv_strided<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: &mut [T],
        layout: Strided,
    ) -> impl Future<Output = Result<Status>> + Send {
        let (from, tag, source) = (from.into(), tag.into(), std::panic::Location::caller());
        async move {
            layout.check(into.len())?;
            if layout.block > layout.stride && layout.count > 1 {
                return Err(Error::new(ErrorKind::InvalidArgument, format!("{layout:?} overlaps itself")));
            }
            let mut packed = zeroed_vec(layout.count * layout.block)?;
            let status = self.recv_at(from, tag, &mut packed, source).await?;
            layout.unpack(&packed[..status.count::<T>()], into);
            Ok(status)
        }
    }
}
