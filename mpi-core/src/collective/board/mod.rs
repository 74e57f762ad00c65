//! A communicator's board: shared memory in which each rank posts its part of a small collective once,
//! for all to read. `algorithms::bulletin` uses it.
//!
//! The calls that may use it are numbered as they are made; these are its *rounds*. A rank's *mark* says
//! that it has finished all earlier rounds. It moves only while the rank has no round under way, so a rank
//! whose mark is too old for a round knows that nobody can post in that round.

#[cfg(all(test, mpi_loom))]
mod models;
mod slots;

pub(super) use slots::{LONGEST_POST, Post, Scratch, Slots};

use crate::raw::Words;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

/// Most communicators that make fewer calls would not earn back the three rounds of messages.
const SET_UP_ROUND: u64 = 8;

#[derive(Default)]
pub(crate) struct Board {
    memory: OnceLock<Words>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    begun: u64,
    under_way: u64,
    /// That of the call which had the latest round.
    sequence: u32,
    mark: u32,
    /// No rank's mark is lower.
    floor: u32,
}

/// One call's claim to a round, with what this rank knew of the marks when the call was made.
#[derive(Clone, Copy)]
pub(super) struct Round {
    number: u32,
    mark: u32,
    floor: u32,
    /// The call before it had no round.
    pub follows_messages: bool,
}

impl Round {
    pub fn sets_up(self) -> bool {
        u64::from(self.number) == SET_UP_ROUND
    }
}

impl Board {
    pub const MOST_RANKS: usize = u32::BITS as usize;

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// If it returns a round, [`leave`](Self::leave) has to follow. Rounds run out after 2^32, since
    /// an old post must never pass for a new one.
    pub(super) fn enter(&self, sequence: u32) -> Option<Round> {
        let mut ledger = self.ledger();
        let number = ledger.begun;
        ledger.begun += 1;
        let follows_messages = std::mem::replace(&mut ledger.sequence, sequence).wrapping_add(1) != sequence;
        (SET_UP_ROUND..u32::MAX.into()).contains(&number).then(|| {
            ledger.under_way += 1;
            Round { number: number as u32, mark: ledger.mark, floor: ledger.floor, follows_messages }
        })
    }

    pub(super) fn leave(&self, place: (usize, usize), floor: u32) {
        let mut ledger = self.ledger();
        ledger.under_way -= 1;
        ledger.floor = ledger.floor.max(floor);
        if ledger.under_way == 0 {
            self.move_mark(&mut ledger, place);
        }
    }

    /// Called within the round that sets up, which uses no slot and so holds no mark back.
    pub(super) fn install(&self, memory: Words, place: (usize, usize)) {
        let mut ledger = self.ledger();
        if self.memory.set(memory).is_ok() && ledger.under_way == 1 {
            self.move_mark(&mut ledger, place);
        }
    }

    fn move_mark(&self, ledger: &mut Ledger, place: (usize, usize)) {
        if let (Some(slots), Ok(mark)) = (self.slots(place), ledger.begun.try_into()) {
            ledger.mark = mark;
            slots.publish_mark(mark);
        }
    }

    pub(super) fn slots(&self, (rank, size): (usize, usize)) -> Option<Slots<'_>> {
        self.memory.get().map(|memory| Slots::new(memory.get(), rank, size))
    }
}
