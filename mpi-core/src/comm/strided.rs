//! Data that is not contiguous.

use super::Endpoint;
use super::futures::SendBuffer;
use crate::buffer::zeroed_vec;
use crate::{Error, ErrorKind, Result, Source, Status, Tag};
use bytemuck::Pod;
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
        if end.is_some_and(|end| end <= len) && (self.block <= self.stride || self.count <= 1) {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::InvalidArgument,
            format!("{self:?} overlaps itself, or overruns {len} items"),
        ))
    }

    pub(super) fn pack<T: Pod>(self, items: &[T]) -> Vec<T> {
        let mut packed = Vec::with_capacity(self.count * self.block);
        self.blocks().for_each(|block| packed.extend_from_slice(&items[block]));
        packed
    }

    pub(super) fn unpack<T: Pod>(self, packed: &[T], items: &mut [T]) {
        for (block, part) in self.blocks().zip(packed.chunks(self.block.max(1))) {
            items[block][..part.len()].copy_from_slice(part);
        }
    }
}

impl Endpoint {
    /// Sends the items that `layout` picks, as a slice. They are copied at the call.
    ///
    /// # Panics
    /// If `layout` reaches past the end of `items`.
    pub fn send_strided<T: Pod + Send>(
        &self,
        to: usize,
        tag: u32,
        items: &[T],
        layout: Strided,
    ) -> SendBuffer<T> {
        self.send_buffer(to, tag, layout.pack(items).into())
    }

    /// Receives a slice into the places that `layout` picks.
    pub async fn recv_strided<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: &mut [T],
        layout: Strided,
    ) -> Result<Status> {
        layout.check(into.len())?;
        let mut packed = zeroed_vec(layout.count * layout.block)?;
        let status = self.recv_into(from.into(), tag.into(), &mut packed).await?;
        layout.unpack(&packed[..status.count::<T>()], into);
        Ok(status)
    }
}
