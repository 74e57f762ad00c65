//! The `Serializer`.

use super::{Encoding, Flaw, packed};
use crate::raw::append;
use rmp::Marker;
use rmp::encode as wire;
use serde::Serialize;
use serde::ser::{self, Serializer};
use std::io::{IoSlice, Write};

/// From here on a copy costs more than a call to the spill.
const SHORTEST_SPILLED: usize = 4 << 10;

type Done = Result<(), Flaw>;

/// The bytes so far: the newest are the `tail`, and those before have been spilled.
#[derive(Default)]
pub(super) struct Output<'a> {
    pub tail: Encoding,
    /// With the length at which the tail goes there too.
    spill: Option<(&'a mut dyn Write, usize)>,
}

impl<'a> Output<'a> {
    #[inline]
    pub fn spilling(into: &'a mut dyn Write, longest_tail: usize) -> Self {
        Self { tail: Encoding::new(), spill: Some((into, longest_tail)) }
    }

    #[inline]
    pub fn add<T: Serialize + ?Sized>(&mut self, value: &T) -> Done {
        if self.spill.as_ref().is_some_and(|&(_, longest)| self.tail.len() >= longest) {
            self.spill(&[])?;
        }
        value.serialize(Encoder { output: self, somes: 0 })
    }

    /// Passes on the tail and then `bytes`.
    pub fn spill(&mut self, bytes: &[u8]) -> Done {
        let Some((into, _)) = &mut self.spill else { unreachable!("there is a spill") };
        let pieces = [&self.tail[..], bytes];
        let written = into.write_vectored(&pieces.map(IoSlice::new)).map_err(Flaw::new)?;
        into.write_all(self.tail.get(written..).unwrap_or_default()).map_err(Flaw::new)?;
        into.write_all(&bytes[written.saturating_sub(self.tail.len())..]).map_err(Flaw::new)?;
        self.tail.clear();
        Ok(())
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> Done {
        if bytes.len() >= SHORTEST_SPILLED && self.spill.is_some() {
            return self.spill(bytes);
        }
        append(&mut self.tail, bytes, bytes.len());
        Ok(())
    }

    /// `rmp` writes a marker and its number apart, and a growing vector would be checked for each.
    #[inline(always)]
    fn head<T, E>(&mut self, write: impl FnOnce(&mut &mut [u8]) -> Result<T, E>) {
        let mut bytes = [0; 9];
        let mut rest = &mut bytes[..];
        assert!(write(&mut rest).is_ok(), "a head has at most nine bytes");
        let len = 9 - rest.len();
        append(&mut self.tail, &bytes, len);
    }

    #[inline]
    fn open(&mut self, shape: Shape, len: usize) -> Done {
        let len = length(len)?;
        match shape {
            Shape::Array => self.head(|into| wire::write_array_len(into, len)),
            Shape::Map => self.head(|into| wire::write_map_len(into, len)),
        }
        Ok(())
    }
}

#[inline]
fn length(len: usize) -> Result<u32, Flaw> {
    len.try_into().map_err(|_| Flaw::new(format_args!("a length of {len} is beyond {}", u32::MAX)))
}

#[derive(Clone, Copy)]
enum Shape {
    Array,
    Map,
}

struct Encoder<'a, 'b> {
    output: &'a mut Output<'b>,
    /// How many `Some`s are right around the value.
    somes: usize,
}

impl<'a, 'b> Encoder<'a, 'b> {
    #[inline]
    fn compound(self, shape: Shape, len: Option<usize>) -> Result<Compound<'a, 'b>, Flaw> {
        len.map_or(Ok(()), |len| self.output.open(shape, len))?;
        Ok(Compound {
            output: self.output,
            uncounted: len.is_none().then(|| Box::new((shape, 0, Output::default()))),
        })
    }

    #[inline]
    fn variant(self, name: &str) -> Result<Self, Flaw> {
        self.output.open(Shape::Map, 1)?;
        self.output.add(name)?;
        Ok(Self { somes: 0, ..self })
    }
}

macro_rules! scalars {
    ($($method:ident($kind:ty) $write:ident,)*) => {$(
        #[inline]
        fn $method(self, value: $kind) -> Done {
            self.output.head(|into| wire::$write(into, value.into()));
            Ok(())
        }
    )*};
}

impl<'a, 'b> Serializer for Encoder<'a, 'b> {
    type Ok = ();
    type Error = Flaw;
    type SerializeSeq = Compound<'a, 'b>;
    type SerializeTuple = Compound<'a, 'b>;
    type SerializeTupleStruct = Compound<'a, 'b>;
    type SerializeTupleVariant = Compound<'a, 'b>;
    type SerializeMap = Compound<'a, 'b>;
    type SerializeStruct = Compound<'a, 'b>;
    type SerializeStructVariant = Compound<'a, 'b>;

    scalars! {
        serialize_bool(bool) write_bool, serialize_f32(f32) write_f32,
        serialize_i8(i8) write_sint, serialize_i16(i16) write_sint, serialize_i32(i32) write_sint,
        serialize_i64(i64) write_sint, serialize_u8(u8) write_uint, serialize_u16(u16) write_uint,
        serialize_u32(u32) write_uint, serialize_u64(u64) write_uint,
    }

