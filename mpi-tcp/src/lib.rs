//! The TCP transport of `async-mpi`.
//!
//! On the wire, a frame is the engine's header, the payload's length twice, and the payload.

mod link;
mod reader;
mod transport;
mod wire;
mod writer;

pub use transport::TcpTransport;
