//! Printing, on a thread for each destination, so that a slow reader holds up neither signals and time
//! limits nor the other stream.

use super::lines::Lines;
use super::{Event, Events};
use crate::Job;
use crate::protocol::{Stream, ToAgent};
use crate::wire::Mouth;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// What a test harness prints before it runs the test.
const HARNESS_PREAMBLE: &[u8] = b"\nrunning 1 test\n";

type Piece = (usize, Stream, Bytes);

/// Dropping it prints the rest, and then sends [`Event::Printed`].
pub(super) struct Output {
    /// By stream.
    printers: [Sender<Piece>; 2],
}

#[derive(Clone, Copy, PartialEq)]
enum Destination {
    Stdout,
    Stderr,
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
    pub fn start(job: &Job, agent: &Mouth, events: Events) -> io::Result<Self> {
        let announcer = Arc::new(Announcer(events));
        let start = |destination| {
            let (sender, pieces) = channel();
            let printer = Printer {
                destination,
                lines: Lines::new(
                    2 * job.ranks,
                    job.tag_output.then_some(|speaker| format!("[{}] ", speaker / 2)),
                ),
                preambles: vec![if job.in_test { HARNESS_PREAMBLE } else { &[] }; job.ranks],
                writing_time: Duration::ZERO,
                agent: agent.clone(),
                announcer: announcer.clone(),
            };
            std::thread::Builder::new()
                .name("output".into())
                .spawn(move || printer.run(&pieces))
                .map(|_| sender)
        };
        let out = start(if job.in_test { Destination::TestHarness } else { Destination::Stdout })?;
        // Lines that end up in one place have to take turns.
        let identity = |stream: &dyn AsFd| rustix::fs::fstat(stream).map(|file| (file.st_dev, file.st_ino));
        let shared = job.in_test || identity(&io::stdout()) == identity(&io::stderr());
        Ok(Self { printers: [out.clone(), if shared { out } else { start(Destination::Stderr)? }] })
    }

    pub fn print(&self, rank: usize, stream: Stream, bytes: &Bytes) {
        let _ = self.printers[stream as usize].send((rank, stream, bytes.clone()));
    }
}

struct Printer {
    destination: Destination,
    /// Each rank speaks with two voices, stdout and stderr.
    lines: Lines,
    /// For each rank, what is still to be skipped at the start of its stdout.
    preambles: Vec<&'static [u8]>,
    writing_time: Duration,
    agent: Mouth,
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
            let mut taken = [0; 2];
            for (rank, stream, bytes) in first.into_iter().chain(pieces.try_iter()) {
                self.take(rank, stream, &bytes);
                taken[stream as usize] += bytes.len();
            }
            self.write_ready();
            self.agent.say(&ToAgent::OutputTaken(taken));
        }
        self.lines.end_all();
        self.write_ready();
    }

    /// A clock that stands still during writes, since a slow reader is not a silent rank.
    fn now(&self) -> Instant {
        Instant::now() - self.writing_time
    }

    fn take(&mut self, rank: usize, stream: Stream, mut bytes: &[u8]) {
        let speaker = 2 * rank + stream as usize;
        if bytes.is_empty() {
            return self.lines.end(speaker);
        }
        if stream == Stream::Out {
            let preamble = std::mem::take(&mut self.preambles[rank]);
            let common = preamble.len().min(bytes.len());
            if bytes[..common] == preamble[..common] {
                (bytes, self.preambles[rank]) = (&bytes[common..], &preamble[common..]);
            }
        }
        self.lines.push(speaker, bytes, self.now());
    }

    fn write_ready(&mut self) {
        let (ready, began) = (self.lines.take_ready(self.now()), Instant::now());
        let written = match self.destination {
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
