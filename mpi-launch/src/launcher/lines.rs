//! Merging the output of several voices (the ranks' streams) so that lines stay whole and prompts still show.
//!
//! An unfinished line is shown once it has rested for a moment. Its voice then has the floor, and
//! the others wait until it ends the line or has kept them too long.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;
use std::time::{Duration, Instant};

/// An unfinished line of this age or length is shown.
const PROMPT_DELAY: Duration = Duration::from_millis(50);
const LONGEST_UNSHOWN: usize = 1 << 20;
/// A line is broken for the others' sake after this much silence, this long in all, or this many of
/// their bytes.
const FLOOR_SILENCE: Duration = Duration::from_secs(1);
const FLOOR_TIME: Duration = Duration::from_secs(5);
const MOST_WAITING: usize = 16 << 20;

#[derive(Default)]
struct Speaker {
    unshown: Vec<u8>,
    /// When its oldest unshown byte came. It is in `queue` while this is set.
    since: Option<Instant>,
    ended: bool,
}

struct Floor<V> {
    voice: V,
    last_word: Instant,
}

/// The output for one destination.
pub(super) struct Lines<V> {
    /// The voices that have not ended, or have something left to show.
    speakers: HashMap<V, Speaker>,
    /// The voices with unshown bytes, longest waiting first.
    queue: VecDeque<V>,
    unshown_bytes: usize,
    /// The voice whose line is on the screen, unfinished.
    floor: Option<Floor<V>>,
    tag: Option<fn(V) -> String>,
    ready: Vec<u8>,
}

impl<V: Copy + Eq + Hash> Lines<V> {
    pub fn new(tag: Option<fn(V) -> String>) -> Self {
        let speakers = HashMap::new();
        Self { speakers, queue: VecDeque::new(), unshown_bytes: 0, floor: None, tag, ready: Vec::new() }
    }

    pub fn push(&mut self, voice: V, mut bytes: &[u8], now: Instant) {
        if let Some(floor) = self.floor.as_mut().filter(|floor| floor.voice == voice) {
            floor.last_word = now;
            let line;
            (line, bytes) =
                bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').map_or(bytes.len(), |at| at + 1));
            self.ready.extend_from_slice(line);
            self.floor.take_if(|_| line.ends_with(b"\n"));
        }
        let speaker = self.speakers.entry(voice).or_default();
        speaker.unshown.extend_from_slice(bytes);
        self.unshown_bytes += bytes.len();
        if !bytes.is_empty() && speaker.since.is_none() {
            speaker.since = Some(now);
            self.queue.push_back(voice);
        }
    }

    pub fn end(&mut self, voice: V) {
        self.speaker(voice).ended = true;
        self.forget_if_done(voice);
    }

    fn speaker(&mut self, voice: V) -> &mut Speaker {
        self.speakers.entry(voice).or_default()
    }

    fn forget_if_done(&mut self, voice: V) {
        if matches!(self.speakers[&voice], Speaker { ended: true, since: None, .. }) {
            self.speakers.remove(&voice);
        }
    }

    pub fn end_all(&mut self) {
        self.speakers.values_mut().for_each(|speaker| speaker.ended = true);
    }

    /// When more may be ready without further input.
    pub fn due(&self) -> Option<Instant> {
        let since = self.speakers[self.queue.front()?].since?;
        Some(match &self.floor {
            Some(floor) => (floor.last_word.max(since) + FLOOR_SILENCE).min(since + FLOOR_TIME),
            None => since + PROMPT_DELAY,
        })
    }

