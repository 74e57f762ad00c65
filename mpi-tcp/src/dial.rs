//! Finding a peer among its addresses, most of which may lead nowhere or to somebody else.

use crate::address::Address;
use crate::network::own_addresses;
use crate::socket::connect;
use crate::witness::WitnessPorts;
use futures::future::{Either, select};
use futures::stream::{FuturesUnordered, StreamExt};
use mpi_core::transport::{Credentials, ProcessId};
use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr};
use std::pin::pin;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

/// The head start of each address over the next, so that the best usually wins.
const HEAD_START: Duration = Duration::from_millis(20);
/// Together they outlast an outage of 10 s. Tries are counted, not time, since this process may be stopped.
const TRIES: usize = 7;
const TRY_TIME: Duration = Duration::from_secs(3);
/// A listener that is silent for this long has its witness asked.
const GREETING_TIME: Duration = Duration::from_secs(3);
/// A listener that hangs up later than this has tired of a caller that was stopped.
const AT_ONCE: Duration = Duration::from_secs(1);

/// Calls [`Listener`](crate::Listener)s.
pub struct Dialer {
    pub(crate) credentials: Credentials,
    own: OnceLock<Vec<IpAddr>>,
    /// For a host's addresses, the one at which a rank has proved itself.
    proven: Mutex<HashMap<Vec<IpAddr>, IpAddr>>,
}

impl Dialer {
    /// A dialer that proves itself with `credentials`.
    pub fn new(credentials: Credentials) -> Self {
        Self { credentials, own: OnceLock::new(), proven: Mutex::default() }
    }

    /// Tries all parts of `address` side by side, and returns the first connection on which `peer` has
    /// completed the handshake. It waits for a peer that is only stopped, and for at most 21 s otherwise.
    /// The error lists what was tried.
    pub async fn call(&self, peer: ProcessId, address: &[u8]) -> io::Result<TcpStream> {
        let address = Address::decode(address)?;
        let host: Vec<_> = address.sockets.iter().map(SocketAddr::ip).collect();
        let proven = self.proven.lock().unwrap_or_else(PoisonError::into_inner).get(&host).copied();
        let is_own = |ip: IpAddr| ip.is_loopback() || self.own.get_or_init(own_addresses).contains(&ip);
        let is_here = host.iter().all(|&ip| is_own(ip));
        // Another host's address that this one has too, such as docker0's, would lead back here.
        let (hopeful, useless): (Vec<SocketAddr>, Vec<_>) = (address.sockets.iter())
            .filter(|socket| proven.is_none_or(|ip| ip == socket.ip()))
            .partition(|socket| is_here || !is_own(socket.ip()));
        let witness = address.witness.filter(|_| proven.is_none() && !is_here);
        let attempt = |(&socket, place)| async move {
            if place > 0 {
                sleep(HEAD_START * place).await;
            }
            (socket, self.call_at(socket, peer, witness).await)
        };
        let mut attempts: FuturesUnordered<_> = hopeful.iter().zip(0..).map(attempt).collect();
        let mut failures = Vec::new();
        // A handshake ends with the caller's write, in the poll in which its attempt returns. The other
        // attempts are never polled again, so the listener sees only one.
        while let Some((socket, outcome)) = attempts.next().await {
            match outcome {
                Ok(stream) => {
                    self.proven.lock().unwrap_or_else(PoisonError::into_inner).insert(host, socket.ip());
                    return Ok(stream);
                }
                Err(cause) => failures.push((socket, cause)),
            }
        }
        let kinds = || failures.iter().map(|(_, cause)| cause.kind());
        let telling = [ErrorKind::PermissionDenied, ErrorKind::TimedOut, ErrorKind::ConnectionRefused];
        let kind = telling.into_iter().find(|&it| kinds().any(|kind| kind == it)).or(kinds().next());
        let tried = failures.iter().map(|(socket, cause)| format!("{socket}: {cause}"));
        let skipped = useless.iter().map(|socket| format!("{socket}: this host has that address too"));
        Err(io::Error::new(
            kind.unwrap_or(ErrorKind::NotFound),
            Vec::from_iter(tried.chain(skipped)).join("; "),
        ))
    }

    async fn call_at(
        &self,
        socket: SocketAddr,
        peer: ProcessId,
        witness: Option<WitnessPorts>,
    ) -> io::Result<TcpStream> {
        let mut last = io::Error::other("no answer");
        for _ in 0..TRIES {
            let next_try = Instant::now() + TRY_TIME;
            match timeout_at(next_try, connect(socket)).await {
                Ok(Ok(mut stream)) => {
                    let began = Instant::now();
                    match self.greet(&mut stream, socket.ip(), peer, witness).await {
                        Ok(()) => return Ok(stream),
                        Err(cause) if !is_hang_up(&cause) => return Err(cause),
                        Err(cause) => last = io::Error::new(cause.kind(), "whoever listens there hung up"),
                    }
                    if began.elapsed() < AT_ONCE {
                        return Err(last);
                    }
                }
                Ok(Err(cause)) if is_outage(&cause) => {
                    last = cause;
                    sleep_until(next_try).await;
                }
                Ok(Err(cause)) => return Err(cause),
                Err(_) => {}
            }
        }
        Err(io::Error::new(ErrorKind::TimedOut, last))
    }

    async fn greet(
        &self,
        stream: &mut TcpStream,
        ip: IpAddr,
        peer: ProcessId,
        witness: Option<WitnessPorts>,
    ) -> io::Result<()> {
        let stranger = async {
            if let Some(witness) = witness {
                sleep(GREETING_TIME).await;
                if witness.disown(ip).await {
                    // A firewall's refusal looks the same, so a slow rank still gets its time.
                    for _ in 2..TRIES {
                        sleep(TRY_TIME).await;
                    }
                    return io::Error::new(ErrorKind::TimedOut, "a stranger accepts there and stays silent");
                }
            }
            std::future::pending().await
        };
        match select(pin!(self.credentials.call(stream, peer)), pin!(stranger)).await {
            Either::Left((outcome, _)) => outcome,
            Either::Right((cause, _)) => Err(cause),
        }
    }
}

fn is_hang_up(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe)
}

fn is_outage(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable | ErrorKind::NetworkDown
    )
}
