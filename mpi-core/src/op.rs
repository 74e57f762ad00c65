//! Operators for reductions. Any `Fn(T, T) -> T` that is associative will do; it need not commute.

use std::ops::{Add, BitAnd, BitOr, BitXor, Mul};

/// `a + b`.
#[inline(always)]
pub fn sum<T: Add<Output = T>>(a: T, b: T) -> T {
    a + b
}

/// `a * b`.
#[inline(always)]
pub fn product<T: Mul<Output = T>>(a: T, b: T) -> T {
    a * b
}

/// The smaller number. A NaN wins over any number, so that it is not hidden.
#[inline(always)]
pub fn min<T: Scalar>(a: T, b: T) -> T {
    if b < a || b.is_nan() { b } else { a }
}

/// The larger number. A NaN wins over any number, so that it is not hidden.
#[inline(always)]
pub fn max<T: Scalar>(a: T, b: T) -> T {
    if b > a || b.is_nan() { b } else { a }
}

/// A single number. Vectors and tuples are left out, since their order is not item by item.
pub trait Scalar: PartialOrd + Copy {
    /// Whether it compares with nothing.
    #[inline(always)]
    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

macro_rules! scalars {
    ($($scalar:ty)*) => {$(impl Scalar for $scalar {})*};
}

scalars!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize f32 f64 bool char std::time::Duration);

/// `a & b`. On `bool`s it is the logical and.
#[inline(always)]
pub fn bit_and<T: BitAnd<Output = T>>(a: T, b: T) -> T {
    a & b
}

/// `a | b`. On `bool`s it is the logical or.
#[inline(always)]
pub fn bit_or<T: BitOr<Output = T>>(a: T, b: T) -> T {
    a | b
}

/// `a ^ b`. On `bool`s it is the logical exclusive or.
#[inline(always)]
pub fn bit_xor<T: BitXor<Output = T>>(a: T, b: T) -> T {
    a ^ b
}

/// One if neither is zero, and otherwise zero.
#[inline(always)]
pub fn logical_and<T: PartialEq + From<bool>>(a: T, b: T) -> T {
    (a != false.into() && b != false.into()).into()
}

/// One if either is not zero, and otherwise zero.
#[inline(always)]
pub fn logical_or<T: PartialEq + From<bool>>(a: T, b: T) -> T {
    (a != false.into() || b != false.into()).into()
}

/// One if just one is not zero, and otherwise zero.
#[inline(always)]
pub fn logical_xor<T: PartialEq + From<bool>>(a: T, b: T) -> T {
    ((a != false.into()) != (b != false.into())).into()
}

/// The pair with the smaller number, or with a NaN. Of equals, the lower rank's wins.
#[inline(always)]
pub fn min_with_location<P: Pair>(a: P, b: P) -> P {
    if b.number() < a.number() || b.number().is_nan() && !a.number().is_nan() { b } else { a }
}

/// The pair with the larger number, or with a NaN. Of equals, the lower rank's wins.
#[inline(always)]
pub fn max_with_location<P: Pair>(a: P, b: P) -> P {
    if b.number() > a.number() || b.number().is_nan() && !a.number().is_nan() { b } else { a }
}

/// A number with its location: a tuple among values, and a [`Located`] in slices.
pub trait Pair {
    /// The type of the number.
    type Number: Scalar;

    /// What pairs are compared by.
    fn number(&self) -> Self::Number;
}

impl<T: Scalar, L> Pair for (T, L) {
    type Number = T;

    #[inline(always)]
    fn number(&self) -> T {
        self.0
    }
}

/// A number with its location, such as a rank or an index. Unlike a tuple it has no padding, so it
/// is plain data whenever its parts are.
#[derive(Clone, Copy, Debug, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, packed)]
pub struct Located<T, L = usize> {
    value: T,
    location: L,
}

impl<T, L> Located<T, L> {
    /// Joins the two.
    #[inline(always)]
    pub const fn new(value: T, location: L) -> Self {
        Self { value, location }
    }

    /// The number.
    #[inline(always)]
    pub fn value(self) -> T {
        self.value
    }

    /// Where it is.
    #[inline(always)]
    pub fn location(self) -> L {
        self.location
    }
}

impl<T: Scalar, L> Pair for Located<T, L> {
    type Number = T;

    #[inline(always)]
    fn number(&self) -> T {
        self.value
    }
}
