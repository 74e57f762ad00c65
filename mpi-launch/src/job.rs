//! What to run, and how it can end.

use crate::hosts::{Binding, Demand, Hosts, Placement, Policy, Starter};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Signal, getpgrp, getpid, kill_process};
use rustix::termios::tcgetpgrp;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;
use std::time::Duration;

/// The environment variable that holds a rank's [`TransportChoice`].
pub const TRANSPORT_VARIABLE: &str = "ASYNC_MPI_TRANSPORT";

/// Which of the built-in transports a rank uses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TransportChoice {
    /// Shared memory where it reaches, and otherwise TCP.
    #[default]
    Auto,
    /// Shared memory only.
    Shm,
    /// TCP only.
    Tcp,
}

impl TransportChoice {
    /// The name that [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Shm => "shm",
            Self::Tcp => "tcp",
        }
    }
}

impl FromStr for TransportChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let known = [Self::Auto, Self::Shm, Self::Tcp]
            .into_iter()
            .find(|it| text.trim().eq_ignore_ascii_case(it.name()));
        known.ok_or_else(|| format!("there is no transport {text:?}; choose auto, shm or tcp"))
    }
}

/// One program of a [`Job`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Program {
    /// A path, or a name to look for in `PATH`.
    pub path: OsString,
    /// Its arguments, which reach every rank unchanged.
    pub arguments: Vec<OsString>,
    /// How many ranks it has, and on which of the job's hosts.
    pub demand: Demand,
    /// Set after those of the job.
    pub variables: Vec<(OsString, OsString)>,
    /// The ranks' working directory. With `None` it is the launcher's. Every host must have it.
    pub directory: Option<PathBuf>,
}

impl Program {
    /// `ranks` copies of the program at `path`. With `None`, there is one for each slot.
    pub fn new(path: impl Into<OsString>, ranks: Option<usize>) -> Self {
        Self { path: path.into(), demand: Demand { ranks, ..Demand::default() }, ..Self::default() }
    }
}

/// A job, with the hosts that it and the jobs that it spawns may use.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Job {
    /// They share one world, in which their ranks are numbered in this order.
    pub programs: Vec<Program>,
    /// At first just this one.
    pub hosts: Hosts,
    /// How ranks are placed on them.
    pub policy: Policy,
    /// How an agent is started on a host other than this one.
    pub starter: Starter,
    /// The agent's path on those hosts. With `None` it is that of the running program.
    pub agent: Option<PathBuf>,
    /// Set for every rank on every host. To forward one, give it with its value here. `PATH`,
    /// `LD_LIBRARY_PATH`, `ASYNC_MPI_*`, `RUST_*` and `TOKIO_*` are forwarded anyway. Those that choose
    /// an interface or a port range hold for the launcher's own listener too.
    pub variables: Vec<(OsString, OsString)>,
    /// The CPUs that each rank is bound to. Spawned ranks are never bound.
    pub binding: Option<Binding>,
    /// Where stdout goes in place of the launcher's. `%r` stands for the rank, `%h` for its host and `%%`
    /// for `%`. A file with either is written on the rank's host, and any other by the launcher.
    pub stdout_file: Option<PathBuf>,
    /// The same for stderr.
    pub stderr_file: Option<PathBuf>,
    /// The ranks' transport. With `None` they follow the environment.
    pub transport: Option<TransportChoice>,
    /// The time after which the job is ended.
    pub timeout: Option<Duration>,
    /// Whether each line of output starts with its rank.
    pub tag_output: bool,
    /// The rank that gets the launcher's stdin.
    pub stdin_rank: Option<usize>,
    /// Whether the other ranks go on when one dies, in this job and in those that it spawns.
    pub survive_failures: bool,
    /// Where the ranks' time is recorded, if anywhere.
    pub recordings: Option<crate::insight::Recordings>,
    /// The caller is a test harness and the ranks are copies of it. Then signals are left
    /// alone, output is captured, and a rank that never joins is a failure.
    pub in_test: bool,
}

impl Job {
    /// More ranks than this on one host are taken for a typing error.
    pub const MOST_RANKS: usize = 1 << 14;

