//! Where ranks check in: an abstract Unix socket, and one ticket for each rank that works once.

use crate::protocol::{Admission, CheckIn, FromRank, Plan, ToLauncher, ToRank, VERSION};
use crate::sys;
use crate::wire::{self, Mouth};
use mpi_core::transport::ProcessId;
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::watch;
use tokio::task::spawn_local;
use tokio::time::timeout;

/// How long an ended rank's connection may stay open, held by a process that it forked.
const LAST_WORDS: Duration = Duration::from_millis(50);

#[derive(Clone)]
enum Use {
    Unused,
    Held { pid: Option<i32>, rank: Mouth },
    Spent,
}

struct Ticket {
    process: ProcessId,
    state: watch::Sender<Use>,
    /// The rank has neither finished nor ended.
    needs_core: Cell<bool>,
}

type Issued = (Rc<Ticket>, Rc<Plan>);

pub(super) struct Door {
    name: String,
    /// By job and rank.
    tickets: RefCell<HashMap<u64, HashMap<usize, Rc<Ticket>>>>,
    tokens: RefCell<HashMap<String, Issued>>,
    cores_needed: Cell<usize>,
    launcher: Mouth,
}

impl Door {
    pub fn open(launcher: Mouth) -> io::Result<Rc<Self>> {
        let name = format!("async-mpi-agent-{}", sys::random_word()?);
        let listener = sys::listen(&name)?;
        let (tickets, tokens, cores_needed) = Default::default();
        let door = Rc::new(Self { name, tickets, tokens, cores_needed, launcher });
        let attendant = door.clone();
        spawn_local(async move {
            loop {
                let (caller, _) = wire::next_caller(|| listener.accept()).await;
                spawn_local(attendant.clone().attend(caller));
            }
        });
        Ok(door)
    }

    fn register(&self, process: ProcessId) -> Rc<Ticket> {
        let state = watch::Sender::new(Use::Unused);
        let ticket = Rc::new(Ticket { process, state, needs_core: true.into() });
        self.tickets.borrow_mut().entry(process.job()).or_default().insert(process.rank(), ticket.clone());
        self.cores_needed.update(|needed| needed + 1);
        ticket
    }

    /// Returns the tickets of the plan's ranks, in their order.
    pub fn issue(&self, plan: &Rc<Plan>) -> io::Result<Vec<String>> {
        let issue = |&rank: &usize| {
            let (token, ticket) = (sys::random_word()?, self.register(ProcessId::new(plan.job(), rank)));
            self.tokens.borrow_mut().insert(token.clone(), (ticket, plan.clone()));
            Ok(format!("{}:{token}", self.name))
        };
        plan.batches.iter().flat_map(|batch| &batch.ranks).map(issue).collect()
    }

    /// Serves a rank that lives in this very process, and so needs no ticket.
    pub fn welcome(self: &Rc<Self>, process: ProcessId, socket: UnixStream) {
        let (door, ticket, (reader, rank)) = (self.clone(), self.register(process), wire::converse(socket));
        ticket.state.send_replace(Use::Held { pid: None, rank });
        spawn_local(async move { door.relay(&ticket, reader).await });
    }

    pub fn forget(&self, job: u64) {
        let tickets = self.tickets.borrow_mut().remove(&job);
        tickets.iter().flat_map(HashMap::values).for_each(|ticket| self.free_core(ticket));
        self.tokens.borrow_mut().retain(|_, (ticket, _)| ticket.process.job() != job);
    }

    fn free_core(&self, ticket: &Ticket) {
        self.cores_needed.update(|needed| needed - usize::from(ticket.needs_core.take()));
    }

    /// Tells one rank of a job, or all.
    pub fn tell(&self, job: u64, rank: Option<usize>, message: &ToRank) {
        let message = wire::encode(message);
        let tell = |ticket: &Rc<Ticket>| {
            if let Use::Held { rank, .. } = &*ticket.state.borrow() {
                rank.say_encoded(message.clone());
            }
        };
        match (self.tickets.borrow().get(&job), rank) {
            (Some(tickets), Some(rank)) => tickets.get(&rank).into_iter().for_each(tell),
            (Some(tickets), None) => tickets.values().for_each(tell),
            (None, _) => {}
        }
    }

    /// Finishes once all that an ended rank said has been passed on.
    pub async fn hear_out(&self, process: ProcessId) {
        let ticket = self.tickets.borrow()[&process.job()][&process.rank()].clone();
        self.free_core(&ticket);
        let mut state = ticket.state.subscribe();
        let _ = timeout(LAST_WORDS, state.wait_for(|state| !matches!(state, Use::Held { .. }))).await;
    }

    async fn attend(self: Rc<Self>, caller: UnixStream) -> io::Result<()> {
        let pid = sys::own_users_peer(&caller)?;
        let (mut reader, caller) = wire::converse(caller);
        let check_in: CheckIn = wire::read(&mut reader).await?;
        match self.admit(&check_in, pid, &caller) {
            Ok(ticket) => self.relay(&ticket, reader).await,
            Err(refusal) => caller.say(&refusal),
        }
        Ok(())
    }

    async fn relay(&self, ticket: &Ticket, mut reader: BufReader<OwnedReadHalf>) {
        while let Ok(said) = wire::read(&mut reader).await {
            if matches!(said, FromRank::Finished | FromRank::Left) {
                self.free_core(ticket);
            }
            self.launcher.say(&ToLauncher::Said(ticket.process, said));
        }
        self.free_core(ticket);
        self.launcher.say(&ToLauncher::Said(ticket.process, FromRank::Left));
        ticket.state.send_replace(Use::Spent);
    }

    fn admit(&self, check_in: &CheckIn, pid: Option<i32>, caller: &Mouth) -> Result<Rc<Ticket>, Admission> {
        let found = self.tokens.borrow().get(&check_in.token).cloned();
        let (ticket, plan) =
            found.ok_or_else(|| Admission::Refused("the ticket is not one of this job's".into()))?;
        let (rank, state) = (ticket.process.rank(), ticket.state.borrow().clone());
        // A wrapper's second program would otherwise be a world of one beside each rank.
        let is_rival = |holder: Option<i32>| pid.zip(holder).is_some_and(|(pid, it)| sys::is_beside(pid, it));
        match state {
            Use::Unused if check_in.version != VERSION => Err(Admission::Refused(format!(
                "the program has async-mpi {}, and the launcher {VERSION}",
                check_in.version
            ))),
            Use::Unused => {
                ticket.state.send_replace(Use::Held { pid, rank: caller.clone() });
                caller.say(&Admission::Admitted {
                    credentials: plan.credentials.with_rank(rank),
                    size: plan.size,
                    ranks_on_host: plan.ranks_on_host(),
                    crowded: self.cores_needed.get() > sys::cores(),
                    spans_hosts: plan.spans_hosts,
                    letter: plan.letter.clone(),
                });
                Ok(ticket)
            }
            Use::Held { pid: holder, .. } if holder != pid && !is_rival(holder) => Err(Admission::NotARank),
            _ => Err(Admission::Refused(format!(
                "rank {rank} has joined it once already; launch each run by itself"
            ))),
        }
    }
}
