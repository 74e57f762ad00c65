//! The hosts of a run, and the launcher's link to the agent on each.

use super::{Event, Events};
use crate::protocol::ToAgent;
use crate::wire::{self, Mouth};
use crate::{Failure, sys};
use tokio::io::AsyncRead;
use tokio::net::UnixStream;

pub(super) struct Host {
    pub name: String,
    pub slots: usize,
    /// The ranks that it runs now.
    pub load: usize,
    agent: Mouth,
}

pub(super) struct Agents {
    pub hosts: Vec<Host>,
}

impl Agents {
    pub fn on_this_host(link: UnixStream, events: &Events) -> Self {
        let (name, (reader, agent)) = (sys::host_name(), wire::converse(link));
        let gone = Failure::new(Failure::OF_LAUNCHER, format!("the agent on {name} has died"));
        tokio::spawn(hear(0, reader, events.clone(), gone));
        Self { hosts: vec![Host { name, slots: sys::cores(), load: 0, agent }] }
    }

    pub fn find(&self, name: &str) -> Result<usize, String> {
        let is_it = |host: &Host| host.name.eq_ignore_ascii_case(name) || name == "localhost";
        self.hosts.iter().position(is_it).ok_or_else(|| {
            let names: Vec<_> = self.hosts.iter().map(|host| &*host.name).collect();
            format!("{name} is not among the job's hosts, which are {}", names.join(", "))
        })
    }

    pub fn mouth(&self, host: usize) -> &Mouth {
        &self.hosts[host].agent
    }

    pub fn say(&self, hosts: &[usize], message: &ToAgent) {
        let message = wire::encode(message);
        hosts.iter().for_each(|&host| self.mouth(host).say_encoded(message.clone()));
    }

    pub fn dismiss(&self) {
        self.hosts.iter().for_each(|host| host.agent.say(&ToAgent::End));
    }
}

async fn hear(host: usize, mut link: impl AsyncRead + Unpin, events: Events, gone: Failure) {
    while let Ok(message) = wire::read(&mut link).await {
        let _ = events.send(Event::Agent(host, message));
    }
    let _ = events.send(Event::AgentGone(host, gone));
}