    /// A job of `ranks` copies of `program`. With `None`, there is one for each core.
    pub fn new(program: impl Into<OsString>, ranks: Option<usize>) -> Self {
        Self::of(vec![Program::new(program, ranks)])
    }

    /// A job of these programs, on this host.
    pub fn of(programs: Vec<Program>) -> Self {
        Self {
            programs,
            hosts: Hosts::local(),
            policy: Policy::default(),
            starter: Starter::default(),
            agent: None,
            variables: Vec::new(),
            binding: None,
            stdout_file: None,
            stderr_file: None,
            transport: None,
            timeout: None,
            tag_output: false,
            stdin_rank: Some(0),
            survive_failures: false,
            recordings: None,
            in_test: false,
        }
    }

    /// Where [`run`](Self::run) would put the ranks. The error is a message for the user.
    pub fn placement(&self) -> Result<Placement, String> {
        let demands: Vec<_> = self.programs.iter().map(|program| program.demand.clone()).collect();
        if demands.iter().any(|demand| demand.ranks == Some(0)) {
            return Err("a program cannot have 0 ranks".into());
        } else if self.hosts.is_empty() {
            return Err("there is no host".into());
        }
        check_size(&self.hosts, &vec![0; self.hosts.len()], self.hosts.place(&demands, self.policy)?)
    }

    /// Runs the job, and returns when nothing of it is left.
    ///
    /// The agent is another copy of the running program, so that program must begin by calling
    /// [`run_agent_if_asked`](crate::run_agent_if_asked).
    pub fn run(&self) -> Result<(), Failure> {
        crate::launcher::run(self)
    }
}

/// Refuses a placement that gives a host too many ranks, beside those that are `running` there.
pub(crate) fn check_size(
    hosts: &Hosts,
    running: &[usize],
    placement: Placement,
) -> Result<Placement, String> {
    let shares = placement.ranks_by_host(hosts.len());
    let mut totals =
        shares.iter().zip(running).map(|(share, running)| share.len() + running).zip(hosts.iter());
    match totals.find(|&(ranks, _)| ranks > Job::MOST_RANKS) {
        Some((ranks, host)) => Err(format!("{ranks} ranks on {host}; a host takes 1 to {}", Job::MOST_RANKS)),
        None => Ok(placement),
    }
}

/// Why a job did not succeed.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Failure {
    /// The status for the launcher to exit with.
    pub status: u8,
    reason: String,
    pub(crate) interrupted: bool,
    output_lost: bool,
    /// It was printed when it happened, since other jobs went on.
    pub(crate) printed: bool,
}

impl Failure {
    pub(crate) const TIMED_OUT: u8 = 124;
    pub(crate) const OF_LAUNCHER: u8 = 125;
    pub(crate) const CANNOT_RUN: u8 = 126;
    pub(crate) const NOT_FOUND: u8 = 127;

    pub(crate) fn new(status: u8, reason: impl fmt::Display) -> Self {
        Self { status, reason: reason.to_string(), interrupted: false, output_lost: false, printed: false }
    }

    pub(crate) fn with_output_lost(self, why: &str) -> Self {
        Self { reason: format!("{}; {why}", self.reason), output_lost: true, ..self }
    }

    pub(crate) fn line(&self) -> String {
        format!("mpi-launch: {self}\n")
    }

    /// Prints the reason as the launcher's last word, and gives the status.
    ///
    /// After Ctrl-C at a terminal the process dies of that signal instead, since only that stops a
    /// script which is running it.
    pub fn report(&self) -> ExitCode {
        let mut stderr = std::io::stderr();
        let has_room =
            || poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1);
        if !self.printed && (!self.output_lost || has_room()) {
            // Nobody is left to tell if stderr is closed.
            let _ = stderr.write_all(self.line().as_bytes());
        }
        let has_terminal =
            || File::open("/dev/tty").is_ok_and(|terminal| tcgetpgrp(terminal) == Ok(getpgrp()));
        if self.interrupted && has_terminal() {
            let _ = kill_process(getpid(), Signal::INT);
        }
        self.status.into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Failure {}
