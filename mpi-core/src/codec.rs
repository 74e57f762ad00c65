//! Serde values as bytes: MessagePack, with fields named.

use crate::datatype::Datatype;
use crate::{Error, ErrorKind, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use smallvec::SmallVec;

/// Deeper nesting is refused, before decoding it could overflow the stack.
const DEEPEST: usize = 512;

/// A value's bytes. Most are short.
pub(crate) type Encoding = SmallVec<[u8; 64]>;

#[inline]
pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Encoding> {
    let mut bytes = Encoding::new();
    rmp_serde::encode::write_named(&mut bytes, value).map_err(|cause| {
        Error::new(ErrorKind::Encode, format!("could not encode {}: {cause}", Datatype::value::<T>().named()))
    })?;
    Ok(bytes)
}

#[inline]
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(bytes);
    decoder.set_max_depth(DEEPEST);
    T::deserialize(&mut decoder)
}
