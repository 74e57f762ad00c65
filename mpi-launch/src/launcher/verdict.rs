//! Which failure is the real one. A rank that fails after it has lost another is only a victim, and
//! so is one that the launcher ends.

use super::roster::Roster;
use crate::Failure;
use crate::protocol::Exit;
use mpi_core::transport::ProcessId;

#[derive(Clone, Copy, Default)]
pub(super) struct Fate {
    pub exit: Option<Exit>,
    /// The launcher had begun to end it.
    pub stopped: bool,
    lost: Option<ProcessId>,
    /// Its program ended by itself without finalizing, whatever a wrapper around it then did.
    pub vanished: bool,
    /// It was alive when its host was lost.
    pub went_with_host: bool,
    /// Its function has panicked or returned an error.
    pub failing: bool,
}

impl Fate {
    fn failed_by_itself(&self) -> bool {
        self.exit.is_some_and(|exit| exit != Exit::Code(0)) && !self.stopped
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Cause {
    Rank(ProcessId),
    Other(Failure),
}

/// The jobs that end with a rank, among those that it is tied to.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    None,
    /// Its job's descendants, and those that do not survive failures.
    Dependants,
    All,
}

/// Why a job is being ended.
#[derive(Clone)]
pub(super) struct Ending {
    /// `None` if its spawner has asked for that, or has been told.
    pub cause: Option<Cause>,
    pub reach: Reach,
}

impl Ending {
    pub const QUIET: Self = Self { cause: None, reach: Reach::None };

    pub fn by(failure: Failure, reach: Reach) -> Self {
        Self { cause: Some(Cause::Other(failure)), reach }
    }
}

impl Roster {
    /// Only a loss that would have ended the rank anyway can excuse it.
    pub fn note_loss(&mut self, process: ProcessId, lost: ProcessId) {
        let Some(other) = self.find(lost) else { return };
        let world = &self.worlds[&lost.job()];
        let is_fatal = lost.job() == process.job()
            || other.ties.contains(&process.job()) && !self.worlds[&process.job()].survivable;
        if is_fatal && !world.survivable && world.ending.as_ref().is_none_or(|it| it.reach != Reach::None) {
            self.member(process).fate.lost.get_or_insert(lost);
        }
    }

    fn fate(&self, process: ProcessId) -> Fate {
        self.find(process).map(|member| member.fate).unwrap_or_default()
    }

    /// Follows the losses back from `process`, for as long as they lead to ranks that failed by themselves.
    fn culprit(&self, mut process: ProcessId) -> ProcessId {
        let mut seen = vec![process];
        while let Some(lost) = self.fate(process).lost.filter(|&lost| self.fate(lost).failed_by_itself()) {
            if seen.contains(&lost) {
                return seen[0];
            }
            seen.push(lost);
            process = lost;
        }
        process
    }

    /// The real cause of the job's end, if it is a failure.
    pub fn cause(&self, job: u64) -> Option<Cause> {
        match self.worlds.get(&job)?.ending.as_ref()?.cause.as_ref()? {
            Cause::Rank(process) => {
                let culprit = self.culprit(*process);
                // A rank may notice that a host is lost before the launcher does.
                let lost = self.fate(culprit).lost.and_then(|lost| self.find(lost));
                let host = lost.filter(|it| it.fate.went_with_host).map(|it| &self.agents.hosts[it.host]);
                Some(host.and_then(|host| host.lost.clone()).map_or(Cause::Rank(culprit), Cause::Other))
            }
            other => Some(other.clone()),
        }
    }

    /// Whether the blame may yet pass to a rank whose exit has not been seen.
    pub fn awaits_witness(&self, job: u64) -> bool {
        let Some(Cause::Rank(culprit)) = self.cause(job) else { return false };
        self.fate(culprit).lost.and_then(|lost| self.find(lost)).is_some_and(|lost| lost.fate.exit.is_none())
    }

    fn title(&self, process: ProcessId) -> String {
        match (self.worlds.get(&process.job()), process.rank()) {
            (Some(world), rank) if world.number == 0 => format!("rank {rank}"),
            (Some(world), rank) => {
                format!(
                    "rank {rank} of spawned job {} ({:?})",
                    world.number, world.members[rank].origin.program
                )
            }
            (None, rank) => format!("rank {rank} of a spawned job"),
        }
    }

    pub fn name(&self, process: ProcessId) -> String {
        let host = self.find(process).map(|member| format!(" on {}", self.agents.hosts[member.host].name));
        self.title(process) + &host.unwrap_or_default()
    }

    pub fn describe(&self, cause: Cause) -> Failure {
        let process = match cause {
            Cause::Other(failure) => return failure,
            Cause::Rank(process) => process,
        };
        let fate = self.fate(process);
        let hidden = |&lost: &ProcessId| self.fate(lost).vanished && self.fate(lost).lost.is_none();
        let who = match fate.lost.filter(hidden) {
            Some(lost) => {
                format!("{} ended without finalizing, and then {}", self.name(lost), self.title(process))
            }
            None => self.name(process),
        };
        match fate.exit.filter(|_| fate.failed_by_itself()) {
            Some(Exit::Code(code)) => Failure::new(code, format!("{who} exited with status {code}")),
            Some(Exit::Signal(number)) => {
                Failure::new(128 + number as u8, format!("{who} was killed by {}", signal_name(number)))
            }
            None if self.find(process).is_some_and(|member| !member.joined) => {
                Failure::new(1, format!("{who} exited without joining the job"))
            }
            None => Failure::new(1, format!("{who} ended without finalizing")),
        }
    }

    pub fn aborted(&self, process: ProcessId, code: i32) -> Failure {
        let status = mpi_core::bootstrap::abort_status(code);
        Failure::new(status, format!("{} aborted the job with code {code}", self.name(process)))
    }
}

pub(super) fn signalled(number: i32) -> Failure {
    let mut failure =
        Failure::new(128 + number as u8, format!("the job was ended by {}", signal_name(number)));
    failure.interrupted = number == libc::SIGINT;
    failure
}

pub(super) fn signal_name(signal: i32) -> String {
    macro_rules! names {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => format!("signal {signal} ({})", stringify!($name)),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    names!(SIGHUP SIGINT SIGQUIT SIGILL SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2 SIGPIPE SIGTERM)
}
