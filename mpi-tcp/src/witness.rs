//! Telling a stopped rank from a stranger. Both accept a connection and stay silent, and only the rank
//! is worth waiting for. So a rank holds two more ports, one open and one closed, for which its kernel
//! answers. A stranger at the same address has neither open, or, if it accepts everything, both.

use crate::socket::{bind, connect};
use std::io;
use std::net::IpAddr;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::timeout;

const ANSWER_TIME: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct WitnessPorts {
    pub open: u16,
    pub closed: u16,
}

/// Nothing is ever accepted or read here.
pub(crate) struct Witness {
    open: TcpListener,
    closed: TcpSocket,
}

impl Witness {
    /// With no `ip`, on every address.
    pub fn on(ip: Option<IpAddr>) -> io::Result<Self> {
        Ok(Self { open: bind(ip, 0)?.listen(1)?, closed: bind(ip, 0)? })
    }

    pub fn ports(&self) -> io::Result<WitnessPorts> {
        Ok(WitnessPorts { open: self.open.local_addr()?.port(), closed: self.closed.local_addr()?.port() })
    }
}

impl WitnessPorts {
    /// Whether `ip` is certainly not the witness's host. No answer, as from a firewall, proves nothing.
    pub async fn disown(self, ip: IpAddr) -> bool {
        let call = |port| timeout(ANSWER_TIME, connect((ip, port).into()));
        let (open, closed) = futures::future::join(call(self.open), call(self.closed)).await;
        matches!(open, Ok(Err(cause)) if cause.kind() == io::ErrorKind::ConnectionRefused)
            || matches!(closed, Ok(Ok(_)))
    }
}
