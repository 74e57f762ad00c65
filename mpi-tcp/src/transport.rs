//! Setting up links.

use crate::link::TcpLink;
use crate::watchdog::Watchdog;
use crate::{Dialer, Listener, Network, Ports};
use async_trait::async_trait;
use mpi_core::transport::{Greeting, Link, ProcessId, Seat, Transport};
use std::io;
use std::ops::RangeInclusive;

/// The transport over TCP.
///
/// In a job on one host it listens on the loopback address only, unless an interface is named. Otherwise
/// it listens on every address, and a caller tries them side by side.
#[derive(Default)]
pub struct TcpTransport {
    network: Network,
    listening: Option<Listening>,
}

struct Listening {
    listener: Listener,
    dialer: Dialer,
    watchdog: Watchdog,
}

impl TcpTransport {
    /// Listens on these interfaces and no others: names, addresses or subnets, as in `ib0,10.1.0.0/16`.
    /// It overrides `ASYNC_MPI_INTERFACE`.
    #[must_use]
    pub fn interface(mut self, interfaces: impl Into<String>) -> Self {
        self.network.interface = Some(interfaces.into());
        self
    }

    /// Listens for other hosts on one of these ports. It overrides `ASYNC_MPI_PORTS`.
    #[must_use]
    pub fn ports(mut self, ports: RangeInclusive<u16>) -> Self {
        self.network.ports = Some(Ports(ports).to_string());
        self
    }

    /// What has been chosen so far.
    pub fn network(&self) -> &Network {
        &self.network
    }

    fn listening(&self) -> io::Result<&Listening> {
        self.listening.as_ref().ok_or(io::ErrorKind::NotConnected.into())
    }
}

#[async_trait]
impl Transport for TcpTransport {
    fn name(&self) -> &str {
        "tcp"
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        let listener = self.network.listen(seat.spans_hosts, seat.rank())?;
        let (dialer, watchdog) = (Dialer::new(seat.credentials.clone()), Watchdog::default());
        Ok(self.listening.insert(Listening { listener, dialer, watchdog }).listener.address())
    }

    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
        let here = self.listening()?;
        let socket = here.dialer.call(peer, address).await?;
        Ok(Box::new(TcpLink::new(socket, &here.watchdog)?))
    }

    async fn accept(&self) -> io::Result<Greeting> {
        let here = self.listening()?;
        let mut socket = here.listener.accept().await?;
        let (credentials, watchdog) = (here.dialer.credentials.clone(), here.watchdog.clone());
        Ok(Box::pin(async move {
            let caller = credentials.answer(&mut socket).await?;
            Ok((caller, Box::new(TcpLink::new(socket, &watchdog)?) as Box<dyn Link>))
        }))
    }
}
