//! Where a receive puts its bytes.

use crate::buffer::{bytes_of_mut, zeroed_vec};
use crate::codec::{Encoding, Stored};
use crate::comm::Channel;
use crate::transport::Block;
use crate::{Buffer, Result};
use bytemuck::Pod;
use std::marker::PhantomData;

pub(crate) trait Sink {
    /// What the receive returns beside its receipt.
    type Filled;

    /// A message's length must be a multiple of this.
    const UNIT: usize;

    #[inline(always)]
    fn capacity(&self) -> usize {
        usize::MAX
    }

    /// The fewest bytes that it takes.
    #[inline(always)]
    fn least(&self) -> usize {
        0
    }

    /// Room for a message of `len` bytes: the same at every call.
    fn space(&mut self, on: &Channel, len: usize) -> Result<&mut [u8]>;

    /// The room that has been made so far.
    fn made_space(&mut self) -> &mut [u8];

    /// Keeps a shared block in place of a copy, or gives it back.
    fn adopt(&mut self, block: Box<dyn Block>) -> Option<Box<dyn Block>> {
        Some(block)
    }

    fn take(&mut self) -> Self::Filled;
}

const fn unit_of<T>() -> usize {
    if size_of::<T>() == 0 { 1 } else { size_of::<T>() }
}

pub(crate) struct SliceSink<'a, T>(&'a mut [u8], usize, PhantomData<fn(T)>);

impl<'a, T: Pod> SliceSink<'a, T> {
    #[inline(always)]
    pub fn new(items: &'a mut [T]) -> Self {
        Self(bytes_of_mut(items), 0, PhantomData)
    }

    /// One that has to be filled.
    #[inline(always)]
    pub fn exactly(items: &'a mut [T]) -> Self {
        let len = size_of_val(items);
        Self(bytes_of_mut(items), len, PhantomData)
    }
}

impl<T> Sink for SliceSink<'_, T> {
    type Filled = ();
    const UNIT: usize = unit_of::<T>();

    #[inline(always)]
    fn capacity(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    fn least(&self) -> usize {
        self.1
    }

    #[inline(always)]
    fn space(&mut self, _: &Channel, len: usize) -> Result<&mut [u8]> {
        Ok(&mut self.0[..len])
    }

    fn made_space(&mut self) -> &mut [u8] {
        self.0
    }

    #[inline(always)]
    fn take(&mut self) {}
}

pub(crate) struct VecSink<T>(Vec<T>);

impl<T> Default for VecSink<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Pod> Sink for VecSink<T> {
    type Filled = Vec<T>;
    const UNIT: usize = unit_of::<T>();

    #[inline]
    fn capacity(&self) -> usize {
        if size_of::<T>() == 0 { 0 } else { usize::MAX }
    }

    #[inline]
    fn space(&mut self, _: &Channel, len: usize) -> Result<&mut [u8]> {
        if self.0.is_empty() {
            self.0 = zeroed_vec(len / Self::UNIT)?;
        }
        Ok(self.made_space())
    }

    fn made_space(&mut self) -> &mut [u8] {
        bytes_of_mut(&mut self.0)
    }

    fn take(&mut self) -> Vec<T> {
        std::mem::take(&mut self.0)
    }
}

/// With the number of bytes that it has to be filled with, if there is one.
pub(crate) struct BufferSink<T>(Buffer<T>, Option<usize>);

impl<T> BufferSink<T> {
    pub fn exactly(len: usize) -> Self {
        Self(Vec::new().into(), Some(len * size_of::<T>()))
    }
}

impl<T> Default for BufferSink<T> {
    fn default() -> Self {
        Self(Vec::new().into(), None)
    }
}

impl<T: Pod> Sink for BufferSink<T> {
    type Filled = Buffer<T>;
    const UNIT: usize = unit_of::<T>();

    #[inline]
    fn capacity(&self) -> usize {
        self.1.unwrap_or(VecSink::<T>::default().capacity())
    }

    #[inline]
    fn least(&self) -> usize {
        self.1.unwrap_or(0)
    }

    #[inline]
    fn space(&mut self, on: &Channel, len: usize) -> Result<&mut [u8]> {
        if self.0.is_empty() {
            self.0 = Buffer::allocate(on.engine.heap.as_deref(), len / Self::UNIT)?;
        }
        Ok(self.made_space())
    }

    fn made_space(&mut self) -> &mut [u8] {
        bytes_of_mut(&mut self.0)
    }

    fn adopt(&mut self, block: Box<dyn Block>) -> Option<Box<dyn Block>> {
        Buffer::adopt(block).map(|buffer| self.0 = buffer).err()
    }

    fn take(&mut self) -> Buffer<T> {
        std::mem::take(self).0
    }
}

/// The encoding of a serde value, which is decoded outside the engine's lock.
#[derive(Default)]
pub(crate) struct ValueSink(Encoding);

impl Sink for ValueSink {
    type Filled = Encoding;
    const UNIT: usize = 1;

    #[inline]
    fn space(&mut self, _: &Channel, len: usize) -> Result<&mut [u8]> {
        if self.0.is_empty() {
            self.0 = if len <= Encoding::inline_size() {
                Encoding::inline_with_length([0; 64], len)
            } else {
                Encoding::from(zeroed_vec(len)?)
            };
        }
        Ok(&mut self.0)
    }

    fn made_space(&mut self) -> &mut [u8] {
        &mut self.0
    }

    #[inline]
    fn take(&mut self) -> Self::Filled {
        std::mem::take(&mut self.0)
    }
}

/// The same, or the block that it comes in.
#[derive(Default)]
pub(crate) struct StoredSink(ValueSink, Option<Box<dyn Block>>);

impl Sink for StoredSink {
    type Filled = Stored;
    const UNIT: usize = 1;

    #[inline]
    fn space(&mut self, on: &Channel, len: usize) -> Result<&mut [u8]> {
        self.0.space(on, len)
    }

    fn made_space(&mut self) -> &mut [u8] {
        self.1.as_mut().map_or(self.0.made_space(), |block| block.bytes_mut())
    }

    fn adopt(&mut self, block: Box<dyn Block>) -> Option<Box<dyn Block>> {
        self.1.replace(block)
    }

    #[inline]
    fn take(&mut self) -> Stored {
        self.1.take().map_or_else(|| Stored::Private(self.0.take()), Stored::Shared)
    }
}
