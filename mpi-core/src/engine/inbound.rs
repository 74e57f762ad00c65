//! Reading from links. Nothing that a frame says is trusted: a bad one ends its link with an error.

use super::credit::{cost_of_transfer, cost_of_whole};
use super::frame::{Kind, Lane, Mode};
use super::message::{Arrival, ArrivalId, Body, Message, Store};
use super::outbound::Step;
use super::progress::overdue;
use super::waiters::WaiterId;
use super::{PeerId, State};
use crate::raw::{copy, copy_past_cache};
use crate::transport::{Header, WHOLE_PAYLOAD};
use smallvec::SmallVec;
use std::io;

/// Frames read from one link before the others have their turn.
const FRAMES_PER_TURN: usize = 64;
/// Copying this much aside costs less than calling its owner.
const NOT_WORTH_WAITING_BYTES: usize = 2048;
const SPILL_STEP_BYTES: usize = 64 << 10;
/// A claimed length reserves no more than this before the bytes have really come.
const RESERVE_AHEAD_BYTES: usize = 16 << 20;
/// A message this long would push its own start out of the cache, so it is written past it.
const BEYOND_CACHE_BYTES: usize = 12 << 20;

/// What comes next on a link.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Reading {
    Header,
    /// `left` bytes for an arrival: first those that `peek` has `shown`, then the frame's tail.
    Payload {
        arrival: ArrivalId,
        left: usize,
        shown: bool,
    },
}

fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

fn fixed<T: bytemuck::Pod>(payload: &[u8]) -> io::Result<T> {
    bytemuck::try_pod_read_unaligned(payload).map_err(|_| malformed("a control frame of the wrong length"))
}

impl State {
    /// Reads frames until there are none, or until there is something for `me` to take.
    #[inline]
    pub(super) fn read_link(&mut self, from: PeerId, me: Option<WaiterId>) {
        let before = self.moved;
        for _ in 0..FRAMES_PER_TURN {
            let step = match self.peers.get(from).reading {
                Reading::Header => self.read_header(from, me),
                Reading::Payload { arrival, left, shown } => {
                    self.set_payload_aside(from, me, arrival, left, shown)
                }
            };
            match step {
                Ok(true) => {}
                Ok(false) => break,
                Err(error) => return self.lose_peer(from, &error),
            }
        }
        // Reading a sleeping link may have used up its wake-up, with more frames still in it.
        if self.moved != before {
            self.activate(from);
        }
    }

    /// Returns whether to read on.
    #[inline]
    fn read_header(&mut self, from: PeerId, me: Option<WaiterId>) -> io::Result<bool> {
        let peer = self.peers.get(from);
        let Some(frame) = peer.link.peek()? else { return Ok(false) };
        peer.idle_ticks = 0;
        self.moved += 1;
        let (header, len) = (*frame.header, frame.payload.len().saturating_add(frame.missing));
        if len <= WHOLE_PAYLOAD && frame.missing > 0 {
            return Err(malformed("part of a small frame"));
        }
        match Kind::of(&header).ok_or_else(|| malformed("a frame of an unknown kind"))? {
            Kind::Whole => {
                let (lane, order) = (header.lane(), self.mailbox.next_order());
                let charge = cost_of_whole(lane, len);
                let message = |body| Message::new(header.envelope(from), order, header.datatype(), body);
                let transfer = header.awaited_receipt();
                let message = if Message::fits_inline(lane, len) && transfer.is_none() {
                    let message = message(Body::Inline(frame.payload));
                    peer.link.release();
                    message
                } else {
                    let arrival = Arrival::new(lane, order, header.argument(), len, charge);
                    let arrival = Arrival { transfer, synchronous: transfer.is_some(), ..arrival };
                    let arrival = self.mailbox.arrivals.insert(arrival);
                    peer.reading = Reading::Payload { arrival, left: len, shown: true };
                    message(Body::Arrival(arrival))
                };
                peer.accounts[lane as usize].held += charge;
                self.count_arrival(from, lane, order);
                Ok(self.admit(lane, message).is_none_or(|owner| Some(owner) != me))
            }
            Kind::Data => {
                let arrival = self.incoming(from, &header)?;
                let Arrival { len: total, arrived, .. } = self.mailbox.arrivals[arrival];
                if len > total - arrived {
                    return Err(malformed("more bytes than the message has"));
                }
                self.peers.get(from).reading = Reading::Payload { arrival, left: len, shown: true };
                Ok(true)
            }
            _ if len > WHOLE_PAYLOAD => Err(malformed("an overlong control frame")),
            kind => {
                let payload = SmallVec::<u8, 32>::from(frame.payload);
                peer.link.release();
                self.obey(from, kind, &header, &payload).map(|owner| owner.is_none() || owner != me)
            }
        }
    }

