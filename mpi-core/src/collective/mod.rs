//! Collectives: operations that every rank of a communicator calls, in the same order.
//!
//! `values`, `slices`, `reductions` and `splitting` hold the users' calls. Each makes a [`Call`], for
//! which `dispatch` asks `selection` for an algorithm and runs it from `algorithms`.

mod algorithms;
mod birth;
mod call;
pub mod circle;
mod counts;
mod dispatch;
mod dynamic;
mod history;
mod parcel;
mod reductions;
mod selection;
mod signature;
mod slices;
mod splitting;
mod values;

pub(crate) use dynamic::meet_parent;
pub use dynamic::{Agreement, Command, Port};
pub(crate) use history::History;
pub use selection::Algorithm;
pub(crate) use signature::{mismatch, name};

use birth::Birth;
use call::{Call, run};
use counts::Counts;
use parcel::Parcel;
use signature::Kind;
