//! Where messages meet receives, and are checked against them.

use super::frame::Lane;
use super::matching::{Pattern, Posted, Unexpected};
use super::message::{Arrival, Body, Message};
use super::slots::Slots;
use super::waiters::{WaiterId, Waiters};
use crate::datatype::{Datatype, Named};
use hashbrown::HashMap;

/// What a receive can take.
#[derive(Clone, Copy, Debug)]
pub(super) struct Terms {
    pub datatype: Datatype,
    pub signature: u64,
    /// The length must be a multiple of this, and from `least` to `capacity`.
    pub unit: usize,
    pub least: usize,
    pub capacity: usize,
}

impl Terms {
    #[inline(always)]
    pub fn has_room_for(&self, len: usize) -> bool {
        (self.least..=self.capacity).contains(&len) && len.is_multiple_of(self.unit)
    }
}

/// A message that fits a receive's pattern but not its terms.
#[derive(Debug)]
pub(super) struct Refusal {
    pub message: Message,
    pub len: usize,
    pub signature: u64,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Reason {
    Signature,
    Type,
    Length,
}

/// A posted receive.
pub(super) struct Wish {
    pub waiter: WaiterId,
    pub terms: Terms,
    pub outcome: Option<Result<Message, Box<Refusal>>>,
}

#[derive(Default)]
pub(super) struct Queues {
    pub posted: Posted<Wish>,
    pub unexpected: Unexpected,
}

#[derive(Default)]
pub(super) struct Mailbox {
    lanes: [Queues; 2],
    pub arrivals: Slots<Arrival>,
    /// Those who want to hear of every message that nobody takes.
    pub probes: Vec<WaiterId>,
    pub type_names: HashMap<u32, Box<str>>,
    /// The last pair of differing types that was found to agree, as (sent, wanted).
    agreeing: (u32, u32),
    last_order: u64,
}

impl Mailbox {
    #[inline(always)]
    pub fn lane(&mut self, lane: Lane) -> &mut Queues {
        &mut self.lanes[lane as usize]
    }

    pub fn unexpected(&self, lane: Lane) -> &Unexpected {
        &self.lanes[lane as usize].unexpected
    }

    #[inline(always)]
    pub fn next_order(&mut self) -> u64 {
        self.last_order += 1;
        self.last_order
    }

    /// Returns the first of `count`.
    pub fn reserve_orders(&mut self, count: u64) -> u64 {
        self.last_order += count;
        self.last_order - count + 1
    }

    /// Gives a new or returned message to the earliest receive that takes it, and says whose that
    /// is. Otherwise it joins the queue.
    #[inline(always)]
    pub fn admit(&mut self, lane: Lane, message: Message, waiters: &mut Waiters) -> Option<WaiterId> {
        while let Some(slot) = self.lane(lane).posted.find(&message.envelope) {
            let (waiter, taken) = self.assign(lane, slot, &message);
            waiters.wake(waiter);
            if taken {
                return Some(waiter);
            }
        }
        self.lane(lane).unexpected.insert(message);
        self.probes.iter().for_each(|&probe| waiters.wake(probe));
        None
    }

    /// Gives a receive that has just been posted the earliest queued message that fits.
    #[inline(never)]
    pub fn match_queued(&mut self, lane: Lane, pattern: &Pattern, slot: u32) {
        let Some(queued) = self.lane(lane).unexpected.find(pattern) else { return };
        let message = *self.lane(lane).unexpected.get(queued);
        if self.assign(lane, slot, &message).1 {
            self.lane(lane).unexpected.remove(queued);
        }
    }

    /// Ends a posted receive's wait. Returns its waiter, and whether it takes the message.
    #[inline(always)]
    fn assign(&mut self, lane: Lane, slot: u32, message: &Message) -> (WaiterId, bool) {
        let &mut Wish { waiter, terms, .. } = self.lane(lane).posted.withdraw(slot);
        let verdict = self.check(message, &terms);
        let taken = verdict.is_ok();
        self.lane(lane).posted.get(slot).outcome = Some(verdict.map(|()| *message));
        if let Body::Arrival(id) = message.body()
            && taken
        {
            self.arrivals[id].owner = Some(waiter);
        }
        (waiter, taken)
    }

    /// A message's length and signature.
    #[inline(always)]
    pub fn measure(&self, message: &Message) -> (usize, u64) {
        match message.body() {
            Body::Inline(bytes) => (bytes.len(), 0),
            Body::Arrival(id) => (self.arrivals[id].len, self.arrivals[id].signature),
        }
    }

    #[inline(always)]
    pub fn check(&mut self, message: &Message, terms: &Terms) -> Result<(), Box<Refusal>> {
        let (len, signature) = self.measure(message);
        if signature == terms.signature
            && terms.has_room_for(len)
            && self.known_to_agree(message.datatype, terms.datatype.id)
        {
            return Ok(());
        }
        self.examine(*message, *terms)
    }

    #[inline(never)]
    fn examine(&mut self, message: Message, terms: Terms) -> Result<(), Box<Refusal>> {
        let (len, signature) = self.measure(&message);
        let reason = if signature != terms.signature {
            Reason::Signature
        } else if !self.types_agree(message.datatype, terms.datatype, len) {
            Reason::Type
        } else if !terms.has_room_for(len) {
            if len.is_multiple_of(terms.unit) || len > terms.capacity { Reason::Length } else { Reason::Type }
        } else {
            return Ok(());
        };
        Err(Box::new(Refusal { message, len, signature, reason }))
    }

    #[inline(always)]
    pub fn known_to_agree(&self, sent: u32, wanted: u32) -> bool {
        sent == wanted || (sent, wanted) == self.agreeing
    }

    fn types_agree(&mut self, sent: u32, wanted: Datatype, len: usize) -> bool {
        let agree = sent == wanted.id || self.type_named(sent).suits(wanted.named(), len);
        if agree && len > 0 {
            self.agreeing = (sent, wanted.id);
        }
        agree
    }

    pub fn type_named(&self, id: u32) -> Named<'_> {
        Named { id, name: self.type_names.get(&id).map_or(Named::UNKNOWN, |name| name) }
    }

    /// Describes a message for an error, in the sender's terms.
    pub fn describe(&self, sender: super::Who, tag: u32, datatype: u32, len: usize) -> String {
        format!("{sender} sent {} ({len} bytes, tag {tag})", self.type_named(datatype))
    }
}
