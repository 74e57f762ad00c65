//! How the writer gets bytes into a ring: through its cache, or past it.
//!
//! Between cores that share a cache, plain stores are fastest. Between cores that do not, each line
//! has to be taken from the reader and then fetched back, and streaming stores to memory are twice as
//! fast. Threads move, and a virtual machine does not say where its cores are, so the writer keeps
//! timing both.

use mpi_core::raw::{copy, copy_past_cache};
use std::time::Instant;

/// Below this, the fence that streaming stores need costs more than they save.
const SMALLEST_STREAMED: usize = 2048;
/// Every so many copies, one is timed in each way.
const TRIAL_EVERY: u32 = 128;
/// Streaming has to win by this factor, since the reader then fetches from memory. Plain stores were
/// measured at 0.5 times its cost between near cores, and at 1.8 to 3 times between far ones.
const BIAS: f32 = 1.3;

#[derive(Default)]
pub(crate) struct Stores {
    streaming: bool,
    copies: u32,
    /// Recent nanoseconds per KiB, through the cache and past it.
    costs: [f32; 2],
}

impl Stores {
    #[inline(always)]
    pub fn fill(&mut self, into: &mut [u8], from: &[u8]) {
        if from.len() < SMALLEST_STREAMED {
            copy(into, from);
        } else {
            self.fill_large(into, from);
        }
    }

    #[inline(never)]
    fn fill_large(&mut self, into: &mut [u8], from: &[u8]) {
        self.copies = self.copies.wrapping_add(1);
        let turn = self.copies % TRIAL_EVERY;
        if turn > 1 {
            return if self.streaming { copy_past_cache(into, from) } else { copy(into, from) };
        }
        let began = Instant::now();
        if turn == 1 {
            copy_past_cache(into, from)
        } else {
            copy(into, from)
        }
        // Only for the clock: plain stores are still under way until here.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let cost = began.elapsed().as_nanos() as f32 * 1024.0 / from.len() as f32;
        let usual = &mut self.costs[turn as usize];
        *usual = if *usual == 0.0 { cost } else { 0.75 * *usual + 0.25 * cost.min(2.0 * *usual) };
        self.streaming = self.costs[0] > BIAS * self.costs[1];
    }
}
