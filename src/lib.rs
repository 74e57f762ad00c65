//! Message passing between processes, in the manner of MPI, in pure async Rust.
//!
//! ```no_run
//! use async_mpi::{Any, Comm, Result, op};
//!
//! #[async_mpi::main(ranks = 4)]
//! async fn main(world: Comm) -> Result<()> {
//!     let (rank, size) = (world.rank(), world.size());
//!     let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
//!
//!     let (_, (heard, status)) = tokio::try_join!(
//!         world.send(next, 0, &format!("hello from {rank}")),
//!         world.recv::<String>(previous, Any),
//!     )?;
//!     println!("{heard}, tag {} from {}", status.tag(), status.source());
//!
//!     assert_eq!(world.all_reduce(rank, op::sum).await?, size * (size - 1) / 2);
//!     Ok(())
//! }
//! ```
//!
//! [`Endpoint`] has the point-to-point calls and [`Comm`] the collectives. To embed the library in a
//! program with its own `main`, start from [`Universe`]. The futures need no tokio context, so any
//! executor will do.

/// The README's example compiles.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/dynamic.md")]
struct Dynamic;

#[cfg(doctest)]
#[doc = include_str!("../docs/checkpoints.md")]
struct Checkpoints;

#[cfg(all(doctest, feature = "ndarray"))]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../docs/launcher.md")]
struct Launcher;

mod background;
pub mod conformance;
#[doc(hidden)]
pub mod entry;
mod in_process;
mod pool;
#[cfg(feature = "tracing")]
mod spans;
mod sys;
mod ticker;
mod universe;

pub use bytemuck::Pod;
pub use bytes::Bytes;
pub use mpi_ckpt::{Checkpoint, Checkpointer, Reader, Start, Writer};
pub use mpi_core::{
    Agreement, Algorithm, Any, Buffer, CartComm, Comm, Command, Endpoint, Error, ErrorKind, Group, InterComm,
    MaybeRank, Port, Request, Result, Root, Source, Status, Strided, Tag,
};
pub use mpi_core::{futures as future, op};
pub use mpi_macros::{main, test};
pub use pool::Pool;
#[cfg(feature = "tracing")]
pub use spans::trace_layer;
pub use universe::{Builder, Universe};

/// A [`Checkpointer`]'s settings, and a look at its snapshots.
pub mod checkpoint {
    pub use mpi_ckpt::store::{Manifest, all_snapshots, verify};
    pub use mpi_ckpt::{Settings, SignalAction};
}

/// The built-in transports, and what it takes to write another. [`conformance`] tests one.
pub mod transport {
    pub use async_trait::async_trait;
    pub use mpi_core::transport::*;
    pub use mpi_shm::ShmTransport;
    pub use mpi_tcp::TcpTransport;
}

/// Runs a future to its end on this thread, for code that is not async.
pub fn block_on<F: Future>(future: F) -> F::Output {
    futures_executor::block_on(future)
}
