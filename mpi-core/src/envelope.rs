//! How a receive chooses its message, and what it learns about it.

/// The wildcard: any source, or any tag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Any;

/// The ranks that a receive accepts: made from a `usize` or from [`Any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source(pub(crate) Option<usize>);

/// The tags that a receive accepts: made from a `u32` or from [`Any`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag(pub(crate) Option<u32>);

/// A rank, or none at the edge of a domain: made from a `usize` or an `Option<usize>`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaybeRank(pub(crate) Option<usize>);

// One integer type each, so that a bare literal infers.
macro_rules! conversions {
    ($($from:ty => $to:ident, $value:pat => $inner:expr;)*) => {$(
        impl From<$from> for $to {
            #[inline]
            fn from($value: $from) -> Self {
                Self($inner)
            }
        }
    )*};
}

conversions! {
    usize => Source, rank => Some(rank);
    Any => Source, _ => None;
    u32 => Tag, tag => Some(tag);
    Any => Tag, _ => None;
    usize => MaybeRank, rank => Some(rank);
    Option<usize> => MaybeRank, rank => rank;
}

/// Who sent a message, with which tag, and how long it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub(crate) source: u32,
    pub(crate) tag: u32,
    pub(crate) bytes: usize,
}

impl Status {
    /// The sender's rank.
    #[inline]
    pub fn source(&self) -> usize {
        self.source as usize
    }

    /// The tag that the sender gave.
    #[inline]
    pub fn tag(&self) -> u32 {
        self.tag
    }

    /// How many whole `T`s the message holds. For a serde value, `count::<u8>()` is its encoded size.
    #[inline]
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}
