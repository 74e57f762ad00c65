//! The operation that receives one message.

use super::credit::cost_of_whole;
use super::deferral::Serial;
use super::failure::Watch;
use super::frame::{Kind, Label, Lane};
use super::inbound::Reading;
use super::mailbox::{Reason, Refusal, Terms};
use super::matching::{Envelope, Pattern};
use super::message::{Arrival, ArrivalId, Body, Message, Store};
use super::sink::Sink;
use super::{About, Deed, Operation, PeerId, Spin, State, WaiterId};
use crate::comm::Channel;
use crate::datatype::Datatype;
use crate::raw::copy;
use crate::transport::Header;
use crate::{Error, ErrorKind, Result, Source, Status, Tag};

/// The most that is copied out of the engine's memory in one step, with the lock held.
const COPY_STEP_BYTES: usize = 256 << 10;

/// What a receive asks for.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(super) from: Option<usize>,
    pub(super) tag: Option<u32>,
    lane: Lane,
    datatype: Datatype,
    signature: u64,
}

impl Wanted {
    #[inline(always)]
    pub fn user(from: Source, tag: Tag, datatype: Datatype) -> Self {
        Self { from: from.0, tag: tag.0, lane: Lane::User, datatype, signature: 0 }
    }

    /// The message that `from`, or anyone, sends with `label`.
    #[inline(always)]
    pub fn labelled(from: Option<usize>, Label { lane, tag, datatype, signature }: Label) -> Self {
        Self { from, tag: Some(tag), lane, datatype, signature }
    }

    /// Whether a frame from the right rank is a whole message with the right envelope.
    #[inline(always)]
    pub(super) fn fits(&self, on: &Channel, header: &Header) -> bool {
        let Envelope { context, tag, .. } = header.envelope(0);
        header.is_whole_in(self.lane) && context == on.context && self.tag.is_none_or(|wanted| wanted == tag)
    }
}

/// Proof of a received message, with enough to put it back.
#[derive(Clone, Copy)]
pub(crate) struct Receipt {
    peer: PeerId,
    tag: u32,
    order: u64,
    datatype: u32,
    len: usize,
}

impl Receipt {
    #[inline(always)]
    fn of(message: &Message, len: usize) -> Self {
        let Envelope { peer, tag, .. } = message.envelope;
        Self { peer, tag, order: message.order, datatype: message.datatype, len }
    }

    #[inline(always)]
    pub fn status(&self, on: &Channel) -> Status {
        Status { source: on.rank_of(self.peer) as u32, tag: self.tag, bytes: self.len }
    }

    /// Makes a user's message the first to be matched again, as if it had never been received.
    #[cold]
    pub fn put_back(&self, on: &Channel, bytes: Vec<u8>) {
        on.engine.with(|state| self.put_back_in(state, on.context, bytes));
    }

    fn put_back_in(&self, state: &mut State, context: u64, bytes: Vec<u8>) {
        state.admit_copy(
            Envelope { context, peer: self.peer, tag: self.tag },
            self.order,
            self.datatype,
            bytes,
        );
    }

    /// The error for a message that turned out not to hold a `wanted`.
    #[cold]
    pub fn mismatch(&self, on: &Channel, wanted: Datatype, cause: &dyn std::fmt::Display) -> Error {
        let (from, me) = (on.engine.with(|state| state.who(self.peer)), on.engine.me());
        let sent = on.engine.with(|state| state.mailbox.describe(from, self.tag, self.datatype, self.len));
        let text = format!("{sent}, but rank {me} asked for {}: {cause}", wanted.named());
        from.error(ErrorKind::TypeMismatch, text)
    }
}

enum Stage {
    Outside,
    Posted(u32, Option<PeerId>, Watch),
    Taking(Message),
    Received(Receipt),
}

pub(crate) struct Receive<S> {
    wanted: Wanted,
    sink: S,
    stage: Stage,
}

