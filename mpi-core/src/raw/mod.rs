//! The crate's `unsafe`: a lock, shared words, vectors, hints to the kernel, and loops that use what the processor has.
#![allow(unsafe_code)]
#![doc(hidden)]

mod copy;
mod hints;
mod lock;
mod vectors;
mod words;

pub use copy::{copy, copy_past_cache, prefetch_for_writing};
pub(crate) use hints::{change_core, expect_filling, expect_growth, has_lost_core};
pub(crate) use lock::Lock;
pub(crate) use vectors::{append, as_numbers, vec_as};
pub(crate) use words::Words;

/// Runs `work` compiled for AVX2 where there is that, since users build for any x86-64. It has to be
/// an `#[inline(always)]` closure.
#[inline(always)]
pub(crate) fn vectorized(work: impl FnOnce()) {
    #[cfg(target_arch = "x86_64")]
    if std::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has AVX2.
        return unsafe { with_avx2(work) };
    }
    work();
}
