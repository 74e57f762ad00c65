//! A survey as text, with the ranks that are in the same state folded together.

use super::survey::{Name, Standing, Subject, Survey, titles};
use mpi_core::insight::{Operation, Traffic};
use mpi_core::transport::ProcessId;
use std::collections::HashMap;
use std::fmt;

/// Of one rank's operations, and of its kinds of unreceived message.
const MOST_LINES: usize = 4;
const MOST_FOLDS: usize = 24;

/// Such as `receive from rank 2 with tag 7 on world at src/main.rs:31`.
pub(super) fn call(operation: &Operation, title: impl Fn(ProcessId) -> String) -> String {
    let Operation { kind, peer, tag, communicator, source, .. } = operation;
    let details = |way| {
        let tag = tag.map_or("any tag".into(), |tag| format!("tag {tag}"));
        format!(" {way} {} with {tag}", peer.map_or("any rank".into(), &title))
    };
    let details = match &**kind {
        "send" => details("to"),
        "receive" | "probe" => details("from"),
        "finalize" => return kind.clone(),
        "wait" => " for another job or for the library".into(),
        _ => String::new(),
    };
    let article = if kind == "wait" { "a " } else { "" };
    format!("{article}{kind}{details} on {communicator} at {source}")
}

/// What follows a rank's name in a sentence.
pub(super) fn doing(subject: &Subject, title: impl Fn(ProcessId) -> String) -> String {
    match (&subject.standing, subject.awaited().next()) {
        (_, Some((operation, _))) => format!("is in {}", call(operation, title)),
        (Standing::Running(portrait), None) => match &portrait.last_call {
            Some(source) => format!("is in its own code, after its call at {source}"),
            None => "is in its own code, and has made no call yet".into(),
        },
        (Standing::Starting, _) => "is starting".into(),
        (Standing::Silent, _) => "does not answer, and may be stopped".into(),
        (Standing::Finished, _) => "has finished".into(),
        (Standing::Dead, _) => "has died".into(),
    }
}

#[derive(Default)]
struct Fold {
    names: Vec<Name>,
    hosts: Vec<String>,
    lines: Vec<String>,
    /// The longest of each line's wait.
    seconds: Vec<f64>,
    /// Messages sent, bytes sent, and messages that have arrived.
    traffic: [u64; 3],
}

impl Survey {
    /// A rank's lines, each with the age of its operation. With `relative`, peers are counted from the rank.
    fn lines(&self, id: ProcessId, subject: &Subject, relative: bool) -> Vec<(String, f64)> {
        let size = self
            .ranks
            .range(id.with_rank(0)..=id.with_rank(usize::MAX))
            .next_back()
            .map_or(1, |(last, _)| last.rank() + 1);
        let title = |peer: ProcessId| match (peer.rank() + size - id.rank()) % size {
            _ if !relative || peer.job() != id.job() => self.title(peer),
            ahead if ahead <= size / 2 => format!("its rank + {ahead}"),
            ahead => format!("its rank - {}", size - ahead),
        };
        let mut lines =
            Vec::from_iter(subject.awaited().next().is_none().then(|| (doing(subject, title), 0.0)));
        let Some(portrait) = subject.portrait() else { return lines };
        let mut last = None;
        for operation in portrait.operations.iter().filter(|it| !it.is_await()).take(MOST_LINES) {
            let is_awaited = subject.awaited().any(|(it, _)| std::ptr::eq(it, operation));
            let verb = if is_awaited { "is in" } else { "has a request:" };
            let line = format!("{verb} {}", call(operation, title));
            // A collective may wait for several ranks.
            lines.extend(
                (last.replace(line.clone()).as_ref() != Some(&line)).then_some((line, operation.seconds)),
            );
        }
        let more = |count: usize, what| {
            count.checked_sub(MOST_LINES + 1).map(|more| (format!("has {} more {what}", more + 1), 0.0))
        };
        lines.extend(more(portrait.operation_count, "operations"));
        let unreceived = portrait.unreceived.iter().take(MOST_LINES);
        lines.extend(
            unreceived.map(|messages| {
                (format!("has not received, from {}: {messages}", title(messages.from)), 0.0)
            }),
        );
        lines.extend(more(portrait.unreceived.len(), "kinds of unreceived message"));
        lines
    }

    /// Ranks that have the same peers are folded first, and of the rest those whose peers are as far off.
    fn folds(&self) -> Vec<Fold> {
        let all = self.in_order();
        let texts = |id, subject, relative| {
            Vec::from_iter(self.lines(id, subject, relative).into_iter().map(|(line, _)| line))
        };
        let mut counts = HashMap::<_, usize>::new();
        for (&(id, subject), relative) in all.iter().flat_map(|rank| [(rank, false), (rank, true)]) {
            *counts.entry((relative, texts(id, subject, relative))).or_default() += 1;
        }
        let (mut folds, mut places) = (Vec::<Fold>::new(), HashMap::new());
        for (id, subject) in all {
            let count = |relative| counts[&(relative, texts(id, subject, relative))];
            let (lines, seconds): (Vec<_>, Vec<_>) =
                self.lines(id, subject, count(true) > count(false).max(3)).into_iter().unzip();
            let at = *places.entry(lines.clone()).or_insert_with(|| {
                folds.push(Fold { seconds: vec![0.0; lines.len()], lines, ..Fold::default() });
                folds.len() - 1
            });
            let fold = &mut folds[at];
            fold.names.push(subject.name);
            fold.hosts.push(subject.host.clone());
            fold.seconds
                .iter_mut()
                .zip(seconds)
                .for_each(|(longest, seconds)| *longest = longest.max(seconds));
            for &Traffic { messages_sent, bytes_sent, messages_arrived, .. } in
                subject.portrait().iter().flat_map(|it| &it.traffic)
            {
                fold.traffic
                    .iter_mut()
                    .zip([messages_sent, bytes_sent, messages_arrived])
                    .for_each(|(sum, [a, b])| *sum += a + b);
            }
        }
        folds
    }
}

/// The ranks, and then the diagnosis.
impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut folds = self.folds();
        let others: usize = folds.drain(MOST_FOLDS.min(folds.len())..).map(|fold| fold.names.len()).sum();
        for Fold { names, mut hosts, lines, seconds, traffic: [sent, bytes, arrived] } in folds {
            hosts.sort();
            hosts.dedup();
            let hosts = if hosts.len() > 3 { format!("{} hosts", hosts.len()) } else { hosts.join(", ") };
            let aged = lines.iter().zip(seconds).map(|(line, seconds)| {
                if seconds < 0.05 { line.clone() } else { format!("{line} for {seconds:.1} s") }
            });
            let each = if names.len() == 1 { "" } else { " each" };
            write!(f, "{} on {hosts}:{each} {}", titles(&names), Vec::from_iter(aged).join("\n    and "))?;
            if sent + arrived > 0 {
                write!(f, " [sent {sent} messages of {bytes} bytes, got {arrived}]")?;
            }
            writeln!(f)?;
        }
        if others > 0 {
            writeln!(f, "{others} more ranks are in other states, which `inspect --json` lists")?;
        }
        let findings = self.diagnosis();
        if !findings.is_empty() {
            writeln!(f, "Diagnosis:")?;
        }
        findings.iter().try_for_each(|finding| writeln!(f, "  - {finding}"))
    }
}
