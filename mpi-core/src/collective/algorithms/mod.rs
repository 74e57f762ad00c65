//! The algorithms. Those that move data work on bytes, and serve values and slices alike.
//!
//! Every reduction evaluates one tree over rank order, which splits a run of ranks at the largest power
//! of two below its length. So all give the same bits, and operators need not commute.

pub mod barrier;
pub mod broadcast;
pub mod bulletin;
pub mod by_host;
pub mod direct;
pub mod doubling;
pub mod fan_out;
mod forest;
pub mod gather;
pub mod halving;
pub mod operand;
pub mod pairwise;
pub mod relay;
pub mod scan;
pub mod shares;
pub mod tree;

use super::{Boxed, Call};
