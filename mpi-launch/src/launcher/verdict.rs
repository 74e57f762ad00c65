//! Which failure is the real one. A rank that fails after it has lost another is only a victim, and
//! so is one that the launcher ends.

use crate::protocol::Exit;
use crate::{Failure, sys};

#[derive(Clone, Copy, Default)]
struct Fate {
    exit: Option<Exit>,
    /// It ended after the launcher had begun to stop the job.
    stopped: bool,
    lost: Option<usize>,
    /// Its program ended by itself without finalizing, whatever a wrapper around it then did.
    vanished: bool,
}

enum Cause {
    Rank(usize),
    Other(Failure),
}

pub(super) struct Verdict {
    fates: Vec<Fate>,
    first: Option<Cause>,
}

impl Verdict {
    pub fn new(ranks: usize) -> Self {
        Self { fates: vec![Fate::default(); ranks], first: None }
    }

    pub fn is_failure(&self) -> bool {
        self.first.is_some()
    }

    pub fn fail(&mut self, failure: Failure) {
        self.first.get_or_insert(Cause::Other(failure));
    }

    pub fn note_loss(&mut self, rank: usize, lost: usize) {
        self.fates[rank].lost = Some(lost).filter(|&lost| lost < self.fates.len());
    }

    pub fn note_vanishing(&mut self, rank: usize) {
        self.fates[rank].vanished = true;
    }

    pub fn note_exit(&mut self, rank: usize, exit: Exit, stopped: bool) {
        (self.fates[rank].exit, self.fates[rank].stopped) = (Some(exit), stopped);
        if exit != Exit::Code(0) {
            self.first.get_or_insert(Cause::Rank(rank));
        }
    }

    /// Follows the losses back from `rank`, for as long as they lead to ranks that failed by themselves.
    fn culprit(&self, mut rank: usize) -> usize {
        let mut seen = vec![rank];
        while let Some(lost) = self.fates[rank].lost
            && matches!(self.fates[lost], Fate { exit: Some(exit), stopped: false, .. } if exit != Exit::Code(0))
        {
            if seen.contains(&lost) {
                return seen[0];
            }
            seen.push(lost);
            rank = lost;
        }
        rank
    }

    /// Whether the blame may yet pass to a rank whose exit has not been seen.
    pub fn awaits_witness(&self) -> bool {
        let Some(Cause::Rank(first)) = self.first else { return false };
        self.fates[self.culprit(first)].lost.is_some_and(|lost| self.fates[lost].exit.is_none())
    }

    pub fn conclude(mut self) -> Result<(), Failure> {
        let rank = match self.first.take() {
            None => return Ok(()),
            Some(Cause::Other(failure)) => return Err(failure),
            Some(Cause::Rank(first)) => self.culprit(first),
        };
        let host = sys::host_name();
        let hidden = |&lost: &usize| self.fates[lost].vanished && self.fates[lost].lost.is_none();
        let who = match self.fates[rank].lost.filter(hidden) {
            Some(lost) => format!("rank {lost} on {host} ended without finalizing, and then rank {rank}"),
            None => format!("rank {rank} on {host}"),
        };
        Err(match self.fates[rank].exit.expect("a culprit has exited") {
            Exit::Code(code) => Failure::new(code, format!("{who} exited with status {code}")),
            Exit::Signal(number) => {
                Failure::new(128 + number as u8, format!("{who} was killed by {}", name(number)))
            }
        })
    }
}

pub(super) fn aborted(rank: usize, code: i32) -> Failure {
    let status = mpi_core::bootstrap::abort_status(code);
    Failure::new(status, format!("rank {rank} on {} aborted the job with code {code}", sys::host_name()))
}

pub(super) fn signalled(number: i32) -> Failure {
    let mut failure = Failure::new(128 + number as u8, format!("the job was ended by {}", name(number)));
    failure.interrupted = number == libc::SIGINT;
    failure
}

fn name(signal: i32) -> String {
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
