//! Asking the first job's ranks for snapshots, and acting on what they report.

use super::Setup;
use crate::Failure;
use crate::control::{Answers, Reply};
use crate::launcher::Event;
use crate::launcher::endings::GRACE_AFTER_FAILURE;
use crate::launcher::supervisor::Supervisor;
use crate::launcher::verdict::{self, Ending, Reach};
use crate::protocol::ENDING_SIGNALS;
use mpi_ckpt::desk::{Order, Report};
use mpi_core::bootstrap::Topic;
use mpi_core::transport::ProcessId;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long a command waits for a job to open a checkpointer.
const OPENING_TIME: Duration = Duration::from_secs(5);
/// How long the ranks of a stopped job have to end by themselves.
const GRACE_AFTER_STOP: Duration = Duration::from_secs(3);
/// Between two lines of progress.
const PROGRESS_PAUSE: Duration = Duration::from_secs(2);

pub(in crate::launcher) enum Timer {
    /// With the serial of the errand.
    OpeningTimeOver(u64),
    StopGraceOver,
}

/// Who waits for a snapshot.
enum Asker {
    Command(Answers),
    /// One that ends the job, with a snapshot or without.
    Signal(i32),
    /// Some ranks have stopped, and those of other checkpointers are to save before the job ends.
    Stop,
}

struct Errand {
    asker: Asker,
    stop: bool,
    /// The ranks that have its order, and have not answered.
    waiting: BTreeSet<usize>,
    /// One for each checkpointer that has answered.
    results: BTreeSet<Result<PathBuf, String>>,
}

#[derive(Default)]
pub(in crate::launcher) struct Desk {
    setup: Setup,
    /// How many checkpointers each rank has open.
    open: BTreeMap<usize, usize>,
    pub(super) has_had_checkpointer: bool,
    /// The last snapshot of this run.
    pub(super) latest: Option<PathBuf>,
    pub has_stopped: bool,
    /// By serial.
    errands: BTreeMap<u64, Errand>,
    last_serial: u64,
    /// A signal has come before any checkpointer, and whether it was to stop the job.
    early_signal: Option<bool>,
    /// The user is to hear of the next snapshot.
    is_watched: bool,
    /// By rank, the bytes that have been written or read, and when that was last shown.
    progress: Option<(BTreeMap<usize, u64>, Instant)>,
}

impl Desk {
    pub fn new(setup: Setup) -> Self {
        Self { setup, ..Self::default() }
    }
}

impl Supervisor {
    pub fn on_snapshot_report(&mut self, process: ProcessId, report: &[u8]) {
        let rank = process.rank();
        match rmp_serde::from_slice(report) {
            Ok(Report::Opened) => self.on_opened(rank),
            Ok(Report::Closed) => match self.snapshots.open.get_mut(&rank) {
                Some(count @ 2..) => *count -= 1,
                _ => self.count_out(process),
            },
            Ok(Report::Progress { restoring, bytes }) => self.on_progress(rank, restoring, bytes),
            Ok(Report::Resumed(_)) => self.snapshots.progress = None,
            Ok(Report::Outcome { serial, result, stops, .. }) => {
                self.on_outcome(process, serial, result, stops)
            }
            // An empty one only asks whether a launcher listens.
            Err(_) => {}
        }
    }

    fn order(&self, rank: usize, order: &Order) {
        self.roster.order(ProcessId::new(self.roster.first, rank), Topic::Snapshots, order);
    }

    fn on_opened(&mut self, rank: usize) {
        let desk = &mut self.snapshots;
        *desk.open.entry(rank).or_default() += 1;
        desk.has_had_checkpointer = true;
        self.roster.order(ProcessId::new(self.roster.first, rank), Topic::Recipe, &desk.setup.recipe);
        let mut orders =
            Vec::from_iter(desk.early_signal.take().map(|stop| Order::Snapshot { serial: 0, stop }));
        for (&serial, errand) in &mut desk.errands {
            errand.waiting.insert(rank);
            orders.push(Order::Snapshot { serial, stop: errand.stop });
        }
        orders.iter().for_each(|order| self.order(rank, order));
    }

    /// The rank takes no more orders.
    pub fn count_out(&mut self, process: ProcessId) {
        let (desk, rank) = (&mut self.snapshots, process.rank());
        if process.job() == self.roster.first && desk.open.remove(&rank).is_some() {
            let unanswered = |(&serial, errand): (&u64, &mut Errand)| {
                (errand.waiting.remove(&rank) && errand.waiting.is_empty()).then_some(serial)
            };
            for serial in Vec::from_iter(desk.errands.iter_mut().filter_map(unanswered)) {
                self.settle(serial);
            }
        }
    }

    pub fn on_checkpoint_request(&mut self, stop: bool, answers: Answers) {
        self.send_for_snapshot(Asker::Command(answers), stop);
    }

    fn send_for_snapshot(&mut self, asker: Asker, stop: bool) {
        self.snapshots.last_serial += 1;
        let (serial, waiting) =
            (self.snapshots.last_serial, BTreeSet::from_iter(self.snapshots.open.keys().copied()));
        waiting.iter().for_each(|&rank| self.order(rank, &Order::Snapshot { serial, stop }));
        self.snapshots.errands.insert(serial, Errand { asker, stop, waiting, results: BTreeSet::new() });
        self.settle(serial);
    }

