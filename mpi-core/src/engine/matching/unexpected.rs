//! Messages that wait for a receive.

use super::chain::{Chains, Slot};
use super::index::Index;
use super::{Pattern, SHAPES, Shape};
use crate::engine::message::Message;

/// A queue that has held more than this gives its memory back when it empties.
const SLOTS_KEPT: usize = 1 << 17;

#[derive(Default)]
pub(crate) struct Unexpected {
    messages: Vec<Message>,
    /// The first free slot, plus one. A free slot's `order` holds the next, likewise.
    free: u64,
    /// All messages, in order of arrival.
    first: Option<Slot>,
    chains: Chains,
    /// A bit for each shape of pattern that has had to pass over a message since the queue was empty.
    searched: u8,
    /// For each of those shapes: the first message that is not in its index. No later one is.
    cursors: [Option<Slot>; SHAPES as usize],
    indexes: [Index; SHAPES as usize],
}

impl Unexpected {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// Adds a message at the place that its order of arrival gives it.
    #[inline(always)]
    pub fn insert(&mut self, message: Message) {
        let slot = match self.free.checked_sub(1) {
            Some(slot) => {
                self.free = std::mem::replace(&mut self.messages[slot as usize], message).order;
                slot as Slot
            }
            None => {
                self.messages.push(message);
                self.messages.len() as Slot - 1
            }
        };
        let order = |slot: Slot| self.messages[slot as usize].order;
        let first = self.chains.insert(self.first, slot, order);
        self.first = Some(first);
        let next = self.chains.after(first, slot);
        for shape in shapes_in(self.searched) {
            let cursor = &mut self.cursors[shape as usize];
            if *cursor == next {
                *cursor = Some(slot);
            } else if next.is_some() && cursor.is_none_or(|cursor| message.order < order(cursor)) {
                self.indexes[shape as usize].insert(slot, key(&self.messages, shape), order);
            }
        }
    }

    /// The earliest message that fits `pattern`.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<Slot> {
        let first = self.first?;
        if self.searched & 1 << pattern.shape == 0 {
            if pattern.fits(&self.get(first).envelope) {
                return Some(first);
            }
            self.searched |= 1 << pattern.shape;
            self.cursors[pattern.shape as usize] = Some(first);
        }
        let indexed = self.indexes[pattern.shape as usize].first(pattern, key(&self.messages, pattern.shape));
        indexed.or_else(|| self.walk(first, *pattern))
    }

    /// Looks through the messages that are not indexed, and indexes those that it passes over.
    #[inline(never)]
    fn walk(&mut self, first: Slot, pattern: Pattern) -> Option<Slot> {
        let (messages, index) = (&self.messages[..], &mut self.indexes[pattern.shape as usize]);
        let mut cursor = self.cursors[pattern.shape as usize];
        while let Some(slot) = cursor.filter(|&slot| !pattern.fits(&messages[slot as usize].envelope)) {
            index.insert(slot, key(messages, pattern.shape), |slot| messages[slot as usize].order);
            cursor = self.chains.after(first, slot);
        }
        self.cursors[pattern.shape as usize] = cursor;
        cursor
    }

    /// In order of arrival.
    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        std::iter::successors(self.first, |&slot| self.chains.after(self.first?, slot))
    }

    #[inline(always)]
    pub fn get(&self, slot: Slot) -> &Message {
        &self.messages[slot as usize]
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) -> Message {
        let message = self.messages[slot as usize];
        let first = self.first.expect("the slot is in the queue");
        let next = self.chains.after(first, slot);
        for shape in shapes_in(self.searched) {
            let cursor = &mut self.cursors[shape as usize];
            let index = &mut self.indexes[shape as usize];
            if *cursor == Some(slot) {
                *cursor = next;
            } else if !index.is_empty()
                && cursor.is_none_or(|at| message.order < self.messages[at as usize].order)
            {
                index.remove(slot, key(&self.messages, shape));
            }
        }
        self.first = self.chains.remove(first, slot);
        self.messages[slot as usize].order = std::mem::replace(&mut self.free, u64::from(slot) + 1);
        if self.is_empty() {
            self.start_afresh();
        }
        message
    }

    /// Lets the next messages take consecutive slots again.
    fn start_afresh(&mut self) {
        if self.messages.len() > SLOTS_KEPT {
            *self = Self::default();
        }
        self.messages.clear();
        (self.free, self.searched) = (0, 0);
    }
}

#[inline(always)]
fn shapes_in(mut bits: u8) -> impl Iterator<Item = Shape> {
    std::iter::from_fn(move || {
        let shape = (bits != 0).then(|| bits.trailing_zeros() as Shape % SHAPES);
        bits &= bits.wrapping_sub(1);
        shape
    })
}

#[inline(always)]
fn key(messages: &[Message], shape: Shape) -> impl Fn(Slot) -> Pattern {
    move |slot| messages[slot as usize].envelope.seen_as(shape)
}
