//! Arrays of numbers that travel as their memory, little-endian.

use super::Flaw;
use super::decoder::Token;
use super::source::Source;
use crate::buffer::{bytes_of_mut, zeroed_vec};
use crate::raw::{as_numbers, expect_filling, vec_as};
use bytemuck::Pod;
use serde::de::Visitor;
use std::any::type_name;

/// A kind of number, as the type of its extension: 16 (unsigned), 32 (signed) or 48 (float), plus its size.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Kind(pub u8);

const UNSIGNED: u8 = 16;
const SIGNED: u8 = 32;
const FLOAT: u8 = 48;

/// Runs `$body` for each type of number, with its kind.
macro_rules! for_each_number {
    (|$number:ident, $kind:ident| $body:expr) => {
        for_each_number!($number, $kind, $body, UNSIGNED: u8 u16 u32 u64 usize, SIGNED: i8 i16 i32 i64 isize, FLOAT: f32 f64)
    };
    ($number:ident, $kind:ident, $body:expr, $($class:ident: $($each:ty)*),*) => {
        if cfg!(target_endian = "little") {
            $($({
                type $number = $each;
                let $kind = Kind($class + size_of::<$each>() as u8);
                $body
            })*)*
        }
    };
}

/// The memory of `items`, if they are a borrowed `Vec` or slice of numbers.
#[cfg_attr(not(debug_assertions), inline(always))]
pub(super) fn memory_of<I>(items: &I) -> Option<(Kind, &[u8])> {
    for_each_number!(|Number, kind| if let Some(numbers) = as_numbers::<I, Number>(items) {
        return Some((kind, bytemuck::cast_slice(numbers)));
    });
    None
}

impl Kind {
    pub const BYTES: Self = Self(UNSIGNED + 1);

    fn size(self) -> usize {
        usize::from(self.0 % 16)
    }

    /// How many there are in so many bytes, if this is a kind at all.
    pub fn count(self, bytes: usize) -> Option<usize> {
        let is_kind =
            matches!((self.0 / 16 * 16, self.size()), (UNSIGNED | SIGNED, 1 | 2 | 4 | 8) | (FLOAT, 4 | 8));
        (is_kind && bytes.is_multiple_of(self.size())).then(|| bytes / self.size())
    }

    pub fn read_one<'de>(self, from: &mut impl Source<'de>) -> Result<Token, Flaw> {
        let mut word = [0; 8];
        from.fill(&mut word[..self.size()])?;
        let (word, spare_bits) = (u64::from_le_bytes(word), 64 - 8 * self.size());
        Ok(match (self.0 / 16 * 16, self.size()) {
            (UNSIGNED, _) => Token::Unsigned(word),
            (SIGNED, _) => Token::Signed((word << spare_bits) as i64 >> spare_bits),
            (_, 4) => Token::Single(f32::from_bits(word as u32)),
            _ => Token::Double(f64::from_bits(word)),
        })
    }

    /// Reads `count` numbers in one copy, if `V` is serde's own visitor for a `Vec` of them. Any other
    /// may do something with each.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn read_vec<'de, V: Visitor<'de>>(
        self,
        count: usize,
        from: &mut impl Source<'de>,
    ) -> Option<Result<V::Value, Flaw>> {
        for_each_number!(|Number, kind| if let Some(convert) = vec_as::<Number, V::Value>()
            && kind == self
            && type_name::<V>().starts_with("serde_core::de::impls::")
        {
            return Some(read_all(count, from).map(convert));
        });
        None
    }
}

fn read_all<'de, N: Pod>(count: usize, from: &mut impl Source<'de>) -> Result<Vec<N>, Flaw> {
    let Some(bytes) = from.lend(count * size_of::<N>())? else {
        let mut numbers = zeroed_vec(count).map_err(Flaw::new)?;
        return from.fill(bytes_of_mut(&mut numbers)).map(|()| numbers);
    };
    // This way nothing is zeroed first.
    let mut numbers = Vec::new();
    numbers.try_reserve_exact(count).map_err(Flaw::new)?;
    expect_filling(numbers.as_ptr(), count);
    numbers.extend(bytes.chunks_exact(size_of::<N>()).map(bytemuck::pod_read_unaligned::<N>));
    Ok(numbers)
}