impl<S: Sink> Receive<S> {
    #[inline(always)]
    pub fn new(wanted: Wanted, sink: S) -> Self {
        Self { wanted, sink, stage: Stage::Outside }
    }

    /// What a receive that has succeeded got.
    #[inline(always)]
    pub fn output(&mut self) -> (S::Filled, Receipt) {
        let Stage::Received(receipt) = self.stage else { unreachable!("the receive has not succeeded") };
        (self.sink.take(), receipt)
    }

    #[inline(always)]
    fn terms(&self) -> Terms {
        let Wanted { datatype, signature, .. } = self.wanted;
        Terms { datatype, signature, unit: S::UNIT, least: self.sink.least(), capacity: self.sink.capacity() }
    }

    #[inline(always)]
    fn check_use(&self, on: &Channel, state: &State) -> Result<()> {
        state.check_use(on, self.wanted.lane, self.wanted.tag)
    }

    /// The hot path: takes the next frame of the link if it is this receive's whole message.
    /// `slot` is the receive's, if it has been posted.
    #[inline(always)]
    fn take_from_link(
        &mut self,
        on: &Channel,
        state: &mut State,
        from: PeerId,
        slot: Option<u32>,
        spin: Spin<'_>,
    ) -> bool {
        let spin = spin.on_one_link(state).then_some(spin);
        let Some(peer) = state.peers.find(from) else { return false };
        let (lane, terms, mailbox) = (self.wanted.lane, self.terms(), &mut state.mailbox);
        let taken = peer.glance(
            &mut state.patience,
            spin,
            #[inline(always)]
            |header, payload| {
                let (envelope, datatype) = (header.envelope(from), header.datatype());
                let mine = self.wanted.fits(on, header)
                    && header.argument() == terms.signature
                    && terms.has_room_for(payload.len())
                    && mailbox.known_to_agree(datatype, terms.datatype.id);
                let posted = &mut mailbox.lane(lane).posted;
                if !mine || !posted.is_empty() && posted.find(&header.envelope(from)) != slot {
                    return None;
                }
                copy(self.sink.space(on, payload.len()).ok()?, payload);
                Some((envelope.tag, datatype, payload.len(), header.awaited_receipt()))
            },
        );
        let Some((tag, datatype, len, awaited_receipt)) = taken else { return false };
        peer.link.release();
        peer.idle_ticks = 0;
        peer.accounts[lane as usize].messages_arrived += 1;
        if let Some(slot) = slot {
            state.mailbox.lane(lane).posted.remove(slot);
        }
        if let Some(transfer) = awaited_receipt {
            state.send_control(from, Kind::Taken.control(transfer), &[]);
        }
        state.refund(from, lane, cost_of_whole(lane, len), false);
        state.moved += 1;
        let order = state.mailbox.next_order();
        if state.recorder.is_some() {
            state.record_arrival(from, lane, order);
            state.record_received(from, order, tag, len);
        }
        self.stage = Stage::Received(Receipt { peer: from, tag, order, datatype, len });
        true
    }

    /// Takes a queued message that needs no waiting. Returns `None` if none fits.
    #[inline(never)]
    fn take_from_queue(&mut self, on: &Channel, state: &mut State, from: Option<PeerId>) -> Option<bool> {
        let unexpected = &mut state.mailbox.lane(self.wanted.lane).unexpected;
        let slot = unexpected.find(&Pattern::new(on.context, from, self.wanted.tag))?;
        let message = *unexpected.get(slot);
        let is_here = match message.body() {
            Body::Inline(_) => true,
            Body::Arrival(id) => {
                let arrival = &state.mailbox.arrivals[id];
                arrival.complete && arrival.len <= COPY_STEP_BYTES
            }
        };
        if !is_here || state.mailbox.check(&message, &self.terms()).is_err() {
            return Some(false);
        }
        state.mailbox.lane(self.wanted.lane).unexpected.remove(slot);
        let taken = matches!(self.take(on, state, &message), Some(Ok(())));
        if !taken {
            self.leave(on, state);
        }
        Some(taken)
    }

