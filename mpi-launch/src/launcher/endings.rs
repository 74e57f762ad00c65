//! What the end of a rank, a job or a host means for the rest of the run.

use super::Event;
use super::supervisor::Supervisor;
use super::verdict::{Cause, Ending, Reach};
use crate::Failure;
use crate::protocol::{Exit, ToRank};
use mpi_core::transport::ProcessId;
use std::time::Duration;

/// From asking ranks to end until killing them, after a rank has failed.
pub(super) const GRACE_AFTER_FAILURE: Duration = Duration::from_millis(250);
/// How long to wait for the exit of a rank that a failed rank had lost.
const INQUEST: Duration = Duration::from_millis(500);

impl Supervisor {
    pub fn on_leaving(&mut self, process: ProcessId, finished: bool) {
        if !self.roster.settle(process, finished) {
            return;
        }
        self.count_out(process);
        for job in self.roster.jobs_where(|world| world.spawner == Some(process)) {
            self.kill(job, None);
        }
        let is_embedding = self.is_embedding(process.job());
        let world = self.roster.world(process.job());
        let fate = &mut world.members[process.rank()].fate;
        fate.vanished = !finished && !world.stopping && fate.exit.is_none();
        if is_embedding {
            if world.members.iter().all(|member| member.finished.is_some()) {
                self.on_done(process.job(), 0);
            }
        } else if fate.vanished && world.survivable {
            self.after(GRACE_AFTER_FAILURE, Event::Lingers(process));
        }
    }

    /// Ends what is left of a rank that counts as dead, such as its wrapper.
    pub fn on_lingering(&mut self, process: ProcessId) {
        if self.roster.find(process).is_some_and(|member| member.fate.exit.is_none()) {
            if !self.roster.member(process).fate.stopped {
                self.mourn(process.job(), self.roster.describe(Cause::Rank(process)));
            }
            self.kill_rank(process);
        }
    }

    pub fn on_exit(&mut self, process: ProcessId, exit: Exit) {
        self.roster.note_exit(process, exit);
        self.on_leaving(process, false);
        let (job, world) = (process.job(), &self.roster.worlds[&process.job()]);
        let member = &world.members[process.rank()];
        let is_clean = exit == Exit::Code(0) && member.finished == Some(true);
        let fails_test = self.in_test && job == self.roster.first && member.fate.failing;
        if world.spawner.is_some() {
            self.fail(job, self.roster.describe(Cause::Rank(process)));
        } else if world.survivable && member.joined && !fails_test {
            if !is_clean && world.ending.is_none() {
                self.roster.signal(job, Some(process.rank()), libc::SIGKILL);
                if !member.fate.stopped {
                    self.mourn(job, self.roster.describe(Cause::Rank(process)));
                }
            }
        } else if exit != Exit::Code(0) {
            self.end(job, Ending { cause: Some(Cause::Rank(process)), reach: Reach::Dependants });
        }
        if !is_clean {
            self.spread(process);
        } else if self.roster.worlds[&self.roster.first].members.iter().all(|it| it.finished == Some(false)) {
            self.has_heir = true;
        }
        self.check_for_deserter(job);
        for job in std::mem::take(&mut self.inquests) {
            self.stop_unless_in_doubt(job);
        }
    }

    /// Others would wait for ever for a rank that never joins. A job in which none joins is just some programs.
    pub fn check_for_deserter(&mut self, job: u64) {
        let world = &self.roster.worlds[&job];
        if let Some(rank) = world.absent.filter(|_| self.in_test || world.joined > 0) {
            self.end(job, Ending { cause: Some(Cause::Rank(ProcessId::new(job, rank))), reach: Reach::None });
        }
    }

    /// Passes the end of a rank's job on along that rank's ties, all of which have been heard by now.
    fn spread(&mut self, process: ProcessId) {
        let Some(ending) = self.roster.world(process.job()).ending.clone() else { return };
        for job in self.roster.member(process).ties.clone() {
            let is_reached = self.roster.worlds.get(&job).is_some_and(|world| match ending.reach {
                Reach::None => false,
                Reach::Dependants => !world.survivable || world.ancestors.contains(&process.job()),
                Reach::All => true,
            });
            if is_reached {
                self.end(job, ending.clone());
            }
        }
    }

    /// Ends a job. If it is still being spawned, only its spawner hears of that.
    pub fn fail(&mut self, job: u64, failure: Failure) {
        match self.roster.world(job).spawner {
            Some(spawner) => {
                self.kill(job, None);
                self.roster.tell(spawner, ToRank::SpawnFailed(job, failure.to_string()));
            }
            None => self.end(job, Ending::by(failure, Reach::Dependants)),
        }
    }

    /// Kills one rank of a spawned job, or all, which is no failure.
    pub fn kill(&mut self, job: u64, rank: Option<usize>) {
        let Some(world) = self.roster.worlds.get_mut(&job).filter(|world| world.number > 0) else { return };
        match rank {
            Some(rank) if world.members.get(rank).is_none_or(|member| member.fate.exit.is_some()) => {}
            Some(rank) => {
                if !world.survivable {
                    self.end(job, Ending::QUIET);
                }
                self.kill_rank(ProcessId::new(job, rank));
            }
            None => {
                world.ending.get_or_insert(Ending::QUIET);
                (world.spawner, world.stopping) = (None, true);
                self.roster.signal(job, None, libc::SIGKILL);
            }
        }
    }

