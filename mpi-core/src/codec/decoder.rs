//! The `Deserializer`. A debug build inlines none of it, since its frames would not fit the stack 512 times.

use super::Flaw;
use super::packed::Kind;
use super::source::Source;
use rmp::Marker;
use serde::de::{self, DeserializeSeed, Deserializer, Unexpected, Visitor};
use std::borrow::Cow;

/// Deeper nesting is refused, before decoding it could overflow the stack.
const DEEPEST: u32 = 512;

/// The head of a value. What a length announces is still to be read.
#[derive(Clone, Copy)]
pub(super) enum Token {
    Nil,
    Some,
    Bool(bool),
    Unsigned(u64),
    Signed(i64),
    Single(f32),
    Double(f64),
    Text(usize),
    Bytes(usize),
    Array(usize),
    Packed(Kind, usize),
    Map(usize),
}

pub(super) struct Decoder<S> {
    source: S,
    /// One that has been read and not used.
    next: Option<Token>,
    depth: u32,
}

impl<'de, S: Source<'de>> Decoder<S> {
    #[inline]
    pub fn new(source: S) -> Self {
        Self { source, next: None, depth: 0 }
    }

    /// The commonest heads are read in line.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn token(&mut self) -> Result<Token, Flaw> {
        if let Some(token) = self.next.take() {
            return Ok(token);
        }
        let [first] = self.source.array()?;
        Ok(match first {
            ..0x80 => Token::Unsigned(first.into()),
            0x80..0x90 => Token::Map(usize::from(first - 0x80)),
            0x90..0xa0 => Token::Array(usize::from(first - 0x90)),
            0xa0..0xc0 => Token::Text(usize::from(first - 0xa0)),
            0xcb => Token::Double(f64::from_be_bytes(self.source.array()?)),
            _ => self.token_after(Marker::from_u8(first))?,
        })
    }

    /// For the heads that `token` leaves.
    fn token_after(&mut self, marker: Marker) -> Result<Token, Flaw> {
        macro_rules! read {
            ($number:ty) => {
                <$number>::from_be_bytes(self.source.array()?)
            };
        }
        let extension = match marker {
            Marker::FixExt1 => 1,
            Marker::FixExt2 => 2,
            Marker::FixExt4 => 4,
            Marker::FixExt8 => 8,
            Marker::FixExt16 => 16,
            Marker::Ext8 => read!(u8).into(),
            Marker::Ext16 => read!(u16).into(),
            Marker::Ext32 => read!(u32) as usize,
            _ => 0,
        };
        Ok(match marker {
            Marker::Null => Token::Nil,
            Marker::Reserved => Token::Some,
            Marker::True | Marker::False => Token::Bool(marker == Marker::True),
            Marker::U8 => Token::Unsigned(read!(u8).into()),
            Marker::U16 => Token::Unsigned(read!(u16).into()),
            Marker::U32 => Token::Unsigned(read!(u32).into()),
            Marker::U64 => Token::Unsigned(read!(u64)),
            Marker::FixNeg(number) => Token::Signed(number.into()),
            Marker::I8 => Token::Signed(read!(i8).into()),
            Marker::I16 => Token::Signed(read!(i16).into()),
            Marker::I32 => Token::Signed(read!(i32).into()),
            Marker::I64 => Token::Signed(read!(i64)),
            Marker::F32 => Token::Single(read!(f32)),
            Marker::Str8 => Token::Text(read!(u8).into()),
            Marker::Str16 => Token::Text(read!(u16).into()),
            Marker::Str32 => Token::Text(read!(u32) as usize),
            Marker::Bin8 => Token::Bytes(read!(u8).into()),
            Marker::Bin16 => Token::Bytes(read!(u16).into()),
            Marker::Bin32 => Token::Bytes(read!(u32) as usize),
            Marker::Array16 => Token::Array(read!(u16).into()),
            Marker::Array32 => Token::Array(read!(u32) as usize),
            Marker::Map16 => Token::Map(read!(u16).into()),
            Marker::Map32 => Token::Map(read!(u32) as usize),
            _ => {
                let kind = Kind(read!(u8));
                Token::Packed(kind, kind.count(extension).ok_or_else(|| Flaw::new("an unknown extension"))?)
            }
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Result<T, Flaw>) -> Result<T, Flaw> {
        self.depth += 1;
        if self.depth >= DEEPEST {
            return Err(Flaw::new(format_args!("it is nested {DEEPEST} deep")));
        }
        read(self).inspect(|_| self.depth -= 1)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn items<T>(
        &mut self,
        (len, packed): (usize, Option<Kind>),
        read: impl FnOnce(&mut Items<'_, S>) -> Result<T, Flaw>,
    ) -> Result<T, Flaw> {
        self.nested(|decoder| {
            let mut items = Items { decoder, left: len, packed, fields: &[] };
            let value = read(&mut items)?;
            match items.left {
                0 => Ok(value),
                left => Err(Flaw::new(format_args!("it has {len} items, and not {}", len - left))),
            }
        })
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn text<V: Visitor<'de>>(&mut self, len: usize, visitor: V) -> Result<V::Value, Flaw> {
        match self.source.bytes(len)? {
            Cow::Borrowed(bytes) => {
                visitor.visit_borrowed_str(simdutf8::compat::from_utf8(bytes).map_err(Flaw::new)?)
            }
            Cow::Owned(bytes) => visitor.visit_string(String::from_utf8(bytes).map_err(Flaw::new)?),
        }
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn scalar<V: Visitor<'de>>(&mut self, token: Token, visitor: V) -> Result<V::Value, Flaw> {
        match token {
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Signed(number) => visitor.visit_i64(number),
            Token::Single(number) => visitor.visit_f32(number),
            Token::Double(number) => visitor.visit_f64(number),
            Token::Bool(value) => visitor.visit_bool(value),
            _ => self.other(token, visitor),
        }
    }

    fn other<V: Visitor<'de>>(&mut self, token: Token, visitor: V) -> Result<V::Value, Flaw> {
        let items = match token {
            Token::Some => return self.nested(|decoder| visitor.visit_some(decoder)),
            Token::Text(len) => return self.text(len, visitor),
            Token::Bytes(len) => {
                return match self.source.bytes(len)? {
                    Cow::Borrowed(bytes) => visitor.visit_borrowed_bytes(bytes),
                    Cow::Owned(bytes) => visitor.visit_byte_buf(bytes),
                };
            }
            Token::Map(len) => return self.items((len, None), |items| visitor.visit_map(items)),
            Token::Array(len) => (len, None),
            Token::Packed(kind, len) => match kind.read_vec::<V>(len, &mut self.source) {
                Some(numbers) => return numbers,
                None => (len, Some(kind)),
            },
            _ => return visitor.visit_unit(),
        };
        self.items(items, |items| visitor.visit_seq(items))
    }

    /// Sixteen bytes hold a 128-bit number.
    fn wide<V: Visitor<'de>>(
        &mut self,
        visitor: V,
        visit: impl FnOnce(V, [u8; 16]) -> Result<V::Value, Flaw>,
    ) -> Result<V::Value, Flaw> {
        match self.token()? {
            Token::Bytes(16) => visit(visitor, self.source.array()?),
            token => self.scalar(token, visitor),
        }
    }
}

impl<'de, S: Source<'de>> Deserializer<'de> for &mut Decoder<S> {
    type Error = Flaw;

    #[inline]
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        let token = self.token()?;
        self.scalar(token, visitor)
    }

    serde::forward_to_deserialize_any! {
        bool u8 u16 u32 u64 i8 i16 i32 i64 f32 f64 char str string bytes byte_buf unit map ignored_any
    }

    fn deserialize_i128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.wide(visitor, |visitor, bytes| visitor.visit_i128(i128::from_be_bytes(bytes)))
    }

    fn deserialize_u128<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        self.wide(visitor, |visitor, bytes| visitor.visit_u128(u128::from_be_bytes(bytes)))
    }

    /// A field's name mostly is the next of `fields`, and then need not be checked for UTF-8.
    #[inline]
    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        match self.token()? {
            Token::Map(len) => self.items((len, None), |items| {
                items.fields = fields;
                visitor.visit_map(items)
            }),
            token => self.scalar(token, visitor),
        }
    }

    #[inline]
    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.token()? {
            Token::Text(len) => self.text(len, visitor),
            token => self.scalar(token, visitor),
        }
    }

    #[inline]
    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        // A type that is an option of itself would go deeper for ever without reading.
        let reads_nothing = self.next.is_some();
        match self.token()? {
            Token::Nil => return visitor.visit_none(),
            Token::Some => return self.nested(|decoder| visitor.visit_some(decoder)),
            token => self.next = Some(token),
        }
        if reads_nothing {
            self.nested(|decoder| visitor.visit_some(decoder))
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_unit_struct<V: Visitor<'de>>(self, _: &'static str, visitor: V) -> Result<V::Value, Flaw> {
        match self.token()? {
            Token::Array(0) => visitor.visit_unit(),
            token => self.scalar(token, visitor),
        }
    }

    #[inline]
    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        visitor.visit_newtype_struct(self)
    }

    #[inline]
    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Flaw> {
        match self.token()? {
            Token::Bytes(len) => self.other(Token::Packed(Kind::BYTES, len), visitor),
            token => self.scalar(token, visitor),
        }
    }

    #[inline]
    fn deserialize_tuple<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.deserialize_seq(visitor)
    }

    #[inline]
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.deserialize_seq(visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.next = Some(self.token()?);
        let has_contents = self.next.take_if(|token| matches!(token, Token::Map(1))).is_some();
        self.nested(|decoder| visitor.visit_enum(Variant { decoder, has_contents }))
    }

    fn is_human_readable(&self) -> bool {
        false
    }
}

