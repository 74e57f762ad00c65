//! The type that a message was sent as, and which receives may take it.

use std::any::type_name;
use std::fmt;

/// Set in the id of a serde value, and clear in that of a slice.
const VALUE_BIT: u32 = 1;
/// In the id of a slice, these hold the size of its items modulo 127.
const SIZE_BITS: u32 = 0xfe;
const NUMBERS: [&str; 14] =
    ["u8", "u16", "u32", "u64", "u128", "usize", "i8", "i16", "i32", "i64", "i128", "isize", "f32", "f64"];

/// A type of this program. Messages carry only the id; its name crosses each link once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Datatype {
    pub id: u32,
    pub name: &'static str,
}

impl Datatype {
    #[inline(always)]
    pub fn slice_of<T>() -> Self {
        let name = type_name::<T>();
        let size = ((size_of::<T>() % 127) as u32) << 1;
        Self { id: digest(name, size_of::<T>()) & !(VALUE_BIT | SIZE_BITS) | size, name }
    }

    #[inline(always)]
    pub fn value<T: ?Sized>() -> Self {
        let name = type_name::<T>();
        Self { id: digest(name, 0) | VALUE_BIT, name }
    }

    pub fn named(self) -> Named<'static> {
        Named { id: self.id, name: self.name }
    }
}

/// Written so that the compiler folds it to a constant.
#[inline(always)]
fn digest(name: &str, size: usize) -> u32 {
    let mix = |state: u64, word: u64| (state.rotate_left(29) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let (words, rest) = name.as_bytes().as_chunks::<8>();
    let state = words.iter().fold(size as u64, |state, word| mix(state, u64::from_le_bytes(*word)));
    let last = rest.iter().fold(1, |word, &byte| word << 8 | u64::from(byte));
    (mix(mix(state, last), 0) >> 32) as u32
}

/// A type of this program or of a peer's.
#[derive(Clone, Copy)]
pub(crate) struct Named<'a> {
    pub id: u32,
    pub name: &'a str,
}

impl Named<'_> {
    pub const UNKNOWN: &'static str = "?";

    pub fn is_unknown(self) -> bool {
        self.name == Self::UNKNOWN
    }

    fn is_value(self) -> bool {
        self.id & VALUE_BIT != 0
    }

    /// Whether it is certain that equally many items of these two slices have different lengths.
    pub fn differs_in_size(self, other: Self) -> bool {
        !self.is_value() && (self.id ^ other.id) & SIZE_BITS != 0
    }

    /// Whether a message sent as `self` may be received as `wanted`.
    ///
    /// Slices agree if their elements have the same name, module paths and array nesting aside, so
    /// that two programs can each define the type. Values are judged by decoding them, except that
    /// serde would convert one kind of number to another without a word.
    pub fn suits(self, wanted: Self, bytes: usize) -> bool {
        let (sent, asked) = (element(self.name), element(wanted.name));
        match (self.is_value(), wanted.is_value()) {
            (true, true) => sent == asked || !(NUMBERS.contains(&sent) && NUMBERS.contains(&asked)),
            (false, false) => bytes == 0 || without_paths(sent).eq(without_paths(asked)),
            _ => false,
        }
    }
}

impl fmt::Display for Named<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_value() { "a value of type `" } else { "a slice of `" })?;
        without_paths(self.name).try_for_each(|piece| f.write_str(piece))?;
        f.write_str("`")
    }
}

/// The type inside any references, arrays, slices, vectors, boxes and options.
fn element(mut name: &str) -> &str {
    const WRAPPERS: [&str; 3] = ["alloc::vec::Vec<", "alloc::boxed::Box<", "core::option::Option<"];
    loop {
        name = if let Some(inner) = name.strip_prefix("&mut ").or(name.strip_prefix('&')) {
            inner
        } else if let Some(inner) = name.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            inner
                .rsplit_once("; ")
                .filter(|(_, len)| len.parse::<usize>().is_ok())
                .map_or(inner, |(of, _)| of)
        } else if let Some(inner) = WRAPPERS.iter().find_map(|w| name.strip_prefix(w)?.strip_suffix('>')) {
            inner
        } else {
            return name;
        }
    }
}

/// The pieces of a type's name, without its module paths.
pub fn without_paths(name: &str) -> impl Iterator<Item = &str> {
    name.split_inclusive(|c: char| !(c.is_alphanumeric() || c == '_')).filter(|piece| !piece.ends_with(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suits(sent: Datatype, wanted: Datatype) -> bool {
        sent.named().suits(wanted.named(), 24)
    }

    #[test]
    fn slices_agree_by_element() {
        assert!(suits(Datatype::slice_of::<[f64; 3]>(), Datatype::slice_of::<f64>()));
        assert!(!suits(Datatype::slice_of::<i64>(), Datatype::slice_of::<f64>()));
        assert!(!suits(Datatype::slice_of::<u8>(), Datatype::value::<Vec<u8>>()));
        let theirs = Named { id: 2, name: "manager::model::Pair<manager::Id>" };
        assert!(theirs.suits(Named { id: 4, name: "worker::Pair<worker::Id>" }, 8));
    }

    #[test]
    fn values_keep_their_kind_of_number() {
        assert!(suits(Datatype::value::<&str>(), Datatype::value::<String>()));
        assert!(suits(Datatype::value::<[f64]>(), Datatype::value::<Vec<f64>>()));
        assert!(!suits(Datatype::value::<Vec<i32>>(), Datatype::value::<Vec<f64>>()));
        assert!(!suits(Datatype::value::<f64>(), Datatype::value::<f32>()));
    }

    #[test]
    fn names_print_without_paths() {
        assert_eq!(Datatype::value::<Vec<String>>().named().to_string(), "a value of type `Vec<String>`");
    }
}
