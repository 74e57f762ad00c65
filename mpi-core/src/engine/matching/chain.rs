//! Circular lists over the slots of a table, and a hash index of such lists.

use super::Pattern;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

pub(super) type Slot = u32;

#[derive(Clone, Copy, Default)]
struct Neighbours {
    previous: Slot,
    next: Slot,
}

/// The links of any number of lists, each known by its head. A slot is in at most one.
#[derive(Default)]
pub(super) struct Chains(Vec<Neighbours>);

impl Chains {
    /// The slot after `slot` in the list that starts at `head`.
    #[inline]
    pub fn after(&self, head: Slot, slot: Slot) -> Option<Slot> {
        Some(self.0[slot as usize].next).filter(|&next| next != head)
    }

    /// Adds `slot` to a list that is sorted by `order`, and returns the head. It searches from both
    /// ends, since nearly every slot belongs at one.
    #[inline]
    pub fn insert(&mut self, head: Option<Slot>, slot: Slot, order: impl Fn(Slot) -> u64) -> Slot {
        if self.0.len() <= slot as usize {
            self.0.resize(slot as usize + 1, Neighbours::default());
        }
        let Some(head) = head else {
            self.0[slot as usize] = Neighbours { previous: slot, next: slot };
            return slot;
        };
        let place = order(slot);
        let (mut front, mut back) = (head, self.0[head as usize].previous);
        let (previous, next, head) = loop {
            if order(back) < place {
                break (back, self.0[back as usize].next, head);
            } else if order(front) > place {
                break (self.0[front as usize].previous, front, if front == head { slot } else { head });
            }
            (front, back) = (self.0[front as usize].next, self.0[back as usize].previous);
        };
        self.0[slot as usize] = Neighbours { previous, next };
        self.0[previous as usize].next = slot;
        self.0[next as usize].previous = slot;
        head
    }

    /// Takes `slot` out of its list, and returns the head.
    #[inline]
    pub fn remove(&mut self, head: Slot, slot: Slot) -> Option<Slot> {
        let Neighbours { previous, next } = self.0[slot as usize];
        if next == slot {
            return None;
        }
        self.0[previous as usize].next = next;
        self.0[next as usize].previous = previous;
        Some(if slot == head { next } else { head })
    }
}

/// One list per pattern. The table holds only heads, and `key` gives a slot's pattern.
#[derive(Default)]
pub(super) struct Index {
    heads: HashTable<Slot>,
    chains: Chains,
}

impl Index {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.heads.is_empty()
    }

    /// The number of distinct patterns.
    pub fn len(&self) -> usize {
        self.heads.len()
    }

    #[inline]
    pub fn first(&self, pattern: &Pattern, key: impl Fn(Slot) -> Pattern) -> Option<Slot> {
        if self.is_empty() {
            return None;
        }
        self.heads.find(pattern.hash(), |&head| key(head) == *pattern).copied()
    }

    /// Makes room for `more` patterns at once, which is cheaper than growing step by step.
    pub fn reserve(&mut self, more: usize, key: impl Fn(Slot) -> Pattern) {
        self.heads.reserve(more, |&head| key(head).hash());
    }

    #[inline]
    pub fn insert(&mut self, slot: Slot, key: impl Fn(Slot) -> Pattern, order: impl Fn(Slot) -> u64) {
        let pattern = key(slot);
        match self.heads.entry(pattern.hash(), |&head| key(head) == pattern, |&head| key(head).hash()) {
            Entry::Occupied(mut head) => *head.get_mut() = self.chains.insert(Some(*head.get()), slot, order),
            Entry::Vacant(place) => drop(place.insert(self.chains.insert(None, slot, order))),
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: Slot, key: impl Fn(Slot) -> Pattern) {
        let pattern = key(slot);
        let mut head = self
            .heads
            .find_entry(pattern.hash(), |&head| head == slot || key(head) == pattern)
            .expect("the slot is in the index");
        match self.chains.remove(*head.get(), slot) {
            Some(first) => *head.get_mut() = first,
            None => drop(head.remove()),
        }
    }
}
