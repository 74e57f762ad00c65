//! The launcher: one loop over everything that can happen to a job.

mod input;
mod lines;
mod output;
mod roster;

mod verdict;

use crate::protocol::{AGENT_VARIABLE, ENDING_SIGNALS, FromRank, Plan, ToAgent, ToLauncher};
use crate::wire::{self, Mouth};
use crate::{Failure, Job, TRANSPORT_VARIABLE, signals, sys};
use mpi_core::transport::Credentials;
use output::Output;
use roster::Roster;
use rustix::process::{Signal, getpid, kill_process};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use tokio::io::BufReader;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::sleep;
use verdict::Verdict;

/// From asking ranks to end until killing them: after a rank has failed, and when the user asked.
const GRACE_AFTER_FAILURE: Duration = Duration::from_millis(250);
const GRACE_WHEN_ASKED: Duration = Duration::from_millis(1500);
/// How long to wait for the exit of a rank that a failed rank had lost.
const INQUEST: Duration = Duration::from_millis(500);
/// How long output may still take once the user has asked for the end and the ranks are killed.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

enum Event {
    Agent(ToLauncher),
    AgentGone,
    Signal(i32),
    /// Nobody reads the output any more.
    OutputClosed(io::Error),
    Printed,
    TimedOut(Duration),
    InquestOver,
    GraceOver,
    Suspend,
    GiveUp,
}

type Events = UnboundedSender<Event>;

pub(crate) fn run(job: &Job) -> Result<(), Failure> {
    let own =
        |cause: io::Error| Failure::new(Failure::OF_LAUNCHER, format!("cannot launch the job: {cause}"));
    if job.stdin_rank.is_some_and(|rank| rank >= job.ranks.max(1)) {
        return Err(own(io::Error::other(format!(
            "stdin is to go to a rank that a job of {} lacks",
            job.ranks
        ))));
    }
    if !(1..=Job::MOST_RANKS).contains(&job.ranks) {
        return Err(own(io::Error::other(format!(
            "{} ranks; a host takes 1 to {}",
            job.ranks,
            Job::MOST_RANKS
        ))));
    }
    if sys::is_ignored(libc::SIGCHLD) {
        sys::restore_default_action(libc::SIGCHLD);
    }
    let bystanders =
        (!job.in_test).then(|| sys::adopt_orphans().map(|()| sys::children())).transpose().map_err(own)?;
    let (mut agent, link) = start_agent(job).map_err(own)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // Dropping the runtime closes the link, on which the agent ends all that is left.
    let result = runtime.and_then(|runtime| runtime.block_on(supervise(job, link)));
    if !agent.wait().map_err(own)?.success()
        && let Some(bystanders) = bystanders
    {
        sys::end_descendants(&bystanders);
    }
    for signal in ENDING_SIGNALS.into_iter().filter(|&signal| !job.in_test && !sys::is_ignored(signal)) {
        sys::restore_default_action(signal);
    }
    result.map_err(own)?
}

fn start_agent(job: &Job) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(std::env::current_exe()?);
    // A test harness needs its arguments to reach the test.
    command.args(job.arguments.iter().filter(|_| job.in_test)).arg0("mpi-launch-agent");
    Ok((command.env(AGENT_VARIABLE, "1").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?, ours))
}

async fn supervise(job: &Job, link: UnixStream) -> io::Result<Result<(), Failure>> {
    let (events, inbox) = unbounded_channel();
    if !job.in_test {
        let events = events.clone();
        let heard = move |number| _ = events.send(Event::Signal(number));
        signals::listen(&[libc::SIGTSTP, libc::SIGCONT, libc::SIGUSR1, libc::SIGUSR2], heard)?;
    }
    link.set_nonblocking(true)?;
    let (reader, writer) = tokio::net::UnixStream::from_std(link)?.into_split();
    let (agent, writing) = Mouth::new(writer);
    tokio::spawn(writing);
    tokio::spawn(hear_agent(BufReader::new(reader), events.clone()));
    agent.say(&ToAgent::Start(Plan {
        program: job.program.clone(),
        arguments: job.arguments.clone(),
        variables: job
            .transport
            .iter()
            .map(|choice| (TRANSPORT_VARIABLE.into(), choice.name().into()))
            .collect(),
        ranks: job.ranks,
        credentials: Credentials::of_new_job()?,
        stdin_rank: job.stdin_rank,
    }));
    let supervisor = Supervisor {
        input: job.stdin_rank.map(|_| input::forward(agent.clone())).transpose()?,
        output: Some(Output::start(job, &agent, events.clone())?),
        roster: Roster::new(job.ranks, agent.clone()),
        verdict: Verdict::new(job.ranks),
        all_must_join: job.in_test,
        stopping: false,
        asked_to_end: false,
        suspending: false,
        agent,
        events,
    };
    if let Some(limit) = job.timeout {
        supervisor.after(limit, Event::TimedOut(limit));
    }
    Ok(supervisor.run(inbox).await)
}

async fn hear_agent(mut link: impl tokio::io::AsyncRead + Unpin, events: Events) {
    while let Ok(message) = wire::read(&mut link).await {
        let _ = events.send(Event::Agent(message));
    }
    let _ = events.send(Event::AgentGone);
}

struct Supervisor {
    agent: Mouth,
    events: Events,
    input: Option<input::Taken>,
    /// `None` once all output has come.
    output: Option<Output>,
    roster: Roster,
    verdict: Verdict,
    all_must_join: bool,
    /// The ranks have been told to end.
    stopping: bool,
    /// A signal or the time limit has done that.
    asked_to_end: bool,
    /// Ctrl-Z has come, and nothing has continued the job since.
    suspending: bool,
}