    /// Acts on a control frame, and says which future, if any, it has moved on.
    fn obey(
        &mut self,
        from: PeerId,
        kind: Kind,
        header: &Header,
        payload: &[u8],
    ) -> io::Result<Option<WaiterId>> {
        match kind {
            Kind::Begin => return self.begin_arrival(from, header, fixed(payload)?),
            Kind::Block => {
                let id = self.incoming(from, header)?;

                let block = self.peers.get(from).link.import(fixed(payload)?)?;
                let arrival = &mut self.mailbox.arrivals[id];
                if arrival.arrived != 0 || block.bytes().len() != arrival.len {
                    return Err(malformed("a shared block of the wrong length"));
                }
                let (len, owner) = (arrival.len, arrival.owner);
                arrival.store = Store::Shared(block);
                self.count_arrived(from, id, len, 0);
                owner.into_iter().for_each(|owner| self.waiters.wake(owner));
                return Ok(owner);
            }
            Kind::Pull | Kind::Taken => {
                let id = header.transfer();
                // `finalize` sends what it can unasked and forgets the rest, so answers may come late.
                match self.transfers.get_mut(id).filter(|transfer| transfer.peer == from) {
                    Some(transfer)
                        if kind == Kind::Pull && transfer.step == Step::Offered && !self.closed =>
                    {
                        let owner = transfer.owner;
                        self.stream(id);
                        return Ok(owner);
                    }
                    Some(transfer) if kind == Kind::Taken && transfer.step == Step::Written => {
                        let owner = transfer.owner;
                        transfer.awaits_receipt = false;
                        self.settle_transfer(id);
                        return Ok(owner);
                    }
                    _ if self.closed => {}
                    _ => return Err(malformed("an answer to no transfer")),
                }
            }
            Kind::Credit => {
                let credit = &mut self.peers.get(from).accounts[header.lane() as usize].credit;
                *credit = credit.saturating_add(header.argument() as usize);
            }
            Kind::TypeName => {
                self.mailbox.type_names.insert(header.datatype(), String::from_utf8_lossy(payload).into());
            }
            Kind::Poison => {
                let envelope = header.envelope(from);
                self.hear_poison(from, envelope.context, envelope.tag, payload)
                    .ok_or_else(|| malformed("a bad reason"))?;
            }
            Kind::Revoke => self.hear_revoke(from, header.envelope(from).context),
            Kind::Confirm => self.send_control(from, Kind::Confirmed.control(0), &[]),
            Kind::Confirmed => {
                self.peers.get(from).confirmations += 1;
                self.waiters.wake_all();
            }
            Kind::Release => self.hear_release(from),
            Kind::Summons => self.hear_call_to_vote(header.envelope(from).context, header.envelope(from).tag),
            Kind::Keep => self.hear_keep(from),
            Kind::Claim => self.check_claim(from, header),
            Kind::Goodbye => self.peer_finished(from),
            Kind::Whole | Kind::Data | Kind::Welcome => return Err(malformed("a frame out of place")),
        }
        Ok(None)
    }

    fn begin_arrival(
        &mut self,
        from: PeerId,
        header: &Header,
        [len, mode]: [u64; 2],
    ) -> io::Result<Option<WaiterId>> {
        let len = isize::try_from(len).map_err(|_| malformed("an impossible length"))? as usize;
        let (peer, lane, offered) = (self.peers.get(from), header.lane(), mode & Mode::OFFERED != 0);
        let charge = if offered { 0 } else { cost_of_transfer(len) };
        if from != self.me && !peer.accounts[lane as usize].pushes(charge) {
            return Err(malformed("a message beyond its credit"));
        }
        if peer.incoming.contains_key(&header.transfer()) {
            return Err(malformed("a transfer that has begun already"));
        }
        let order = self.mailbox.next_order();
        let id = self.mailbox.arrivals.insert(Arrival {
            transfer: Some(header.transfer()),
            offered,
            context: header.envelope(from).context,
            synchronous: mode & Mode::SYNCHRONOUS != 0,
            ..Arrival::new(lane, order, header.argument(), len, charge)
        });
        peer.incoming.insert(header.transfer(), id);
        peer.accounts[lane as usize].held += charge;
        self.count_arrival(from, lane, order);
        if offered {
            self.note_offer(from, id);
            if lane == Lane::User && self.is_hoarding(from) {
                self.absorb(from, id);
            }
        }
        let message = Message::new(header.envelope(from), order, header.datatype(), Body::Arrival(id));
        Ok(self.admit(lane, message))
    }

