//! The operation that sends one message.

use super::frame::{Label, Lane};
use super::outbound::{Owned, Step, Transfer, TransferId};
use super::{About, Deed, Operation, PeerId, Spin, State, WaiterId};
use crate::buffer::bytes_of;
use crate::codec::Stored;
use crate::comm::Channel;
use crate::{Buffer, Error, Result};
use bytemuck::Pod;
use bytes::Bytes;
use std::ops::RangeInclusive;

/// What a send holds.
pub(crate) trait Payload {
    fn bytes(&self) -> &[u8];

    /// Whether to hand it over even where it would fit in one frame.
    #[inline(always)]
    fn is_shared(&self) -> bool {
        false
    }

    /// Why it cannot be sent.
    #[inline(always)]
    fn flaw(&self) -> Option<&Error> {
        None
    }

    /// Gives the bytes to the engine, unless they are borrowed.
    fn surrender(&mut self) -> Option<Owned>;
}

impl Payload for &[u8] {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        self
    }

    fn surrender(&mut self) -> Option<Owned> {
        None
    }
}

impl Payload for Bytes {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self
    }

    fn surrender(&mut self) -> Option<Owned> {
        Some(Owned::Bytes(std::mem::take(self)))
    }
}

impl<T: Pod + Send> Payload for Buffer<T> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        bytes_of(self)
    }

    #[inline]
    fn is_shared(&self) -> bool {
        Buffer::is_shared(self)
    }

    fn surrender(&mut self) -> Option<Owned> {
        let block = std::mem::replace(self, Vec::new().into()).into_block();
        Some(block.map_or_else(|items| Owned::Bytes(Buffer::from(items).into()), Owned::Block))
    }
}

/// A serde value, or the reason why it has no encoding.
pub(crate) struct Encoded(pub Result<Stored>);

impl Payload for Encoded {
    #[inline]
    fn bytes(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }

    #[inline]
    fn is_shared(&self) -> bool {
        matches!(self.0, Ok(Stored::Shared(_)))
    }

    #[inline]
    fn flaw(&self) -> Option<&Error> {
        self.0.as_ref().err()
    }

    fn surrender(&mut self) -> Option<Owned> {
        Some(match std::mem::take(self.0.as_mut().ok()?) {
            Stored::Private(bytes) => Owned::Bytes(bytes.into_vec().into()),
            Stored::Shared(block) => Owned::Block(block),
        })
    }
}

/// On a crowded host the receiver is seldom running, and a ring would take several turns of all ranks. A
/// block takes one, and is used again while it is in the cache.
fn copy_in_block(on: &Channel, state: &mut State, to: PeerId, bytes: &[u8]) -> Option<Owned> {
    const LENGTHS: RangeInclusive<usize> = 32 << 10..=1 << 20;
    let peer = state.peers.get(to);
    let suits = on.engine.crowded && !peer.slow_to_poll && LENGTHS.contains(&bytes.len());
    on.engine.heap_for_copies().filter(|_| suits)?.copy_of(bytes).map(Owned::Block)
}

pub(crate) struct Transmit<P> {
    to: usize,
    label: Label,
    payload: P,
    synchronous: bool,
    transfer: Option<TransferId>,
}

impl<P: Payload> Transmit<P> {
    #[inline(always)]
    pub fn new(to: usize, label: Label, payload: P) -> Self {
        Self { to, label, payload, synchronous: false, transfer: None }
    }

    /// Makes it finish only once the message has been received.
    pub fn synchronous(self) -> Self {
        Self { synchronous: true, ..self }
    }

    #[inline(always)]
    fn may_go_whole(&self) -> bool {
        !self.payload.is_shared() && self.payload.flaw().is_none()
    }

    #[inline(always)]
    fn check_use(&self, on: &Channel, state: &State) -> Result<()> {
        state.check_use(on, self.label.lane, Some(self.label.tag))
    }
}

