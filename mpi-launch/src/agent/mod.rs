//! The agent: the parent of a host's ranks, whichever job they belong to. It passes on what they say
//! and print, and leaves none of them behind, whether their job ends or the launcher dies.

mod door;
pub(crate) mod files;
mod keeper;
mod pipes;
mod process;
mod ranks;
mod reaper;

pub(crate) use process::Role;
pub use process::run_agent_if_asked;
pub(crate) use reaper::Reaper;

use crate::protocol::{Batch, Plan, ToAgent, ToLauncher};
use crate::wire::{self, Mouth};
use crate::{Failure, sys};
use door::Door;
use files::Files;
use mpi_core::transport::ProcessId;
use pipes::{Pipes, Readers};
use ranks::{Particulars, Ranks};
use rustix::process::{Pid, WaitOptions, waitpid};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::fmt::Display;
use std::io;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::AsyncRead;
use tokio::net::UnixStream;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;

/// How long the ranks' own children may go on printing after the last rank has ended.
const AFTERWORD: Duration = Duration::from_millis(100);

/// The agent has two pipes and a socket for each rank. A rank needs no more for each of its peers.
const FILES_PER_RANK: usize = 3;
const OTHER_FILES: usize = 32;

/// It runs in a `LocalSet`, on a thread that outlives the ranks, since they die with that thread.
pub(crate) struct Agent {
    /// The launcher's name for this host.
    host: String,
    launcher: Mouth,
    door: Rc<Door>,
    pipes: Pipes,
    files: Files,
    reaper: Reaper,
    jobs: RefCell<HashMap<u64, Rc<Ranks>>>,
    /// Those of all jobs.
    ranks: Cell<usize>,
}

/// What a job has running on this host.
struct Share {
    plan: Rc<Plan>,
    ranks: Rc<Ranks>,
    readers: Readers,
    exits: JoinSet<()>,
}

impl Agent {
    pub fn new(host: String, launcher: Mouth, reaper: Reaper) -> io::Result<Rc<Self>> {
        let (door, pipes) = (Door::open(launcher.clone())?, Pipes::new(launcher.clone()));
        let (files, jobs, ranks) = Default::default();
        Ok(Rc::new(Self { host, launcher, door, pipes, files, reaper, jobs, ranks }))
    }

    /// Serves a rank that lives in this very process.
    pub fn welcome(&self, process: ProcessId, socket: UnixStream) {
        self.door.welcome(process, socket);
    }

    /// Returns when the launcher says so, or the link ends.
    pub async fn obey(self: &Rc<Self>, mut orders: impl AsyncRead + Unpin) {
        while let Ok(order) = wire::read(&mut orders).await {
            match order {
                ToAgent::Start(plan) => {
                    let (plan, ranks) = (Rc::new(plan), Rc::<Ranks>::default());
                    self.jobs.borrow_mut().insert(plan.job(), ranks.clone());
                    let share = Share { plan, ranks, readers: Readers::default(), exits: JoinSet::new() };
                    spawn_local(self.clone().tend(share));
                }
                ToAgent::TellAll(job, message) => self.door.tell(job, None, &message),
                ToAgent::Tell(to, message) => self.door.tell(to.job(), Some(to.rank()), &message),
                ToAgent::Signal(job, rank, number) => {
                    self.jobs.borrow().get(&job).into_iter().for_each(|ranks| ranks.signal(rank, number));
                }
                ToAgent::Input(bytes) => self.pipes.feed(bytes),
                ToAgent::OutputTaken(stream, bytes) => self.pipes.allow(stream, bytes),
                ToAgent::End => break,
            }
        }
    }

    pub fn kill_all(&self) {
        self.jobs.borrow().values().for_each(|ranks| ranks.signal(None, libc::SIGKILL));
    }

    async fn tend(self: Rc<Self>, mut share: Share) {
        let (job, count) = (share.plan.job(), share.plan.ranks_on_host());
        self.ranks.update(|ranks| ranks + count);
        if let Err(failure) = self.start_all(&mut share).await {
            self.launcher.say(&ToLauncher::Failed(job, failure));
        }
        while share.exits.join_next().await.is_some() {}
        // A wrapper may have ended before the program that is still cleaning up behind it.
        while timeout(AFTERWORD, share.readers.drained()).await.is_err() && share.ranks.are_in_grace() {}
        share.ranks.signal(None, libc::SIGKILL);
        share.readers.close();
        share.readers.drained().await;
        self.door.forget(job);
        self.jobs.borrow_mut().remove(&job);
        self.ranks.update(|ranks| ranks - count);
        self.launcher.say(&ToLauncher::Done(job));
    }

    async fn start_all(self: &Rc<Self>, share: &mut Share) -> Result<(), Failure> {
        let plan = share.plan.clone();
        let files = (FILES_PER_RANK + self.reaper.files_per_child()) * self.ranks.get();
        let count = plan.ranks_on_host();
        let refusal = |cause: &dyn Display| {
            Failure::new(
                Failure::OF_LAUNCHER,
                format!("cannot start {count} ranks on {}: {cause}", self.host),
            )
        };
        sys::allow_open_files(files.max(plan.size) + OTHER_FILES).map_err(|cause| refusal(&cause))?;
        let tickets = self.door.issue(&plan).map_err(|cause| refusal(&cause))?;
        let cpus = plan.binding.map(|binding| binding.cpu_sets(count)).transpose();
        let mut cpus = cpus.map_err(|cause| refusal(&cause))?.into_iter().flatten();
        let ranks = plan.batches.iter().flat_map(|batch| batch.ranks.iter().map(move |&rank| (batch, rank)));
        for (local_rank, ((batch, rank), ticket)) in ranks.zip(tickets).enumerate() {
            // The job may be ended while it starts.
            if share.ranks.are_doomed() {
                break;
            }
            self.start(share, batch, &Particulars { rank, local_rank, ticket, cpus: cpus.next() })
                .map_err(|cause| ranks::cannot_start(batch, rank, &self.host, &cause))?;
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn start(self: &Rc<Self>, share: &mut Share, batch: &Batch, own: &Particulars) -> io::Result<()> {
        let (rank, outputs) = (own.rank, self.files.outputs(&share.plan, own.rank, &self.host)?);
        let child = share.ranks.start(&share.plan, batch, own, outputs)?;
        let (pid, process) = (Pid::from_child(&child), ProcessId::new(share.plan.job(), rank));
        let (agent, ranks) = (self.clone(), share.ranks.clone());
        let ended = self.reaper.watch(pid).inspect_err(|_| {
            ranks.signal(Some(rank), libc::SIGKILL);
            let _ = waitpid(Some(pid), WaitOptions::empty());
            ranks.note_reaped(rank);
        })?;
        share.exits.spawn_local(async move {
            let Ok(exit) = ended.await else { return };
            ranks.note_reaped(rank);
            agent.door.hear_out(process).await;
            agent.launcher.say(&ToLauncher::Exited(process, exit));
        });
        self.pipes.attach(process, child, &mut share.readers)
    }
}
