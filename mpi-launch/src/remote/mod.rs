//! What a launcher and an agent on another host share: the invitation, and the sealed link.
//!
//! The agent reads its invitation from stdin, and calls the launcher twice. The first connection carries
//! the control messages. The second, the lifeline, carries nothing, so its keepalive always runs: it fails
//! when the other host is lost, and not when a stopped process lets the first fill up.

mod seal;

pub(crate) use seal::{Key, Side, tunnel};

use crate::protocol::VERSION;
use mpi_core::transport::{Credentials, ProcessId};
use serde::{Deserialize, Serialize};
use std::io;
use tokio::io::{AsyncReadExt, DuplexStream};
use tokio::net::TcpStream;

const GREETING: &str = "async-mpi";
/// Where one command starts the agents of several hosts, this tells each which it is on.
pub(crate) const NODE_VARIABLE: &str = "SLURMD_NODENAME";

/// It holds secrets, which serve these agents' links and nothing else.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Invitation {
    /// The launcher's.
    pub credentials: Credentials,
    pub key: Key,
    pub address: Vec<u8>,
    /// The number and name of each host that it is for.
    pub hosts: Vec<(usize, String)>,
}

impl Invitation {
    /// One line of text, since not every remote shell passes any byte.
    pub fn line(&self) -> String {
        format!(
            "{GREETING} {VERSION} {}\n",
            hex::encode(rmp_serde::to_vec(self).expect("plain data encodes"))
        )
    }

    pub fn from_line(line: &str) -> io::Result<Self> {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [GREETING, VERSION, body] => {
                rmp_serde::from_slice(&hex::decode(body).map_err(io::Error::other)?).map_err(io::Error::other)
            }
            [GREETING, theirs, ..] if theirs != VERSION => {
                Err(io::Error::other(format!("it has async-mpi {VERSION}, and the launcher {theirs}")))
            }
            _ => Err(io::Error::other("no word came from the launcher; the remote shell must pass stdin on")),
        }
    }

    /// The one of its hosts that this is.
    pub fn own_host(&self) -> io::Result<&(usize, String)> {
        let node = std::env::var(NODE_VARIABLE).unwrap_or_default();
        (self.hosts.iter().find(|(_, name)| self.hosts.len() == 1 || name.eq_ignore_ascii_case(&node)))
            .ok_or_else(|| {
                io::Error::other(format!("{NODE_VARIABLE} is {node:?}, which is none of the job's hosts"))
            })
    }

    /// Who a host's agent says it is, on its control connection and on its lifeline.
    pub fn callers(&self, host: usize) -> [ProcessId; 2] {
        [1, 2].map(|connection| self.credentials.me.with_rank(2 * host + connection))
    }

    /// Carries `plain` over a host's two connections until either ends.
    pub async fn carry(
        &self,
        host: usize,
        side: Side,
        plain: DuplexStream,
        [control, mut lifeline]: [TcpStream; 2],
    ) -> io::Result<()> {
        crate::sys::wait_for_slow_reader(&control);
        tokio::select! {
            ended = tunnel(plain, control, &self.key, host, side) => ended,
            ended = lifeline.read_u8() => ended.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seeded::{for_all, jumble};

    fn line() -> String {
        let (credentials, hosts) = (Credentials::of_new_job().unwrap(), vec![(3, "node".into())]);
        Invitation { credentials, key: [7; 32], address: b"10.0.0.1:5".into(), hosts }.line()
    }

    #[test]
    fn an_invitation_survives_a_remote_shell_that_changes_line_ends() {
        let invitation = Invitation::from_line(&line().replace('\n', "\r\n")).unwrap();
        assert_eq!(invitation.own_host().unwrap(), &(3, "node".into()));
    }

    #[test]
    fn another_version_is_an_error_that_names_both() {
        let error = Invitation::from_line(&line().replace(VERSION, "99.1.0")).err().unwrap().to_string();
        assert!(error.contains(VERSION) && error.contains("99.1.0"), "{error}");
    }

    #[test]
    fn anything_else_is_an_error() {
        let pieces = &[GREETING, VERSION, " ", " ", "94", "c4", "dd", "ff", "0", "é", "\n"];
        for_all(jumble(pieces), |line| assert!(Invitation::from_line(&line).is_err()));
    }
}