impl<P: Payload> Operation for Transmit<P> {
    #[inline(always)]
    fn about(&self, on: &Channel) -> About {
        let Label { lane, tag, signature, .. } = self.label;
        let signature = (lane == Lane::Collective).then_some(signature);
        About { peer: on.find_peer(self.to), tag: Some(tag), signature, ..About::just(Deed::Send) }
    }

    fn outlives_finalize(&self, state: &State) -> bool {
        self.transfer.is_some_and(|id| state.transfers[id].owned.is_some())
    }

    #[inline(always)]
    fn at_once(&mut self, on: &Channel, state: &mut State, _: Spin<'_>) -> bool {
        let Some(to) = on.find_peer(self.to) else { return false };
        !self.synchronous
            && self.may_go_whole()
            && self.check_use(on, state).is_ok()
            && state.send_whole(to, on.context, &self.label, self.payload.bytes(), None)
    }

    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>> {
        self.payload.flaw().cloned().map_or(Ok(()), Err)?;
        self.check_use(on, state)?;
        let (to, label, bytes) = (on.peer(self.to)?, &self.label, self.payload.bytes());
        state.prepare_link(to, label, bytes.len());
        state.peers.get(to).ended().cloned().map_or(Ok(()), Err)?;
        let (len, synchronous) = (bytes.len(), self.synchronous);
        let transfer = || Transfer::new(to, len, me, synchronous);
        if self.may_go_whole() {
            let written = || Transfer { sent: len, step: Step::Written, ..transfer() };
            self.transfer = synchronous.then(|| state.transfers.insert(written()));
            if state.send_whole(to, on.context, label, bytes, self.transfer)
                || !synchronous && state.queue_whole(to, on.context, label, bytes)
            {
                return Ok(Some(to));
            }
            self.transfer.take().into_iter().for_each(|id| state.forget_transfer(id));
        }
        let owned = self.payload.surrender().or_else(|| copy_in_block(on, state, to, self.payload.bytes()));
        self.transfer = Some(state.begin_transfer(on.context, label, Transfer { owned, ..transfer() }));
        Ok(Some(to))
    }

    fn advance(&mut self, on: &Channel, state: &mut State, _: WaiterId) -> Option<Result<()>> {
        let Some(id) = self.transfer else { return Some(Ok(())) };
        let Transfer { peer, step, .. } = state.transfers[id];
        let ended = state.peers.get(peer).ended().cloned();
        if ended.is_none() && !state.closed {
            if step == Step::Benched {
                state.stream(id);
            }
            if matches!(step, Step::Streaming | Step::Benched) {
                state.write_link(peer, Some((id, self.payload.bytes())));
            }
        }
        if state.transfers[id].is_done() {
            return Some(Ok(()));
        }
        self.check_use(on, state).err().or(ended).map(Err)
    }

    fn before_resting(&mut self, on: &Channel, state: &mut State) {
        if let Some(id) = self.transfer.filter(|_| self.label.lane == Lane::Collective) {
            let Transfer { peer, mut claim_due, .. } = state.transfers[id];
            state.claim(on, peer, &self.label, &mut claim_due);
            state.transfers[id].claim_due = claim_due;
        }
    }

    /// An unfinished send still arrives whole: the engine keeps a copy of the rest.
    fn leave(&mut self, _: &Channel, state: &mut State) {
        let Some(id) = self.transfer.take() else { return };
        let transfer = &mut state.transfers[id];
        transfer.owner = None;
        let peer = state.peers.get(transfer.peer);
        if transfer.is_done() || peer.ended().is_some() {
            state.forget_transfer(id);
        } else if transfer.step != Step::Written && transfer.owned.is_none() && !state.closed {
            transfer.owned =
                Some(Owned::Bytes(Bytes::copy_from_slice(&self.payload.bytes()[transfer.sent..])));
            if transfer.step == Step::Benched {
                state.stream(id);
            }
        }
    }
}
