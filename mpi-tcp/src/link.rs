//! A link over one TCP connection.

use crate::reader::{Reader, is_ready};
use crate::wire::MAX_PAYLOAD;
use crate::writer::Writer;
use mpi_core::transport::{Frame, Haste, Header, Link, Sent};
use rustix::event::PollFlags;
use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Waker};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::Handle;

pub(crate) struct TcpLink {
    /// The socket's place in the runtime's epoll. It is there only while the link sleeps, or every
    /// message would wake the background thread.
    watch: Option<AsyncFd<Arc<TcpStream>>>,
    socket: Arc<TcpStream>,
    reader: Reader,
    writer: Writer,
    runtime: Handle,
}

impl TcpLink {
    pub fn new(socket: tokio::net::TcpStream) -> io::Result<Self> {
        let socket = Arc::new(socket.into_std()?);
        Ok(Self {
            watch: None,
            socket,
            reader: Reader::new(),
            writer: Writer::default(),
            runtime: Handle::current(),
        })
    }
}

#[allow(unsafe_code)]
fn watch(socket: &Arc<TcpStream>, interest: Interest) -> io::Result<AsyncFd<Arc<TcpStream>>> {
    // SAFETY: the `AsyncFd` shares in owning the stream, whose descriptor never changes.
    Ok(unsafe { AsyncFd::register_with_interest(socket.clone(), interest) }?)
}

impl Link for TcpLink {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn send(&mut self, header: &Header, payload: &[u8], haste: Haste) -> Sent {
        self.writer.send(&self.socket, header, payload, haste)
    }

    fn flush(&mut self) -> bool {
        self.writer.flush(&self.socket)
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        let frame = self.reader.peek(&self.socket)?;
        if frame.is_none() {
            self.writer.end_burst();
        }
        Ok(frame)
    }

    fn release(&mut self) {
        self.reader.release();
    }

    fn read_tail(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.reader.read_tail(&self.socket, into)
    }

    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool {
        self.watch = None;
        if !matches!(self.reader.staged(), Ok(None))
            || wants_room && self.writer.flush(&self.socket)
            || is_ready(&self.socket, PollFlags::IN)
        {
            return false;
        }
        let _inside = self.runtime.enter();
        let interest = if wants_room { Interest::READABLE | Interest::WRITABLE } else { Interest::READABLE };
        // A socket that cannot be watched is polled instead.
        let Ok(watch) = watch(&self.socket, interest) else { return false };
        let (watch, cx) = (self.watch.insert(watch), &mut Context::from_waker(waker));
        watch.poll_read_ready(cx).is_pending() && (!wants_room || watch.poll_write_ready(cx).is_pending())
    }

    fn rouse(&mut self) {
        self.watch = None;
    }
}
