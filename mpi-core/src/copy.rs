//! Copying a message's bytes.
#![doc(hidden)]

use std::sync::atomic::{Ordering, compiler_fence};

const LINE: usize = 64;

/// Like `copy_from_slice`, but with no call for the few bytes that most messages have.
#[inline(always)]
pub fn copy(into: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(into: &mut [u8], from: &[u8]) {
        let tail = from.len() - N;
        into[..N].copy_from_slice(&from[..N]);
        into[tail..][..N].copy_from_slice(&from[tail..][..N]);
    }
    assert!(into.len() == from.len());
    match from.len() {
        0 => {}
        8..=16 => both_ends::<8>(into, from),
        4..8 => both_ends::<4>(into, from),
        ..LINE => into.copy_from_slice(from),
        _ => copy_lines(into, from),
    }
}

/// Copies front to back. glibc's `memcpy` runs backwards for some pairs of addresses, and then takes
/// twice as long over lines that another core holds.
#[inline(never)]
fn copy_lines(into: &mut [u8], from: &[u8]) {
    for (into, from) in into.as_chunks_mut::<LINE>().0.iter_mut().zip(from.as_chunks::<LINE>().0) {
        *into = *from;
        // Keeps the compiler from turning the loop into that `memcpy`.
        compiler_fence(Ordering::Release);
    }
    if !from.len().is_multiple_of(LINE)
        && let (Some(into), Some(from)) = (into.last_chunk_mut::<LINE>(), from.last_chunk::<LINE>())
    {
        *into = *from;
    }
}
