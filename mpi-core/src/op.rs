//! Operators for reductions. Any `Fn(T, T) -> T` that is associative will do; it need not commute.

use std::ops::{Add, Mul};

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
