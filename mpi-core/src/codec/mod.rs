//! Serde values as bytes: MessagePack with named fields, and two additions of our own.
//!
//! | Addition | Why |
//! |---|---|
//! | A `Vec` or slice of numbers is one extension value, which holds its memory | It is copied whole, and not item by item |
//! | The spare byte `0xc1` stands before a nil for each `Some` around it | `Some(None)` and `Some(())` are not `None` |

mod decoder;
mod encoder;
mod packed;
mod source;
mod stored;
#[cfg(test)]
mod tests;

pub(crate) use stored::Stored;

use crate::datatype::Datatype;
use crate::transport::Heap;
use crate::{Error, ErrorKind, Result};
use decoder::Decoder;
use encoder::Output;
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;
use std::{fmt, io};

/// A value's bytes. Most are short.
pub(crate) type Encoding = SmallVec<u8, 64>;

/// Why a value could not be encoded or decoded. It is one word, since every item returns a result.
#[derive(Debug)]
pub struct Flaw(Box<Cause>);

#[derive(Debug)]
struct Cause(String);

impl Flaw {
    #[cold]
    fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(Cause(cause.to_string())))
    }

    #[cold]
    fn in_encoding(self, datatype: Datatype) -> Error {
        Error::new(ErrorKind::Encode, format!("could not encode {}: {self}", datatype.named()))
    }
}

impl fmt::Display for Flaw {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.0.fmt(f)
    }
}

impl std::error::Error for Flaw {}

impl serde::ser::Error for Flaw {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

impl serde::de::Error for Flaw {
    fn custom<T: fmt::Display>(cause: T) -> Self {
        Self::new(cause)
    }
}

#[inline]
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Encoding> {
    let mut output = Output::default();
    output.add(value).map_err(|flaw| flaw.in_encoding(Datatype::value::<T>()))?;
    Ok(output.tail)
}

/// A value with long arrays goes straight into a block of `heap`, so that no link has to copy it.
#[inline]
pub(crate) fn encode_for_sharing<T: Serialize + ?Sized>(
    value: &T,
    heap: Option<&dyn Heap>,
) -> Result<Stored> {
    let mut head = stored::Growing::new(heap);
    let mut output = Output::spilling(&mut head, usize::MAX);
    output.add(value).map_err(|flaw| flaw.in_encoding(Datatype::value::<T>()))?;
    let tail = output.tail;
    Ok(head.ending_in(tail))
}

/// Writes `value` in pieces, without holding all of its bytes.
pub fn write<T: Serialize + ?Sized>(into: &mut dyn io::Write, value: &T) -> Result<(), Flaw> {
    let mut output = Output::spilling(into, 64 << 10);
    output.add(value).and_then(|()| output.spill(&[]))
}

#[inline]
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Flaw> {
    T::deserialize(&mut Decoder::new(bytes))
}

/// Reads a value from the next `len` bytes of `from`, and may read ahead.
pub fn read<T: DeserializeOwned>(from: &mut dyn io::Read, len: usize) -> Result<T, Flaw> {
    T::deserialize(&mut Decoder::new(source::Stream::new(from, len)))
}
