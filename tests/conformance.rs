//! The one transport suite, on each built-in transport.

use async_mpi::conformance::check;
use async_mpi::transport::{MemoryTransport, ShmTransport, TcpTransport};

#[test]
fn shared_memory_conforms() {
    check(ShmTransport::default);
}

#[test]
fn tcp_conforms() {
    check(TcpTransport::default);
}

#[test]
fn memory_conforms() {
    let transport = MemoryTransport::default();
    check(move || transport.clone());
}
