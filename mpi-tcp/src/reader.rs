//! Reading frames. Small ones come many to a system call; the bulk of a large one is read straight
//! into its receiver's buffer.

use crate::wire::{PREFIX_BYTES, Prefix};
use mpi_core::transport::{Frame, Header, WHOLE_PAYLOAD};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use std::io;
use std::net::TcpStream;

const STAGING_BYTES: usize = 32 << 10;

pub(crate) struct Reader {
    staging: Box<[u8]>,
    /// `staging[start..end]` has been read and not released.
    start: usize,
    end: usize,
    /// Where the frame last shown ends.
    shown_end: usize,
    shown_header: Header,
    /// The last read got all it asked for, so more is likely to be there.
    flowing: bool,
}

impl Reader {
    pub fn new() -> Self {
        Self {
            staging: vec![0; STAGING_BYTES].into(),
            start: 0,
            end: 0,
            shown_end: 0,
            shown_header: Header::default(),
            flowing: false,
        }
    }

    /// The header and payload length of a frame that can be shown without reading more.
    #[inline]
    pub fn staged(&self) -> io::Result<Option<(Header, usize)>> {
        let staged = &self.staging[self.start..self.end];
        Ok(Prefix::parse(staged)?
            .filter(|&(_, len)| len > WHOLE_PAYLOAD || PREFIX_BYTES + len <= staged.len()))
    }

    #[inline]
    pub fn peek(&mut self, socket: &TcpStream) -> io::Result<Option<Frame<'_>>> {
        if self.staged()?.is_none() {
            self.staging.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
            self.end += read(socket, &mut self.staging[self.end..], &mut self.flowing)?;
        }
        let Some((header, len)) = self.staged()? else { return Ok(None) };
        let from = self.start + PREFIX_BYTES;
        (self.shown_header, self.shown_end) = (header, self.end.min(from + len));
        let payload = &self.staging[from..self.shown_end];
        Ok(Some(Frame { header: &self.shown_header, payload, missing: len - payload.len() }))
    }

    #[inline]
    pub fn release(&mut self) {
        self.start = self.shown_end;
    }

    pub fn read_tail(&mut self, socket: &TcpStream, into: &mut [u8]) -> io::Result<usize> {
        read(socket, into, &mut self.flowing)
    }
}

/// Returns 0 if nothing has come.
fn read(socket: &TcpStream, into: &mut [u8], flowing: &mut bool) -> io::Result<usize> {
    // Spinning on `recv` itself would hold the socket's lock against arriving packets.
    if !*flowing && !is_ready(socket, PollFlags::IN) {
        return Ok(0);
    }
    let wanted = into.len();
    let read = match recv(socket, into, RecvFlags::DONTWAIT) {
        Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
        Ok((read, _)) => read,
        Err(Errno::AGAIN | Errno::INTR) => 0,
        Err(cause) => return Err(cause.into()),
    };
    *flowing = read == wanted;
    Ok(read)
}

pub(crate) fn is_ready(socket: &TcpStream, wanted: PollFlags) -> bool {
    poll(&mut [PollFd::new(socket, wanted)], Some(&Timespec::default())) != Ok(0)
}
