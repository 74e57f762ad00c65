//! Collectives: operations that every rank of a communicator calls, in the same order.
//!
//! `values`, `slices`, `reductions` and `splitting` hold the users' calls. Each makes a [`Call`], for
//! which `dispatch` or `reducing` asks `selection` for an algorithm and runs it from `algorithms`.

mod algorithms;
mod birth;
mod board;
mod call;
pub mod circle;
mod counts;
mod dispatch;
mod dynamic;
mod history;
mod parcel;
mod reducing;
mod reductions;
mod selection;
mod signature;
mod slices;
mod splitting;
mod values;

pub(crate) use algorithms::direct::Sending;
pub(crate) use board::Board;
pub(crate) use dynamic::meet_parent;
pub use dynamic::{Agreement, Command, Port};
pub(crate) use history::History;
pub use selection::Algorithm;
pub(crate) use signature::{has_count, mismatch, name};

use birth::Birth;
use call::{Call, run, run_boxed};
use counts::Counts;
use parcel::Parcel;
use signature::Kind;

/// A function that returns this is compiled once, here. An `async fn` is compiled again in every program.
type Boxed<'a, T> = futures::future::BoxFuture<'a, crate::Result<T>>;
