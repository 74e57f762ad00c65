//! A communicator's latest collective calls, against which the engine checks other ranks' claims.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

const KEPT: usize = 64;

#[derive(Default)]
struct Entry {
    /// The sequence number plus one, and above it the datatype. Zero while the entry is rewritten.
    stamp: AtomicU64,
    signature: AtomicU64,
}

pub(crate) struct History {
    next: AtomicU32,
    entries: [Entry; KEPT],
}

impl Default for History {
    fn default() -> Self {
        Self { next: AtomicU32::new(0), entries: std::array::from_fn(|_| Entry::default()) }
    }
}

impl History {
    /// Returns the call's sequence number.
    #[inline(always)]
    pub fn record(&self, signature: u64, datatype: u32) -> u32 {
        let sequence = self.next.fetch_add(1, Relaxed);
        let entry = &self.entries[sequence as usize % KEPT];
        entry.stamp.store(0, Relaxed);
        entry.signature.store(signature, Release);
        entry.stamp.store(u64::from(datatype) << 32 | u64::from(sequence.wrapping_add(1)), Release);
        sequence
    }

    /// The next call's sequence number.
    pub fn count(&self) -> u32 {
        self.next.load(Relaxed)
    }

    /// The signature and datatype of a call that has been made, unless it is too old.
    pub fn recall(&self, sequence: u32) -> Option<(u64, u32)> {
        let entry = &self.entries[sequence as usize % KEPT];
        let (stamp, signature) = (entry.stamp.load(Acquire), entry.signature.load(Relaxed));
        fence(Acquire);
        let is_it =
            stamp != 0 && stamp as u32 == sequence.wrapping_add(1) && entry.stamp.load(Relaxed) == stamp;
        is_it.then_some((signature, (stamp >> 32) as u32))
    }
}