    /// Moves what there is of a matched message into the sink.
    #[inline(always)]
    fn take(&mut self, on: &Channel, state: &mut State, message: &Message) -> Option<Result<()>> {
        let (from, lane) = (message.envelope.peer, self.wanted.lane);
        let taken = match message.body() {
            Body::Inline(bytes) => self.sink.space(on, bytes.len()).map(|space| {
                copy(space, bytes);
                state.refund(from, lane, cost_of_whole(lane, bytes.len()), true);
                Some(bytes.len())
            }),
            Body::Arrival(id) => self.take_arrival(on, state, from, id),
        };
        match taken {
            Ok(Some(len)) => {
                if state.recorder.is_some() {
                    state.record_received(from, message.order, message.envelope.tag, len);
                }
                self.stage = Stage::Received(Receipt::of(message, len));
                Some(Ok(()))
            }
            unfinished => {
                self.stage = Stage::Taking(*message);
                unfinished.err().map(Err)
            }
        }
    }

    /// Returns the length once the sink has it all.
    fn take_arrival(
        &mut self,
        on: &Channel,
        state: &mut State,
        from: PeerId,
        id: ArrivalId,
    ) -> Result<Option<usize>> {
        let arrival = &mut state.mailbox.arrivals[id];
        let len = arrival.len;
        arrival.owner_called = None;
        if arrival.offered {
            state.pull(from, id);
        } else if arrival.delivered < arrival.arrived {
            self.take_stored(on, arrival)?;
            state.moved += 1;
        } else if let Reading::Payload { arrival: next, left, shown } = state.peers.get(from).reading
            && next == id
        {
            let into = &mut self.sink.space(on, len)?[arrival.arrived..][..left];
            if let Err(cause) = state.take_payload(from, id, into, shown) {
                state.lose_peer(from, &cause);
            }
        }
        let arrival = &state.mailbox.arrivals[id];
        if !arrival.complete {
            return state.peers.get(from).ended().cloned().map_or(Ok(None), Err);
        } else if arrival.delivered < len {
            return Ok(None);
        }
        let Arrival { synchronous, transfer, .. } = *arrival;
        state.drop_arrival(from, id);
        if let Some(transfer) = transfer.filter(|_| synchronous) {
            state.send_control(from, Kind::Taken.control(transfer), &[]);
        }
        Ok(Some(len))
    }

    fn take_stored(&mut self, on: &Channel, arrival: &mut Arrival) -> Result<()> {
        let mut store = std::mem::replace(&mut arrival.store, Store::Spilled(Vec::new()));
        if let Store::Shared(block) = store {
            let Some(block) = self.sink.adopt(block) else {
                arrival.delivered = arrival.len;
                return Ok(());
            };
            store = Store::Shared(block);
        }
        arrival.store = store;
        let rest = &arrival.store.bytes()[arrival.delivered - arrival.stored_from()..];
        let piece = &rest[..rest.len().min(COPY_STEP_BYTES)];
        copy(&mut self.sink.space(on, arrival.len)?[arrival.delivered..][..piece.len()], piece);
        arrival.delivered += piece.len();
        if arrival.delivered == arrival.arrived {
            arrival.store = Store::Spilled(Vec::new());
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, state: &State, refusal: &Refusal) -> Error {
        let Refusal { message, len, signature, reason } = *refusal;
        let (from, me) = (state.who(message.envelope.peer), state.me);
        let wanted = self.wanted.datatype.named();
        if let (Lane::Collective, Reason::Length) = (self.wanted.lane, reason) {
            let text = format!(
                "{from} sent {len} bytes in a collective, but rank {me} expected {}",
                self.sink.capacity()
            );
            return from.error(ErrorKind::CollectiveMismatch, text);
        } else if self.wanted.lane == Lane::Collective {
            let theirs = (from, signature, state.mailbox.type_named(message.datatype));
            return crate::collective::mismatch(theirs, (state.who(me), self.wanted.signature, wanted));
        }
        let sent = state.mailbox.describe(from, message.envelope.tag, message.datatype, len);
        match reason {
            Reason::Length => {
                let text = format!("{sent}, but rank {me} has room for {} bytes", self.sink.capacity());
                from.error(ErrorKind::Truncated, text)
            }
            Reason::Type | Reason::Signature => {
                from.error(ErrorKind::TypeMismatch, format!("{sent}, but rank {me} asked for {wanted}"))
            }
        }
    }
}

impl<S: Sink> Operation for Receive<S> {
    #[inline(always)]
    fn about(&self, on: &Channel) -> About {
        let Wanted { from, tag, lane, signature, .. } = self.wanted;
        let signature = (lane == Lane::Collective).then_some(signature);
        About { peer: from.and_then(|rank| on.find_peer(rank)), tag, signature, ..About::just(Deed::Receive) }
    }

