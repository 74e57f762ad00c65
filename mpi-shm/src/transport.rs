//! Setting up links: an abstract Unix socket, a handshake, and the rings' `memfd`.

use crate::heap::SharedHeap;
use crate::link::ShmLink;
use crate::mapping::Mapping;
use crate::ring::Shape;
use crate::socket;
use async_trait::async_trait;
use mpi_core::transport::{Greeting, Heap, Link, ProcessId, Seat, Transport};
use rustix::io::Errno;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};
use tokio::io::Interest;
use tokio::net::{UnixListener, UnixStream};

/// An address is the socket's name, which has this length, and then its place.
const NAME_BYTES: usize = "\0async-mpi-0123456789abcdef".len();
/// The pause before calling again a listener whose queue is full.
const BUSY_PAUSE: Duration = Duration::from_millis(5);

/// The transport between processes on one host.
#[derive(Default)]
pub struct ShmTransport(Option<Listening>);

struct Listening {
    listener: UnixListener,
    place: Vec<u8>,
    seat: Seat,
    heap: SharedHeap,
}

impl ShmTransport {
    fn listening(&self) -> io::Result<&Listening> {
        self.0.as_ref().ok_or(io::ErrorKind::NotConnected.into())
    }
}

/// The same for processes that can reach each other's abstract sockets: one boot, one network namespace.
pub fn place() -> Vec<u8> {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    [&boot, fs::read_link("/proc/self/ns/net").unwrap_or_default().as_os_str().as_bytes()].concat()
}

/// Abstract sockets have no permissions.
fn check_user(socket: &UnixStream) -> io::Result<()> {
    if socket.peer_cred()?.uid() != rustix::process::geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the other end is another user's"));
    }
    Ok(())
}

#[async_trait]
impl Transport for ShmTransport {
    fn name(&self) -> &str {
        "shm"
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        let (name, place) = (format!("\0async-mpi-{:016x}", getrandom::u64()?), place());
        let address = [name.as_bytes(), &place].concat();
        let heap = SharedHeap::new(seat.credentials.me.job(), seat.ranks_on_host);
        self.0 = Some(Listening { listener: UnixListener::bind(name)?, place, seat: seat.clone(), heap });
        Ok(address)
    }

    fn reaches(&self, address: &[u8]) -> bool {
        self.0.as_ref().is_some_and(|here| address.get(NAME_BYTES..) == Some(&here.place))
    }

    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
        let here = self.listening()?;
        let name = OsStr::from_bytes(address.get(..NAME_BYTES).ok_or(io::ErrorKind::InvalidInput)?);
        let mut socket = loop {
            match UnixStream::connect(name).await {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    tokio::time::sleep(BUSY_PAUSE).await
                }
                socket => break socket?,
            }
        };
        check_user(&socket)?;
        here.seat.credentials.call(&mut socket, peer).await?;
        let (mapping, file) = Mapping::create(Shape::for_host_of(here.seat.ranks_on_host).mapping_bytes())?;
        // A user may have only so many descriptors in flight, which a burst of new links can reach.
        while let Err(cause) = socket.async_io(Interest::WRITABLE, || socket::send_file(&socket, &file)).await
        {
            if Errno::from_io_error(&cause) != Some(Errno::TOOMANYREFS) {
                return Err(cause);
            }
            tokio::time::sleep(BUSY_PAUSE).await;
        }
        // SAFETY: the mapping is new, and the listener takes the other side.
        Ok(Box::new(unsafe { ShmLink::new(mapping, 0, socket, here.heap.clone(), &here.seat, peer) }?))
    }

    async fn accept(&self) -> io::Result<Greeting> {
        let here = self.listening()?;
        let (mut socket, _) = here.listener.accept().await?;
        let (seat, heap) = (here.seat.clone(), here.heap.clone());
        Ok(Box::pin(async move {
            check_user(&socket)?;
            let caller = seat.credentials.answer(&mut socket).await?;
            let file = socket.async_io(Interest::READABLE, || socket::receive(&socket)).await?;
            let mapping = Mapping::open(&file.ok_or(io::ErrorKind::InvalidData)?)?;
            // SAFETY: a rank of this job has made the mapping for this link, and takes the other side.
            let link = unsafe { ShmLink::new(mapping, 1, socket, heap, &seat, caller) }?;
            Ok((caller, Box::new(link) as Box<dyn Link>))
        }))
    }

    fn heap(&self) -> Option<Arc<dyn Heap>> {
        Some(Arc::new(self.0.as_ref()?.heap.clone()))
    }
}
