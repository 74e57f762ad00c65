//! The TCP transport of `async-mpi`.
//!
//! On the wire, a frame is the engine's header, the payload's length twice, and the payload.

mod address;
mod dial;
mod link;
mod listener;
mod network;
mod reader;
mod socket;
mod sys;
#[cfg(test)]
mod tests;
mod transport;
mod watchdog;
mod wire;
mod witness;
mod writer;

pub use dial::Dialer;
pub use listener::{Listener, Network};
pub use network::{INTERFACE_VARIABLE, Interfaces, PORTS_VARIABLE, Ports};
pub use transport::TcpTransport;
