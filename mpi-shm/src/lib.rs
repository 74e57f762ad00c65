//! The shared-memory transport of `async-mpi`, and the heap behind its `Buffer`s.
//!
//! A link is two rings in one sealed `memfd`, and the Unix socket that the `memfd` came over. The
//! socket stays as the doorbell, and its closing tells of the peer's death. Nothing has a name in
//! any directory, so nothing is left to clean up.
#![allow(unsafe_code)]

mod heap;
mod holders;
mod holdoff;
mod layout;
mod link;
mod mapping;
#[cfg(all(test, mpi_loom))]
mod models;
mod ring;
mod segment;
mod shown;
mod sleeper;
mod socket;
mod stack;
mod stores;
mod transport;

pub use transport::{ShmTransport, place};
