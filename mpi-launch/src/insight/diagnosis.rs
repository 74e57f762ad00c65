//! Why ranks may be waiting in vain.

use super::listing::{call, doing};
use super::survey::{Name, Subject, Survey, titles};
use mpi_core::insight::{Operation, Portrait};
use mpi_core::transport::ProcessId;
use std::collections::{BTreeMap, HashMap, HashSet};

/// Ranks answer at slightly different moments, so shorter waits may never have been side by side.
const SHORTEST_SECONDS: f64 = 0.2;
/// Of each kind of finding, and of the steps of a cycle.
const MOST_SHOWN: usize = 6;

/// A rank's operation, and the ranks without which it cannot end.
struct Wait<'a> {
    rank: ProcessId,
    name: Name,
    operation: &'a Operation,
    needs: Vec<ProcessId>,
    /// Those have not entered its collective.
    needs_absentees: bool,
}

impl Wait<'_> {
    fn is_receive(&self) -> bool {
        matches!(&*self.operation.kind, "receive" | "probe")
    }
}

impl Survey {
    /// What looks wrong, as sentences that name ranks and source lines.
    pub fn diagnosis(&self) -> Vec<String> {
        let waits = self.waits();
        let kinds = [
            self.near_misses(&waits),
            self.unreached_collectives(&waits),
            self.cycles(&waits),
            self.laggards(&waits),
            self.listeners(&waits),
        ];
        kinds.into_iter().flat_map(|findings| shortened(findings, "and {} more like this")).collect()
    }

    fn waits(&self) -> Vec<Wait<'_>> {
        let (mut absentees, mut waits) = (HashMap::new(), Vec::new());
        for (rank, subject) in self.in_order() {
            for (operation, _) in subject.awaited().filter(|&(_, seconds)| seconds >= SHORTEST_SECONDS) {
                let key = operation.collective.map(|number| (&operation.communicator, number));
                let absent = key
                    .map(|key| absentees.entry(key).or_insert_with(|| self.absentees(key.0, key.1)).clone());
                let absent = absent.filter(|absent: &Vec<_>| !absent.is_empty());
                let (needs_absentees, needs) =
                    (absent.is_some(), absent.unwrap_or_else(|| Vec::from_iter(operation.peer)));
                waits.push(Wait { rank, name: subject.name, operation, needs, needs_absentees });
            }
        }
        waits
    }

    fn absentees(&self, communicator: &str, number: u32) -> Vec<ProcessId> {
        let is_absent = |subject: &Subject| {
            let mut counts = subject.portrait().into_iter().flat_map(|portrait| &portrait.collectives);
            counts.any(|(name, count)| name == communicator && count.wrapping_sub(number) as i32 <= 0)
        };
        self.in_order().into_iter().filter(|(_, subject)| is_absent(subject)).map(|(id, _)| id).collect()
    }

    /// A receive that waits beside a message from its sender.
    fn near_misses(&self, waits: &[Wait]) -> Vec<String> {
        let find = |&Wait { rank, operation, .. }: &Wait| {
            let unreceived = &self.ranks[&rank].portrait()?.unreceived;
            let message = unreceived.iter().find(|message| {
                let is_near = (message.communicator == operation.communicator)
                    != operation.tag.is_none_or(|tag| tag == message.tag);
                is_near && operation.peer.is_none_or(|peer| peer == message.from)
            })?;
            let (title, sender) = (self.title(rank), self.title(message.from));
            Some(format!(
                "{title} waits in {}, but {sender} has sent it {message}",
                call(operation, |peer| self.title(peer))
            ))
        };
        let mut findings = Vec::from_iter(waits.iter().filter(|wait| wait.is_receive()).filter_map(find));
        findings.dedup();
        findings
    }

    fn unreached_collectives(&self, waits: &[Wait]) -> Vec<String> {
        let mut by_call = BTreeMap::<_, (&Wait, Vec<Name>)>::new();
        for wait in waits.iter().filter(|wait| wait.needs_absentees) {
            let Operation { communicator, collective, source, .. } = wait.operation;
            by_call.entry((communicator, collective, source)).or_insert((wait, Vec::new())).1.push(wait.name);
        }
        let describe = |(wait, mut names): (&Wait, Vec<Name>)| {
            names.dedup();
            let absent = Vec::from_iter(wait.needs.iter().map(|id| self.ranks[id].name));
            let (first, call) = (&self.ranks[&wait.needs[0]], call(wait.operation, |peer| self.title(peer)));
            let doing = doing(first, |peer| self.title(peer));
            let has = if absent.len() == 1 { "has" } else { "have" };
            format!(
                "{} {has} not reached {call}, where {} waiting; rank {} {doing}",
                titles(&absent),
                are(&names),
                first.name
            )
        };
        by_call.into_values().map(describe).collect()
    }

    fn cycles(&self, waits: &[Wait]) -> Vec<String> {
        let mut edges = HashMap::<_, Vec<_>>::new();
        for wait in waits.iter().filter(|wait| !self.is_getting_its_message(wait)) {
            edges
                .entry(wait.rank)
                .or_default()
                .extend(wait.needs.iter().take(MOST_SHOWN).map(|&next| (wait, next)));
        }
        let (mut seen, mut cycles) = (HashSet::new(), Vec::new());
        for start in waits {
            // Depth first. Each rank on the path has the wait by which the path leaves it.
            let mut path = Vec::from_iter(seen.insert(start.rank).then_some(start));
            while let Some(last) = path.last_mut() {
                let Some((wait, next)) = edges.get_mut(&last.rank).and_then(Vec::pop) else {
                    path.pop();
                    continue;
                };
                *last = wait;
                if seen.insert(next) {
                    path.extend(edges.get(&next).and_then(|edges| edges.first()).map(|&(wait, _)| wait));
                } else if let Some(at) = path.iter().position(|wait| wait.rank == next) {
                    cycles.push(self.describe_cycle(&path[at..]));
                }
            }
        }
        cycles.dedup();
        cycles
    }

    /// The two ends of a long transfer wait for each other too, but not in vain.
    fn is_getting_its_message(&self, wait: &Wait) -> bool {
        let arriving = self.ranks[&wait.rank].portrait().map_or(&[][..], |portrait| &portrait.arriving);
        let Operation { kind, peer, .. } = wait.operation;
        kind != "send" && !wait.needs_absentees && peer.is_some_and(|peer| arriving.contains(&peer))
    }

    /// Receives from any rank, when none is left to send.
    fn listeners(&self, waits: &[Wait]) -> Vec<String> {
        let may_send = |subject: &Subject| {
            let is_tied_outside = |job: &u64| !self.ranks.contains_key(&ProcessId::new(*job, 0));
            let is_open = |it: &Portrait| !it.arriving.is_empty() || it.tied_jobs.iter().any(is_tied_outside);
            !subject.has_ended() && subject.seconds_waited() < SHORTEST_SECONDS
                || subject.portrait().is_some_and(is_open)
        };
        if self.ranks.values().any(may_send) {
            return Vec::new();
        }
        let mut by_line = BTreeMap::<_, Vec<Name>>::new();
        for wait in waits.iter().filter(|wait| wait.is_receive() && wait.operation.peer.is_none()) {
            by_line.entry(&wait.operation.source).or_default().push(wait.name);
        }
        let describe = |(source, mut names): (_, Vec<Name>)| {
            names.dedup();
            format!("{} waiting at {source} for any rank, but every rank waits or has ended", are(&names))
        };
        by_line.into_iter().map(describe).collect()
    }

    fn describe_cycle(&self, cycle: &[&Wait]) -> String {
        let mut names = Vec::from_iter(cycle.iter().map(|wait| wait.name));
        names.sort();
        let step =
            |wait: &&Wait| format!("rank {} in {}", wait.name, call(wait.operation, |peer| self.title(peer)));
        let steps = shortened(cycle.iter().map(step).collect(), "and {} more").join("\n    ");
        let whom = if names.len() == 1 { "itself" } else { "each other" };
        format!("{} waiting for {whom}:\n    {steps}", are(&names))
    }

    /// Ranks that others wait for, and that do not wait themselves.
    fn laggards(&self, waits: &[Wait]) -> Vec<String> {
        let mut by_laggard = BTreeMap::<_, (&Subject, &Operation, Vec<Name>)>::new();
        for wait in waits.iter().filter(|wait| !wait.needs_absentees) {
            let subjects = wait.needs.iter().filter_map(|id| self.ranks.get(id));
            for laggard in subjects.filter(|subject| subject.seconds_waited() < SHORTEST_SECONDS) {
                let key = (laggard.name, &wait.operation.source);
                by_laggard.entry(key).or_insert((laggard, wait.operation, Vec::new())).2.push(wait.name);
            }
        }
        let describe = |(laggard, operation, mut names): (&Subject, &Operation, Vec<Name>)| {
            names.dedup();
            let doing = doing(laggard, |peer| self.title(peer));
            format!(
                "{} waiting at {} for rank {}, which {doing}",
                are(&names),
                operation.source,
                laggard.name
            )
        };
        by_laggard.into_values().map(describe).collect()
    }
}