    #[inline(always)]
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        state.post_deferred();
        state.is_answering = on.engine.crowded;
        let from = self.wanted.from.and_then(|rank| on.find_peer(rank));
        if from.is_some() != self.wanted.from.is_some() || self.check_use(on, state).is_err() {
            return false;
        }
        if !state.mailbox.lane(self.wanted.lane).unexpected.is_empty()
            && let Some(taken) = self.take_from_queue(on, state, from)
        {
            return taken;
        }
        let anyone = || (!spin.expects_sibling(state)).then(|| state.next_speaker(spin))?;
        let Some(from) = from.or_else(anyone) else { return false };
        // Even one look at the link would keep a sibling's send waiting for a cache miss.
        let spin = match spin.expects_sibling(state) {
            true => {
                spin.among_many(state).filter(|_| state.peers.find(from).is_some_and(|it| !it.slow_to_poll))
            }
            false => Some(spin),
        };
        spin.is_some_and(|spin| self.take_from_link(on, state, from, None, spin))
    }

    #[inline(always)]
    fn at_once_again(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        let Stage::Posted(slot, Some(from), _) = self.stage else { return false };
        state.mailbox.lane(self.wanted.lane).posted.get(slot).outcome.is_none()
            && self.take_from_link(on, state, from, Some(slot), spin)
    }

    #[inline(always)]
    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>> {
        self.check_use(on, state)?;
        let pattern = state.expect(on, &self.wanted)?;
        Ok(self.resume(on, state.post(self.wanted.lane, pattern, self.terms(), me)))
    }

    #[inline(always)]
    fn defer(&mut self, on: &Channel, state: &mut State) -> Option<Serial> {
        let from = on.find_peer(self.wanted.from?)?;
        let is_simple =
            self.wanted.lane == Lane::User && on.standing() == 0 && state.peers.find(from)?.active;
        is_simple.then(|| {
            state.defer(Lane::User, Pattern::new(on.context, Some(from), self.wanted.tag), self.terms())
        })
    }

    #[inline(always)]
    fn resume(&mut self, on: &Channel, slot: u32) -> Option<PeerId> {
        let from = self.wanted.from.and_then(|rank| on.find_peer(rank));
        self.stage = Stage::Posted(slot, from, Watch::default());
        from
    }

    fn before_resting(&mut self, on: &Channel, state: &mut State) {
        if let Wanted { lane: lane @ Lane::Collective, tag: Some(tag), datatype, signature, .. } = self.wanted
            && let Stage::Posted(_, Some(source), watch) = &mut self.stage
        {
            state.claim(on, *source, &Label { lane, tag, datatype, signature }, &mut watch.claim_due);
        }
    }