    #[inline(always)]
    fn admit(&mut self, lane: Lane, message: Message) -> Option<WaiterId> {
        let owner = self.mailbox.admit(lane, message, &mut self.waiters);
        if lane == Lane::Collective && owner.is_none() {
            self.bell.collective_messages.store(true, std::sync::atomic::Ordering::Relaxed);
            self.purge(message.envelope.context);
        }
        if owner.is_none() {
            self.discard_if_late(lane, message.envelope.context);
        }
        owner
    }

    /// The arrival that a `Data` or `Block` frame belongs to.
    #[inline]
    fn incoming(&mut self, from: PeerId, header: &Header) -> io::Result<ArrivalId> {
        let id = *self
            .peers
            .get(from)
            .incoming
            .get(&header.transfer())
            .ok_or_else(|| malformed("bytes of no transfer"))?;
        if self.mailbox.arrivals[id].offered {
            self.close_offer(from, id);
        }
        Ok(id)
    }

    /// Deals with a payload in the absence of its buffer: calls the owner, and copies the bytes aside
    /// if there is none or it stays away. Returns whether to read on.
    fn set_payload_aside(
        &mut self,
        from: PeerId,
        me: Option<WaiterId>,
        id: ArrivalId,
        left: usize,
        shown: bool,
    ) -> io::Result<bool> {
        let arrival = &mut self.mailbox.arrivals[id];
        let owner = arrival.owner;
        let mut step = left.min(SPILL_STEP_BYTES);
        let mut ahead = (arrival.len - arrival.arrived).min(RESERVE_AHEAD_BYTES);
        let mut only_looking = false;
        match owner {
            Some(_) if owner == me => return Ok(false),
            Some(_) if left <= NOT_WORTH_WAITING_BYTES => ahead = left,
            // Whether a tail has come can be learnt only by reading some of it.
            Some(_) if !shown && arrival.owner_called.is_none() => (step, ahead, only_looking) = (1, 1, true),
            Some(owner) if !overdue(&mut arrival.owner_called) => {
                self.waiters.wake(owner);
                return Ok(false);
            }
            _ => {}
        }
        let Store::Spilled(spill) = &mut arrival.store else {
            return Err(malformed("bytes after a shared block"));
        };
        if spill.is_empty() { spill.try_reserve_exact(ahead) } else { spill.try_reserve(step) }?;
        let (link, before) = (&mut self.peers.get(from).link, spill.len());
        if shown {
            spill.extend_from_slice(link.peek()?.ok_or_else(|| malformed("a frame that vanished"))?.payload);
            link.release();
        } else {
            spill.resize(before + step, 0);
            let read = link.read_tail(&mut spill[before..]);
            spill.truncate(before + *read.as_ref().unwrap_or(&0));
            if read? == 0 {
                return Ok(false);
            }
        }
        let taken = spill.len() - before;
        if only_looking {
            overdue(&mut arrival.owner_called);
        }
        self.count_arrived(from, id, taken, left - taken);
        owner.into_iter().for_each(|owner| self.waiters.wake(owner));
        Ok(true)
    }

    /// Moves the `left` bytes that are next on the link, or some of them, into their owner's buffer.
    #[inline]
    pub(super) fn take_payload(
        &mut self,
        from: PeerId,
        id: ArrivalId,
        into: &mut [u8],
        shown: bool,
    ) -> io::Result<()> {
        let link = &mut self.peers.get(from).link;
        let taken = if shown {
            let payload = link.peek()?.ok_or_else(|| malformed("a frame that vanished"))?.payload;
            let taken = payload.len();
            let into = into.get_mut(..taken).ok_or_else(|| malformed("a frame that grew"))?;
            if self.mailbox.arrivals[id].len < BEYOND_CACHE_BYTES {
                copy(into, payload)
            } else {
                copy_past_cache(into, payload)
            }
            link.release();
            taken
        } else {
            link.read_tail(into)?
        };
        if shown || taken > 0 {
            self.mailbox.arrivals[id].delivered += taken;
            self.count_arrived(from, id, taken, into.len() - taken);
            self.activate(from);
        }
        Ok(())
    }

    #[inline]
    fn count_arrived(&mut self, from: PeerId, id: ArrivalId, bytes: usize, left_in_frame: usize) {
        let (peer, arrival) = (self.peers.get(from), &mut self.mailbox.arrivals[id]);
        self.moved += 1;
        peer.idle_ticks = 0;
        peer.reading = match left_in_frame {
            0 => Reading::Header,
            left => Reading::Payload { arrival: id, left, shown: false },
        };
        arrival.arrived += bytes;
        arrival.complete = arrival.arrived == arrival.len;
        if arrival.complete
            && let Some(transfer) = arrival.transfer
        {
            peer.incoming.remove(&transfer);
        }
        if arrival.complete && arrival.awaited {
            self.waiters.wake_all();
        }
        if arrival.complete && arrival.unwanted {
            self.drop_arrival(from, id);
        }
    }
}
