//! The random numbers of the NAS Parallel Benchmarks, on which their published answers depend.

const MULTIPLIER: u64 = 5u64.pow(13);
const MODULUS: u64 = 1 << 46;

/// The linear congruential generator x = 5^13 x mod 2^46.
pub struct Random {
    state: u64,
}

impl Random {
    /// The sequence of `seed` without its first `skipped` numbers. Skipping takes logarithmic time, so a
    /// rank can start straight at its own part of one long sequence.
    pub fn new(seed: u64, mut skipped: u64) -> Self {
        let (mut state, mut power) = (seed, MULTIPLIER);
        while skipped > 0 {
            if skipped % 2 == 1 {
                state = multiply(state, power);
            }
            power = multiply(power, power);
            skipped /= 2;
        }
        Self { state }
    }

    /// The next number, between 0 and 1.
    pub fn uniform(&mut self) -> f64 {
        self.state = multiply(self.state, MULTIPLIER);
        self.state as f64 / MODULUS as f64
    }
}

fn multiply(left: u64, right: u64) -> u64 {
    // The modulus divides 2^64, so wrapping loses only bits that would be dropped anyway.
    left.wrapping_mul(right) % MODULUS
}
