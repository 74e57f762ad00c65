//! Printing, on a thread for each destination, so that a slow reader holds up neither signals and time
//! limits nor the other stream.

use super::lines::Lines;
use super::{Event, Events};
use crate::agent::files::open_output;
use crate::protocol::{Stream, ToAgent, label};
use crate::wire::Mouth;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// What a test harness prints before it runs the test.
const HARNESS_PREAMBLE: &[u8] = b"\nrunning 1 test\n";

/// One stream of one process.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Voice {
    /// With the number of its job.
    Rank(usize, usize, Stream),
    Launcher,
}

impl Voice {
    fn stream(self) -> Stream {
        if let Self::Rank(_, _, stream) = self { stream } else { Stream::Err }
    }

    fn tag(self) -> String {
        match self {
            Self::Rank(job, rank, _) => format!("[{}] ", label(job, rank)),
            Self::Launcher => String::new(),
        }
    }
}

struct Piece {
    voice: Voice,
    bytes: Bytes,
    /// The agent that waits to hear that it has been printed.
    from: Option<Mouth>,
}

/// How output is shown.
#[derive(Clone, Default)]
pub(super) struct Style {
    pub tagged: bool,
    pub in_test: bool,
    /// The job has run before, so its files are not emptied.
    pub is_rerun: bool,
    /// By stream, a file for all ranks.
    pub files: [Option<PathBuf>; 2],
}

/// Dropping it prints the rest, and then sends [`Event::Printed`].
pub(super) struct Output {
    /// By stream.
    printers: [Sender<Piece>; 2],
    /// For the launcher's own lines, which never go to a file.
    own: Sender<Piece>,
}

enum Destination {
    Stdout,
    Stderr,
    File(File),
    TestHarness,
}

/// Shared by the printers, and so dropped by the last to finish.
struct Announcer(Events);

impl Drop for Announcer {
    fn drop(&mut self) {
        let _ = self.0.send(Event::Printed);
    }
}

impl Output {
    pub fn start(style: &Style, events: Events) -> io::Result<Self> {
        let announcer = Arc::new(Announcer(events));
        let start = |destination| {
            let (sender, pieces) = channel();
            let printer = Printer {
                destination,
                lines: Lines::new(style.tagged.then_some(Voice::tag)),
                preambles: HashMap::new(),
                writing_time: Duration::ZERO,
                announcer: announcer.clone(),
            };
            std::thread::Builder::new()
                .name("output".into())
                .spawn(move || printer.run(&pieces))
                .map(|_| sender)
        };
        let out = start(if style.in_test { Destination::TestHarness } else { Destination::Stdout })?;
        // Lines that end up in one place have to take turns.
        let identity = |stream: &dyn AsFd| rustix::fs::fstat(stream).map(|file| (file.st_dev, file.st_ino));
        let shared = style.in_test || identity(&io::stdout()) == identity(&io::stderr());
        let own = if shared { out.clone() } else { start(Destination::Stderr)? };
        let to_file = |path: &PathBuf| start(Destination::File(open_output(path, !style.is_rerun)?));
        let out = style.files[0].as_ref().map_or(Ok(out), to_file)?;
        let err = match &style.files[1] {
            Some(_) if style.files[0] == style.files[1] => out.clone(),
            file => file.as_ref().map_or(Ok(own.clone()), to_file)?,
        };
        Ok(Self { printers: [out, err], own })
    }

    /// No bytes end the voice.
    pub fn print(&self, voice: Voice, bytes: Bytes, from: Option<Mouth>) {
        let printer =
            if voice == Voice::Launcher { &self.own } else { &self.printers[voice.stream() as usize] };
        let _ = printer.send(Piece { voice, bytes, from });
    }
}

struct Printer {
    destination: Destination,
    lines: Lines<Voice>,
    /// What is still to be skipped at the start of each test harness's stdout.
    preambles: HashMap<Voice, &'static [u8]>,
    writing_time: Duration,
    announcer: Arc<Announcer>,
}

impl Printer {
    fn run(mut self, pieces: &Receiver<Piece>) {
        loop {
            let patience =
                self.lines.due().map_or(Duration::MAX, |due| due.saturating_duration_since(self.now()));
            let first = match pieces.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => break,
                first => first.ok(),
            };
            let batch: Vec<_> = first.into_iter().chain(pieces.try_iter()).collect();
            batch.iter().for_each(|piece| self.take(piece.voice, &piece.bytes));
            self.write_ready();
            for Piece { voice, bytes, from } in batch {
                from.inspect(|agent| agent.say(&ToAgent::OutputTaken(voice.stream(), bytes.len())));
            }
        }
        self.lines.end_all();
        self.write_ready();
    }

    /// A clock that stands still during writes, since a slow reader is not a silent rank.
    fn now(&self) -> Instant {
        Instant::now() - self.writing_time
    }

    fn take(&mut self, voice: Voice, mut bytes: &[u8]) {
        if bytes.is_empty() {
            self.preambles.remove(&voice);
            return self.lines.end(voice);
        }
        if matches!(self.destination, Destination::TestHarness) && voice.stream() == Stream::Out {
            let rest = self.preambles.entry(voice).or_insert(HARNESS_PREAMBLE);
            let preamble = std::mem::take(rest);
            let common = preamble.len().min(bytes.len());
            if bytes[..common] == preamble[..common] {
                (bytes, *rest) = (&bytes[common..], &preamble[common..]);
            }
        }
        self.lines.push(voice, bytes, self.now());
    }

    fn write_ready(&mut self) {
        let (ready, began) = (self.lines.take_ready(self.now()), Instant::now());
        let written = match &self.destination {
            Destination::File(file) => write_all(file, &ready),
            Destination::Stdout => write_all(io::stdout(), &ready),
            Destination::Stderr => write_all(io::stderr(), &ready),
            // It captures only what this macro prints.
            Destination::TestHarness => return print!("{}", String::from_utf8_lossy(&ready)),
        };
        self.writing_time += began.elapsed();
        if let Err(cause) = written {
            let _ = self.announcer.0.send(Event::OutputClosed(cause));
        }
    }
}

/// Also for a descriptor that another program has made non-blocking.
fn write_all(to: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&to, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => _ = poll(&mut [PollFd::new(&to, PollFlags::OUT)], None),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
