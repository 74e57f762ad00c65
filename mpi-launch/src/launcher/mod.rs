//! The launcher: it decides what happens to the jobs of a run, and prints.

mod agents;
mod embedded;
mod endings;
mod first;
mod input;
mod lines;
mod output;
mod reception;
mod reruns;
mod roster;
mod snapshots;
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
use reruns::Runs;
use roster::World;
use snapshots::{Desk, Setup};
use starting::Placed;
use std::io::{self, IsTerminal};
use std::path::{PathBuf, absolute};
use std::sync::atomic::Ordering;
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
    Snapshots(snapshots::Timer),
    Suspend,
    GiveUp,
}

type Events = UnboundedSender<Event>;

pub(crate) fn run(job: &Job) -> Result<(), Failure> {
    let own =
        |cause: io::Error| Failure::new(Failure::OF_LAUNCHER, format!("cannot launch the job: {cause}"));
    let programs = first::place(job).map_err(|reason| own(io::Error::other(reason)))?;
    let mut runs = Runs::new(Setup::of(job, &programs).map_err(|reason| own(io::Error::other(reason)))?);
    signals::keep_exit_statuses();
    let bystanders =
        (!job.in_test).then(|| sys::adopt_orphans().map(|()| sys::children())).transpose().map_err(own)?;
    let outcome = loop {
        let programs = runs.setup.with_variables(programs.clone());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        // Dropping the runtime closes the links, on which the agents end all that is left.
        let outcome = runtime
            .and_then(|runtime| LocalSet::new().block_on(&runtime, supervise(job, programs, &mut runs)));
        if let Some(bystanders) = bystanders.as_ref().filter(|_| !matches!(outcome, Ok((_, true)))) {
            sys::end_descendants(bystanders);
        }
        if !matches!(&outcome, Ok((Err(failure), _)) if runs.go_on_after(failure)) {
            break outcome;
        }
    };
    // A warning may be repeated at any time, and must not replace the status that asks for a requeue.
    let is_warning = |signal| runs.setup.signals().any(|warning| warning == signal);
    let stays = |signal| sys::is_ignored(signal) || is_warning(signal) && matches!(outcome, Ok((Err(_), _)));
    for signal in ENDING_SIGNALS.into_iter().filter(|&signal| !job.in_test && !stays(signal)) {
        sys::restore_default_action(signal);
    }
    outcome.map_err(own)?.0
}

/// Also returns whether the agent has left nothing on this host.
async fn supervise(
    job: &Job,
    programs: Vec<Placed>,
    runs: &mut Runs,
) -> io::Result<(Result<(), Failure>, bool)> {
    let ((events, inbox), credentials) = (unbounded_channel(), Credentials::of_new_job()?);
    let first = credentials.me.job();
    if !job.in_test {
        let (events, is_called_off) = (events.clone(), runs.is_called_off.clone());
        let heard = move |number| {
            is_called_off.fetch_or(ENDING_SIGNALS.contains(&number), Ordering::Relaxed);
            let _ = events.send(Event::Signal(number));
        };
        let usual = [libc::SIGTSTP, libc::SIGCONT, libc::SIGUSR1, libc::SIGUSR2];
        signals::listen(&Vec::from_iter(runs.setup.signals().chain(usual)), heard)?;
    }
    let requests = events.clone();
    control::serve(first, move |request, answer| _ = requests.send(Event::Asked(request, answer)))?;

    let whole = |file: &Option<PathBuf>| file.as_ref().map(absolute).transpose();
    let files = [whole(&job.stdout_file)?, whole(&job.stderr_file)?];
    let for_all = |file: Option<PathBuf>| Some(fill_in(&file.filter(|file| !varies(file))?, "", ""));
    let (is_rerun, stdin_rank) = (runs.earlier > 0, runs.stdin_rank(job));
    let style =
        Style { tagged: job.tag_output, in_test: job.in_test, is_rerun, files: files.clone().map(for_all) };
    let mut supervisor =
        Supervisor::new(credentials, Agents::of(job.clone(), events.clone()), &style, events)?;
    supervisor.all_survive = job.survive_failures;
    supervisor.common.output_files = files.map(|file| file.filter(|file| varies(file)));
    supervisor.snapshots = Desk::new(runs.setup.clone());
    (supervisor.common.is_rerun, supervisor.common.ignored_signals) =
        (is_rerun, runs.setup.ignored_signals());
    supervisor.common.spans_hosts = job.hosts.len() > 1;

    let shares = supervisor.enrol(first, World::default(), programs);
    let plan = Plan { binding: job.binding, stdin_rank, ..supervisor.common.clone() };
    supervisor.start(first, shares, plan);
    let reader = stdin_rank.map(|rank| supervisor.roster.member(ProcessId::new(first, rank)).host);
    supervisor.input =
        reader.and_then(|host| supervisor.roster.agents.mouth(host)).map(input::forward).transpose()?;
    if let Some(limit) = job.timeout {
        supervisor.after(limit.saturating_sub(runs.began.elapsed()), Event::TimedOut(limit));
    }
    supervisor.after(watch::TICK, Event::Tick);
    if io::stderr().is_terminal() {
        supervisor.after(SLOW_START, Event::SlowStart);
    }
    let result = supervisor.run(inbox).await;
    let is_over = supervisor.roster.running().next().is_none();
    let is_clean =
        supervisor.roster.agents.close(if is_over { CLOSING_TIME } else { CLOSING_TIME_IN_HASTE }).await;
    runs.note_end(supervisor);
    Ok((result, is_clean))
}
