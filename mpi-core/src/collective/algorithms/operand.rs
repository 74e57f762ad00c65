//! What reductions combine: a serde value or a slice, behind one trait, so that each algorithm is
//! written and compiled once.

use super::Call;
use crate::Result;
use crate::codec::{Encoding, encode};
use crate::raw::{copy, vectorized};
use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;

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

    /// Its bytes, and the place of its result, while that is unused. Another's bytes may be received there.
    #[inline(always)]
    fn vacancy(&mut self) -> Option<(&[u8], &mut [u8])> {
        None
    }

    /// Absorbs what has been received in its vacancy, or with no `side` becomes that.
    fn take_in_vacancy(&mut self, _side: Option<Side>) {}
}

/// Sends the operand to `to`, and absorbs that of `from`, or with no `side` becomes it.
#[inline(always)]
pub async fn meet(
    call: &Call,
    operand: &mut (impl Operand + ?Sized),
    to: Option<usize>,
    from: usize,
    side: Option<Side>,
) -> Result<()> {
    if let Some((own, vacancy)) = operand.vacancy() {
        return call.swap(to, own, Some(from), vacancy).await.map(|()| operand.take_in_vacancy(side));
    }
    let own = if to.is_some() { operand.bytes()? } else { &[] };
    let (theirs, _) = call.swap_any(to, own, Some(from)).await?;
    match side {
        Some(side) => operand.absorb(call, &theirs, side),
        None => operand.replace(call, &theirs),
    }
}

pub struct Value<T, F> {
    /// `None` only while the operator runs.
    value: Option<T>,
    /// Empty unless it is the value's.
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
        self.encoding.clear();
        self.value.take().expect("an operand has a value")
    }
}

impl<T: Serialize + DeserializeOwned + Send, F: Fn(T, T) -> T + Send> Operand for Value<T, F> {
    #[inline(always)]
    fn bytes(&mut self) -> Result<&[u8]> {
        if self.encoding.is_empty() {
            self.encoding = encode(self.value.as_ref().expect("an operand has a value"))?;
        }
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
        self.encoding.clear();
        self.value = Some(call.decode(theirs)?);
        Ok(())
    }
}

/// An operator on the bytes of slices, which need not be aligned.
pub trait Combiner: Sync {
    /// The bytes of an item, or 1 if it has none.
    fn unit(&self) -> usize;

    /// Leaves the results in `into`. This rank's operands are `own`, or with `None` what `into` holds.
    fn combine(&self, into: &mut [u8], own: Option<&[u8]>, theirs: &[u8], side: Side);
}

pub struct Itemwise<T, F>(F, PhantomData<fn(T)>);

impl<T, F> Itemwise<T, F> {
    #[inline(always)]
    pub fn new(operator: F) -> Self {
        Self(operator, PhantomData)
    }
}

impl<T: Pod, F: Fn(T, T) -> T + Sync> Combiner for Itemwise<T, F> {
    #[inline(always)]
    fn unit(&self) -> usize {
        size_of::<T>().max(1)
    }

    #[inline]
    fn combine(&self, into: &mut [u8], own: Option<&[u8]>, theirs: &[u8], side: Side) {
        vectorized(
            #[inline(always)]
            || {
                let of =
                    |left: &[u8], right: &[u8]| self.0(pod_read_unaligned(left), pod_read_unaligned(right));
                let put = |result: T, into: &mut [u8]| into.copy_from_slice(bytes_of(&result));
                let into = into.chunks_exact_mut(self.unit());
                match (own.map(|own| own.chunks_exact(self.unit())), theirs.chunks_exact(self.unit()), side) {
                    (None, theirs, Side::Left) => {
                        into.zip(theirs).for_each(|(into, left)| put(of(left, into), into))
                    }
                    (None, theirs, Side::Right) => {
                        into.zip(theirs).for_each(|(into, right)| put(of(into, right), into))
                    }
                    (Some(right), left, Side::Left) | (Some(left), right, Side::Right) => {
                        into.zip(left.zip(right))
                            .for_each(|(into, (left, right))| put(of(left, right), into));
                    }
                }
            },
        );
    }
}

/// Items that stay in the caller's slice until they are first combined.
pub struct Items<'a, C: ?Sized> {
    /// `None` once they are in `into`.
    pub own: Option<&'a [u8]>,
    /// It is as long as `own`, unless this rank only sends.
    pub into: &'a mut [u8],
    pub combiner: &'a C,
}

impl<C: ?Sized> Items<'_, C> {
    #[inline(always)]
    fn check(&self, call: &Call, theirs: &[u8]) -> Result<()> {
        call.check_piece(theirs.len(), self.into.len())
    }

    /// Makes sure that `into` has them.
    #[inline(always)]
    pub fn settle(self) {
        self.own.into_iter().for_each(|own| copy(self.into, own));
    }
}

impl<C: Combiner + ?Sized> Operand for Items<'_, C> {
    #[inline(always)]
    fn bytes(&mut self) -> Result<&[u8]> {
        Ok(self.own.unwrap_or(self.into))
    }

    #[inline(always)]
    fn absorb(&mut self, call: &Call, theirs: &[u8], side: Side) -> Result<()> {
        self.check(call, theirs).map(|()| self.combiner.combine(self.into, self.own.take(), theirs, side))
    }

    #[inline(always)]
    fn replace(&mut self, call: &Call, theirs: &[u8]) -> Result<()> {
        self.check(call, theirs)?;
        self.own = None;
        copy(self.into, theirs);
        Ok(())
    }

    #[inline(always)]
    fn vacancy(&mut self) -> Option<(&[u8], &mut [u8])> {
        Some((self.own?, self.into))
    }

    #[inline(always)]
    fn take_in_vacancy(&mut self, side: Option<Side>) {
        if let Some((own, side)) = self.own.take().zip(side) {
            self.combiner.combine(
                self.into,
                None,
                own,
                if side == Side::Left { Side::Right } else { Side::Left },
            );
        }
    }
}
