//! The engine of `async-mpi`: matching, flow control, communicators and collectives.
//!
//! This crate opens no socket or file and starts no thread. Applications depend on `async-mpi`,
//! which wires it to transports and a launcher.

pub mod bootstrap;
mod buffer;
#[doc(hidden)]
pub mod codec;
mod collective;
mod comm;
mod datatype;
mod engine;
mod envelope;
mod error;
#[doc(hidden)]
pub mod insight;
pub mod op;
pub mod raw;
mod request;
pub mod sync;
pub mod transport;

pub use bootstrap::Bootstrap;
pub use buffer::Buffer;
#[doc(hidden)]
pub use buffer::zeroed_vec;
#[doc(hidden)]
pub use collective::circle;
pub use collective::{Agreement, Algorithm, Command, Port};
pub use comm::{CartComm, Comm, Endpoint, Group, InterComm, Root, Strided, futures};
#[doc(hidden)]
pub use datatype::without_paths;
pub use engine::{Node, Ticker};
pub use envelope::{Any, MaybeRank, Source, Status, Tag};
pub use error::{Error, ErrorKind, Result};
pub use request::Request;