impl Supervisor {
    async fn run(mut self, mut inbox: UnboundedReceiver<Event>) -> Result<(), Failure> {
        while let Some(event) = inbox.recv().await {
            match event {
                Event::Agent(message) => self.hear(message),
                Event::AgentGone if self.output.take().is_some() => {
                    let text = format!("the agent on {} has died", sys::host_name());
                    self.fail(Failure::new(Failure::OF_LAUNCHER, text));
                    self.after(LAST_OUTPUT, Event::GiveUp);
                }
                Event::AgentGone => {}
                Event::Signal(number) => self.on_signal(number),
                Event::OutputClosed(cause) => {
                    let broken_pipe = cause.kind() == io::ErrorKind::BrokenPipe;
                    let status = if broken_pipe { 128 + libc::SIGPIPE as u8 } else { Failure::OF_LAUNCHER };
                    self.fail(Failure::new(status, format!("cannot write the job's output: {cause}")));
                }
                Event::TimedOut(limit) if self.output.is_some() => {
                    let text = format!("the job was ended at its time limit of {limit:?}");
                    self.end_as_asked(Failure::new(Failure::TIMED_OUT, text), libc::SIGTERM);
                }
                Event::TimedOut(_) => {}
                Event::InquestOver => self.stop(libc::SIGTERM, GRACE_AFTER_FAILURE),
                Event::GraceOver => self.agent.say(&ToAgent::Signal(libc::SIGKILL)),
                Event::Suspend if self.suspending => _ = kill_process(getpid(), Signal::STOP),
                Event::Suspend => {}
                Event::Printed => break,
                Event::GiveUp => return self.verdict.conclude().map_err(Failure::with_output_lost),
            }
        }
        self.verdict.conclude()
    }

    fn hear(&mut self, message: ToLauncher) {
        match message {
            ToLauncher::Said(rank, FromRank::Card(card)) => self.roster.join(rank, card),
            ToLauncher::Said(rank, FromRank::Finished) => _ = self.roster.settle(rank, true),
            ToLauncher::Said(rank, FromRank::HasFinished(other)) => self.roster.ask(rank, other),
            ToLauncher::Said(rank, FromRank::Lost(other)) => self.verdict.note_loss(rank, other),
            ToLauncher::Said(rank, FromRank::Abort(code)) => return self.fail(verdict::aborted(rank, code)),
            ToLauncher::Left(rank) => {
                if !self.roster.settle(rank, false) && !self.stopping {
                    self.verdict.note_vanishing(rank);
                }
            }
            ToLauncher::Exited(rank, exit) => {
                self.roster.note_exit(rank);
                self.verdict.note_exit(rank, exit, self.stopping);
                if self.verdict.awaits_witness() {
                    self.after(INQUEST, Event::InquestOver);
                } else if self.verdict.is_failure() {
                    self.stop(libc::SIGTERM, GRACE_AFTER_FAILURE);
                }
            }
            ToLauncher::Output(rank, stream, bytes) => {
                return self.output.iter().for_each(|it| it.print(rank, stream, &bytes));
            }
            ToLauncher::InputTaken => return self.input.iter().for_each(input::Taken::notify),
            ToLauncher::Signalled(number) => self.end_as_asked(verdict::signalled(number), number),
            ToLauncher::Failed(failure) => self.fail(failure),
            ToLauncher::Done => self.output = None,
        }
        if let Some(rank) = self.roster.deserter(self.all_must_join).filter(|_| !self.verdict.is_failure()) {
            self.fail(Failure::new(
                1,
                format!("rank {rank} on {} exited without joining the job", sys::host_name()),
            ));
        }
    }

    fn on_signal(&mut self, number: i32) {
        match number {
            libc::SIGTSTP => {
                self.agent.say(&ToAgent::Signal(libc::SIGSTOP));
                self.suspending = true;
                // By then the order has been written.
                self.after(Duration::from_millis(10), Event::Suspend);
            }
            libc::SIGCONT | libc::SIGUSR1 | libc::SIGUSR2 => {
                self.suspending &= number != libc::SIGCONT;
                self.agent.say(&ToAgent::Signal(number));
            }
            // A second Ctrl-C does not wait.
            libc::SIGINT if self.asked_to_end => self.agent.say(&ToAgent::Signal(libc::SIGKILL)),
            _ => self.end_as_asked(verdict::signalled(number), number),
        }
    }

    fn end_as_asked(&mut self, failure: Failure, signal: i32) {
        if !std::mem::replace(&mut self.asked_to_end, true) {
            self.verdict.fail(failure);
            self.stop(signal, GRACE_WHEN_ASKED);
            self.after(GRACE_WHEN_ASKED + LAST_OUTPUT, Event::GiveUp);
        }
    }

    fn fail(&mut self, failure: Failure) {
        self.verdict.fail(failure);
        self.stop(libc::SIGTERM, GRACE_AFTER_FAILURE);
    }

    fn stop(&mut self, signal: i32, grace: Duration) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.agent.say(&ToAgent::Signal(signal));
            self.agent.say(&ToAgent::Signal(libc::SIGCONT));
            self.after(grace, Event::GraceOver);
        }
    }

    fn after(&self, delay: Duration, event: Event) {
        let events = self.events.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            let _ = events.send(event);
        });
    }
}
