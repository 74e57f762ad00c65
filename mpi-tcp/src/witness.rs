//! Telling a stopped rank from a stranger. Both accept a connection and stay silent, and only the rank
//! is worth waiting for. So a rank holds two more ports, one open and one closed, for which its kernel
//! answers. A stranger at the same address has neither open, or, if it accepts everything, both.

use crate::Ports;
use crate::socket::{bind, connect};
use std::io;
use std::net::IpAddr;
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket};
use tokio::time::timeout;

const ANSWER_TIME: Duration = Duration::from_secs(2);
/// A range that the kernel picks from this often has ports to spare.
const PICKS: usize = 32;

/// What a witness's ports say about the host at an address.
#[derive(Debug, PartialEq)]
pub(crate) enum Testimony {
    Own,
    Stranger,
    /// No answer, as from a firewall, proves nothing.
    None,
}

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
    /// With no `ip`, on every address. It leaves the `reserved` ports to the ranks.
    pub fn on(ip: Option<IpAddr>, reserved: Option<&Ports>) -> io::Result<Self> {
        let pick = || {
            for _ in 0..PICKS {
                let socket = bind(ip, 0)?;
                let port = socket.local_addr()?.port();
                if reserved.is_none_or(|ports| !ports.0.contains(&port)) {
                    return Ok(socket);
                }
            }
            bind(ip, 0)
        };
        Ok(Self { open: pick()?.listen(1)?, closed: pick()? })
    }

    /// One on each address, all with the same ports.
    pub fn on_each(ips: &[IpAddr]) -> io::Result<Vec<Self>> {
        let Some((&first, others)) = ips.split_first() else { return Ok(Vec::new()) };
        let first = Self::on(Some(first), None)?;
        let WitnessPorts { open, closed } = first.ports()?;
        let twin = |&ip| Ok(Self { open: bind(Some(ip), open)?.listen(1)?, closed: bind(Some(ip), closed)? });
        [Ok(first)].into_iter().chain(others.iter().map(twin)).collect()
    }

    pub fn ports(&self) -> io::Result<WitnessPorts> {
        Ok(WitnessPorts { open: self.open.local_addr()?.port(), closed: self.closed.local_addr()?.port() })
    }
}

impl WitnessPorts {
    pub async fn ask(self, ip: IpAddr) -> Testimony {
        let call = |port| timeout(ANSWER_TIME, connect((ip, port).into()));
        let (open, closed) = futures::future::join(call(self.open), call(self.closed)).await;
        let refuses = |answer: &Result<io::Result<_>, _>| matches!(answer, Ok(Err(cause)) if cause.kind() == io::ErrorKind::ConnectionRefused);
        // The open port falls silent once its queue is full.
        match refuses(&open) || matches!(closed, Ok(Ok(_))) {
            true => Testimony::Stranger,
            false if refuses(&closed) => Testimony::Own,
            false => Testimony::None,
        }
    }
}
