//! Asking the ranks what they do: for `inspect`, at the time limit, and to notice that all of them wait.
//!
//! Once a second one rank, the sentinel, is asked how long it has waited. Only if that is long are all
//! asked, and again some seconds later, to see whether anything has moved.

use super::Event;
use super::supervisor::Supervisor;
use crate::Failure;
use crate::control::{Answers, Reply};
use crate::insight::{Name, Standing, Subject, Survey};
use mpi_core::bootstrap::Topic;
use mpi_core::insight::{Answer, Portrait, Question};
use mpi_core::transport::ProcessId;
use std::collections::HashMap;
use std::time::Duration;

pub(super) const TICK: Duration = Duration::from_secs(1);
/// How long ranks have to answer.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// How long every rank has to have waited for the first of the two surveys.
const SUSPICIOUS_SECONDS: f64 = 0.5;
/// Between the two. It is counted in ticks, which stand still after Ctrl-Z.
const STALL_TICKS: u64 = 5;
const STALL_SECONDS: f64 = TICK.as_secs_f64() * STALL_TICKS as f64;
/// A rank that uses more of a core computes in another task.
const IDLE_SHARE: f64 = 0.03;

#[derive(Default)]
pub(super) struct Watch {
    surveys: HashMap<u64, Open>,
    begun: u64,
    sentinel: Option<ProcessId>,
    ticks: u64,
    /// The last survey and its tick, if all ranks waited in it.
    suspicious: Option<(Survey, u64)>,
    /// The last stall that was printed.
    reported: Survey,
}

impl Watch {
    fn is_survey_due(&self) -> bool {
        self.surveys.is_empty()
            && self.suspicious.as_ref().is_none_or(|(_, tick)| self.ticks >= tick + STALL_TICKS)
    }
}

struct Open {
    survey: Survey,
    silent: usize,
    purpose: Purpose,
}

pub(super) enum Purpose {
    Inspect(Answers),
    TimeLimit(Failure),
    Stall,
}

impl Supervisor {
    pub fn on_tick(&mut self) {
        self.after(TICK, Event::Tick);
        self.watch.ticks += 1;
        self.collect_recordings();
        let is_living =
            |id: &ProcessId| self.roster.find(*id).is_some_and(|member| member.finished.is_none());
        self.watch.sentinel = self.watch.sentinel.filter(is_living).or_else(|| self.living().next());
        self.watch
            .sentinel
            .inspect(|&sentinel| self.roster.order(sentinel, Topic::Insight, &Question::Pulse));
    }

    fn living(&self) -> impl Iterator<Item = ProcessId> {
        self.roster.running().filter(|(_, world)| world.has_started()).flat_map(|(job, world)| {
            let ranks = world.members.iter().enumerate().filter(|(_, member)| member.finished.is_none());
            ranks.map(move |(rank, _)| ProcessId::new(job, rank))
        })
    }

    fn collect_recordings(&self) {
        if self.roster.agents.job.recordings.is_some() {
            self.living().for_each(|id| self.roster.order(id, Topic::Insight, &Question::Recording));
        }
    }

    fn subject(&self, id: ProcessId) -> Subject {
        let world = &self.roster.worlds[&id.job()];
        let member = &world.members[id.rank()];
        let standing = match member.finished {
            Some(true) => Standing::Finished,
            Some(false) => Standing::Dead,
            None if world.has_started() => Standing::Silent,
            None => Standing::Starting,
        };
        let (name, host) =
            (Name { job: world.number, rank: id.rank() }, self.roster.agents.hosts[member.host].name.clone());
        Subject { name, host, standing }
    }

    pub fn begin_survey(&mut self, purpose: Purpose) {
        self.watch.begun += 1;
        let (number, living) = (self.watch.begun, Vec::from_iter(self.living()));
        self.collect_recordings();
        living.iter().for_each(|&id| self.roster.order(id, Topic::Insight, &Question::Portrait(number)));
        let ids = self
            .roster
            .running()
            .flat_map(|(job, world)| (0..world.members.len()).map(move |rank| ProcessId::new(job, rank)));
        let survey = Survey { ranks: ids.map(|id| (id, self.subject(id))).collect() };
        self.watch.surveys.insert(number, Open { survey, silent: living.len(), purpose });
        self.after(if living.is_empty() { Duration::ZERO } else { ANSWER_TIME }, Event::SurveyOver(number));
    }

