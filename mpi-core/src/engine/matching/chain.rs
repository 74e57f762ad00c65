//! Circular lists over the slots of a table.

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
    #[inline(always)]
    pub fn after(&self, head: Slot, slot: Slot) -> Option<Slot> {
        Some(self.0[slot as usize].next).filter(|&next| next != head)
    }

    /// Adds `slot` to a list that is sorted by `order`, and returns the head. It searches from both
    /// ends, since nearly every slot belongs at one.
    #[inline(always)]
    pub fn insert(&mut self, head: Option<Slot>, slot: Slot, order: impl Fn(Slot) -> u64) -> Slot {
        if self.0.len() <= slot as usize {
            self.0.resize(slot as usize + 64, Neighbours::default());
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
    #[inline(always)]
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
