//! Writing frames. The first of a burst leaves at once, and small ones that follow closely are
//! gathered, since a system call for each would take a hundred times longer than the message.
//!
//! A sender whose last burst was long is expected to send another.

use crate::reader::is_ready;
use crate::wire::{PREFIX_BYTES, Prefix};
use mpi_core::transport::{Haste, Header, Sent};
use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, sendmsg};
use std::io::IoSlice;
use std::net::TcpStream;
use std::time::{Duration, Instant};

/// A frame belongs to a burst if it comes within about the cost of a system call after the last.
const BURST_GAP: Duration = Duration::from_micros(5);
const LONG_BURST: u32 = 16;
const LARGEST_GATHERED: usize = 16 << 10;
const MOST_GATHERED: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct Writer {
    /// `held[sent..]` has yet to reach the socket.
    held: Vec<u8>,
    sent: usize,
    /// The socket took less than it was given.
    blocked: bool,
    /// What is held is a burst, which more frames may join.
    gathering: bool,
    /// When a frame that could have waited was last written at once.
    last_write: Option<Instant>,
    /// The frames that could have waited, since the sender last did.
    frames_in_burst: u32,
    /// The last burst was long, so the next is gathered from its first frame on.
    expects_burst: bool,
}

impl Writer {
    #[inline]
    pub fn send(&mut self, socket: &TcpStream, header: &Header, payload: &[u8], haste: Haste) -> Sent {
        if self.blocked && !self.flush(socket) {
            return Sent::Full;
        }
        let prefix = Prefix::new(header, payload.len());
        let prefix = bytemuck::bytes_of(&prefix);
        let is_small = payload.len() <= LARGEST_GATHERED
            && self.held.len() + PREFIX_BYTES + payload.len() <= MOST_GATHERED;
        self.frames_in_burst = self.frames_in_burst.saturating_add((is_small && haste == Haste::Soon).into());
        if is_small && (haste == Haste::WithNext || haste == Haste::Soon && self.continues_burst()) {
            self.held.extend_from_slice(prefix);
            self.held.extend_from_slice(payload);
            self.gathering |= haste == Haste::Soon;
            return Sent::Held;
        }
        self.write(socket, prefix, payload);
        self.last_write = (haste == Haste::Soon).then(Instant::now);
        if self.blocked { Sent::Held } else { Sent::Gone }
    }

    #[inline]
    fn continues_burst(&mut self) -> bool {
        std::mem::take(&mut self.expects_burst)
            || self.gathering
            || self.last_write.is_some_and(|last| last.elapsed() < BURST_GAP)
    }

    /// The sender has turned to waiting, so its next frame is probably an answer.
    #[inline]
    pub fn end_burst(&mut self) {
        if self.frames_in_burst > 0 {
            self.expects_burst = std::mem::take(&mut self.frames_in_burst) >= LONG_BURST;
            self.last_write = None;
        }
    }

    /// Returns whether nothing is held any more.
    pub fn flush(&mut self, socket: &TcpStream) -> bool {
        if !self.held.is_empty() && (!self.blocked || is_ready(socket, PollFlags::OUT)) {
            self.write(socket, &[], &[]);
        }
        self.held.is_empty()
    }

    /// Writes what is held and then a frame, and holds what the socket does not take.
    fn write(&mut self, socket: &TcpStream, prefix: &[u8], payload: &[u8]) {
        let parts = [&self.held[self.sent..], prefix, payload];
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let mut taken =
            match sendmsg(socket, &parts.map(IoSlice::new), &mut SendAncillaryBuffer::default(), flags) {
                Ok(taken) => taken,
                Err(Errno::AGAIN | Errno::INTR | Errno::NOBUFS | Errno::NOMEM) => 0,
                Err(_) => {
                    // Also for the case that only writing has failed: the peer must not wait for the rest.
                    let _ = socket.shutdown(std::net::Shutdown::Write);
                    usize::MAX
                }
            };
        let mut take = |len: usize| {
            let part = taken.min(len);
            taken -= part;
            part
        };
        self.sent += take(self.held.len() - self.sent);
        if self.sent == self.held.len() {
            self.held.clear();
            self.sent = 0;
        }
        for part in [prefix, payload] {
            self.held.extend_from_slice(&part[take(part.len())..]);
        }
        (self.blocked, self.gathering) = (!self.held.is_empty(), false);
    }
}