    /// The bytes to print now.
    pub fn take_ready(&mut self, now: Instant) -> Vec<u8> {
        while let Some(due) = self.due() {
            if let Some(floor) = &self.floor {
                let goes_on = self.speakers.get(&floor.voice).is_some_and(|speaker| !speaker.ended);
                if now < due && self.unshown_bytes <= MOST_WAITING && goes_on {
                    break;
                }
                self.ready.push(b'\n');
                self.floor = None;
            }
            for voice in std::mem::take(&mut self.queue) {
                self.show_whole_lines(voice, now);
            }
            let is_prompt = |voice: &V| {
                let Speaker { unshown, since, ended } = &self.speakers[voice];
                *ended
                    || unshown.len() > LONGEST_UNSHOWN
                    || since.is_some_and(|since| now >= since + PROMPT_DELAY)
            };
            let Some(voice) = self.queue.iter().position(is_prompt).and_then(|at| self.queue.remove(at))
            else {
                break;
            };
            self.show(voice, self.speakers[&voice].unshown.len());
            self.speaker(voice).since = None;
            self.forget_if_done(voice);
            self.floor = Some(Floor { voice, last_word: now });
        }
        std::mem::take(&mut self.ready)
    }

    /// Keeps the voice in the queue if part of a line is left.
    fn show_whole_lines(&mut self, voice: V, now: Instant) {
        if let Some(last) = self.speakers[&voice].unshown.iter().rposition(|&byte| byte == b'\n') {
            self.show(voice, last + 1);
            let speaker = self.speaker(voice);
            speaker.since = (!speaker.unshown.is_empty()).then_some(now);
        }
        if let Some(since) = self.speakers[&voice].since {
            let place = self.queue.partition_point(|other| self.speakers[other].since <= Some(since));
            self.queue.insert(place, voice);
        }
        self.forget_if_done(voice);
    }

    fn show(&mut self, voice: V, len: usize) {
        let (unshown, tag) = (
            &mut self.speakers.entry(voice).or_default().unshown,
            self.tag.map(|tag| tag(voice)).unwrap_or_default(),
        );
        for line in unshown[..len].split_inclusive(|&byte| byte == b'\n') {
            self.ready.extend_from_slice(tag.as_bytes());
            self.ready.extend_from_slice(line);
        }
        unshown.drain(..len);
        self.unshown_bytes -= len;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(lines: &mut Lines<usize>, at: Instant) -> String {
        String::from_utf8(lines.take_ready(at)).unwrap()
    }

    #[test]
    fn others_wait_for_a_shown_line_to_end() {
        let (mut lines, start) = (Lines::new(Some(|voice| format!("[{voice}] "))), Instant::now());
        lines.push(0, b"name? ", start);
        assert_eq!(shown(&mut lines, start), "");
        assert_eq!(shown(&mut lines, start + PROMPT_DELAY), "[0] name? ");
        lines.push(1, b"busy\n", start + PROMPT_DELAY);
        assert_eq!(shown(&mut lines, start + 2 * PROMPT_DELAY), "");
        lines.push(0, b"ok\nnext\n", start + 3 * PROMPT_DELAY);
        assert_eq!(shown(&mut lines, start + 3 * PROMPT_DELAY), "ok\n[1] busy\n[0] next\n");
    }

    #[test]
    fn a_silent_prompt_gives_way() {
        let (mut lines, start) = (Lines::new(None), Instant::now());
        lines.push(0, b"name? ", start);
        assert_eq!(shown(&mut lines, start + PROMPT_DELAY), "name? ");
        lines.push(1, b"busy\n", start + PROMPT_DELAY);
        let due = lines.due().unwrap();
        assert_eq!(shown(&mut lines, due), "\nbusy\n");
    }

    #[test]
    fn voices_that_have_ended_are_forgotten() {
        let (mut lines, start) = (Lines::new(None), Instant::now());
        for (voice, text) in ["whole\n", "part", ""].into_iter().enumerate() {
            lines.push(voice, text.as_bytes(), start);
            lines.end(voice);
        }
        assert_eq!(shown(&mut lines, start), "whole\npart");
        assert!(lines.speakers.is_empty());
    }

    #[test]
    fn last_lines_without_newlines_stay_apart() {
        let (mut lines, start) = (Lines::new(None), Instant::now());
        lines.push(0, b"a", start);
        lines.push(1, b"b", start);
        lines.end_all();
        assert_eq!(shown(&mut lines, start), "a\nb");
    }
}
