//! Finding a peer among its addresses, most of which may lead nowhere or to somebody else.

use crate::address::Address;
use crate::network::own_addresses;
use crate::socket::connect;
use crate::witness::{Testimony, WitnessPorts};
use futures::future::{Either, join, select};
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
/// How many tries' time, five minutes, a silent listener gets for which no witness speaks.
const TRIES_IN_DOUBT: usize = 100;
/// A listener that hangs up later than this has tired of a caller that was stopped.
const AT_ONCE: Duration = Duration::from_secs(1);

/// What is known about the host that an address leads to.
#[derive(Clone, Copy)]
pub(crate) enum Trust {
    /// It is the peer's.
    Proven,
    Unproven(Option<WitnessPorts>),
}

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
    /// completed the handshake. It waits for a peer that is only stopped, for five minutes where that
    /// cannot be told from a silent stranger, and for 21 s otherwise. The error lists what was tried.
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
        let trust =
            if proven.is_some() || is_here { Trust::Proven } else { Trust::Unproven(address.witness) };
        let attempt = |(&socket, place)| async move {
            if place > 0 {
                sleep(HEAD_START * place).await;
            }
            (socket, self.call_at(socket, peer, trust).await)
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

    async fn call_at(&self, socket: SocketAddr, peer: ProcessId, trust: Trust) -> io::Result<TcpStream> {
        let mut last = io::Error::other("no answer");
        for _ in 0..TRIES {
            let next_try = Instant::now() + TRY_TIME;
            match timeout_at(next_try, connect(socket)).await {
                Ok(Ok(mut stream)) => {
                    let began = Instant::now();
                    match self.greet(&mut stream, socket.ip(), peer, trust).await {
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
        trust: Trust,
    ) -> io::Result<()> {
        match select(pin!(self.credentials.call(stream, peer)), pin!(bear_silence(ip, trust, TRY_TIME))).await
        {
            Either::Left((outcome, _)) => outcome,
            Either::Right((why, _)) => Err(io::Error::new(ErrorKind::TimedOut, why)),
        }
    }
}

/// Returns, with the reason, when a listener at `ip` has been silent for too long.
pub(crate) async fn bear_silence(ip: IpAddr, trust: Trust, try_time: Duration) -> &'static str {
    let Trust::Unproven(witness) = trust else { return std::future::pending().await };
    sleep(try_time).await;
    for _ in 1..TRIES_IN_DOUBT {
        let asking = async { if let Some(ports) = witness { ports.ask(ip).await } else { Testimony::None } };
        match join(asking, sleep(try_time)).await.0 {
            Testimony::Own => return std::future::pending().await,
            Testimony::Stranger => {
                // A firewall's refusal looks the same, so a slow rank still gets its time.
                for _ in 2..TRIES {
                    sleep(try_time).await;
                }
                return "a stranger accepts there and stays silent";
            }
            Testimony::None => {}
        }
    }
    "a stranger, or a process that is stopped, accepts there and stays silent"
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
