//! Meeting at an address, with a secret, that the environment gives.

use super::member::Member;
use super::protocol::{Entrant, Pass};
use mpi_tcp::{Dialer, Listener};
use std::io::ErrorKind;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;
use std::{fmt, io};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Rendezvous {
    /// Rank 0's.
    pub host: String,
    pub port: u16,
    pub secret: Vec<u8>,
    /// How often the launcher has restarted the job.
    pub attempt: u64,
}

impl fmt::Debug for Rendezvous {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {} of {}", self.port, self.host)
    }
}

impl Rendezvous {
    pub async fn join(&self, me: Entrant, patience: Duration) -> Result<Member, String> {
        let pass = Pass::new(&self.secret, self.attempt, me.rank)?;
        if me.rank == 0 {
            let listener = Listener::at(self.loopback(), self.port)
                .map_err(|cause| format!("rank 0 cannot listen on {self:?}: {cause}"))?;
            return Member::host(listener, pass, me, patience).await;
        }
        // Rank 0 may start last, and its name may not resolve until then.
        let (dialer, mut last) = (Dialer::new(pass.credentials.clone()), io::Error::other("no answer"));
        let calls = async {
            let mut pause = FIRST_PAUSE;
            loop {
                match self.call(&dialer).await {
                    Err(cause) if cause.kind() != ErrorKind::PermissionDenied => last = cause,
                    outcome => return outcome,
                }
                sleep(pause).await;
                pause = LONGEST_PAUSE.min(pause * 2);
            }
        };
        match timeout(patience, calls).await {
            Ok(Ok(hub)) => Member::visit(hub, pass, me).await,
            Ok(Err(cause)) => Err(format!("cannot meet rank 0 at {self:?}: {cause}")),
            Err(_) => {
                Err(format!("rank 0 was not found at {self:?} within {} s: {last}", patience.as_secs()))
            }
        }
    }

    /// A name is not looked up for this, since a host's own often resolves to 127.0.1.1.
    fn loopback(&self) -> Option<IpAddr> {
        let named = self.host.eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into());
        named.or(self.host.parse().ok()).filter(IpAddr::is_loopback)
    }

    async fn call(&self, dialer: &Dialer) -> io::Result<TcpStream> {
        let found = lookup_host((self.host.as_str(), self.port)).await?;
        let address = Vec::from_iter(found.map(|socket| socket.to_string())).join(" ");
        dialer.call(mpi_core::transport::ProcessId::new(self.attempt, 0), address.as_bytes()).await
    }
}
