//! The hosts of a run, and the launcher's link to the agent on each. An agent is started when its
//! host first gets a rank.

use super::reception::{self, Guest};
use super::{Event, Events};
use crate::agent::Role;
use crate::hosts::Hosts;
use crate::protocol::ToAgent;
use crate::wire::{self, Mouth};
use crate::{Failure, Job, sys};
use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::AsyncRead;
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;

/// A pipe each way and a handle for the starter, and two connections.
const FILES_PER_HOST: usize = 5;
const OTHER_FILES: usize = 64;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Unused,
    Starting,
    Up,
}

#[derive(Default)]
pub(super) struct Host {
    pub name: String,
    /// The ranks that it runs now.
    pub load: usize,
    pub lost: Option<Failure>,
    phase: Rc<Cell<Phase>>,
    agent: Option<Mouth>,
}

pub(super) struct Agents {
    pub job: Job,
    pub hosts: Vec<Host>,
    events: Events,
    /// One for each child of the launcher. It gives whether that has left nothing behind.
    children: JoinSet<bool>,
    /// Calls off the starts that are under way.
    abandoned: watch::Sender<()>,
}

impl Agents {
    pub fn of(job: Job, events: Events) -> Self {
        let hosts =
            job.hosts.iter().map(|host| Host { name: host.name().into(), ..Host::default() }).collect();
        Self { job, hosts, events, children: JoinSet::new(), abandoned: watch::Sender::new(()) }
    }

    /// One agent, which is already running at the other end of `link`.
    pub fn embedded(link: UnixStream, events: Events) -> Self {
        let mut agents = Self::of(Job::of(Vec::new()), events);
        agents.attach_local(0, link);
        agents
    }

    pub fn list(&self) -> &Hosts {
        &self.job.hosts
    }

    /// Starts, side by side, those of these hosts' agents that are not running. A host whose agent cannot
    /// be started is then lost like any other.
    pub fn start(&mut self, hosts: impl Iterator<Item = usize>) {
        let unused = hosts.filter(|&host| self.hosts[host].phase.get() == Phase::Unused);
        let (local, remote): (Vec<_>, Vec<_>) = unused.partition(|&host| self.job.hosts[host].is_local());
        let guests: Vec<_> = remote.into_iter().map(|host| self.invite(host)).collect();
        if !guests.is_empty() {
            // What lacks a descriptor fails with an error of its own.
            let _ = sys::allow_open_files(FILES_PER_HOST * self.hosts.len() + OTHER_FILES);
            self.children.spawn_local(reception::receive(self.job.clone(), guests));
        }
        for host in local {
            // A test harness needs its arguments to reach the test.
            let arguments = if self.job.in_test { &self.job.programs[0].arguments[..] } else { &[] };
            match Role::LocalAgent.start(arguments) {
                Ok((agent, link)) => {
                    self.children.spawn_local(outlive(agent));
                    self.attach_local(host, link);
                }
                Err(cause) => {
                    let text = format!("cannot start the agent on {}: {cause}", self.hosts[host].name);
                    let _ =
                        self.events.send(Event::AgentGone(host, Failure::new(Failure::OF_LAUNCHER, text)));
                }
            }
        }
    }

    fn attach_local(&mut self, host: usize, link: UnixStream) {
        let (reader, agent) = wire::converse(link);
        self.hosts[host].phase.set(Phase::Up);
        self.attach(host, reader, agent, oneshot::channel().1);
    }

    fn invite(&mut self, host: usize) -> Guest {
        let ((reader, agent, plain), (farewell, reason)) = (wire::converse_in_memory(), oneshot::channel());
        let phase = self.hosts[host].phase.clone();
        phase.set(Phase::Starting);
        self.attach(host, reader, agent, reason);
        Guest { host, phase, plain, farewell, abandoned: self.abandoned.subscribe() }
    }

    /// `reason` says why the link has ended, unless it is just that the agent has died.
    fn attach(
        &mut self,
        host: usize,
        mut reader: impl AsyncRead + Unpin + 'static,
        agent: Mouth,
        reason: oneshot::Receiver<String>,
    ) {
        self.hosts[host].agent = Some(agent);
        let (events, name) = (self.events.clone(), self.hosts[host].name.clone());
        spawn_local(async move {
            while let Ok(message) = wire::read(&mut reader).await {
                let _ = events.send(Event::Agent(host, message));
            }
            drop(reader);
            let text = reason.await.unwrap_or_else(|_| format!("the agent on {name} has died"));
            let _ = events.send(Event::AgentGone(host, Failure::new(Failure::OF_LAUNCHER, text)));
        });
    }

    pub fn abandon_starts(&self) {
        self.abandoned.send_replace(());
    }

    pub fn count(&self, phase: Phase) -> usize {
        self.hosts.iter().filter(|host| host.lost.is_none() && host.phase.get() == phase).count()
    }

    pub fn is_starting(&self, host: usize) -> bool {
        self.hosts[host].lost.is_none() && self.hosts[host].phase.get() == Phase::Starting
    }

    /// The first few names of these hosts.
    pub fn names(&self, hosts: impl Iterator<Item = usize>) -> String {
        const SHOWN: usize = 5;
        let names: Vec<_> = hosts.map(|host| &*self.hosts[host].name).collect();
        match names.split_at_checked(SHOWN) {
            Some((shown, rest @ [_, ..])) => format!("{} and {} more", shown.join(", "), rest.len()),
            _ => names.join(", "),
        }
    }

    pub fn mouth(&self, host: usize) -> Option<Mouth> {
        self.hosts[host].agent.clone()
    }

    pub fn say(&self, hosts: &[usize], message: &ToAgent) {
        let message = wire::encode(message);
        hosts.iter().flat_map(|&host| &self.hosts[host].agent).for_each(|it| it.say_encoded(message.clone()));
    }

    pub fn dismiss(&self) {
        self.abandon_starts();
        self.hosts.iter().flat_map(|host| &host.agent).for_each(|agent| agent.say(&ToAgent::End));
    }

    /// Waits for the launcher's children, and returns whether nothing of them can be left on this host.
    pub async fn close(&mut self, patience: Duration) -> bool {
        self.dismiss();
        let all = timeout(patience, std::mem::take(&mut self.children).join_all()).await;
        all.is_ok_and(|all| all.into_iter().all(|is_clean| is_clean))
    }
}

async fn outlive(mut agent: Child) -> bool {
    agent.wait().await.is_ok_and(|status| status.success())
}
