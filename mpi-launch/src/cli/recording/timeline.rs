//! The trace, in the JSON of Chrome's trace events, which Perfetto opens. Each rank is a process.

use super::Ranks;
use super::clocks::{Arrow, offsets};
use mpi_core::insight::Event;
use serde_json::json;
use std::collections::HashMap;
use std::fmt;
use std::io::{self, Write};

/// The first thread of the tracks for messages, for calls and for the program's spans.
const MESSAGES: usize = 1;
const CALLS: usize = 1000;
const SPANS: usize = 2000;
/// Stretches that overlap without nesting need a track each. The rest share the last.
const MOST_TRACKS: usize = 64;

/// Nanoseconds, shown as microseconds.
struct Micros(i64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

pub fn write(ranks: &Ranks, out: &mut dyn Write) -> io::Result<()> {
    let arrows = arrows(ranks);
    let offsets = offsets(ranks, &arrows);
    let names = HashMap::<_, _>::from_iter(ranks.iter().map(|(id, rank)| (*id, rank.name.to_string())));
    write!(out, r#"{{"displayTimeUnit":"ns","traceEvents":["#)?;
    for (at, (_, rank)) in ranks.iter().enumerate() {
        let (pid, time) = (at + 1, |time: u64| Micros(time as i64 + offsets[at]));
        let title = json!({ "name": format!("rank {} on {}", rank.name, rank.host) });
        let comma = if at == 0 { "" } else { "," };
        write!(out, "{comma}\n{}", json!({ "ph": "M", "name": "process_name", "pid": pid, "args": title }))?;
        let name_track = |out: &mut dyn Write, tid: usize, name: &str| {
            write!(
                out,
                ",\n{}",
                json!({ "ph": "M", "name": "thread_name", "pid": pid, "tid": 10_000 * pid + tid, "args": { "name": name } })
            )
        };
        name_track(out, MESSAGES, "messages")?;

        let sites = &rank.totals.sites;
        let labels = Vec::from_iter(
            sites
                .iter()
                .map(|it| format!(r#""name":{},"args":{}"#, json!(it.name), json!({ "source": it.source }))),
        );
        let mut events = Vec::from_iter(&rank.events);
        events.sort_by_key(|event| (event.time, std::cmp::Reverse(event.amount)));
        let mut tracks = [Tracks::default(), Tracks::default()];
        for event in events {
            let start = format_args!(r#""ph":"X","pid":{pid},"ts":{}"#, time(event.time));
            if let Some(site) = sites.get(event.site as usize) {
                let (track, is_new) = tracks[usize::from(site.is_span)].place(
                    event.time,
                    event.time + event.amount,
                    site.is_span,
                );
                let tid = if site.is_span { SPANS } else { CALLS } + track;
                if is_new {
                    name_track(out, tid, if site.is_span { "spans" } else { "calls" })?;
                }
                let (tid, length) = (10_000 * pid + tid, Micros(event.amount as i64));
                write!(out, ",\n{{{start},\"tid\":{tid},\"dur\":{length},{}}}", labels[event.site as usize])?;
            } else {
                let way = if event.site == Event::SENT { "to" } else { "from" };
                let (peer, tag) = (names.get(&event.peer).map_or("outside", |name| name), event.tag);
                let (tid, key) =
                    (10_000 * pid + MESSAGES, if event.serial % 2 == 0 { "tag" } else { "collective" });
                let args = format_args!(r#""args":{{"{key}":{tag},"bytes":{}}}"#, event.amount);
                write!(out, ",\n{{{start},\"tid\":{tid},\"dur\":0.001,\"name\":\"{way} {peer}\",{args}}}")?;
            }
        }
    }
    for (id, Arrow { sent, received }) in arrows.iter().enumerate() {
        let time = |&(at, time): &(usize, u64)| time as i64 + offsets[at];
        // What is left of the clocks' errors may turn one round, and Perfetto would drop its end.
        for (phase, end) in [("s", sent), ("f", received)].into_iter().filter(|_| time(sent) < time(received))
        {
            let (pid, ts) = (end.0 + 1, Micros(time(end)));
            let place = format_args!(r#""pid":{pid},"tid":{},"ts":{ts}"#, 10_000 * pid + MESSAGES);
            write!(
                out,
                ",\n{{\"ph\":\"{phase}\",\"bp\":\"e\",\"id\":{id},\"name\":\"message\",\"cat\":\"mpi\",{place}}}"
            )?;
        }
    }
    writeln!(out, "\n]}}")
}

fn arrows(ranks: &Ranks) -> Vec<Arrow> {
    let ends = |site| {
        ranks.iter().enumerate().flat_map(move |(at, (id, rank))| {
            rank.events.iter().filter(move |event| event.site == site).map(move |event| (at, *id, event))
        })
    };
    // A pair that connects again counts from the start, and no arrow is better than a wrong one.
    let mut sent = HashMap::new();
    for (at, id, event) in ends(Event::SENT) {
        let key = (id, event.peer, event.serial, event.tag, event.amount);
        sent.entry(key).and_modify(|end| *end = None).or_insert(Some((at, event.time)));
    }
    let join = |(at, id, event): (usize, _, &Event)| {
        let key = (event.peer, id, event.serial, event.tag, event.amount);
        Some(Arrow { sent: sent.remove(&key)??, received: (at, event.time) })
    };
    // A message that was put back belongs to the last receive that got it.
    let mut arrows = Vec::from_iter(ends(Event::RECEIVED).rev().filter_map(join));
    arrows.reverse();
    arrows
}

/// For each track, the ends of the stretches that are open, innermost last.
#[derive(Default)]
struct Tracks(Vec<Vec<u64>>);

impl Tracks {
    /// Stretches come in the order of their starts. Also returns whether the track is new.
    fn place(&mut self, start: u64, end: u64, may_nest: bool) -> (usize, bool) {
        let fits = |open: &mut Vec<u64>| {
            while open.pop_if(|end| *end <= start).is_some() {}
            open.last().is_none_or(|&outer| may_nest && end <= outer)
        };
        let at = self.0.iter_mut().position(fits).unwrap_or(self.0.len().min(MOST_TRACKS - 1));
        let is_new = at == self.0.len();
        self.0.resize_with(self.0.len().max(at + 1), Vec::new);
        self.0[at].push(end);
        (at, is_new)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use mpi_core::transport::ProcessId;
    use mpi_launch::insight::Recorded;

    #[test]
    fn an_arrow_ends_at_the_last_receive_and_is_never_a_guess() {
        let rank = |rank: usize, site, ends: &[(u64, u64)]| {
            let (mut recorded, peer) = (Recorded::default(), ProcessId::new(1, 1 - rank));
            let event = |&(serial, time)| Event { time, peer, site, serial, ..Event::default() };
            recorded.events.extend(ends.iter().map(event));
            (ProcessId::new(1, rank), recorded)
        };
        let sender = rank(0, Event::SENT, &[(2, 10), (4, 20), (2, 70)]);
        let receiver = rank(1, Event::RECEIVED, &[(2, 15), (4, 30), (4, 40), (2, 80)]);
        let ends = Vec::from_iter(arrows(&[sender, receiver]).iter().map(|it| (it.sent, it.received)));
        assert_eq!(ends, [((0, 20), (1, 40))]);
    }
}
