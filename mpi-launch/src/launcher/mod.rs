//! The launcher: it decides what happens to the jobs of a run, and prints.

mod agents;
mod embedded;
mod endings;
mod first;
mod input;
mod lines;
mod output;
mod roster;
mod starting;
mod supervisor;
mod verdict;

pub use embedded::Embedded;

use crate::agent::files::{fill_in, varies};
use crate::protocol::{AGENT_VARIABLE, ENDING_SIGNALS, Plan, ToLauncher};
use crate::{Failure, Job, signals, sys, wire};
use agents::Agents;
use mpi_core::transport::{Credentials, ProcessId};
use output::Style;
use roster::World;
use starting::Placed;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{PathBuf, absolute};
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use supervisor::Supervisor;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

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
    let (mut agent, link) = start_agent(job).map_err(own)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    // Dropping the runtime closes the link, on which the agent ends all that is left.
    let result = runtime.and_then(|runtime| runtime.block_on(supervise(job, programs, link)));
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
    command.args(job.programs[0].arguments.iter().filter(|_| job.in_test)).arg0("mpi-launch-agent");
    Ok((command.env(AGENT_VARIABLE, "1").stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?, ours))
}

async fn supervise(job: &Job, programs: Vec<Placed>, link: UnixStream) -> io::Result<Result<(), Failure>> {
    let (events, inbox) = unbounded_channel();
    if !job.in_test {
        let events = events.clone();
        let heard = move |number| _ = events.send(Event::Signal(number));
        signals::listen(&[libc::SIGTSTP, libc::SIGCONT, libc::SIGUSR1, libc::SIGUSR2], heard)?;
    }
    let agents = Agents::on_this_host(wire::asynchronous(link)?, &events);
    let files = [&job.stdout_file, &job.stderr_file].map(|file| file.as_ref().map(absolute).transpose());
    let files = {
        let [out, err] = files;
        [out?, err?]
    };
    let for_all = |file: Option<PathBuf>| Some(fill_in(&file.filter(|file| !varies(file))?, "", ""));
    let style = Style { tagged: job.tag_output, in_test: job.in_test, files: files.clone().map(for_all) };
    let mut supervisor = Supervisor::new(Credentials::of_new_job()?, agents, &style, events)?;
    supervisor.all_survive = job.survive_failures;
    supervisor.common.output_files = files.map(|file| file.filter(|file| varies(file)));
    let first = supervisor.roster.first;
    let shares = supervisor.enrol(first, World::default(), programs);
    let plan = Plan { binding: job.binding, stdin_rank: job.stdin_rank, ..supervisor.common.clone() };
    supervisor.start(first, shares, plan);
    supervisor.input =
        job.stdin_rank.map(|_| input::forward(supervisor.roster.agents.mouth(0).clone())).transpose()?;
    if let Some(limit) = job.timeout {
        supervisor.after(limit, Event::TimedOut(limit));
    }
    Ok(supervisor.run(inbox).await)
}
