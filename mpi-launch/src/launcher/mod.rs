//! The launcher: it decides what happens to the jobs of a run, and prints.

mod agents;
mod embedded;
mod endings;
mod first;
mod input;
mod lines;
mod output;
mod reception;
mod roster;
mod starters;
mod starting;
mod supervisor;
mod topics;
mod verdict;
mod watch;

pub use embedded::Embedded;

use crate::agent::files::{fill_in, varies};
use crate::control::{self, Answers, Request};
use crate::protocol::{ENDING_SIGNALS, Plan, ToLauncher};
use crate::{Failure, Job, signals, sys};
use agents::Agents;
use mpi_core::transport::{Credentials, ProcessId};
use output::Style;
use roster::World;
use starting::Placed;
use std::io::{self, IsTerminal};
use std::path::{PathBuf, absolute};
use std::time::Duration;
use supervisor::Supervisor;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::LocalSet;

/// A start that takes this long shows its progress.
const SLOW_START: Duration = Duration::from_secs(1);
/// How long agents and their starters have to exit: when all jobs are over, and when the launcher has
/// given up on some.
const CLOSING_TIME: Duration = Duration::from_secs(5);
const CLOSING_TIME_IN_HASTE: Duration = Duration::from_millis(250);

enum Event {
    /// With the number of its host.
    Agent(usize, ToLauncher),
    AgentGone(usize, Failure),
    Signal(i32),
    /// Nobody reads the output any more.
    OutputClosed(io::Error),
    Printed,
    TimedOut(Duration),
    KillAll,
    InquestOver(u64),
    GraceOver(u64),
    /// The rank left a job that survives it, and has had its time to exit.
    Lingers(ProcessId),
    SlowStart,
    Tick,
    SurveyOver(u64),
    Asked(Request, Answers),
    Suspend,
    GiveUp,
}

type Events = UnboundedSender<Event>;

pub(crate) fn run(job: &Job) -> Result<(), Failure> {
    let own =
        |cause: io::Error| Failure::new(Failure::OF_LAUNCHER, format!("cannot launch the job: {cause}"));
    let programs = first::place(job).map_err(|reason| own(io::Error::other(reason)))?;
    if sys::is_ignored(libc::SIGCHLD) {
        sys::restore_default_action(libc::SIGCHLD);
    }
    let bystanders =
        (!job.in_test).then(|| sys::adopt_orphans().map(|()| sys::children())).transpose().map_err(own)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // Dropping the runtime closes the links, on which the agents end all that is left.
    let outcome = runtime.and_then(|runtime| LocalSet::new().block_on(&runtime, supervise(job, programs)));
    if let Some(bystanders) = bystanders.filter(|_| !matches!(outcome, Ok((_, true)))) {
        sys::end_descendants(&bystanders);
    }
    for signal in ENDING_SIGNALS.into_iter().filter(|&signal| !job.in_test && !sys::is_ignored(signal)) {
        sys::restore_default_action(signal);
    }
    outcome.map_err(own)?.0
}

/// Also returns whether the agent has left nothing on this host.
async fn supervise(job: &Job, programs: Vec<Placed>) -> io::Result<(Result<(), Failure>, bool)> {
    let ((events, inbox), credentials) = (unbounded_channel(), Credentials::of_new_job()?);
    let first = credentials.me.job();
    if !job.in_test {
        let events = events.clone();
        let heard = move |number| _ = events.send(Event::Signal(number));
        signals::listen(&[libc::SIGTSTP, libc::SIGCONT, libc::SIGUSR1, libc::SIGUSR2], heard)?;
    }
    let requests = events.clone();
    control::serve(first, move |request, answer| _ = requests.send(Event::Asked(request, answer)))?;

    let whole = |file: &Option<PathBuf>| file.as_ref().map(absolute).transpose();
    let files = [whole(&job.stdout_file)?, whole(&job.stderr_file)?];
    let for_all = |file: Option<PathBuf>| Some(fill_in(&file.filter(|file| !varies(file))?, "", ""));
    let style = Style { tagged: job.tag_output, in_test: job.in_test, files: files.clone().map(for_all) };
    let mut supervisor =
        Supervisor::new(credentials, Agents::of(job.clone(), events.clone()), &style, events)?;
    supervisor.all_survive = job.survive_failures;
    supervisor.common.output_files = files.map(|file| file.filter(|file| varies(file)));
    supervisor.common.spans_hosts = job.hosts.len() > 1;

    let shares = supervisor.enrol(first, World::default(), programs);
    let plan = Plan { binding: job.binding, stdin_rank: job.stdin_rank, ..supervisor.common.clone() };
    supervisor.start(first, shares, plan);
    let reader = job.stdin_rank.map(|rank| supervisor.roster.member(ProcessId::new(first, rank)).host);
    supervisor.input =
        reader.and_then(|host| supervisor.roster.agents.mouth(host)).map(input::forward).transpose()?;
    if let Some(limit) = job.timeout {
        supervisor.after(limit, Event::TimedOut(limit));
    }
    supervisor.after(watch::TICK, Event::Tick);
    if io::stderr().is_terminal() {
        supervisor.after(SLOW_START, Event::SlowStart);
    }
    let result = supervisor.run(inbox).await;
    let is_over = supervisor.roster.running().next().is_none();
    Ok((
        result,
        supervisor.roster.agents.close(if is_over { CLOSING_TIME } else { CLOSING_TIME_IN_HASTE }).await,
    ))
}
