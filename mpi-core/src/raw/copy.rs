//! Copying a message's bytes.

use std::sync::atomic::{Ordering, compiler_fence};

const LINE: usize = 64;
const PREFETCH_BYTES: usize = 1024;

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
        LINE.. => copy_lines(into, from),
        _ => into.copy_from_slice(from),
    }
}

/// Copies front to back. glibc's `memcpy` runs backwards for some pairs of addresses, and then takes
/// twice as long over lines that another core holds.
#[inline(never)]
fn copy_lines(into: &mut [u8], from: &[u8]) {
    let long = from.len() >= 4 * PREFETCH_BYTES;
    #[cfg(target_arch = "x86_64")]
    if long && copy_as_string(into, from) {
        return;
    }
    super::vectorized(
        #[inline(always)]
        || {
            for (into, from) in into.as_chunks_mut::<LINE>().0.iter_mut().zip(from.as_chunks::<LINE>().0) {
                if long {
                    prefetch_for_writing(into.as_ptr().wrapping_add(PREFETCH_BYTES));
                }
                *into = *from;
                // Keeps the compiler from turning the loop into that `memcpy`.
                compiler_fence(Ordering::Release);
            }
            if !from.len().is_multiple_of(LINE)
                && let (Some(into), Some(from)) = (into.last_chunk_mut::<LINE>(), from.last_chunk::<LINE>())
            {
                *into = *from;
            }
        },
    );
}

/// `rep movsb` writes whole lines without fetching them, which halves the time between cores that share no
/// cache. It is slow on processors from before AVX-512, and on some where the write is just ahead of the
/// read within a page. Then this returns false.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn copy_as_string(into: &mut [u8], from: &[u8]) -> bool {
    let lead = into.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
    let is_fast = std::is_x86_feature_detected!("avx512f") && !(1..32).contains(&lead);
    if is_fast {
        // SAFETY: it copies no more bytes than both slices have, and Rust keeps the direction flag clear. Its
        // stores are ordered before later ones.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rdi") into.as_mut_ptr() => _,
                inout("rsi") from.as_ptr() => _,
                inout("rcx") into.len().min(from.len()) => _,
                options(nostack, preserves_flags),
            );
        }
    }
    is_fast
}

/// Copies with streaming stores, which write to memory without fetching or keeping the lines.
#[inline(never)]
pub fn copy_past_cache(into: &mut [u8], from: &[u8]) {
    // A panic further on would skip the fence.
    assert!(into.len() == from.len());
    #[cfg(target_arch = "x86_64")]
    if std::is_x86_feature_detected!("avx") {
        // SAFETY: the processor has AVX.
        return unsafe { stream_lines(into, from) };
    }
    copy(into, from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
fn stream_lines(into: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m256i, _mm_sfence, _mm256_stream_si256};
    let (before, aligned) = into.split_at_mut(from.len().min(into.as_ptr().addr().wrapping_neg() % LINE));
    let (start, rest) = from.split_at(before.len());
    let ((into, after), (from, end)) = (aligned.as_chunks_mut::<LINE>(), rest.as_chunks::<LINE>());
    before.copy_from_slice(start);
    for (into, from) in into.iter_mut().zip(from) {
        for (at, vector) in bytemuck::cast::<_, [__m256i; 2]>(*from).into_iter().enumerate() {
            // SAFETY: `into` is two aligned vectors, and the fence below comes before any other use of it.
            unsafe { _mm256_stream_si256(into.as_mut_ptr().cast::<__m256i>().add(at), vector) };
        }
    }
    after.copy_from_slice(end);
    _mm_sfence();
}

/// Asks for a cache line ahead of writing to it.
#[inline(always)]
pub fn prefetch_for_writing(_line: *const u8) {
    // SAFETY: a prefetch changes no state that a program can see, and no address makes it fault.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line, options(nostack, preserves_flags, readonly));
    }
}

#[cfg(test)]
mod tests {
    use std::panic::{AssertUnwindSafe, catch_unwind};

    #[test]
    fn every_length_and_alignment_is_copied_exactly() {
        let from: Vec<u8> = (1..=255).collect();
        for copy in [super::copy, super::copy_past_cache] {
            for (len, offset) in (0..200).flat_map(|len| (0..70).map(move |offset| (len, offset))) {
                let mut into = [0; 280];
                copy(&mut into[offset..][..len], &from[3..][..len]);
                assert_eq!(
                    into[..],
                    [&[0; 70][..offset], &from[3..][..len], &[0; 280][offset + len..]].concat()
                );
            }
        }
    }

    #[test]
    fn long_copies_are_exact_at_every_distance() {
        let from: Vec<u8> = (0..9000).map(|at| (at % 251) as u8).collect();
        for offset in 0..4096 {
            let (len, mut into) = (4000 + offset, vec![0; 13_000]);
            super::copy(&mut into[offset..][..len], &from[..len]);
            assert!(into == [&[0; 4096][..offset], &from[..len], &[0; 13_000][offset + len..]].concat());
        }
    }

    #[test]
    fn unequal_lengths_panic_before_any_byte_is_written() {
        for copy in [super::copy, super::copy_past_cache] {
            for len in [192, 255, 257, 320] {
                let mut into = vec![0; len];
                assert!(catch_unwind(AssertUnwindSafe(|| copy(&mut into, &[1; 256]))).is_err());
                assert_eq!(into, vec![0; len]);
            }
        }
    }
}
