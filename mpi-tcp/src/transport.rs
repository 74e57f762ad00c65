//! Setting up links: a listener, socket options, and the handshake.

use crate::link::TcpLink;
use async_trait::async_trait;
use mpi_core::transport::{Credentials, Greeting, Link, ProcessId, Seat, Transport};
use socket2::{SockRef, TcpKeepalive};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

/// The kernel cuts this down to its own limit.
const BACKLOG: u32 = 4096;
/// A silent host is given up after 25 s. A stopped process is not, since its kernel still answers.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(10))
    .with_interval(Duration::from_secs(3))
    .with_retries(5);

/// The transport over TCP. It listens on the loopback address.
#[derive(Default)]
pub struct TcpTransport(Option<(TcpListener, Credentials)>);

impl TcpTransport {
    fn listening(&self) -> io::Result<&(TcpListener, Credentials)> {
        self.0.as_ref().ok_or(io::ErrorKind::NotConnected.into())
    }
}

/// Accepted sockets inherit these options from their listener.
fn new_socket() -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    let options = SockRef::from(&socket);
    options.set_tcp_nodelay(true)?;
    options.set_tcp_keepalive(&KEEPALIVE)?;
    // BBR paces large messages, which makes them half as slow again. A site may forbid the choice.
    let _ = options.set_tcp_congestion(b"reno");
    Ok(socket)
}

#[async_trait]
impl Transport for TcpTransport {
    fn name(&self) -> &str {
        "tcp"
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        let socket = new_socket()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?.to_string();
        self.0 = Some((listener, seat.credentials.clone()));
        Ok(address.into_bytes())
    }

    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
        let (_, credentials) = self.listening()?;
        let address: SocketAddr = String::from_utf8_lossy(address).parse().map_err(io::Error::other)?;
        let call = async {
            let mut socket: TcpStream = new_socket()?.connect(address).await?;
            credentials.call(&mut socket, peer).await?;
            TcpLink::new(socket)
        };
        Ok(Box::new(call.await.map_err(|cause| io::Error::new(cause.kind(), format!("{address}: {cause}")))?))
    }

    async fn accept(&self) -> io::Result<Greeting> {
        let (listener, credentials) = self.listening()?;
        let ((mut socket, _), credentials) = (listener.accept().await?, credentials.clone());
        Ok(Box::pin(async move {
            let caller = credentials.answer(&mut socket).await?;
            Ok((caller, Box::new(TcpLink::new(socket)?) as Box<dyn Link>))
        }))
    }
}
