//! A transport from outside the library: length-prefixed frames on Unix sockets.
//!
//! It passes the conformance suite and then carries a job: `mpi-launch -n 3 custom_transport`.

use async_mpi::transport::{
    Credentials, Frame, Greeting, Haste, Header, Link, ProcessId, Seat, Sent, Transport, async_trait,
};
use async_mpi::{Universe, block_on, conformance, op};
use bytes::{Buf, BufMut, BytesMut};
use std::io::{self, ErrorKind};
use std::task::{Context, Waker};
use tokio::net::{UnixListener, UnixStream};

const MAX_PAYLOAD: usize = 32 << 10;
const PREFIX_BYTES: usize = size_of::<Header>() + size_of::<u16>();

#[derive(Default)]
struct UnixTransport(Option<(UnixListener, Credentials)>);

impl UnixTransport {
    fn listening(&self) -> io::Result<&(UnixListener, Credentials)> {
        self.0.as_ref().ok_or(ErrorKind::NotConnected.into())
    }
}

#[async_trait]
impl Transport for UnixTransport {
    fn name(&self) -> &str {
        "unix"
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        let name = format!("\0example-{:x}-{}", seat.credentials.me.job(), seat.rank());
        self.0 = Some((UnixListener::bind(&name)?, seat.credentials.clone()));
        Ok(name.into_bytes())
    }

    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
        let mut socket = UnixStream::connect(&*String::from_utf8_lossy(address)).await?;
        // The library's handshake turns away whoever lacks the job's secret.
        self.listening()?.1.call(&mut socket, peer).await?;
        Ok(UnixLink::over(socket))
    }

    async fn accept(&self) -> io::Result<Greeting> {
        let (listener, credentials) = self.listening()?;
        let ((mut socket, _), credentials) = (listener.accept().await?, credentials.clone());
        Ok(Box::pin(async move { Ok((credentials.answer(&mut socket).await?, UnixLink::over(socket))) }))
    }
}

struct UnixLink {
    socket: UnixStream,
    unsent: BytesMut,
    unread: BytesMut,
    header: Header,
}

impl UnixLink {
    fn over(socket: UnixStream) -> Box<dyn Link> {
        Box::new(Self { socket, unsent: BytesMut::new(), unread: BytesMut::new(), header: Header::default() })
    }

    /// Where the first frame ends, if all of it has been read.
    fn frame_end(&self) -> Option<usize> {
        let end = PREFIX_BYTES + usize::from(self.unread.get(size_of::<Header>()..PREFIX_BYTES)?.get_u16());
        (end <= self.unread.len()).then_some(end)
    }
}

impl Link for UnixLink {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn send(&mut self, header: &Header, payload: &[u8], _: Haste) -> Sent {
        if !self.flush() {
            return Sent::Full;
        }
        header.0.iter().for_each(|&word| self.unsent.put_u64(word));
        self.unsent.put_u16(payload.len() as u16);
        self.unsent.put_slice(payload);
        if self.flush() { Sent::Gone } else { Sent::Held }
    }

    fn flush(&mut self) -> bool {
        while !self.unsent.is_empty() {
            match self.socket.try_write(&self.unsent) {
                Ok(written) => self.unsent.advance(written),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return false,
                // Only reading reports errors.
                Err(_) => self.unsent.clear(),
            }
        }
        true
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        loop {
            if let Some(end) = self.frame_end() {
                let mut prefix = &self.unread[..];
                self.header = Header(std::array::from_fn(|_| prefix.get_u64()));
                return Ok(Some(Frame {
                    header: &self.header,
                    payload: &self.unread[PREFIX_BYTES..end],
                    missing: 0,
                }));
            }
            self.unread.reserve(MAX_PAYLOAD);
            match self.socket.try_read_buf(&mut self.unread) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
                read => read?,
            };
        }
    }

    fn release(&mut self) {
        self.unread.advance(self.frame_end().expect("a frame was shown"));
    }

    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool {
        let cx = &mut Context::from_waker(waker);
        self.frame_end().is_none()
            && self.socket.poll_read_ready(cx).is_pending()
            && !(wants_room && (self.unsent.is_empty() || self.socket.poll_write_ready(cx).is_ready()))
    }
}

fn main() -> async_mpi::Result<()> {
    let universe = block_on(Universe::builder().transport(UnixTransport::default()).init())?;
    let world = universe.world();
    if world.rank() == 0 {
        conformance::check(UnixTransport::default);
        println!("the transport conforms");
    }
    let count = block_on(world.all_reduce(1, op::sum))?;
    assert_eq!(count, world.size());
    println!("rank {} counted {count} ranks", world.rank());
    block_on(universe.finalize())
}
