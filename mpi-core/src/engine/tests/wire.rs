//! A link on which bytes arrive only when the test says, and large frames arrive in pieces.

use crate::engine::frame::Kind;
use crate::transport::{Frame, Haste, Header, Link, Sent, WHOLE_PAYLOAD};
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Mutex};
use std::task::Waker;

const MAX_PAYLOAD: usize = 4096;
const CAPACITY_FRAMES: usize = 5;

struct InFlight {
    header: Header,
    payload: Vec<u8>,
    /// How much of the payload has arrived, once the header has.
    arrived: Option<usize>,
    /// How much has been read, once the frame has been released.
    read: Option<usize>,
}

#[derive(Default)]
struct Queue {
    frames: VecDeque<InFlight>,
    closed: bool,
    /// The writer has dropped its link.
    abandoned: bool,
    sleepers: Vec<Waker>,
}

impl Queue {
    fn wake(&mut self) {
        self.sleepers.drain(..).for_each(Waker::wake);
    }

    fn note_read(&mut self, bytes: usize) {
        let frame = &mut self.frames[0];
        let read = frame.read.insert(frame.read.unwrap_or(0) + bytes);
        if *read == frame.payload.len() {
            self.frames.pop_front();
            self.wake();
        }
    }
}

/// One direction.
#[derive(Clone, Default)]
pub struct Wire(Arc<Mutex<Queue>>);

impl Wire {
    pub fn inject(&self, header: Header, payload: &[u8]) {
        self.0.lock().unwrap().frames.push_back(InFlight {
            header,
            payload: payload.into(),
            arrived: None,
            read: None,
        });
    }

    /// Lets about `bytes` more arrive, and returns how many envelopes were among them.
    pub fn deliver(&self, mut bytes: usize) -> usize {
        let (mut queue, mut envelopes, mut any) = (self.0.lock().unwrap(), 0, false);
        for frame in queue.frames.iter_mut().filter(|frame| frame.arrived != Some(frame.payload.len())) {
            let (len, before) = (frame.payload.len(), frame.arrived.unwrap_or(0));
            envelopes += usize::from(
                frame.arrived.is_none() && matches!(Kind::of(&frame.header), Some(Kind::Whole | Kind::Begin)),
            );
            let arrived = *frame.arrived.insert(if len <= WHOLE_PAYLOAD {
                len
            } else {
                len.min(before.saturating_add(bytes))
            });
            (bytes, any) = (bytes.saturating_sub(arrived - before + 32), true);
            if bytes == 0 {
                break;
            }
        }
        if any {
            queue.wake();
        }
        envelopes
    }

    /// Whether a frame has yet to arrive, or the end.
    pub fn has_next(&self) -> bool {
        let queue = self.0.lock().unwrap();
        !queue.closed && (queue.abandoned || queue.frames.iter().any(|frame| frame.arrived.is_none()))
    }

    pub fn deliver_next(&self) {
        let mut queue = self.0.lock().unwrap();
        match queue.frames.iter_mut().find(|frame| frame.arrived.is_none()) {
            Some(frame) => frame.arrived = Some(frame.payload.len()),
            None => queue.closed = true,
        }
        queue.wake();
    }

    pub fn is_closed(&self) -> bool {
        self.0.lock().unwrap().closed
    }

    pub fn close(&self) {
        self.0.lock().unwrap().closed = true;
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().unwrap().frames.is_empty()
    }
}

pub struct WireLink {
    outgoing: Wire,
    incoming: Wire,
    shown: Option<(Header, Vec<u8>, usize)>,
}

impl WireLink {
    pub fn new(outgoing: &Wire, incoming: &Wire) -> Self {
        Self { outgoing: outgoing.clone(), incoming: incoming.clone(), shown: None }
    }
}

impl Drop for WireLink {
    fn drop(&mut self) {
        self.outgoing.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner).abandoned = true;
    }
}

impl Link for WireLink {
    fn max_payload(&self) -> usize {
        MAX_PAYLOAD
    }

    fn send(&mut self, header: &Header, payload: &[u8], _: Haste) -> Sent {
        assert!(payload.len() <= MAX_PAYLOAD);
        if !self.flush() {
            return Sent::Full;
        }
        self.outgoing.inject(*header, payload);
        Sent::Gone
    }

    fn flush(&mut self) -> bool {
        self.outgoing.0.lock().unwrap().frames.len() < CAPACITY_FRAMES
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        let queue = self.incoming.0.lock().unwrap();
        if self.shown.is_none()
            && let Some(InFlight { header, payload, arrived: Some(arrived), read }) = queue.frames.front()
        {
            assert!(read.is_none(), "a peek before the tail was read");
            self.shown = Some((*header, payload[..*arrived].into(), payload.len() - arrived));
        }
        if self.shown.is_none() && queue.closed {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(self.shown.as_ref().map(|(header, payload, missing)| Frame { header, payload, missing: *missing }))
    }

    fn release(&mut self) {
        let (_, payload, _) = self.shown.take().expect("a release with no peek");
        self.incoming.0.lock().unwrap().note_read(payload.len());
    }

    fn read_tail(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let mut queue = self.incoming.0.lock().unwrap();
        let InFlight { payload, arrived: Some(arrived), read: Some(read), .. } = &queue.frames[0] else {
            panic!("no tail")
        };
        assert!((1..=payload.len() - read).contains(&into.len()));
        let len = into.len().min(arrived - read);
        into[..len].copy_from_slice(&payload[*read..][..len]);
        queue.note_read(len);
        if len == 0 && queue.closed { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(len) }
    }

    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool {
        if wants_room {
            if self.flush() {
                return false;
            }
            self.outgoing.0.lock().unwrap().sleepers.push(waker.clone());
        }
        let mut queue = self.incoming.0.lock().unwrap();
        queue.sleepers.push(waker.clone());
        !queue.closed && queue.frames.front().is_none_or(|frame| frame.arrived == frame.read)
    }
}
