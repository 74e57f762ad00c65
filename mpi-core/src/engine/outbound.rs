//! Writing to links: whole messages, queued frames, and the bytes of longer transfers.

use super::bell::Pace;
use super::credit::{cost_of_transfer, cost_of_whole};
use super::frame::{Kind, Label, Mode};
use super::peer::Peer;
use super::progress::overdue;
use super::waiters::WaiterId;
use super::{PeerId, State};
use crate::transport::{Block, Haste, Header, Link, Sent, WHOLE_PAYLOAD};
use bytes::{Buf, Bytes, BytesMut};
use std::sync::atomic::Ordering::Relaxed;

pub(super) type TransferId = u32;

/// Bytes that the engine can send without their future.
pub(crate) enum Owned {
    Bytes(Bytes),
    Block(Box<dyn Block>),
}

impl Owned {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bytes(bytes) => bytes,
            Self::Block(block) => block.bytes(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Step {
    /// Waits for a `Pull`.
    Offered,
    /// In its peer's `streaming` queue.
    Streaming,
    /// Out of that queue until its owner is polled again.
    Benched,
    Written,
}

/// A message that did not leave as one frame, or whose sender waits for its receipt.
pub(super) struct Transfer {
    pub peer: PeerId,
    pub len: usize,
    pub sent: usize,
    /// The last bytes of the message, at least those not sent. `None` while the future has them.
    pub owned: Option<Owned>,
    pub step: Step,
    pub awaits_receipt: bool,
    /// `None` once the future is dropped.
    pub owner: Option<WaiterId>,
    /// When a collective next tells the peer what it has called.
    pub claim_due: Option<std::time::Instant>,
}

impl Transfer {
    pub fn new(peer: PeerId, len: usize, owner: WaiterId, awaits_receipt: bool) -> Self {
        let (step, owner) = (Step::Offered, Some(owner));
        Self { peer, len, sent: 0, owned: None, step, awaits_receipt, owner, claim_due: None }
    }

    pub fn is_done(&self) -> bool {
        self.step == Step::Written && !self.awaits_receipt
    }
}

/// Small frames that wait for room on their link: each a header, a length and a payload.
#[derive(Default)]
pub(super) struct Outbox(BytesMut);

impl Outbox {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn push(&mut self, header: &Header, payload: &[u8]) {
        self.0.extend_from_slice(bytemuck::bytes_of(header));
        self.0.extend_from_slice(&(payload.len() as u32).to_ne_bytes());
        self.0.extend_from_slice(payload);
    }

    /// Returns how many frames the link took.
    fn drain_into(&mut self, link: &mut dyn Link) -> u64 {
        let mut frames = 0;
        while let Some((header, mut rest)) = self.0.split_at_checked(size_of::<Header>()) {
            let len = rest.get_u32_ne() as usize;
            if link.send(&bytemuck::pod_read_unaligned(header), &rest[..len], Haste::WithNext) == Sent::Full {
                break;
            }
            self.0.advance(size_of::<Header>() + size_of::<u32>() + len);
            frames += 1;
        }
        frames
    }
}

impl Peer {
    #[inline]
    fn write(&mut self, header: &Header, payload: &[u8], haste: Haste) -> bool {
        let sent = self.link.send(header, payload, haste);
        if sent != Sent::Full {
            self.unflushed = sent == Sent::Held;
        }
        sent != Sent::Full
    }
}

impl State {
    /// The hot path: sends a message as one frame, if nothing stands in the way.
    #[inline(always)]
    pub(super) fn send_whole(
        &mut self,
        to: PeerId,
        context: u64,
        label: &Label,
        bytes: &[u8],
        awaited_receipt: Option<TransferId>,
    ) -> bool {
        let Some(peer) = self.peers.find(to) else { return false };
        let cost = cost_of_whole(label.lane, bytes.len());
        let clear = peer.outbox.is_empty()
            && peer.last_datatype == Some(label.datatype.id)
            && bytes.len() <= peer.longest_whole
            && cost <= peer.accounts[label.lane as usize].credit;
        let is_urgent = std::mem::take(&mut self.is_answering) || awaited_receipt.is_some();
        let haste = if is_urgent { Haste::Now } else { label.haste() };
        if !clear || !peer.write(&label.whole(context, awaited_receipt), bytes, haste) {
            return false;
        }
        peer.accounts[label.lane as usize].credit -= cost;
        peer.accounts[label.lane as usize].count_sent(bytes.len());
        self.moved += 1;
        if peer.unflushed {
            self.hold_burst(to);
        }
        if self.recorder.is_some() {
            self.record_sent(to, label.lane, label.tag, bytes.len());
        }
        true
    }

    /// Lets a link keep frames for more to join them, but only while a tick is sure to send them soon.
    #[inline(never)]
    fn hold_burst(&mut self, to: PeerId) {
        self.need(Pace::Holding);
        self.owe_output(to);
        self.bell.holding.store(true, Relaxed);
        if !self.bell.ticks_fast.load(Relaxed) {
            self.flush_links();
        }
    }

    /// Readies the link for a message that [`send_whole`](Self::send_whole) could not send.
    pub(super) fn prepare_link(&mut self, to: PeerId, label: &Label, len: usize) {
        let cost = cost_of_transfer(len);
        let peer = self.meet(to);
        let datatype = label.datatype;
        if peer.last_datatype.replace(datatype.id) != Some(datatype.id)
            && peer.announced_datatypes.insert(datatype.id)
        {
            self.mailbox.type_names.entry(datatype.id).or_insert_with(|| datatype.name.into());
            let name = &datatype.name[..datatype.name.floor_char_boundary(WHOLE_PAYLOAD)];
            self.send_in_order(to, label.header(Kind::TypeName, 0, 0), name.as_bytes(), Haste::WithNext);
        } else if !peer.outbox.is_empty() {
            self.write_link(to, None);
        }
        let account = &self.peers.get(to).accounts[label.lane as usize];
        if account.pushes(cost) && account.credit < cost {
            self.read_link(to, None);
        }
    }

    /// Queues a copy of a small message behind a full link, if there is credit for it.
    pub(super) fn queue_whole(&mut self, to: PeerId, context: u64, label: &Label, bytes: &[u8]) -> bool {
        let (peer, cost) = (self.peers.get(to), cost_of_whole(label.lane, bytes.len()));
        let queued = peer.is_linked()
            && bytes.len() <= WHOLE_PAYLOAD
            && cost <= peer.accounts[label.lane as usize].credit;
        if queued {
            peer.accounts[label.lane as usize].credit -= cost;
            self.send_control(to, label.whole(context, None), bytes);
            self.count_sent(to, label.lane, label.tag, bytes.len());
        }
        queued
    }

    /// Commits a message by sending or queueing its envelope.
    pub(super) fn begin_transfer(
        &mut self,
        context: u64,
        label: &Label,
        mut transfer: Transfer,
    ) -> TransferId {
        let (to, cost) = (transfer.peer, cost_of_transfer(transfer.len));
        self.count_sent(to, label.lane, label.tag, transfer.len);
        let peer = self.peers.get(to);
        let account = &mut peer.accounts[label.lane as usize];
        let pushed = cost <= account.credit && (account.pushes(cost) || to == self.me);
        if pushed {
            account.credit -= cost;
            transfer.step = Step::Streaming;
        }
        let mode = if pushed { 0 } else { Mode::OFFERED }
            | if transfer.awaits_receipt { Mode::SYNCHRONOUS } else { 0 };
        let details = [transfer.len as u64, mode];
        let id = self.transfers.insert(transfer);
        peer.streaming.extend(pushed.then_some(id));
        let haste = if pushed { Haste::WithNext } else { Haste::Now };
        self.send_in_order(to, label.header(Kind::Begin, context, id), bytemuck::bytes_of(&details), haste);
        self.owe_output(to);
        id
    }

    /// Sends a small frame now, or as soon as there is room, whether or not a task comes back.
    pub(super) fn send_control(&mut self, to: PeerId, header: Header, payload: &[u8]) {
        if !self.send_in_order(to, header, payload, Haste::Now) {
            self.need(Pace::Fast);
        }
    }

    /// Returns false if the frame is still here.
    fn send_in_order(&mut self, to: PeerId, header: Header, payload: &[u8], haste: Haste) -> bool {
        let peer = self.peers.get(to);
        if peer.ended().is_some() || peer.said_goodbye {
            return true;
        }
        let written = peer.outbox.is_empty() && peer.write(&header, payload, haste);
        if !written {
            peer.outbox.push(&header, payload);
        }
        self.moved += 1;
        let gone = written && !peer.unflushed;
        if !gone {
            self.owe_output(to);
        }
        gone
    }

    /// Puts a transfer in line to send its bytes.
    pub(super) fn stream(&mut self, id: TransferId) {
        let transfer = &mut self.transfers[id];
        transfer.step = Step::Streaming;
        let to = transfer.peer;
        self.peers.get(to).streaming.push_back(id);
        self.owe_output(to);
    }

    /// Pushes a link's output on by a step. `mine` lends the bytes of the caller's own transfer.
    pub(super) fn write_link(&mut self, to: PeerId, mine: Option<(TransferId, &[u8])>) {
        let peer = self.peers.get(to);
        if !peer.outbox.is_empty() {
            let frames = peer.outbox.drain_into(&mut *peer.link);
            peer.unflushed |= frames > 0;
            self.moved += frames;
            peer.sender_called = None;
        }
        if peer.outbox.is_empty()
            && let Some(&id) = peer.streaming.front()
        {
            let borrowed = mine.filter(|&(my_id, _)| my_id == id).map(|(_, bytes)| bytes);
            if borrowed.is_some() || self.transfers[id].owned.is_some() {
                self.write_piece(to, id, borrowed.unwrap_or_default());
            } else {
                self.call_sender(to, id);
            }
        }
        let peer = self.peers.get(to);
        if peer.unflushed && peer.link.flush() {
            peer.unflushed = false;
        }
    }

    fn write_piece(&mut self, to: PeerId, id: TransferId, borrowed: &[u8]) {
        let (peer, transfer) = (self.peers.get(to), &mut self.transfers[id]);
        peer.sender_called = None;
        if let Some(Owned::Block(block)) = &transfer.owned
            && transfer.sent == 0
            && let Some(handle) = peer.link.export(&**block)
        {
            if !peer.write(&Kind::Block.control(id), bytemuck::bytes_of(&handle), Haste::Now) {
                return;
            }
            if let Some(Owned::Block(block)) = transfer.owned.take() {
                block.give_away();
            }
            transfer.sent = transfer.len;
        } else {
            let bytes = transfer.owned.as_ref().map_or(borrowed, Owned::bytes);
            let rest = &bytes[bytes.len() - (transfer.len - transfer.sent)..];
            let piece = &rest[..rest.len().min(peer.piece_bytes(transfer.len))];
            if !peer.write(&Kind::Data.control(id), piece, Haste::Now) {
                return;
            }
            transfer.sent += piece.len();
        }
        self.moved += 1;
        if transfer.sent == transfer.len {
            peer.streaming.pop_front();
            transfer.step = Step::Written;
            self.waiters.drop_later(transfer.owned.take());
            if self.closed && peer.streaming.is_empty() {
                // `finalize` waits for this to say goodbye.
                self.waiters.wake_all();
            }
            self.settle_transfer(id);
        }
    }

    /// Only its future may touch a borrowed buffer. One that stays away holds up no other transfer.
    fn call_sender(&mut self, to: PeerId, id: TransferId) {
        let (peer, transfer) = (self.peers.get(to), &mut self.transfers[id]);
        if !peer.link.flush() {
            peer.sender_called = None;
            return;
        }
        transfer.owner.into_iter().for_each(|owner| self.waiters.wake(owner));
        if overdue(&mut peer.sender_called) {
            peer.sender_called = None;
            peer.streaming.pop_front();
            transfer.step = Step::Benched;
            self.moved += 1;
        }
    }

    /// Tells a transfer's owner if it is done, or forgets it if there is none.
    pub(super) fn settle_transfer(&mut self, id: TransferId) {
        let transfer = &self.transfers[id];
        match transfer.owner {
            _ if !transfer.is_done() => {}
            Some(owner) => self.waiters.wake(owner),
            None => self.forget_transfer(id),
        }
    }

    pub(super) fn forget_transfer(&mut self, id: TransferId) {
        self.waiters.drop_later(self.transfers[id].owned.take());
        self.transfers.discard(id);
    }

    /// Whether output is left that only the engine will push.
    pub(super) fn has_orphaned_output(&mut self) -> bool {
        self.active.iter().any(|&id| {
            let peer = self.peers.get(id);
            let owned = |&id: &TransferId| self.transfers[id].owned.is_some();
            peer.unflushed || !peer.outbox.is_empty() || peer.streaming.front().is_some_and(owned)
        })
    }
}
