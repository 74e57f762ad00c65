//! What a transport implements. A transport only moves frames: matching, flow control and
//! cancellation are the engine's.
//!
//! A [`Transport`] sets up one [`Link`] per pair of ranks, on first use.

mod handshake;
mod heap;
mod keyring;
mod link;
mod memory;

pub use handshake::{Credentials, ProcessId, Secret};
pub use heap::{Block, BlockHandle, Heap};
pub(crate) use keyring::{Key, Lock, Sealed};
pub use link::{Frame, Haste, Header, Link, Sent, WHOLE_PAYLOAD};
pub use memory::{MemoryLink, MemoryTransport};

use async_trait::async_trait;
use futures::future::BoxFuture;
use std::io;
use std::sync::Arc;

/// A rank's place in its job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Seat {
    /// Who this rank is, and the secret that proves it.
    pub credentials: Credentials,
    /// The number of ranks in the job.
    pub size: usize,
    /// How many of them run on this host.
    pub ranks_on_host: usize,
    /// Whether this host has more ranks than cores.
    pub crowded: bool,
    /// Whether processes on other hosts may call, now or after a spawn.
    pub spans_hosts: bool,
}

impl Seat {
    /// The seat of a rank in a job of `size` on one host with `cores` cores. For any other, change its fields.
    pub fn on_one_host(credentials: Credentials, size: usize, cores: usize) -> Self {
        Self { credentials, size, ranks_on_host: size, crowded: size > cores, spans_hosts: false }
    }

    /// The rank in the job.
    pub fn rank(&self) -> usize {
        self.credentials.me.rank()
    }
}

/// The rest of the set-up of an incoming connection: it proves who is calling, and gives the link.
/// The engine runs many side by side, and drops those that fail or stay silent.
pub type Greeting = BoxFuture<'static, io::Result<(ProcessId, Box<dyn Link>)>>;

/// A way to reach other ranks. Its async methods run on a tokio runtime in the rank's background thread.
#[async_trait]
pub trait Transport: Send + Sync + 'static {
    /// The name by which ranks agree to use this transport.
    fn name(&self) -> &str;

    /// Starts to listen, and returns the address that peers will pass to [`connect`](Self::connect).
    /// It is called once, before any other method but `name`.
    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>>;

    /// Whether `address` can be reached from here. If not, the next transport is tried.
    fn reaches(&self, _address: &[u8]) -> bool {
        true
    }

    /// Makes a link to `peer`. It must fail with [`io::ErrorKind::ConnectionRefused`] or `NotFound`,
    /// and not wait, once the peer's transport has been dropped.
    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>>;

    /// Waits for the next incoming connection.
    async fn accept(&self) -> io::Result<Greeting>;

    /// Memory that this transport's links can hand over without a copy.
    fn heap(&self) -> Option<Arc<dyn Heap>> {
        None
    }
}
