//! Launcher and agent on one thread, inside a process whose ranks nobody has launched.

use super::agents::Agents;
use super::output::Style;
use super::roster::World;
use super::supervisor::Supervisor;
use super::{Event, Events};
use crate::agent::{Agent, Reaper};
use crate::protocol::{Batch, FromRank};
use crate::{Client, sys, wire};
use mpi_core::transport::{Credentials, Seat};
use mpi_core::{Error, ErrorKind, Result};
use std::io;
use std::os::unix::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::sync::watch;
use tokio::task::{LocalSet, spawn_local};

/// Spawns jobs for the ranks of this process. It leaves the process's signals and its other children
/// alone, and no failure of a child ends it. The children die with it.
pub struct Embedded {
    clients: Vec<Client>,
    events: Events,
    /// Closed when the thread has nothing left.
    running: watch::Receiver<()>,
}

impl Embedded {
    /// Starts the thread, for the job that `seat` is in. It needs a tokio runtime that outlives the result.
    pub fn start(seat: &Seat) -> Result<Self> {
        Self::try_to_start(seat)
            .map_err(|cause| Error::new(ErrorKind::Launch, format!("cannot start a launcher: {cause}")))
    }

    fn try_to_start(seat: &Seat) -> io::Result<Self> {
        let (mut clients, mut sockets) = (Vec::new(), Vec::new());
        for rank in 0..seat.size {
            let ((ours, theirs), mut seat) = (UnixStream::pair()?, seat.clone());
            seat.credentials = seat.credentials.with_rank(rank);
            let mut client = Client::over(wire::asynchronous(ours)?, seat, None, || {})?;
            client.is_embedded = true;
            clients.push(client);
            sockets.push(theirs);
        }
        let ((events, inbox), (alive, running)) = (unbounded_channel(), watch::channel(()));
        let (credentials, own_events) = (seat.credentials.with_rank(0), events.clone());
        std::thread::Builder::new().name("async-mpi-spawn".into()).spawn(move || {
            // After an error the clients find their connections closed.
            let _ = tokio::runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
                LocalSet::new().block_on(&runtime, serve(credentials, sockets, own_events, inbox))
            });
            drop(alive);
        })?;
        Ok(Self { clients, events, running })
    }

    /// The connection of one of the process's ranks.
    pub fn client(&self, rank: usize) -> &Client {
        &self.clients[rank]
    }

    /// Says that a rank has left. Only the first word about each counts.
    pub fn note_leaving(&self, rank: usize, finished: bool) {
        self.clients[rank].say(if finished { &FromRank::Finished } else { &FromRank::Left });
    }

    /// Finishes when all ranks have left, all children have ended, and their output is printed.
    pub async fn wait(&self) {
        let _ = self.running.clone().changed().await;
    }

    /// Kills every child, without waiting. The thread reaps them.
    pub fn kill_all(&self) {
        let _ = self.events.send(Event::KillAll);
    }
}

impl Drop for Embedded {
    fn drop(&mut self) {
        self.kill_all();
    }
}

async fn serve(
    credentials: Credentials,
    ranks: Vec<UnixStream>,
    events: Events,
    inbox: UnboundedReceiver<Event>,
) -> io::Result<()> {
    let (to_agent, to_launcher) = tokio::net::UnixStream::pair()?;
    let (orders, launcher) = wire::converse(to_launcher);
    let agent = Agent::new(sys::host_name(), launcher, Reaper::OfEach)?;
    let (first, size) = (credentials.me, ranks.len());
    for (rank, socket) in ranks.into_iter().enumerate() {
        agent.welcome(first.with_rank(rank), wire::asynchronous(socket)?);
    }
    spawn_local(async move { agent.obey(orders).await });
    let agents = Agents::embedded(to_agent, events.clone());
    let mut supervisor = Supervisor::new(credentials, agents, &Style::default(), events)?;
    supervisor.embedded = true;
    let mut world = World::default();
    (world.survivable, world.joined) = (true, size);
    supervisor.enrol(first.job(), world, vec![(Batch::default(), vec![0; size])]);
    // Failures have been printed, and the ranks have had them as errors.
    let _ = supervisor.run(inbox).await;
    Ok(())
}
