//! The processes, such as ssh and srun, through which agents run on other hosts.

use super::verdict::signal_name;
use crate::agent::Role;
use crate::protocol::{AGENT_VARIABLE, ENDING_SIGNALS, WARNING_SIGNALS};
use crate::remote::{Invitation, NODE_VARIABLE};
use crate::{Job, sys};
use std::cell::Cell;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a starter may take to end after its agents have. Killing it sooner upsets a scheduler's accounts.
const FAREWELL: Duration = Duration::from_secs(3);
/// How long its output may stay open after it has ended, held by a process that it has left running.
const LAST_WORDS: Duration = Duration::from_millis(50);
/// How much of its last output an error shows.
const SHOWN_BYTES: usize = 1000;
/// Printed before its host's name when one agent of a shared starter ends.
const END_MARK: &str = "async-mpi-agent-ended";

/// Tells how a host's starter has ended. The starter is killed once those of all its hosts are dropped.
pub(super) struct Ended {
    how: watch::Receiver<String>,
    is_finishing: Rc<Cell<bool>>,
}

impl Ended {
    pub async fn wait(&mut self) -> String {
        let _ = self.how.changed().await;
        self.how.borrow().clone()
    }

    /// The agent has gone, so the starter is about to end by itself.
    pub fn let_finish(self) {
        self.is_finishing.set(true);
    }
}

pub(super) struct Starters(JoinSet<()>);

/// One process, for one host or several.
struct Starter {
    program: String,
    hosts: Vec<(String, watch::Sender<String>)>,
    is_finishing: Rc<Cell<bool>>,
    /// The end of its output.
    said: String,
}

impl Starters {
    /// Also returns a word on each of the invitation's hosts, in their order.
    pub fn start(job: &Job, invitation: &Invitation) -> (Self, Vec<Ended>) {
        let (mut tasks, mut endings) = (JoinSet::new(), Vec::new());
        let mut start = |hosts: &[(usize, String)], command: io::Result<Command>| {
            let (program, is_finishing) = (job.starter.program().to_string_lossy().into(), Rc::default());
            let mut starter = Starter { program, hosts: Vec::new(), is_finishing, said: String::new() };
            for (_, name) in hosts {
                let (teller, how) = watch::channel(String::new());
                starter.hosts.push((name.clone(), teller));
                endings.push(Ended { how, is_finishing: starter.is_finishing.clone() });
            }
            let (credentials, address) = (invitation.credentials.clone(), invitation.address.clone());
            let own = Invitation { credentials, key: invitation.key, address, hosts: hosts.into() };
            tasks.spawn_local(starter.run(command, own.line()));
        };
        let all: Vec<_> = invitation.hosts.iter().map(|&(host, _)| &job.hosts[host]).collect();
        let run = format!("{AGENT_VARIABLE}={}", Role::Keeper.name());
        // The shell must outlast the signals that a scheduler sends to all. It has one stream, since srun
        // keeps no order between two, and the mark must follow the reason.
        let signals = [ENDING_SIGNALS, WARNING_SIGNALS].concat();
        let signals = Vec::from_iter(signals.iter().map(i32::to_string)).join(" ");
        let shared = format!("exec 2>&1; trap : {signals}; {run} \"$0\"; echo {END_MARK} ${NODE_VARIABLE}");
        match words(job, shared).ok().and_then(|words| job.starter.command_for_all(&all, &words)) {
            Some(command) => start(&invitation.hosts, Ok(command)),
            None => invitation.hosts.chunks(1).zip(all).for_each(|(one, host)| {
                let words = words(job, format!("{run} exec \"$0\""));
                start(
                    one,
                    words.and_then(|words| job.starter.command(host, &words).map_err(io::Error::other)),
                );
            }),
        }
        (Self(tasks), endings)
    }

    pub async fn wait(&mut self) {
        while self.0.join_next().await.is_some() {}
    }
}

fn words(job: &Job, script: String) -> io::Result<[OsString; 4]> {
    let agent = job.agent.clone().map_or_else(std::env::current_exe, Ok)?;
    Ok(["sh".into(), "-c".into(), script.into(), agent.into()])
}

impl Starter {
    async fn run(mut self, command: io::Result<Command>, invitation: String) {
        let how = match self.watch(command, invitation).await {
            Ok(status) => match status.signal() {
                Some(number) => format!("{} was killed by {}", self.program, signal_name(number)),
                None => format!("{} exited with status {}", self.program, status.code().unwrap_or(1)),
            },
            Err(cause) => format!("cannot run {:?}: {cause}", self.program),
        };
        self.hosts.iter().for_each(|(_, teller)| self.tell(teller, &how));
    }

    fn tell(&self, teller: &watch::Sender<String>, how: &str) {
        let said = self.said.trim().replace('\r', "").replace('\n', "; ");
        teller.send_replace(if said.is_empty() { how.into() } else { format!("{how}: {said}") });
    }

    async fn watch(&mut self, command: io::Result<Command>, invitation: String) -> io::Result<ExitStatus> {
        let (mut command, (output, its_output)) = (command?, io::pipe()?);
        // Ctrl-C is for the launcher alone, which needs the starter to end the job in good order.
        command.stdin(Stdio::piped()).stdout(its_output.try_clone()?).stderr(its_output).process_group(0);
        sys::die_with_this_thread(&mut command);
        sys::ignore_signals(&mut command, WARNING_SIGNALS.into());
        let mut child = tokio::process::Command::from(command).kill_on_drop(true).spawn()?;
        let mut output = BufReader::new(pipe::Receiver::from_owned_fd(OwnedFd::from(output))?);
        // The agents end when this is closed.
        let mut stdin = child.stdin.take().ok_or(io::ErrorKind::NotConnected)?;
        let unneeded = self.unneeded();
        let life = async {
            // One that fails at once does not read, and its output says why.
            let inviting = async {
                let _ = stdin.write_all(invitation.as_bytes()).await;
                std::future::pending().await
            };
            tokio::select! {
                status = child.wait() => return status,
                () = inviting => {}
                () = unneeded => {}
            }
            child.kill().await?;
            child.wait().await
        };
        let mut listening = std::pin::pin!(self.listen(&mut output));
        let mut life = std::pin::pin!(life);
        tokio::select! {
            () = &mut listening => life.await,
            status = &mut life => {
                let _ = timeout(LAST_WORDS, listening).await;
                status
            }
        }
    }

    fn unneeded(&self) -> impl Future<Output = ()> + use<> {
        let (hosts, is_finishing) = (self.hosts.clone(), self.is_finishing.clone());
        async move {
            for (_, teller) in hosts {
                teller.closed().await;
            }
            if is_finishing.get() {
                tokio::time::sleep(FAREWELL).await;
            }
        }
    }

    async fn listen(&mut self, output: &mut BufReader<pipe::Receiver>) {
        let mut line = Vec::new();
        while let Ok(1..) = output.take(SHOWN_BYTES as u64).read_until(b'\n', &mut line).await {
            let text = String::from_utf8_lossy(&line);
            if let Some(node) = text.strip_prefix(END_MARK) {
                let ended = self.hosts.iter().filter(|(name, _)| name.eq_ignore_ascii_case(node.trim()));
                ended.for_each(|(_, teller)| {
                    self.tell(teller, &format!("its task of {} ended", self.program))
                });
            } else {
                self.said.push_str(&text);
                self.said.drain(..self.said.ceil_char_boundary(self.said.len().saturating_sub(SHOWN_BYTES)));
            }
            line.clear();
        }
    }
}
