//! Where a process listens.

use crate::address::Address;
use crate::network::{self, INTERFACE_VARIABLE, Interfaces, PORTS_VARIABLE, Ports};
use crate::socket;
use crate::witness::Witness;
use std::future::poll_fn;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::task::Poll;
use tokio::net::{TcpListener, TcpStream};

/// A choice of where to listen. What it leaves open is taken from the environment.
#[derive(Clone, Debug, Default)]
pub struct Network {
    /// As [`Interfaces`] reads it.
    pub interface: Option<String>,
    /// As [`Ports`] reads it.
    pub ports: Option<String>,
}

/// Listens for a [`Dialer`](crate::Dialer).
pub struct Listener {
    sockets: Vec<TcpListener>,
    address: Address,
    _witnesses: Vec<Witness>,
}

impl Network {
    /// Listens on the named interfaces, or else, with `for_other_hosts`, on every address, or else on the
    /// loopback address. The search for a free port starts `offset` ports into the range.
    pub fn listen(&self, for_other_hosts: bool, offset: usize) -> io::Result<Listener> {
        let named = network::setting::<Interfaces>(self.interface.as_deref(), INTERFACE_VARIABLE)?;
        let ports = network::setting::<Ports>(self.ports.as_deref(), PORTS_VARIABLE)?;
        let listen = |ip| listen_within(ip, ports.as_ref(), offset);
        if let Some(named) = named {
            let ips = named.addresses()?;
            let sockets = ips.iter().copied().map(Some).map(listen).collect::<Result<_, _>>()?;
            // Whoever names both the interface and the ports wants no others. Callers can do without.
            let witnesses = ports.is_none().then(|| Witness::on_each(&ips).ok()).flatten();
            return Listener::on(sockets, witnesses.unwrap_or_default());
        }
        let outside = if for_other_hosts { network::outside_addresses()? } else { Vec::new() };
        if outside.is_empty() {
            return Listener::at(Some(Ipv4Addr::LOCALHOST.into()), 0);
        }
        let (socket, witness) = (listen(None)?, Witness::on(None, ports.as_ref())?);
        let port = socket.local_addr()?.port();
        let sockets = outside.into_iter().map(|ip| SocketAddr::new(ip, port)).collect();
        let address = Address { sockets, witness: Some(witness.ports()?) };
        Ok(Listener { sockets: vec![socket], address, _witnesses: vec![witness] })
    }
}

fn listen_within(ip: Option<IpAddr>, ports: Option<&Ports>, offset: usize) -> io::Result<TcpListener> {
    let Some(ports @ Ports(range)) = ports else { return socket::listen(ip, 0) };
    for port in range.clone().cycle().skip(offset % range.len()).take(range.len()) {
        match socket::listen(ip, port) {
            Err(cause) if cause.kind() == io::ErrorKind::AddrInUse => {}
            outcome => return outcome.map_err(|cause| network::refusal(format!("port {port}: {cause}"))),
        }
    }
    Err(network::refusal(format!("no port of {ports} is free; each rank on a host needs one")))
}

impl Listener {
    /// Listens on a port that callers know already: at `ip`, or at every address.
    pub fn at(ip: Option<IpAddr>, port: u16) -> io::Result<Self> {
        Self::on(vec![socket::listen(ip, port)?], Vec::new())
    }

    fn on(sockets: Vec<TcpListener>, witnesses: Vec<Witness>) -> io::Result<Self> {
        let bound = sockets.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
        let witness = witnesses.first().map(Witness::ports).transpose()?;
        Ok(Self { sockets, address: Address { sockets: bound, witness }, _witnesses: witnesses })
    }

    /// What a dialer needs to find it. It is text.
    pub fn address(&self) -> Vec<u8> {
        self.address.encode()
    }

    /// The next caller, who has proved nothing yet. The connection fails once the other host has been
    /// silent for 25 s, or has taken no data for that long.
    pub async fn accept(&self) -> io::Result<TcpStream> {
        let next = poll_fn(|cx| {
            self.sockets.iter().map(|it| it.poll_accept(cx)).find(Poll::is_ready).unwrap_or(Poll::Pending)
        });
        Ok(next.await?.0)
    }
}
