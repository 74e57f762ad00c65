//! Running a job again after a crash.

use super::snapshots::{Desk, Setup};
use super::supervisor::Supervisor;
use crate::{Failure, Job};
use rustix::fs::{FileType, SeekFrom, fstat, seek};
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

/// What lasts from one run of a job to the next.
pub(super) struct Runs {
    pub setup: Setup,
    /// When the first began. The time limit is for all together.
    pub began: Instant,
    /// How many there have been before this one.
    pub earlier: u32,
    /// Set by a signal that asks for the end, even one that comes after the ranks have gone.
    pub is_called_off: Arc<AtomicBool>,
    /// Where stdin began, if it is a file.
    input_start: Option<u64>,
    /// What the last one knew of its snapshots, if it has crashed.
    crashed: Option<Desk>,
}

impl Runs {
    pub fn new(setup: Setup) -> Self {
        let is_file = fstat(io::stdin()).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file());
        let input_start = seek(io::stdin(), SeekFrom::Current(0)).ok().filter(|_| is_file);
        let (earlier, is_called_off, crashed) = Default::default();
        Self { setup, began: Instant::now(), earlier, is_called_off, input_start, crashed }
    }

    /// A later run gets stdin only if it can have all of it again.
    pub fn stdin_rank(&self, job: &Job) -> Option<usize> {
        let rewind = |start| seek(io::stdin(), SeekFrom::Start(start)).is_ok();
        job.stdin_rank.filter(|_| self.earlier == 0 || self.input_start.is_some_and(rewind))
    }

    pub fn note_end(&mut self, supervisor: Supervisor) {
        let was_wanted =
            supervisor.asked_to_end || supervisor.is_output_closed || supervisor.snapshots.has_stopped;
        self.crashed = (!was_wanted).then_some(supervisor.snapshots);
    }

    /// Returns whether the job is to run again after this failure, and then tells of both.
    pub fn go_on_after(&mut self, failure: &Failure) -> bool {
        let is_hopeless = [Failure::CANNOT_RUN, Failure::NOT_FOUND].contains(&failure.status);
        let may =
            self.earlier < self.setup.restarts && !is_hopeless && !self.is_called_off.load(Ordering::Relaxed);
        let Some(crashed) = self.crashed.take().filter(|_| may) else { return false };
        self.earlier += 1;
        self.setup.prepare_rerun(&crashed);
        let cause = if failure.printed { String::new() } else { failure.line() };
        let text = format!("{cause}mpi-launch: restart {} of {}\n", self.earlier, self.setup.restarts);
        // Nobody is left to tell if stderr is closed.
        let _ = io::stderr().write_all(text.as_bytes());
        true
    }
}