/// Those of an array, or the pairs of a map.
struct Items<'a, S> {
    decoder: &'a mut Decoder<S>,
    left: usize,
    packed: Option<Kind>,
    /// The keys that are likely to come.
    fields: &'static [&'static str],
}

impl<'de, S: Source<'de>> de::SeqAccess<'de> for Items<'_, S> {
    type Error = Flaw;

    #[inline]
    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>, Flaw> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        if let Some(kind) = self.packed {
            self.decoder.next = Some(kind.read_one(&mut self.decoder.source)?);
        }
        seed.deserialize(&mut *self.decoder).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        // A visitor may allocate by it, and each item takes at least a byte.
        Some(self.left.min(self.decoder.source.left()))
    }
}

impl<'de, S: Source<'de>> de::MapAccess<'de> for Items<'_, S> {
    type Error = Flaw;

    #[inline]
    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, Flaw> {
        if let Some(&name) = self.fields.split_off_first()
            && self.left > 0
            && self.decoder.source.skip_name(name)
        {
            self.left -= 1;
            return seed.deserialize(de::value::BorrowedStrDeserializer::new(name)).map(Some);
        }
        de::SeqAccess::next_element_seed(self, seed)
    }

    #[inline]
    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Flaw> {
        seed.deserialize(&mut *self.decoder)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

/// A name, alone or as the key of a map that has the contents.
struct Variant<'a, S> {
    decoder: &'a mut Decoder<S>,
    has_contents: bool,
}

impl<'a, S> Variant<'a, S> {
    fn contents(self) -> Result<&'a mut Decoder<S>, Flaw> {
        let missing = || de::Error::invalid_type(Unexpected::UnitVariant, &"a variant with contents");
        self.has_contents.then_some(self.decoder).ok_or_else(missing)
    }
}

impl<'de, S: Source<'de>> de::EnumAccess<'de> for Variant<'_, S> {
    type Error = Flaw;
    type Variant = Self;

    fn variant_seed<V: DeserializeSeed<'de>>(self, seed: V) -> Result<(V::Value, Self), Flaw> {
        Ok((seed.deserialize(&mut *self.decoder)?, self))
    }
}

impl<'de, S: Source<'de>> de::VariantAccess<'de> for Variant<'_, S> {
    type Error = Flaw;

    fn unit_variant(self) -> Result<(), Flaw> {
        if self.has_contents { de::Deserialize::deserialize(self.decoder) } else { Ok(()) }
    }

    fn newtype_variant_seed<T: DeserializeSeed<'de>>(self, seed: T) -> Result<T::Value, Flaw> {
        seed.deserialize(self.contents()?)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value, Flaw> {
        self.contents()?.deserialize_seq(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Flaw> {
        self.contents()?.deserialize_struct("", fields, visitor)
    }
}
