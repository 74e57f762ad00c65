//! Receives that wait for a message.

use super::chain::{Chains, Slot};
use super::index::Index;
use super::{Envelope, Pattern, SHAPES};
use crate::engine::slots::Slots;

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Fresh,
    Indexed,
    Withdrawn,
}

struct Entry<T> {
    pattern: Pattern,
    order: u64,
    place: Place,
    value: T,
}

/// An entry outlives its match, so that it can hold the outcome until its future is polled.
pub(crate) struct Posted<T> {
    entries: Slots<Entry<T>>,
    /// Those that no message has passed over. All are later than any in `index`.
    fresh: Option<Slot>,
    chains: Chains,
    index: Index,
    next_order: u64,
}

impl<T> Default for Posted<T> {
    fn default() -> Self {
        Self {
            entries: Slots::default(),
            fresh: None,
            chains: Chains::default(),
            index: Index::default(),
            next_order: 0,
        }
    }
}

impl<T> Posted<T> {
    /// Whether no receive waits for a message.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.fresh.is_none() && self.index.is_empty()
    }

    #[inline(always)]
    pub fn post(&mut self, pattern: Pattern, value: T) -> Slot {
        self.next_order += 1;
        let slot = self.entries.insert(Entry { pattern, order: self.next_order, place: Place::Fresh, value });
        self.fresh = Some(self.chains.insert(self.fresh, slot, |slot| self.entries[slot].order));
        slot
    }

    /// The earliest receive that `envelope` fits.
    #[inline(always)]
    pub fn find(&mut self, envelope: &Envelope) -> Option<Slot> {
        if self.index.is_empty() && self.fresh.is_none_or(|first| self.entries[first].pattern.fits(envelope))
        {
            return self.fresh;
        }
        self.search(*envelope)
    }

    #[inline(never)]
    fn search(&mut self, envelope: Envelope) -> Option<Slot> {
        let envelope = &envelope;
        if !self.index.is_empty() {
            let entry = |slot: Slot| &self.entries[slot];
            let heads = (0..SHAPES)
                .filter_map(|s| self.index.first(&envelope.seen_as(s), |slot| entry(slot).pattern));
            if let Some(earliest) = heads.min_by_key(|&slot| entry(slot).order) {
                return Some(earliest);
            }
        }
        while let Some(slot) = self.fresh {
            if self.entries[slot].pattern.fits(envelope) {
                return Some(slot);
            }
            self.fresh = self.chains.remove(slot, slot);
            self.entries[slot].place = Place::Indexed;
            let entry = |slot: Slot| &self.entries[slot];
            self.index.insert(slot, |slot| entry(slot).pattern, |slot| entry(slot).order);
        }
        None
    }

    /// Stops a receive from matching.
    #[inline(always)]
    pub fn withdraw(&mut self, slot: Slot) -> &mut T {
        match std::mem::replace(&mut self.entries[slot].place, Place::Withdrawn) {
            Place::Fresh => self.fresh = self.fresh.and_then(|head| self.chains.remove(head, slot)),
            Place::Indexed => self.index.remove(slot, |slot| self.entries[slot].pattern),
            Place::Withdrawn => {}
        }
        self.get(slot)
    }

    #[inline(always)]
    pub fn get(&mut self, slot: Slot) -> &mut T {
        &mut self.entries[slot].value
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: Slot) {
        self.withdraw(slot);
        self.entries.discard(slot);
    }
}
