//! Memory that can change hands without being copied.

use crate::transport::{Block, Heap};
use crate::{Error, ErrorKind, Result};
use bytemuck::Pod;
use bytes::Bytes;
use std::fmt;
use std::ops::{Deref, DerefMut};

/// Below this a copy is faster than handing a block over.
const SMALLEST_SHARED_BYTES: usize = 1024;
/// Up to this, `malloc` takes from a cache of the thread's that `calloc` passes by.
const LARGEST_FILLED_BYTES: usize = 1024;

/// A slice of `T` that is sent to a rank on the same host without a copy.
///
/// Get one from [`Endpoint::buffer`](crate::Endpoint::buffer) or
/// [`recv_buffer`](crate::Endpoint::recv_buffer). It stays valid after its sender has ended.
pub struct Buffer<T>(Storage<T>);

enum Storage<T> {
    Private(Vec<T>),
    Shared(Box<dyn Block>),
}

impl<T: Pod> Buffer<T> {
    pub(crate) fn allocate(heap: Option<&dyn Heap>, len: usize) -> Result<Self> {
        let shared = len
            .checked_mul(size_of::<T>())
            .filter(|&bytes| bytes >= SMALLEST_SHARED_BYTES)
            .and_then(|bytes| Self::adopt(heap?.allocate(bytes)?).ok());
        shared.map_or_else(|| zeroed_vec(len).map(Self::from), Ok)
    }

    /// Gives the block back if it cannot be viewed as `[T]`.
    pub(crate) fn adopt(block: Box<dyn Block>) -> Result<Self, Box<dyn Block>> {
        match bytemuck::try_cast_slice::<u8, T>(block.bytes()) {
            Ok(_) => Ok(Self(Storage::Shared(block))),
            Err(_) => Err(block),
        }
    }

    pub(crate) fn into_block(self) -> Result<Box<dyn Block>, Vec<T>> {
        match self.0 {
            Storage::Shared(block) => Ok(block),
            Storage::Private(items) => Err(items),
        }
    }

    /// Whether the contents are in shared memory. Small buffers are not, nor are those made when the
    /// shared heap is full or absent; they are copied when sent.
    pub fn is_shared(&self) -> bool {
        matches!(self.0, Storage::Shared(_))
    }
}

/// Fails if there is no memory for it.
#[inline]
pub fn zeroed_vec<T: Pod>(len: usize) -> Result<Vec<T>> {
    if len.saturating_mul(size_of::<T>().max(1)) <= LARGEST_FILLED_BYTES {
        // In sight of the zeros, the compiler would call `calloc` after all.
        let mut items = std::hint::black_box(Vec::with_capacity(len));
        items.extend((0..len).map(|_| T::zeroed()));
        return Ok(items);
    }
    let items = bytemuck::allocation::try_zeroed_vec(len);
    items.inspect(|items| crate::raw::expect_filling(items.as_ptr(), len)).map_err(|()| {
        Error::new(ErrorKind::OutOfMemory, format!("no memory for {len} items of {} bytes", size_of::<T>()))
    })
}

/// The bytes of a slice, also where its items have no size.
#[inline(always)]
pub(crate) fn bytes_of<T: Pod>(items: &[T]) -> &[u8] {
    if size_of::<T>() == 0 { &[] } else { bytemuck::cast_slice(items) }
}

#[inline(always)]
pub(crate) fn bytes_of_mut<T: Pod>(items: &mut [T]) -> &mut [u8] {
    if size_of::<T>() == 0 { &mut [] } else { bytemuck::cast_slice_mut(items) }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match &self.0 {
            Storage::Private(items) => items,
            Storage::Shared(block) => bytemuck::cast_slice(block.bytes()),
        }
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match &mut self.0 {
            Storage::Private(items) => items,
            Storage::Shared(block) => bytemuck::cast_slice_mut(block.bytes_mut()),
        }
    }
}

impl<T> Unpin for Buffer<T> {}

/// A private buffer, which is copied when sent.
impl<T> From<Vec<T>> for Buffer<T> {
    fn from(items: Vec<T>) -> Self {
        Self(Storage::Private(items))
    }
}

/// Takes the buffer over without a copy.
impl<T: Pod + Send> From<Buffer<T>> for Bytes {
    fn from(buffer: Buffer<T>) -> Self {
        struct Owner<T>(Buffer<T>);
        impl<T: Pod> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                bytes_of(&self.0)
            }
        }
        Bytes::from_owner(Owner(buffer))
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
