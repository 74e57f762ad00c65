//! Lengths and contents that every rank can work out from a seed.

use async_mpi::Bytes;
use fastrand::Rng;
use std::sync::LazyLock;

/// Beyond a peer's credit, so that every form of message occurs.
pub const LONGEST: usize = 5 << 20;
/// A prime, so that a piece that is shifted by a chunk or a lap of a ring shows.
const PERIOD: usize = 65_521;

static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
    let mut period = vec![0; PERIOD];
    Rng::with_seed(0).fill(&mut period);
    period.repeat(LONGEST / PERIOD + 2).into()
});

/// Of any order of magnitude, and often next to a power of two, where the limits between forms lie.
pub fn length(dice: &mut Rng, longest: usize) -> usize {
    let scale = longest >> dice.u32(..=longest.ilog2());
    match dice.u8(..4) {
        0 => ((1 << scale.ilog2()) + dice.usize(..3) - 1).min(longest),
        _ => dice.usize(..=scale),
    }
}

pub fn noise(dice: &mut Rng, len: usize) -> Bytes {
    NOISE.slice(dice.usize(..PERIOD)..).slice(..len)
}

pub fn payload(dice: &mut Rng, longest: usize) -> Bytes {
    let len = length(dice, longest);
    noise(dice, len)
}