    #[inline]
    fn serialize_f64(self, value: f64) -> Done {
        let mut bytes = [Marker::F64.to_u8(); 9];
        bytes[1..].copy_from_slice(&value.to_be_bytes());
        self.output.put(&bytes)
    }

    fn serialize_i128(self, value: i128) -> Done {
        self.serialize_bytes(&value.to_be_bytes())
    }

    fn serialize_u128(self, value: u128) -> Done {
        self.serialize_bytes(&value.to_be_bytes())
    }

    fn serialize_char(self, value: char) -> Done {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline(always)]
    fn serialize_str(self, text: &str) -> Done {
        match length(text.len())? {
            len @ ..32 => append(&mut self.output.tail, &[Marker::FixStr(len as u8).to_u8()], 1),
            len => self.output.head(|into| wire::write_str_len(into, len)),
        }
        self.output.put(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        let len = length(bytes.len())?;
        self.output.head(|into| wire::write_bin_len(into, len));
        self.output.put(bytes)
    }

    #[inline]
    fn serialize_none(self) -> Done {
        (0..self.somes).for_each(|_| self.output.tail.push(Marker::Reserved.to_u8()));
        self.output.tail.push(Marker::Null.to_u8());
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Done {
        value.serialize(Self { somes: self.somes + 1, ..self })
    }

    #[inline]
    fn serialize_unit(self) -> Done {
        self.serialize_none()
    }

    fn serialize_unit_struct(self, _: &'static str) -> Done {
        self.serialize_none()
    }

    #[inline]
    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Done {
        self.serialize_str(variant)
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Done {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> Done {
        value.serialize(self.variant(variant)?)
    }

    #[inline]
    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        if let Some((kind, memory)) = packed::memory_of(&items)
            && let Ok(len @ 1..) = u32::try_from(memory.len())
        {
            self.output.head(|into| wire::write_ext_meta(into, len, kind.0 as i8));
            return self.output.put(memory);
        }
        let mut items = items.into_iter();
        let (least, most) = items.size_hint();
        let mut array = self.compound(Shape::Array, most.filter(|&most| most == least))?;
        items.try_for_each(|item| array.add(1, &item))?;
        array.close()
    }

    #[inline]
    fn serialize_seq(self, len: Option<usize>) -> Result<Compound<'a, 'b>, Flaw> {
        self.compound(Shape::Array, len)
    }

    #[inline]
    fn serialize_tuple(self, len: usize) -> Result<Compound<'a, 'b>, Flaw> {
        self.serialize_seq(Some(len))
    }

    #[inline]
    fn serialize_tuple_struct(self, _: &'static str, len: usize) -> Result<Compound<'a, 'b>, Flaw> {
        self.serialize_tuple(len)
    }

    fn serialize_tuple_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Compound<'a, 'b>, Flaw> {
        self.variant(variant)?.serialize_tuple(len)
    }

    #[inline]
    fn serialize_map(self, len: Option<usize>) -> Result<Compound<'a, 'b>, Flaw> {
        self.compound(Shape::Map, len)
    }

    #[inline]
    fn serialize_struct(self, _: &'static str, len: usize) -> Result<Compound<'a, 'b>, Flaw> {
        self.serialize_map(Some(len))
    }

    fn serialize_struct_variant(
        self,
        _: &'static str,
        _: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Compound<'a, 'b>, Flaw> {
        self.variant(variant)?.serialize_map(Some(len))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// An array or a map that is being written.
struct Compound<'a, 'b> {
    output: &'a mut Output<'b>,
    /// The length comes first, so where serde does not know it the items are counted and kept apart.
    uncounted: Option<Box<(Shape, usize, Output<'b>)>>,
}

impl Compound<'_, '_> {
    #[inline(always)]
    fn add<T: Serialize + ?Sized>(&mut self, counts: usize, value: &T) -> Done {
        let output = match self.uncounted.as_deref_mut() {
            None => &mut *self.output,
            Some((_, count, items)) => {
                *count += counts;
                items
            }
        };
        output.add(value)
    }

    #[inline]
    fn close(self) -> Done {
        let Some(uncounted) = self.uncounted else { return Ok(()) };
        self.output.open(uncounted.0, uncounted.1)?;
        self.output.put(&uncounted.2.tail)
    }
}

/// Each method adds its key if it has one, and then its value, which counts as so many items.
macro_rules! compounds {
    ($($name:ident { $($method:ident($($key:ident)?) $counts:literal)* })*) => {$(
        impl ser::$name for Compound<'_, '_> {
            type Ok = ();
            type Error = Flaw;

            $(#[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($key: &'static str,)? value: &T) -> Done {
                $(Encoder { output: self.output, somes: 0 }.serialize_str($key)?;)?
                self.add($counts, value)
            })*

            #[inline]
            fn end(self) -> Done {
                self.close()
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() 1 }
    SerializeTuple { serialize_element() 1 }
    SerializeTupleStruct { serialize_field() 1 }
    SerializeTupleVariant { serialize_field() 1 }
    SerializeMap { serialize_key() 1 serialize_value() 0 }
    SerializeStruct { serialize_field(key) 1 }
    SerializeStructVariant { serialize_field(key) 1 }
}
