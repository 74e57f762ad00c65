//! All ranks of a run at about one moment.

use mpi_core::insight::{Operation, Portrait};
use mpi_core::transport::ProcessId;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

/// Every rank of the jobs that are running.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Survey {
    /// By their identities.
    pub ranks: BTreeMap<ProcessId, Subject>,
}

/// One rank of a [`Survey`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subject {
    /// What the user knows it as.
    pub name: Name,
    /// Where it runs.
    pub host: String,
    /// What it does.
    pub standing: Standing,
}

/// What is known of a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Standing {
    /// Its job has not wholly started.
    Starting,
    /// It has not answered in time, as when it is stopped.
    Silent,
    /// It has answered.
    Running(Portrait),
    /// It has finalized.
    Finished,
    /// It has ended without that.
    Dead,
}

/// A rank as output is tagged: `3`, or `2.3` in the second spawned job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Name {
    /// 0 for the first.
    pub job: usize,
    /// In that job's world.
    pub rank: usize,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.job == 0 { write!(f, "{}", self.rank) } else { write!(f, "{}.{}", self.job, self.rank) }
    }
}

impl Subject {
    /// If it has answered.
    pub fn portrait(&self) -> Option<&Portrait> {
        if let Standing::Running(portrait) = &self.standing { Some(portrait) } else { None }
    }

    /// The operations that its program waits for, each with the seconds for which it has.
    pub(super) fn awaited(&self) -> impl Iterator<Item = (&Operation, f64)> {
        let all = self.portrait().map_or(&[][..], |portrait| &portrait.operations);
        let operations = || all.iter().filter(|operation| !operation.is_await());
        // A request is known by its line. The calls inside a `start` have other lines, so that may be any.
        let is_vague =
            |awaiting: &Operation| !operations().any(|it| it.is_request && it.source == awaiting.source);
        let awaits = Vec::from_iter(
            all.iter().filter(|it| it.is_await() && !it.is_request).map(|it| (it, is_vague(it))),
        );
        operations().filter_map(move |operation| {
            if !operation.is_request {
                return Some((operation, operation.seconds));
            }
            let its_awaits =
                awaits.iter().filter(|(it, is_vague)| *is_vague || it.source == operation.source);
            Some((operation, its_awaits.map(|(it, _)| it.seconds).reduce(f64::max)?.min(operation.seconds)))
        })
    }

    /// For how long it has waited for other ranks of the run.
    pub(crate) fn seconds_waited(&self) -> f64 {
        let for_ranks = self.awaited().filter(|(operation, _)| operation.kind != "wait");
        for_ranks.map(|(_, seconds)| seconds).fold(0.0, f64::max)
    }

    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.standing, Standing::Finished | Standing::Dead)
    }
}

impl Survey {
    /// In the order of their names.
    pub fn in_order(&self) -> Vec<(ProcessId, &Subject)> {
        let mut all = Vec::from_iter(self.ranks.iter().map(|(&id, subject)| (id, subject)));
        all.sort_by_key(|(_, subject)| subject.name);
        all
    }

    /// Such as `rank 3`, also for a process outside the run.
    pub fn title(&self, id: ProcessId) -> String {
        let outsider = || format!("rank {} of job {:08x}", id.rank(), id.job() >> 32);
        self.ranks.get(&id).map_or_else(outsider, |subject| format!("rank {}", subject.name))
    }
}

/// Such as `ranks 0-5, 7`, or `ranks 0, 2 .. 254`. The names rise.
pub(super) fn titles(names: &[Name]) -> String {
    const MOST_RUNS: usize = 12;
    let (mut runs, mut rest) = (Vec::new(), names);
    while let [first, later @ ..] = rest {
        let step = later.first().map_or(0, |second| second.rank.wrapping_sub(first.rank));
        let follows =
            |two: &&[Name]| two[0].job == two[1].job && two[1].rank.wrapping_sub(two[0].rank) == step;
        let more = Some(rest.windows(2).take_while(follows).count())
            .filter(|&more| more >= if step == 1 { 1 } else { 3 });
        runs.push(match more {
            None => first.to_string(),
            Some(more) if step == 1 => format!("{first}-{}", rest[more]),
            Some(more) => format!("{first}, {} .. {}", rest[1], rest[more]),
        });
        rest = &rest[more.unwrap_or(0) + 1..];
        if runs.len() == MOST_RUNS && !rest.is_empty() {
            runs.push(format!("{} more", std::mem::take(&mut rest).len()));
        }
    }
    format!("rank{} {}", if names.len() == 1 { "" } else { "s" }, runs.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_of_ranks_are_folded() {
        let titles =
            |ranks: &[usize]| titles(&Vec::from_iter(ranks.iter().map(|&rank| Name { job: 0, rank })));
        assert_eq!(titles(&[4]), "rank 4");
        assert_eq!(titles(&[0, 1, 2, 5, 7, 8]), "ranks 0-2, 5, 7-8");
        assert_eq!(titles(&[1, 3, 5, 7, 9, 20]), "ranks 1, 3 .. 9, 20");
    }
}