    #[inline]
    fn advance(&mut self, on: &Channel, state: &mut State, _: WaiterId) -> Option<Result<()>> {
        let message = match &mut self.stage {
            Stage::Outside | Stage::Received(_) => {
                unreachable!("a receive advances only while it is under way")
            }
            Stage::Taking(message) => *message,
            Stage::Posted(slot, source, watch) => {
                let posted = &mut state.mailbox.lane(self.wanted.lane).posted;
                let Some(outcome) = posted.get(*slot).outcome.take() else {
                    let possible = state.check_source(on, self.wanted.lane, *source, watch);
                    return self.check_use(on, state).and(possible).err().map(Err);
                };
                posted.remove(*slot);
                self.stage = Stage::Outside;
                match outcome {
                    Ok(message) => {
                        state.activate(message.envelope.peer);
                        message
                    }
                    Err(refusal) => return Some(Err(self.explain(state, &refusal))),
                }
            }
        };
        // What had met its receive before a disconnect is all here, and only has to be copied.
        let is_stopped = on.standing() != super::DISCONNECTED;
        self.take(on, state, &message).or_else(|| {
            self.check_use(on, state).err().filter(|_| is_stopped || !state.is_all_here(&message)).map(Err)
        })
    }

    fn undo(&mut self, on: &Channel, state: &mut State) {
        if let (Stage::Received(receipt), Lane::User) = (&self.stage, self.wanted.lane) {
            receipt.put_back_in(state, on.context, self.sink.made_space()[..receipt.len].to_vec());
        }
    }

    /// An unfinished receive takes nothing: its message is the first to be matched again.
    #[inline]
    fn leave(&mut self, _: &Channel, state: &mut State) {
        let lane = self.wanted.lane;
        let message = match self.stage {
            Stage::Outside | Stage::Received(_) => return,
            Stage::Taking(message) => Some(message),
            Stage::Posted(slot, ..) => {
                let posted = &mut state.mailbox.lane(lane).posted;
                let outcome = posted.get(slot).outcome.take();
                posted.remove(slot);
                outcome.and_then(Result::ok)
            }
        };
        self.stage = Stage::Outside;
        if let Some(message) = message {
            state.take_back(lane, message, self.sink.made_space());
        }
    }
}

impl State {
    /// Gets ready to hear from the ranks that `wanted` names.
    #[inline(always)]
    pub(super) fn expect(&mut self, on: &Channel, wanted: &Wanted) -> Result<Pattern> {
        self.post_deferred();
        let from = wanted.from.map(|rank| on.peer(rank)).transpose()?;
        if let Some(peer) = from {
            self.meet(peer);
            if !self.patience.is_dormant(self.moved) {
                self.activate(peer);
            }
        }
        Ok(Pattern::new(on.context, from, wanted.tag))
    }

    fn is_all_here(&self, message: &Message) -> bool {
        !matches!(message.body(), Body::Arrival(id) if !self.mailbox.arrivals[id].complete)
    }

    fn take_back(&mut self, lane: Lane, message: Message, delivered: &[u8]) {
        if let Body::Arrival(id) = message.body() {
            let (arrival, from) = (&mut self.mailbox.arrivals[id], message.envelope.peer);
            if !arrival.complete && self.peers.get(from).ended().is_some() {
                // The rest will never come.
                return self.drop_arrival(from, id);
            }
            arrival.disown(delivered);
        }
        self.admit_again(lane, message);
    }

    /// Queues a user's message that has been here before, and costs no credit any more.
    pub(super) fn admit_copy(&mut self, envelope: Envelope, order: u64, datatype: u32, bytes: Vec<u8>) {
        let len = bytes.len();
        let id = self.mailbox.arrivals.insert(Arrival {
            arrived: len,
            complete: true,
            store: Store::Spilled(bytes),
            ..Arrival::new(Lane::User, order, 0, len, 0)
        });
        self.admit_again(Lane::User, Message::new(envelope, order, datatype, Body::Arrival(id)));
    }

    fn admit_again(&mut self, lane: Lane, message: Message) {
        // A deferred receive has a claim to whatever came before this message came back.
        self.post_deferred();
        self.mailbox.admit(lane, message, &mut self.waiters);
    }
}
