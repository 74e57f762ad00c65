//! What the codec needs of vectors: to know one of numbers inside generic code, and to add bytes in line.

use crate::codec::Encoding;
use bytemuck::Pod;
use std::any::TypeId;
use std::mem::{ManuallyDrop, transmute_copy};

/// The numbers, if `I` is `&Vec<N>` or `&[N]`.
#[inline(always)]
pub(crate) fn as_numbers<I, N: Pod>(items: &I) -> Option<&[N]> {
    if typeid::of::<I>() == TypeId::of::<&[N]>() {
        // SAFETY: `I` is `&[N]` but for lifetimes, and those outlive the borrow of it.
        Some(unsafe { transmute_copy::<I, &[N]>(items) })
    } else if typeid::of::<I>() == TypeId::of::<&Vec<N>>() {
        // SAFETY: likewise.
        Some(unsafe { transmute_copy::<I, &Vec<N>>(items) })
    } else {
        None
    }
}

/// The identity, if `T` is `Vec<N>`.
#[inline(always)]
pub(crate) fn vec_as<N: Pod, T>() -> Option<fn(Vec<N>) -> T> {
    // SAFETY: `T` is `Vec<N>` but for lifetimes, and any bytes are an `N`, so it borrows nothing. The original
    // is not dropped.
    let convert = |numbers| unsafe { transmute_copy::<ManuallyDrop<Vec<N>>, T>(&ManuallyDrop::new(numbers)) };
    (typeid::of::<T>() == TypeId::of::<Vec<N>>()).then_some(convert)
}

/// Adds the first `len` of `bytes`. All are copied, which takes no call if their number is a constant.
#[inline(always)]
pub(crate) fn append(into: &mut Encoding, bytes: &[u8], len: usize) {
    assert!(len <= bytes.len());
    let end = into.len();
    if into.capacity() - end < bytes.len() {
        grow(into, bytes.len());
    }
    // SAFETY: there is room for `bytes`, which lie elsewhere since `into` is borrowed mutably.
    unsafe {
        into.as_mut_ptr().add(end).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        into.set_len(end + len);
    }
}

/// Few values that outgrow the inline bytes need a second allocation.
#[cold]
fn grow(bytes: &mut Encoding, more: usize) {
    bytes.reserve_exact((more + 256).max(bytes.len()));
    super::expect_growth(bytes.as_ptr(), bytes.capacity());
}
