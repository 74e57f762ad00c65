//! Printing, on a thread of its own, so that a slow reader cannot hold up signals and time limits.

use super::lines::Lines;
use super::{Event, Events};
use crate::Job;
use crate::protocol::{Stream, ToAgent};
use crate::wire::Mouth;
use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

/// What a test harness prints before it runs the test.
const HARNESS_PREAMBLE: &[u8] = b"\nrunning 1 test\n";

type Piece = (usize, Stream, Bytes);

/// Dropping it prints the rest, and then sends [`Event::Printed`].
pub(super) struct Output(Sender<Piece>);

impl Output {
    pub fn start(job: &Job, agent: Mouth, events: Events) -> io::Result<Self> {
        let (sender, pieces) = channel();
        let printer = Printer {
            streams: [(); 2].map(|()| Lines::new(job.ranks, job.tag_output)),
            preambles: vec![if job.in_test { HARNESS_PREAMBLE } else { &[] }; job.ranks],
            captured: job.in_test,
            agent,
            events,
        };
        std::thread::Builder::new().name("output".into()).spawn(move || printer.run(&pieces))?;
        Ok(Self(sender))
    }

    pub fn print(&self, rank: usize, stream: Stream, bytes: &Bytes) {
        let _ = self.0.send((rank, stream, bytes.clone()));
    }
}

struct Printer {
    streams: [Lines; 2],
    /// For each rank, what is still to be skipped at the start of its stdout.
    preambles: Vec<&'static [u8]>,
    captured: bool,
    agent: Mouth,
    events: Events,
}

impl Printer {
    fn run(mut self, pieces: &Receiver<Piece>) {
        loop {
            let due = self.streams.iter().filter_map(Lines::due).min();
            let patience = due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            let taken = match pieces.recv_timeout(patience) {
                Ok((rank, stream, bytes)) => self.take(rank, stream, &bytes),
                Err(RecvTimeoutError::Timeout) => 0,
                Err(RecvTimeoutError::Disconnected) => break,
            };
            self.write_ready();
            if taken > 0 {
                self.agent.say(&ToAgent::OutputTaken(taken));
            }
        }
        self.streams.iter_mut().for_each(Lines::end_all);
        self.write_ready();
        let _ = self.events.send(Event::Printed);
    }

    fn take(&mut self, rank: usize, stream: Stream, bytes: &[u8]) -> usize {
        let mut fresh = bytes;
        if stream == Stream::Out {
            let preamble = &mut self.preambles[rank];
            let common = preamble.len().min(bytes.len());
            (fresh, *preamble) = if bytes[..common] == preamble[..common] {
                (&bytes[common..], &preamble[common..])
            } else {
                (bytes, &[][..])
            };
        }
        let lines = &mut self.streams[stream as usize];
        if bytes.is_empty() {
            lines.end(rank)
        } else {
            lines.push(rank, fresh, Instant::now())
        }
        bytes.len()
    }

    fn write_ready(&mut self) {
        for stream in [Stream::Out, Stream::Err] {
            let ready = self.streams[stream as usize].take_ready(Instant::now());
            // A test harness captures only what these macros print.
            let written = match (self.captured, stream) {
                _ if ready.is_empty() => continue,
                (true, _) => {
                    print!("{}", String::from_utf8_lossy(&ready));
                    continue;
                }
                (false, Stream::Out) => write_all(io::stdout(), &ready),
                (false, Stream::Err) => write_all(io::stderr(), &ready),
            };
            if let Err(cause) = written {
                let _ = self.events.send(Event::OutputClosed(cause));
            }
        }
    }
}

/// Also for a descriptor that another program has made non-blocking.
fn write_all(to: impl std::os::fd::AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(&to, bytes) {
            Err(Errno::AGAIN | Errno::INTR) => drop(poll(&mut [PollFd::new(&to, PollFlags::OUT)], None)),
            written => bytes = &bytes[written?..],
        }
    }
    Ok(())
}
