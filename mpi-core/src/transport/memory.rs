//! The in-memory transport, for ranks that share a process. A rank also sends to itself through it.

use super::{Credentials, Frame, Greeting, Haste, Header, Link, ProcessId, Seat, Sent, Transport};
use crate::sync::{Mutex, lock};
use async_trait::async_trait;
use futures::StreamExt;
use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use smallvec::SmallVec;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::task::Waker;

const MAX_PAYLOAD: usize = 32 << 10;
/// A direction is full when its frames take this much memory.
const CAPACITY_BYTES: usize = 256 << 10;

type Call = (ProcessId, MemoryLink);

/// A transport between ranks of one process. Its clones can reach each other.
#[derive(Default)]
pub struct MemoryTransport {
    listeners: Arc<Mutex<HashMap<ProcessId, UnboundedSender<Call>>>>,
    listening: Option<(Credentials, futures::lock::Mutex<UnboundedReceiver<Call>>)>,
}

impl Clone for MemoryTransport {
    fn clone(&self) -> Self {
        Self { listeners: self.listeners.clone(), listening: None }
    }
}

impl MemoryTransport {
    /// The same among clones, and different in any other process.
    fn address(&self) -> Vec<u8> {
        bytemuck::bytes_of(&[std::process::id() as usize, Arc::as_ptr(&self.listeners).addr()]).to_vec()
    }
}

#[async_trait]
impl Transport for MemoryTransport {
    fn name(&self) -> &str {
        "memory"
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        let (door, calls) = unbounded();
        lock(&self.listeners).insert(seat.credentials.me, door);
        self.listening = Some((seat.credentials.clone(), calls.into()));
        Ok(self.address())
    }

    fn reaches(&self, address: &[u8]) -> bool {
        address == self.address()
    }

    async fn connect(&self, peer: ProcessId, _address: &[u8]) -> io::Result<Box<dyn Link>> {
        let (credentials, _) = self.listening.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let (caller, listener) = credentials.names_for_call(peer);
        let (ours, theirs) = MemoryLink::pair();
        let door = lock(&self.listeners).get(&listener).cloned();
        door.and_then(|door| door.unbounded_send((caller, theirs)).ok())
            .ok_or(io::ErrorKind::ConnectionRefused)?;
        Ok(Box::new(ours))
    }

    async fn accept(&self) -> io::Result<Greeting> {
        let (_, calls) = self.listening.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        let (caller, link) = calls.lock().await.next().await.ok_or(io::ErrorKind::NotConnected)?;
        Ok(Box::pin(async move { Ok((caller, Box::new(link) as Box<dyn Link>)) }))
    }
}

impl Drop for MemoryTransport {
    fn drop(&mut self) {
        if let Some((credentials, _)) = &self.listening {
            lock(&self.listeners).remove(&credentials.me);
        }
    }
}

struct Queued {
    header: Header,
    payload: SmallVec<u8, 32>,
}

impl Queued {
    fn weight(&self) -> usize {
        size_of::<Self>() + self.payload.len()
    }
}

#[derive(Default)]
struct Direction {
    frames: VecDeque<Queued>,
    weight: usize,
    closed: bool,
    reader: Option<Waker>,
    writer: Option<Waker>,
}

impl Direction {
    fn has_room(&self) -> bool {
        self.weight < CAPACITY_BYTES || self.closed
    }
}

/// One end of a link in memory.
pub struct MemoryLink {
    outgoing: Arc<Mutex<Direction>>,
    incoming: Arc<Mutex<Direction>>,
    shown: Option<Queued>,
}

impl MemoryLink {
    /// The two ends of a new link.
    pub fn pair() -> (Self, Self) {
        let (there, back) = (Arc::<Mutex<Direction>>::default(), Arc::<Mutex<Direction>>::default());
        let first = Self { outgoing: there.clone(), incoming: back.clone(), shown: None };
        (first, Self { outgoing: back, incoming: there, shown: None })
    }

    /// A link that reads what it sends.
    pub(crate) fn to_self() -> Self {
        let direction = Arc::<Mutex<Direction>>::default();
        Self { outgoing: direction.clone(), incoming: direction, shown: None }
    }
}

impl Link for MemoryLink {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn send(&mut self, header: &Header, payload: &[u8], _haste: Haste) -> Sent {
        let mut outgoing = lock(&self.outgoing);
        if !outgoing.has_room() {
            return Sent::Full;
        }
        if !outgoing.closed {
            let frame = Queued { header: *header, payload: SmallVec::from(payload) };
            outgoing.weight += frame.weight();
            outgoing.frames.push_back(frame);
        }
        let reader = outgoing.reader.take();
        drop(outgoing);
        reader.into_iter().for_each(Waker::wake);
        Sent::Gone
    }

    fn flush(&mut self) -> bool {
        lock(&self.outgoing).has_room()
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        if self.shown.is_none() {
            let mut incoming = lock(&self.incoming);
            self.shown = incoming.frames.pop_front();
            match &self.shown {
                Some(frame) => incoming.weight -= frame.weight(),
                None if incoming.closed => return Err(io::ErrorKind::UnexpectedEof.into()),
                None => return Ok(None),
            }
            let writer = incoming.writer.take();
            drop(incoming);
            writer.into_iter().for_each(Waker::wake);
        }
        Ok(self.shown.as_ref().map(|frame| Frame {
            header: &frame.header,
            payload: &frame.payload,
            missing: 0,
        }))
    }

    fn release(&mut self) {
        self.shown = None;
    }

    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool {
        if wants_room {
            let mut outgoing = lock(&self.outgoing);
            if outgoing.has_room() {
                return false;
            }
            outgoing.writer = Some(waker.clone());
        }
        let mut incoming = lock(&self.incoming);
        incoming.reader = Some(waker.clone());
        self.shown.is_none() && incoming.frames.is_empty() && !incoming.closed
    }

    fn rouse(&mut self) {
        lock(&self.incoming).reader = None;
    }
}

impl Drop for MemoryLink {
    fn drop(&mut self) {
        for direction in [&self.outgoing, &self.incoming] {
            let mut direction = lock(direction);
            direction.closed = true;
            let sleepers = [direction.reader.take(), direction.writer.take()];
            drop(direction);
            sleepers.into_iter().flatten().for_each(Waker::wake);
        }
    }
}
