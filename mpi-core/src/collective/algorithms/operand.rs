//! What reductions combine: a serde value or a slice, behind one trait, so that each algorithm is
//! written once.

use super::Call;
use crate::Result;
use crate::buffer::{bytes_of, bytes_of_mut};
use crate::codec::{Encoding, encode};
use crate::raw::vectorized;
use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Which operand of the operator the other rank's data is.
#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Left,
    Right,
}

pub trait Operand: Send {
    /// Its bytes as they are now.
    fn bytes(&mut self) -> Result<&[u8]>;

    /// Combines it with the bytes of another.
    fn absorb(&mut self, call: &Call, theirs: &[u8], side: Side) -> Result<()>;

    /// Becomes another.
    fn replace(&mut self, call: &Call, theirs: &[u8]) -> Result<()>;
}

pub struct Value<T, F> {
    /// `None` only while the operator runs.
    value: Option<T>,
    encoding: Encoding,
    operator: F,
}

impl<T, F> Value<T, F> {
    #[inline(always)]
    pub fn new(value: T, operator: F) -> Self {
        Self { value: Some(value), encoding: Encoding::new(), operator }
    }

    #[inline(always)]
    pub fn take(&mut self) -> T {
        self.value.take().expect("an operand has a value")
    }
}

impl<T: Serialize + DeserializeOwned + Send, F: Fn(T, T) -> T + Send> Operand for Value<T, F> {
    #[inline(always)]
    fn bytes(&mut self) -> Result<&[u8]> {
        self.encoding = encode(self.value.as_ref().expect("an operand has a value"))?;
        Ok(&self.encoding)
    }

    #[inline(always)]
    fn absorb(&mut self, call: &Call, theirs: &[u8], side: Side) -> Result<()> {
        let (theirs, ours) = (call.decode(theirs)?, self.take());
        self.value = Some(if side == Side::Left {
            (self.operator)(theirs, ours)
        } else {
            (self.operator)(ours, theirs)
        });
        Ok(())
    }

    #[inline(always)]
    fn replace(&mut self, call: &Call, theirs: &[u8]) -> Result<()> {
        self.value = Some(call.decode(theirs)?);
        Ok(())
    }
}

pub struct Items<'a, T, F>(pub &'a mut [T], pub F);

impl<T: Pod, F> Items<'_, T, F> {
    #[inline(always)]
    fn check(&self, call: &Call, theirs: &[u8]) -> Result<()> {
        call.require(theirs.len() == size_of_val(self.0), || "got a piece of another length".into())
    }
}

impl<T: Pod + Send, F: Fn(T, T) -> T + Send> Operand for Items<'_, T, F> {
    #[inline(always)]
    fn bytes(&mut self) -> Result<&[u8]> {
        Ok(bytes_of(self.0))
    }

    #[inline(always)]
    fn absorb(&mut self, call: &Call, theirs: &[u8], side: Side) -> Result<()> {
        self.check(call, theirs)?;
        combine(self.0, theirs, side, &self.1);
        Ok(())
    }

    #[inline(always)]
    fn replace(&mut self, call: &Call, theirs: &[u8]) -> Result<()> {
        self.check(call, theirs)?;
        crate::raw::copy(bytes_of_mut(self.0), theirs);
        Ok(())
    }
}

/// Item by item, on vector instructions. `theirs` need not be aligned.
#[inline]
pub fn combine<T: Pod>(ours: &mut [T], theirs: &[u8], side: Side, operator: &impl Fn(T, T) -> T) {
    vectorized(
        #[inline(always)]
        || {
            let pairs = ours
                .iter_mut()
                .zip(theirs.chunks_exact(size_of::<T>().max(1)).map(bytemuck::pod_read_unaligned));
            match side {
                Side::Left => pairs.for_each(|(ours, theirs)| *ours = operator(theirs, *ours)),
                Side::Right => pairs.for_each(|(ours, theirs)| *ours = operator(*ours, theirs)),
            }
        },
    );
}

/// Like [`combine`], with the results apart from both operands.
#[inline]
pub fn combine_into<T: Pod>(into: &mut [T], left: &[T], right: &[T], operator: &impl Fn(T, T) -> T) {
    vectorized(
        #[inline(always)]
        || into.iter_mut().zip(left.iter().zip(right)).for_each(|(into, (&a, &b))| *into = operator(a, b)),
    );
}
