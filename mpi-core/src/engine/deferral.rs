//! Posting receives, and putting that off.
//!
//! In `join!(recv, send)` the receive has to step back for the send, and posting it first would
//! delay that send. So it only leaves a note, and is posted once another receive needs to know about
//! it, or once its own second poll finds no message.

use super::frame::Lane;
use super::mailbox::{Terms, Wish};
use super::matching::Pattern;
use super::{About, Deed, State, WaiterId};

/// Names a receive that has left a note.
pub(super) type Serial = u64;

#[derive(Default)]
pub(super) struct Deferrals {
    latest: Serial,
    /// That of the `latest`.
    note: Option<(Lane, Pattern, Terms)>,
    /// Its receive has not been posted, and has not come back.
    open: bool,
    /// Where receives were posted in their absence, by rising serial.
    posted: std::collections::VecDeque<(Serial, WaiterId, u32)>,
}

impl State {
    /// Gives a receive its place in the order. Its slot holds the outcome, now or later.
    #[inline(always)]
    pub(super) fn post(&mut self, lane: Lane, pattern: Pattern, terms: Terms, waiter: WaiterId) -> u32 {
        let queues = self.mailbox.lane(lane);
        let slot = queues.posted.post(pattern, Wish { waiter, terms, outcome: None });
        if !queues.unexpected.is_empty() {
            self.mailbox.match_queued(lane, &pattern, slot);
        }
        slot
    }

    #[inline(always)]
    pub(super) fn defer(&mut self, lane: Lane, pattern: Pattern, terms: Terms) -> Serial {
        self.deferrals.note = Some((lane, pattern, terms));
        self.deferrals.open = true;
        self.deferrals.latest += 1;
        self.deferrals.latest
    }

    /// Called before any receive or probe looks at the queues.
    #[inline(always)]
    pub(super) fn post_deferred(&mut self) {
        if self.deferrals.open {
            self.post_note();
        }
    }

    #[inline(never)]
    fn post_note(&mut self) {
        let Some((lane, pattern, terms)) = self.deferrals.note.take() else { return };
        self.deferrals.open = false;
        let waiter =
            self.waiters.add(pattern.context(), About::just(Deed::Receive), false, self.latest_polled);
        let slot = self.post(lane, pattern, terms, waiter);
        self.step_back(waiter);
        self.deferrals.posted.push_back((self.deferrals.latest, waiter, slot));
    }

    /// Lets a receive that has not been posted try once more without a note. Returns whether it succeeded.
    #[inline(always)]
    pub(super) fn retry_deferred(&mut self, serial: Serial, attempt: impl FnOnce(&mut Self) -> bool) -> bool {
        if !self.deferrals.open || self.deferrals.latest != serial {
            return false;
        }
        self.deferrals.open = false;
        self.deferrals.open = !attempt(self);
        !self.deferrals.open
    }

    /// The waiter and the slot of a receive that has left a note.
    pub(super) fn claim_deferred(&mut self, serial: Serial) -> (WaiterId, u32) {
        if self.deferrals.latest == serial {
            self.post_deferred();
        }
        let posted = &mut self.deferrals.posted;
        let found = posted
            .binary_search_by_key(&serial, |&(serial, ..)| serial)
            .ok()
            .and_then(|at| posted.remove(at));
        found.map(|(_, waiter, slot)| (waiter, slot)).expect("a note is posted or still there")
    }
}
