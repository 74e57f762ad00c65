//! A hash index of slots by pattern.
//!
//! It is chained, not open-addressed like `hashbrown`, so that consecutive tags can take consecutive
//! buckets without crowding each other. That keeps a backlog of a million messages in step with the cache.

use super::Pattern;
use super::chain::{Chains, Slot};

const NONE: Slot = Slot::MAX;
const FEWEST_BUCKETS: usize = 256;

/// One list per pattern. Only slot numbers are stored, and `key` gives a slot's pattern.
#[derive(Default)]
pub(super) struct Index {
    /// Each the head of a list. Their number is a power of two.
    buckets: Vec<Slot>,
    /// For a list's head, the head of the bucket's next list.
    collisions: Vec<Slot>,
    patterns: usize,
    chains: Chains,
}

/// Where the head of a list is stored.
#[derive(Clone, Copy)]
enum Place {
    Bucket(usize),
    After(Slot),
}

impl Index {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.patterns == 0
    }

    /// The place and head of the list that `is_it` picks, or the bucket's end and `NONE`.
    #[inline(always)]
    fn locate(&self, pattern: &Pattern, is_it: impl Fn(Slot) -> bool) -> (Place, Slot) {
        let bucket = pattern.bucket(self.buckets.len());
        let (mut place, mut head) = (Place::Bucket(bucket), self.buckets[bucket]);
        while head != NONE && !is_it(head) {
            (place, head) = (Place::After(head), self.collisions[head as usize]);
        }
        (place, head)
    }

    #[inline(always)]
    fn store(&mut self, place: Place, head: Slot) {
        match place {
            Place::Bucket(bucket) => self.buckets[bucket] = head,
            Place::After(other) => self.collisions[other as usize] = head,
        }
    }

    #[inline(always)]
    fn link(&mut self, place: Place, head: Slot, next: Slot) {
        if self.collisions.len() <= head as usize {
            self.collisions.resize(head as usize + FEWEST_BUCKETS, NONE);
        }
        self.collisions[head as usize] = next;
        self.store(place, head);
    }

    #[inline(always)]
    pub fn first(&self, pattern: &Pattern, key: impl Fn(Slot) -> Pattern) -> Option<Slot> {
        if self.is_empty() {
            return None;
        }
        Some(self.locate(pattern, |head| key(head) == *pattern).1).filter(|&head| head != NONE)
    }

    #[inline(always)]
    pub fn insert(&mut self, slot: Slot, key: impl Fn(Slot) -> Pattern, order: impl Fn(Slot) -> u64) {
        if self.patterns == self.buckets.len() {
            self.grow(&key);
        }
        let pattern = key(slot);
        let (place, head) = self.locate(&pattern, |head| key(head) == pattern);
        if head == NONE {
            self.patterns += 1;
            self.chains.insert(None, slot, order);
            self.link(place, slot, NONE);
        } else if self.chains.insert(Some(head), slot, order) == slot {
            self.link(place, slot, self.collisions[head as usize]);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: Slot, key: impl Fn(Slot) -> Pattern) {
        let pattern = key(slot);
        let (place, head) = self.locate(&pattern, |head| head == slot || key(head) == pattern);
        let next = self.collisions[head as usize];
        match self.chains.remove(head, slot) {
            Some(first) => self.link(place, first, next),
            None => {
                self.patterns -= 1;
                self.store(place, next);
            }
        }
    }

    #[cold]
    fn grow(&mut self, key: &dyn Fn(Slot) -> Pattern) {
        let larger = vec![NONE; FEWEST_BUCKETS.max(4 * self.patterns)];
        for mut head in std::mem::replace(&mut self.buckets, larger) {
            while head != NONE {
                let bucket = key(head).bucket(self.buckets.len());
                let next = std::mem::replace(&mut self.buckets[bucket], head);
                head = std::mem::replace(&mut self.collisions[head as usize], next);
            }
        }
    }
}
