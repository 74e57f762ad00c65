//! Sockets with this crate's options.

use socket2::{SockRef, TcpKeepalive};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// The kernel cuts this down to its own limit.
const BACKLOG: u32 = 4096;
/// A host is given up when it has been silent for this long. A stopped process is not, since its
/// kernel still answers.
pub(crate) const SILENCE: Duration = Duration::from_secs(25);
/// Its probes add up to `SILENCE`. An outage of 10 s makes at most 17 s of silence.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(5))
    .with_interval(Duration::from_secs(2))
    .with_retries(10);

/// Accepted sockets inherit these options from their listener.
pub(crate) fn new_socket(family: IpAddr) -> io::Result<TcpSocket> {
    let socket = if family.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    let options = SockRef::from(&socket);
    options.set_tcp_nodelay(true)?;
    options.set_tcp_keepalive(&KEEPALIVE)?;
    // Keepalive rests while data is unacknowledged. A link takes this off again: see `watchdog`.
    let _ = options.set_tcp_user_timeout(Some(SILENCE));
    // BBR paces large messages, which makes them half as slow again. A site may forbid the choice.
    let _ = options.set_tcp_congestion(b"reno");
    Ok(socket)
}

/// With no `ip` it is bound to every address, of both families where the host has IPv6.
pub(crate) fn bind(ip: Option<IpAddr>, port: u16) -> io::Result<TcpSocket> {
    let bind = |ip: IpAddr| {
        let socket = new_socket(ip)?;
        if ip.is_ipv6() {
            SockRef::from(&socket).set_only_v6(false)?;
        }
        // Connections of the job before may linger on a fixed port.
        socket.set_reuseaddr(port != 0)?;
        socket.bind((ip, port).into()).map(|()| socket)
    };
    match ip {
        Some(ip) => bind(ip),
        None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|cause| match cause.kind() {
            io::ErrorKind::AddrInUse => Err(cause),
            _ => bind(Ipv4Addr::UNSPECIFIED.into()),
        }),
    }
}

pub(crate) fn listen(ip: Option<IpAddr>, port: u16) -> io::Result<TcpListener> {
    bind(ip, port)?.listen(BACKLOG)
}

pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    let socket = new_socket(address.ip())?.connect(address).await?;
    // A call to a free port of this host can be given that very port, and answer itself.
    if socket.local_addr()? == address {
        let _ = socket.set_zero_linger();
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    Ok(socket)
}
