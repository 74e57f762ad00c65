//! Where ranks check in: an abstract Unix socket, and one ticket for each rank that works once.

use crate::protocol::{Admission, CheckIn, Plan, ToLauncher, ToRank};
use crate::sys;
use crate::wire::{self, Mouth};
use mpi_core::transport::Credentials;
use std::io;
use std::ops::RangeBounds;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::BufReader;
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// How long an ended rank's connection may stay open, held by a process that it forked.
const LAST_WORDS: Duration = Duration::from_millis(50);
/// The pause after a failed `accept`, such as for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone)]
enum Ticket {
    Unused,
    Held { pid: Option<i32>, rank: Mouth },
    Spent,
}

#[derive(Clone)]
pub(super) struct Door(Arc<Register>);

struct Register {
    name: String,
    tokens: Vec<String>,
    tickets: Vec<watch::Sender<Ticket>>,
    credentials: Credentials,
    launcher: Mouth,
}

pub(crate) fn call(name: &str) -> io::Result<std::os::unix::net::UnixStream> {
    std::os::unix::net::UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

fn random_word() -> io::Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

impl Door {
    pub fn open(plan: &Plan, launcher: Mouth) -> io::Result<Self> {
        let name = format!("async-mpi-agent-{}", random_word()?);
        let listener = UnixListener::bind(format!("\0{name}"))?;
        let tokens = (0..plan.ranks).map(|_| random_word()).collect::<io::Result<_>>()?;
        let tickets = (0..plan.ranks).map(|_| watch::Sender::new(Ticket::Unused)).collect();
        let door = Self(Arc::new(Register {
            name,
            tokens,
            tickets,
            credentials: plan.credentials.clone(),
            launcher,
        }));
        let register = door.0.clone();
        tokio::spawn(async move {
            loop {
                match listener.accept().await {
                    Ok((caller, _)) => drop(tokio::spawn(attend(register.clone(), caller))),
                    Err(_) => sleep(ACCEPT_PAUSE).await,
                }
            }
        });
        Ok(door)
    }

    pub fn ticket(&self, rank: usize) -> String {
        format!("{}:{}", self.0.name, self.0.tokens[rank])
    }

    pub fn tell(&self, ranks: impl RangeBounds<usize>, message: &ToRank) {
        let message = wire::encode(message);
        for ticket in self
            .0
            .tickets
            .get((ranks.start_bound().cloned(), ranks.end_bound().cloned()))
            .into_iter()
            .flatten()
        {
            if let Ticket::Held { rank, .. } = &*ticket.borrow() {
                rank.say_encoded(message.clone());
            }
        }
    }

    /// Finishes once all that an ended rank said has been passed on.
    pub async fn hear_out(&self, rank: usize) {
        let mut ticket = self.0.tickets[rank].subscribe();
        let _ = timeout(LAST_WORDS, ticket.wait_for(|ticket| !matches!(ticket, Ticket::Held { .. }))).await;
    }
}

async fn attend(register: Arc<Register>, caller: UnixStream) -> io::Result<()> {
    let peer = caller.peer_cred()?;
    if peer.uid() != rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    let (reader, writer) = caller.into_split();
    let mut reader = BufReader::new(reader);
    let check_in: CheckIn = wire::read(&mut reader).await?;
    let (caller, writing) = Mouth::new(writer);
    tokio::spawn(writing);
    let rank = match register.admit(&check_in, peer.pid(), &caller) {
        Ok(rank) => rank,
        Err(refusal) => {
            caller.say(&refusal);
            return Ok(());
        }
    };
    let (credentials, size) = (register.credentials.with_rank(rank), register.tickets.len());
    caller.say(&Admission::Admitted { credentials, size, cores: sys::cores() });
    while let Ok(said) = wire::read(&mut reader).await {
        register.launcher.say(&ToLauncher::Said(rank, said));
    }
    register.launcher.say(&ToLauncher::Left(rank));
    register.tickets[rank].send_replace(Ticket::Spent);
    Ok(())
}

impl Register {
    fn admit(&self, check_in: &CheckIn, pid: Option<i32>, caller: &Mouth) -> Result<usize, Admission> {
        let rank = self.tokens.iter().position(|token| *token == check_in.token);
        let rank = rank.ok_or_else(|| Admission::Refused("the ticket is not one of this job's".into()))?;
        let (theirs, ours) = (&check_in.version, env!("CARGO_PKG_VERSION"));
        let ticket = self.tickets[rank].borrow().clone();
        match ticket {
            Ticket::Unused if theirs != ours => Err(Admission::Refused(format!(
                "the program has async-mpi {theirs}, and the launcher {ours}"
            ))),
            Ticket::Unused => {
                self.tickets[rank].send_replace(Ticket::Held { pid, rank: caller.clone() });
                Ok(rank)
            }
            Ticket::Held { pid: holder, .. } if holder != pid => Err(Admission::NotARank),
            _ => Err(Admission::Refused(format!(
                "rank {rank} has joined it once already; launch each run by itself"
            ))),
        }
    }
}
