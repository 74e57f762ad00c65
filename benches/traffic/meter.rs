//! A transport that counts messages, and holds each back until the next round.

use async_mpi::transport::{
    Frame, Greeting, Haste, Header, Link, MemoryTransport, ProcessId, Seat, Sent, Transport, async_trait,
};
use futures::TryFutureExt;
use std::collections::HashMap;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::Waker;

/// The first byte of a header, as in `mpi-core/src/engine/frame.rs`.
const WHOLE: u8 = 1;
const BEGIN: u8 = 2;
const DATA: u8 = 3;
const CREDIT: u8 = 7;
/// A frame of the meter's own, which holds back what follows it until the round in its second word.
const GATE: u8 = 0;

#[derive(Clone, Copy, Default)]
pub struct Traffic {
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Meter {
    /// Whether messages wait for the next round.
    pub holds_back: AtomicBool,
    round: AtomicU64,
    /// Frames sent and read that bring a message further.
    pub moves: AtomicU64,
    messages_sent: AtomicU64,
    messages_read: AtomicU64,
    at_gates: Mutex<Vec<Waker>>,
    /// By sender and receiver.
    traffic: Mutex<HashMap<(usize, usize), Traffic>>,
}

impl Meter {
    /// Delivers the messages sent so far. Returns a test for whether they have all been read.
    #[allow(unused, reason = "the tests count no rounds")]
    pub fn next_round(&self) -> impl Fn() -> bool {
        let delivered = self.messages_sent.load(SeqCst);
        self.round.fetch_add(1, SeqCst);
        let sleepers = std::mem::take(&mut *self.at_gates.lock().unwrap());
        sleepers.into_iter().for_each(Waker::wake);
        move || self.messages_read.load(SeqCst) >= delivered
    }

    fn note(&self, header: &Header, messages: &AtomicU64) {
        let kind = header.0[0] as u8;
        self.moves.fetch_add(matches!(kind, WHOLE..=CREDIT).into(), SeqCst);
        messages.fetch_add(matches!(kind, WHOLE | BEGIN).into(), SeqCst);
    }

    /// What was sent since the last call, by sender and receiver.
    pub fn take_traffic(&self) -> HashMap<(usize, usize), Traffic> {
        std::mem::take(&mut self.traffic.lock().unwrap())
    }
}

pub struct Metered {
    pub inner: MemoryTransport,
    pub meter: Arc<Meter>,
    pub rank: usize,
}

#[async_trait]
impl Transport for Metered {
    fn name(&self) -> &str {
        "metered"
    }

    async fn listen(&mut self, seat: &Seat) -> io::Result<Vec<u8>> {
        self.inner.listen(seat).await
    }

    async fn connect(&self, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
        Ok(metered(self.inner.connect(peer, address).await?, self.meter.clone(), (self.rank, peer.rank())))
    }

    async fn accept(&self) -> io::Result<Greeting> {
        let (meter, rank, greeting) = (self.meter.clone(), self.rank, self.inner.accept().await?);
        Ok(Box::pin(greeting.map_ok(move |(peer, link)| (peer, metered(link, meter, (rank, peer.rank()))))))
    }
}

fn metered(inner: Box<dyn Link>, meter: Arc<Meter>, ends: (usize, usize)) -> Box<dyn Link> {
    Box::new(MeteredLink { inner, meter, ends, last_gate: 0 })
}

struct MeteredLink {
    inner: Box<dyn Link>,
    meter: Arc<Meter>,
    ends: (usize, usize),
    last_gate: u64,
}

impl MeteredLink {
    /// Passes the gates that are open. Returns whether a closed one is next.
    fn is_at_gate(&mut self) -> bool {
        while let Ok(Some(Frame { header, .. })) = self.inner.peek()
            && header.0[0] as u8 == GATE
        {
            if header.0[1] > self.meter.round.load(SeqCst) {
                return true;
            }
            self.inner.release();
        }
        false
    }
}

impl Link for MeteredLink {
    fn max_payload(&self) -> usize {
        self.inner.max_payload()
    }

    fn send(&mut self, header: &Header, payload: &[u8], haste: Haste) -> Sent {
        let (kind, round) = (header.0[0] as u8, self.meter.round.load(SeqCst));
        let is_message = matches!(kind, WHOLE | BEGIN);
        if is_message && self.meter.holds_back.load(SeqCst) && self.last_gate <= round {
            if self.inner.send(&Header([GATE.into(), round + 1, 0, 0]), &[], haste) == Sent::Full {
                return Sent::Full;
            }
            self.last_gate = round + 1;
        }
        let sent = self.inner.send(header, payload, haste);
        if sent != Sent::Full {
            self.meter.note(header, &self.meter.messages_sent);
            if is_message || kind == DATA {
                let mut all = self.meter.traffic.lock().unwrap();
                let traffic = all.entry(self.ends).or_default();
                traffic.messages += u64::from(is_message);
                traffic.bytes += if kind == BEGIN { 0 } else { payload.len() as u64 };
            }
        }
        sent
    }

    fn flush(&mut self) -> bool {
        self.inner.flush()
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        if self.is_at_gate() {
            return Ok(None);
        }
        // A gate may have come since.
        Ok(self.inner.peek()?.filter(|frame| frame.header.0[0] as u8 != GATE))
    }

    fn release(&mut self) {
        if let Ok(Some(Frame { header, .. })) = self.inner.peek() {
            self.meter.note(header, &self.meter.messages_read);
        }
        self.inner.release();
    }

    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool {
        if self.inner.sleep(waker, wants_room) {
            return true;
        }
        self.meter.at_gates.lock().unwrap().push(waker.clone());
        self.is_at_gate() && !(wants_room && self.inner.flush())
    }

    fn rouse(&mut self) {
        self.inner.rouse();
    }
}
