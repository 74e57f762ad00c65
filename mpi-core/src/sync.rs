//! The primitives that loom replaces under `--cfg mpi_loom`, so that it checks the shipped code.
#![doc(hidden)]

#[cfg(mpi_loom)]
pub use loom::{
    hint::spin_loop,
    sync::{Mutex, MutexGuard, atomic},
    thread::yield_now,
};
#[cfg(not(mpi_loom))]
pub use std::{
    hint::spin_loop,
    sync::{Mutex, MutexGuard, atomic},
    thread::yield_now,
};

/// Locks a mutex whose contents stay valid even if a holder panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A hint that decides only who waits and how. loom need not explore its values, so it is always
/// std's type.
pub(crate) type Hint = std::sync::atomic::AtomicU32;