    pub fn on_insight(&mut self, id: ProcessId, answer: &[u8]) {
        match rmp_serde::from_slice(answer) {
            Ok(Answer::Pulse(seconds)) if seconds < SUSPICIOUS_SECONDS => self.watch.suspicious = None,
            Ok(Answer::Pulse(_)) if self.watch.is_survey_due() => self.begin_survey(Purpose::Stall),
            Ok(Answer::Portrait(number, portrait)) => {
                let Some(open) = self.watch.surveys.get_mut(&number) else { return };
                open.survey
                    .ranks
                    .entry(id)
                    .and_modify(|subject| subject.standing = Standing::Running(portrait));
                open.silent = open.silent.saturating_sub(1);
                if open.silent == 0 {
                    self.end_survey(number);
                }
            }
            Ok(Answer::Recording(recording)) => {
                let Subject { name, host, .. } = self.subject(id);
                self.roster.agents.job.recordings.as_ref().inspect(|all| all.add(id, name, &host, recording));
            }
            _ => {}
        }
    }

    pub fn end_survey(&mut self, number: u64) {
        let Some(Open { mut survey, purpose, .. }) = self.watch.surveys.remove(&number) else { return };
        for (&id, subject) in survey
            .ranks
            .iter_mut()
            .filter(|(id, it)| it.portrait().is_none() && self.roster.find(**id).is_some())
        {
            *subject = self.subject(id);
        }
        match purpose {
            Purpose::Inspect(answers) => _ = answers.send(Reply::Survey(survey)),
            Purpose::TimeLimit(failure) => {
                if survey.ranks.values().any(|subject| subject.portrait().is_some()) {
                    self.print(format!(
                        "mpi-launch: the time is up. This is what the ranks were doing:\n{survey}"
                    ));
                }
                self.end_as_asked(&failure, libc::SIGTERM);
            }
            Purpose::Stall => self.judge_stall(survey),
        }
    }

    fn judge_stall(&mut self, survey: Survey) {
        let living = || survey.ranks.iter().filter(|(_, subject)| !subject.has_ended());
        let earlier = self.watch.suspicious.take();
        if let Some((&active, _)) =
            living().find(|(_, subject)| subject.seconds_waited() < SUSPICIOUS_SECONDS)
        {
            self.watch.sentinel = Some(active);
            return;
        }
        let all_since = |earlier: &Survey, holds: &dyn Fn(&Portrait, &Portrait) -> bool| {
            living().all(|(id, subject)| {
                let before = earlier.ranks.get(id).and_then(Subject::portrait);
                subject.portrait().zip(before).is_some_and(|(now, before)| holds(now, before))
            })
        };
        let is_quiet = |now: &Portrait, before: &Portrait| {
            now.traffic == before.traffic && now.partial_bytes == before.partial_bytes
        };
        let is_stuck = |now: &Portrait, before: &Portrait| {
            // It may be waiting for a job that another launcher has started, or is yet to.
            let has_outsider = now.tied_jobs.iter().any(|job| !self.roster.worlds.contains_key(job))
                || now.operations.iter().any(|operation| operation.kind == "wait");
            is_quiet(now, before)
                && now.busy_seconds - before.busy_seconds < IDLE_SHARE * STALL_SECONDS
                && !has_outsider
        };
        if earlier.is_some_and(|(earlier, _)| all_since(&earlier, &is_stuck))
            && living().all(|(_, subject)| subject.seconds_waited() >= STALL_SECONDS)
            && !all_since(&self.watch.reported, &is_quiet)
        {
            self.print(format!("mpi-launch: every rank has waited for {STALL_SECONDS} s or more with no traffic. The job goes on.\n{survey}"));
            self.watch.reported = survey.clone();
        }
        self.watch.suspicious = Some((survey, self.watch.ticks));
    }
}