    fn kill_rank(&mut self, process: ProcessId) {
        self.roster.member(process).fate.stopped = true;
        self.roster.signal(process.job(), Some(process.rank()), libc::SIGKILL);
    }

    /// The first ending of a job is the one that counts. Returns whether this is it.
    pub fn doom(&mut self, job: u64, ending: Ending) -> bool {
        let is_first = !self.is_embedding(job) && self.roster.world(job).ending.is_none();
        if is_first {
            let world = self.roster.world(job);
            world.ending = Some(ending);
            if let Some(spawner) = world.spawner.take() {
                self.roster.tell(spawner, ToRank::SpawnFailed(job, "the job is being ended".into()));
            }
        }
        is_first
    }

    pub fn end(&mut self, job: u64, ending: Ending) {
        if self.doom(job, ending) && !self.stop_unless_in_doubt(job) {
            self.after(INQUEST, Event::InquestOver(job));
        }
    }

    /// Stopping a job would hide which of its ranks had failed by itself. Returns whether it is stopped.
    fn stop_unless_in_doubt(&mut self, job: u64) -> bool {
        let is_in_doubt = self.roster.awaits_witness(job);
        if is_in_doubt {
            self.inquests.push(job);
        } else {
            self.stop(job, libc::SIGTERM, GRACE_AFTER_FAILURE);
        }
        !is_in_doubt
    }

    pub fn stop(&mut self, job: u64, signal: i32, grace: Duration) {
        if !self.is_embedding(job)
            && let Some(world) = self.roster.worlds.get_mut(&job)
            && !std::mem::replace(&mut world.stopping, true)
        {
            if job == self.roster.first {
                self.roster.agents.abandon_starts();
            }
            self.roster.signal(job, None, signal);
            self.roster.signal(job, None, libc::SIGCONT);
            self.after(grace, Event::GraceOver(job));
        }
    }

    /// Its ranks count as dead, and each job takes that as it would take any death.
    pub fn on_lost_host(&mut self, host: usize, failure: &Failure) {
        self.roster.agents.hosts[host].lost = Some(failure.clone());
        for job in self.roster.jobs_where(|world| world.hosts.contains(&host)) {
            let world = self.roster.world(job);
            let living: Vec<_> = (0..world.members.len())
                .filter(|&rank| world.members[rank].host == host && world.members[rank].fate.exit.is_none())
                .collect();
            for &rank in &living {
                let fate = &mut world.members[rank].fate;
                (fate.stopped, fate.went_with_host) = (true, true);
            }
            match world.survivable && world.has_started() {
                _ if living.is_empty() => {}
                true => self.mourn(job, failure.clone()),
                false => self.fail(job, failure.clone()),
            }
            for rank in living {
                self.on_exit(ProcessId::new(job, rank), Exit::Signal(libc::SIGKILL));
            }
            self.on_done(job, host);
        }
    }

    /// A host has nothing left of the job.
    pub fn on_done(&mut self, job: u64, host: usize) {
        let world = self.roster.world(job);
        world.hosts.retain(|&other| other != host);
        if !world.is_over() {
            return;
        }
        world.members.iter().for_each(|member| drop(member.origin.variables.take()));
        // Some may never have been started.
        for rank in 0..world.members.len() {
            self.roster.settle(ProcessId::new(job, rank), false);
        }
        self.roster.forget_in_time(job);
        if let Some(cause) = self.roster.cause(job)
            && self.roster.running().all(|(other, _)| self.roster.cause(other).as_ref() != Some(&cause))
        {
            self.announce(cause);
        }
        if self.roster.running().next().is_none() {
            self.wind_up();
        }
    }

    /// All that this failure has ended is over.
    fn announce(&mut self, cause: Cause) {
        let is_result = self.roster.cause(self.roster.first).as_ref() == Some(&cause);
        let mut failure = self.roster.describe(cause);
        if !is_result {
            self.print(failure.line());
        } else if self.result.is_none() {
            failure.printed = self.roster.running().any(|(_, world)| world.ending.is_none());
            if failure.printed {
                self.print(failure.line());
            }
            self.result = Some(failure);
        }
    }

    /// Tells of a death that its job survives.
    fn mourn(&mut self, job: u64, failure: Failure) {
        self.print(failure.line());
        if job == self.roster.first {
            self.first_death.get_or_insert(failure);
        }
    }

    /// The result of the first job.
    pub fn conclude(&mut self) -> Result<(), Failure> {
        let first = self.roster.first;
        let has_survivor = (self.roster.worlds[&first].members.iter())
            .any(|member| member.finished == Some(true) && member.fate.exit == Some(Exit::Code(0)));
        let no_survivor = self.first_death.take().filter(|_| !has_survivor && !self.has_heir).map(|first| {
            Failure::new(first.status, format!("no rank finished; the first failure was that {first}"))
        });
        let failure = self.result.take().or_else(|| Some(self.roster.describe(self.roster.cause(first)?)));
        failure.or(no_survivor).map_or(Ok(()), Err)
    }
}