    /// Returns false if the signal has its usual meaning.
    pub fn takes_as_warning(&mut self, number: i32) -> bool {
        let desk = &mut self.snapshots;
        let Some(action) = desk.setup.actions.iter().find(|action| action.signal == number) else {
            return false;
        };
        let stop = action.stop;
        if stop && ENDING_SIGNALS.contains(&number) {
            let is_repeated = desk.has_stopped
                || desk.errands.values().any(|errand| matches!(errand.asker, Asker::Signal(_)));
            // A second Ctrl-C does not wait. Any other is an echo.
            if is_repeated {
                return number != libc::SIGINT;
            }
            self.send_for_snapshot(Asker::Signal(number), true);
        } else if desk.has_had_checkpointer {
            desk.is_watched = true;
            self.snapshots
                .open
                .keys()
                .for_each(|&rank| self.order(rank, &Order::Snapshot { serial: 0, stop }));
        } else if desk.setup.is_asked_for {
            (desk.early_signal, desk.is_watched) = (desk.early_signal.max(Some(stop)), true);
            return ![libc::SIGUSR1, libc::SIGUSR2].contains(&number);
        } else {
            return false;
        }
        true
    }

    fn on_progress(&mut self, rank: usize, restoring: bool, bytes: u64) {
        let desk = &mut self.snapshots;
        let (by_rank, shown) = desk.progress.get_or_insert_with(|| (BTreeMap::new(), Instant::now()));
        by_rank.insert(rank, bytes);
        let bytes = by_rank.values().sum();
        for errand in desk.errands.values().filter(|_| !restoring) {
            if let Asker::Command(answers) = &errand.asker {
                let _ = answers.send(Reply::Written(bytes));
            }
        }
        if shown.elapsed() >= PROGRESS_PAUSE && io::stderr().is_terminal() {
            (*shown, desk.is_watched) = (Instant::now(), desk.is_watched || !restoring);
            let what = if restoring { "restoring" } else { "saving" };
            self.print(format!("mpi-launch: {what} a snapshot: {} MiB so far\n", bytes >> 20));
        }
    }

    fn on_outcome(&mut self, process: ProcessId, serial: u64, result: Result<PathBuf, String>, stops: bool) {
        let (desk, rank) = (&mut self.snapshots, process.rank());
        desk.progress = None;
        let answer = |(&serial, errand): (&u64, &mut Errand)| {
            errand.waiting.remove(&rank).then(|| errand.results.insert(result.clone())).map(|_| serial)
        };
        let answered = Vec::from_iter(desk.errands.range_mut(..=serial).filter_map(answer));
        if let Ok(path) = result {
            let is_news = desk.latest.replace(path.clone()).as_ref() != Some(&path);
            if stops {
                self.on_stop(&path);
                self.count_out(process);
            } else if is_news && std::mem::take(&mut desk.is_watched) {
                self.print(format!("mpi-launch: saved {}\n", path.display()));
            }
        }
        answered.into_iter().for_each(|serial| self.settle(serial));
    }

    /// What the other ranks make of the end of those that have stopped is no failure.
    fn on_stop(&mut self, snapshot: &Path) {
        let Some(status) = self.snapshots.setup.stop_status else { return };
        if !std::mem::replace(&mut self.snapshots.has_stopped, true) {
            let path = snapshot.to_string_lossy();
            let path = shlex::try_quote(&path).unwrap_or_default();
            let text =
                format!("the job was stopped after a snapshot; to go on, run: mpi-launch restart {path}");
            for job in self.roster.jobs_where(|_| true) {
                self.doom(job, Ending::by(Failure::new(status, &text), Reach::None));
            }
            self.send_for_snapshot(Asker::Stop, true);
        }
    }

    /// Concludes an errand, if it waits for no rank.
    fn settle(&mut self, serial: u64) {
        match self.snapshots.errands.get(&serial).filter(|errand| errand.waiting.is_empty()) {
            Some(Errand { asker: Asker::Command(_), results, .. }) if results.is_empty() => {
                self.after(OPENING_TIME, Event::Snapshots(Timer::OpeningTimeOver(serial)));
            }
            _ => self.conclude_errand(serial),
        }
    }

    fn conclude_errand(&mut self, serial: u64) {
        let is_due = |&it: &u64, errand: &mut Errand| it == serial && errand.waiting.is_empty();
        let Some((_, errand)) = self.snapshots.errands.extract_if(serial..=serial, is_due).next() else {
            return;
        };
        match errand.asker {
            Asker::Command(answers) => {
                let result = match (errand.results.is_empty(), self.snapshots.has_had_checkpointer) {
                    (false, _) => errand.results.into_iter().collect(),
                    (true, false) => Err("no rank of the job has a Checkpointer".into()),
                    (true, true) => Err("no rank of the job has a Checkpointer any more".into()),
                };
                // A path need not be text.
                let result = result.map(|paths: Vec<PathBuf>| paths.into_iter().map(Into::into).collect());
                let _ = answers.send(Reply::Snapshots(result));
            }
            Asker::Signal(_) if self.snapshots.has_stopped => {}
            Asker::Signal(number) => self.end_as_asked(&verdict::signalled(number), number),
            Asker::Stop => self.after(GRACE_AFTER_STOP, Event::Snapshots(Timer::StopGraceOver)),
        }
    }

    pub fn on_snapshot_timer(&mut self, timer: Timer) {
        match timer {
            Timer::OpeningTimeOver(serial) => self.conclude_errand(serial),
            Timer::StopGraceOver => {
                for job in self.roster.jobs_where(|_| true) {
                    self.stop(job, libc::SIGTERM, GRACE_AFTER_FAILURE);
                }
            }
        }
    }
}
