//! The engine's lock. Unlike std's it unlocks with a plain store, and its holder can see that
//! another thread wants it, so a waiting task may spin on a link without letting go.

use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Hint, spin_loop, yield_now};
#[cfg(mpi_loom)]
use loom::cell::UnsafeCell;
#[cfg(not(mpi_loom))]
use std::cell::UnsafeCell;
use std::time::Duration;

/// Most holds are over within this many spins.
const SPINS: u32 = 64;
/// After this many yields the holder is probably not running, and is waited for by sleeping.
const YIELDS: u32 = 256;
const NAP: Duration = Duration::from_micros(50);

pub(crate) struct Lock<T> {
    held: AtomicBool,
    contenders: Hint,
    /// Touched only by the thread that changed `held` to true.
    value: UnsafeCell<T>,
}

// SAFETY: `value` is reached by one thread at a time; see the field.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self { held: AtomicBool::new(false), contenders: Hint::new(0), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        if !self.try_take() {
            self.contend();
        }
        let _unlock = Unlock(&self.held);
        // SAFETY: this thread changed `held` to true, and the reference ends before `_unlock` does.
        unsafe { self.value.reach(work) }
    }

    /// Whether another thread is waiting for the lock.
    #[inline(always)]
    pub fn is_wanted(&self) -> bool {
        self.contenders.load(Ordering::Relaxed) != 0
    }

    #[inline(always)]
    fn try_take(&self) -> bool {
        // Acquire: [unlock].
        self.held.compare_exchange(false, true, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    #[cold]
    fn contend(&self) {
        self.contenders.fetch_add(1, Ordering::Relaxed);
        let mut tries = 0u32;
        while self.held.load(Ordering::Relaxed) || !self.try_take() {
            match tries {
                ..SPINS => spin_loop(),
                SPINS..YIELDS => yield_now(),
                _ => std::thread::sleep(NAP),
            }
            tries = tries.saturating_add(1);
        }
        self.contenders.fetch_sub(1, Ordering::Relaxed);
    }
}

trait Reach<T> {
    /// # Safety
    /// Nothing else may use the value meanwhile.
    unsafe fn reach<R>(&self, work: impl FnOnce(&mut T) -> R) -> R;
}

impl<T> Reach<T> for UnsafeCell<T> {
    #[inline(always)]
    unsafe fn reach<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        #[cfg(mpi_loom)]
        let access = self.get_mut();
        #[cfg(mpi_loom)]
        let value = access.with(|value| value);
        #[cfg(not(mpi_loom))]
        let value = self.get();
        // SAFETY: the caller's promise.
        work(unsafe { &mut *value })
    }
}

struct Unlock<'a>(&'a AtomicBool);

impl Drop for Unlock<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.store(false, Ordering::Release); // [unlock]
    }
}