fn are(names: &[Name]) -> String {
    format!("{} {}", titles(names), if names.len() == 1 { "is" } else { "are" })
}

/// `rest` has `{}` for the number that is left out.
fn shortened(mut lines: Vec<String>, rest: &str) -> Vec<String> {
    if lines.len() > MOST_SHOWN + 1 {
        let left_out = lines.drain(MOST_SHOWN..).count();
        lines.push(rest.replace("{}", &left_out.to_string()));
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::insight::Standing;

    fn operation(kind: &str, peer: usize, source: &str, is_request: bool) -> Operation {
        let (kind, peer, source) = (kind.into(), Some(ProcessId::new(1, peer)), source.into());
        Operation { kind, peer, source, is_request, seconds: 9.0, ..Operation::default() }
    }

    fn has_cycle(portraits: [Portrait; 2]) -> bool {
        let subject = |(rank, portrait)| {
            let (name, standing) = (Name { job: 0, rank }, Standing::Running(portrait));
            (ProcessId::new(1, rank), Subject { name, host: "here".into(), standing })
        };
        let survey = Survey { ranks: portraits.into_iter().enumerate().map(subject).collect() };
        survey.diagnosis().iter().any(|finding| finding.contains("each other"))
    }

    fn in_calls(operations: &[Operation]) -> Portrait {
        Portrait { operations: operations.into(), ..Portrait::default() }
    }

    #[test]
    fn a_long_transfer_is_no_cycle() {
        let [sender, receiver] =
            [("send", 1), ("receive", 0)].map(|(kind, peer)| in_calls(&[operation(kind, peer, "a", false)]));
        assert!(has_cycle([sender.clone(), receiver.clone()]));
        assert!(!has_cycle([sender, Portrait { arriving: vec![ProcessId::new(1, 0)], ..receiver }]));
    }

    #[test]
    fn only_the_request_that_is_awaited_closes_a_cycle() {
        let awaiting = |line| {
            let requests = [operation("receive", 1, "a", true), operation("receive", 7, "b", true)];
            let first = in_calls(&[&requests[..], &[operation("request", 0, line, false)]].concat());
            [first, in_calls(&[operation("receive", 0, "c", false)])]
        };
        assert!(has_cycle(awaiting("a")) && has_cycle(awaiting("a start")) && !has_cycle(awaiting("b")));
    }
}
