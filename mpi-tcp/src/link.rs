//! A link over one TCP connection.

use crate::reader::{Reader, is_ready};
use crate::socket::SILENCE;
use crate::sys::watch;
use crate::watchdog::Watchdog;
use crate::wire::MAX_PAYLOAD;
use crate::writer::Writer;
use mpi_core::transport::{Frame, Haste, Header, Link, Sent};
use rustix::event::PollFlags;
use std::io;
use std::net::{IpAddr, Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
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
    remote: Remote,
}

impl TcpLink {
    pub fn new(socket: tokio::net::TcpStream, watchdog: &Watchdog) -> io::Result<Self> {
        // A connection that has been reset has no address any more, and reading it will say so.
        let ip = socket.peer_addr().map_or(Ipv4Addr::UNSPECIFIED.into(), |peer| peer.ip().to_canonical());
        let socket = Arc::new(socket.into_std()?);
        Ok(Self {
            remote: Remote { ip, fell_silent: watchdog.watch(&socket) },
            watch: None,
            socket,
            reader: Reader::new(),
            writer: Writer::default(),
            runtime: Handle::current(),
        })
    }
}

/// Where a link leads.
struct Remote {
    ip: IpAddr,
    fell_silent: Arc<AtomicBool>,
}

impl Remote {
    #[cold]
    fn explain(&self, cause: io::Error) -> io::Error {
        use io::ErrorKind::{HostUnreachable, NetworkUnreachable, TimedOut};
        if matches!(cause.kind(), TimedOut | HostUnreachable | NetworkUnreachable)
            || self.fell_silent.load(Ordering::Acquire)
        {
            let text = format!("its host, {}, has not answered for {} s", self.ip, SILENCE.as_secs());
            return io::Error::new(TimedOut, text);
        }
        cause
    }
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
        let frame = self.reader.peek(&self.socket).map_err(|cause| self.remote.explain(cause))?;
        if frame.is_none() {
            self.writer.end_burst();
        }
        Ok(frame)
    }

    fn release(&mut self) {
        self.reader.release();
    }

    fn read_tail(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.reader.read_tail(&self.socket, into).map_err(|cause| self.remote.explain(cause))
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
