//! What a value is decoded from.

use super::Flaw;
use std::borrow::Cow;
use std::io::{BufReader, Read};

pub(super) trait Source<'de> {
    fn left(&self) -> usize;

    fn fill(&mut self, into: &mut [u8]) -> Result<(), Flaw>;

    /// The next `len` bytes, if they are in memory. It fails if there are not so many, so that no length
    /// is believed before memory is spent on it.
    fn lend(&mut self, len: usize) -> Result<Option<&'de [u8]>, Flaw>;

    /// Passes over this string and returns true, if it is plain to see that it comes next.
    fn skip_name(&mut self, _name: &str) -> bool {
        false
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        let mut bytes = [0; N];
        self.fill(&mut bytes).map(|()| bytes)
    }

    #[inline]
    fn bytes(&mut self, len: usize) -> Result<Cow<'de, [u8]>, Flaw> {
        if let Some(bytes) = self.lend(len)? {
            return Ok(bytes.into());
        }
        let mut bytes = vec![0; len];
        self.fill(&mut bytes).map(|()| bytes.into())
    }
}

#[cold]
fn cut_short() -> Flaw {
    Flaw::new("it ends too soon")
}

impl<'de> Source<'de> for &'de [u8] {
    #[inline]
    fn left(&self) -> usize {
        self.len()
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn fill(&mut self, into: &mut [u8]) -> Result<(), Flaw> {
        self.split_off(..into.len()).map(|bytes| into.copy_from_slice(bytes)).ok_or_else(cut_short)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn lend(&mut self, len: usize) -> Result<Option<&'de [u8]>, Flaw> {
        self.split_off(..len).map(Some).ok_or_else(cut_short)
    }

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn skip_name(&mut self, name: &str) -> bool {
        let Some(([marker, text @ ..], rest)) = self.split_at_checked(1 + name.len()) else { return false };
        let is_next = name.len() < 32
            && *marker == rmp::Marker::FixStr(name.len() as u8).to_u8()
            && text.iter().zip(name.as_bytes()).all(|(one, other)| one == other);
        *self = if is_next { rest } else { self };
        is_next
    }
}

pub(super) struct Stream<'a> {
    reader: BufReader<&'a mut dyn Read>,
    left: usize,
}

impl<'a> Stream<'a> {
    pub fn new(from: &'a mut dyn Read, len: usize) -> Self {
        Self { reader: BufReader::new(from), left: len }
    }
}

impl<'de> Source<'de> for Stream<'_> {
    fn left(&self) -> usize {
        self.left
    }

    #[inline]
    fn fill(&mut self, into: &mut [u8]) -> Result<(), Flaw> {
        self.left = self.left.checked_sub(into.len()).ok_or_else(cut_short)?;
        self.reader.read_exact(into).map_err(Flaw::new)
    }

    fn lend(&mut self, len: usize) -> Result<Option<&'de [u8]>, Flaw> {
        if len <= self.left { Ok(None) } else { Err(cut_short()) }
    }
}
