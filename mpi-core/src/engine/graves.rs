//! Communicators that this rank has dropped or failed to make, while others may still use them.
//!
//! The latest are remembered, so that their late messages hold no credit and their collectives fail.

use super::frame::Lane;
use super::poison::precedes;
use super::standing::{REVOKED, explain};
use super::{PeerId, State};
use crate::comm::Purpose;
use crate::{Error, ErrorKind};
use hashbrown::HashMap;
use std::collections::VecDeque;

/// Both lists together stay under half a MiB.
const KEPT: usize = 1024;
const WITH_COLLECTIVES: [Purpose; 2] = [Purpose::Ordinary, Purpose::Recovery];

struct Grave {
    standing: u8,
    /// By purpose: the first collective that cannot succeed, and its error if it has failed already.
    ends: [(u32, Option<Error>); 2],
}

#[derive(Default)]
pub(super) struct Graves {
    by_context: HashMap<u64, Grave>,
    order: VecDeque<u64>,
    /// The contexts last heard to be poisoned or revoked. Some will never exist on this rank.
    rumours: VecDeque<u64>,
    /// Saves the look-up for a run of messages.
    last_living: Option<u64>,
}

impl Graves {
    fn find(&self, context: u64) -> Option<(&Grave, Purpose)> {
        let as_of = |purpose: Purpose| Some((self.by_context.get(&purpose.ordinary(context))?, purpose));
        Purpose::ALL.into_iter().find_map(as_of)
    }
}

fn push_and_evict(list: &mut VecDeque<u64>, context: u64) -> Option<u64> {
    let oldest = if list.len() == KEPT { list.pop_front() } else { None };
    list.push_back(context);
    oldest
}

impl State {
    /// `calls` counts the collectives that this rank has made on it, and the agreements.
    pub(super) fn bury(&mut self, context: u64, standing: u8, calls: [u32; 2]) {
        self.revocations.remove(&context);
        let ends = WITH_COLLECTIVES.map(|purpose| {
            let missed = calls[purpose as usize];
            let poison = self.poisons.remove(&purpose.context(context));
            let earlier = poison.filter(|&(first, _)| !precedes(missed, first));
            earlier.map_or((missed, None), |(first, error)| (first, Some(error)))
        });
        let graves = &mut self.graves;
        if let Some(oldest) = push_and_evict(&mut graves.order, context) {
            graves.by_context.remove(&oldest);
            self.forsaken.excused.remove(&oldest);
        }
        graves.by_context.insert(context, Grave { standing, ends });
        graves.last_living = None;
        for lane in Lane::ALL {
            for purpose in Purpose::ALL {
                self.discard_messages_in(lane, purpose.context(context));
            }
        }
    }

    /// Whether to keep news of a context's failure.
    pub(super) fn heeds_rumour(&mut self, context: u64) -> bool {
        if self.graves.find(context).is_some() {
            return false;
        }
        let is_here = |state: &Self, context| {
            WITH_COLLECTIVES.iter().any(|purpose| state.channels.contains_key(&purpose.ordinary(context)))
        };
        if !is_here(self, context)
            && let Some(oldest) = push_and_evict(&mut self.graves.rumours, context)
            && !is_here(self, oldest)
        {
            self.poisons.remove(&oldest);
            self.revocations.remove(&oldest);
        }
        true
    }

    /// Called for a message that no receive has taken.
    #[inline(always)]
    pub(super) fn discard_if_late(&mut self, lane: Lane, context: u64) {
        if self.graves.last_living != Some(context) {
            self.look_for_grave(lane, context);
        }
    }

    #[inline(never)]
    fn look_for_grave(&mut self, lane: Lane, context: u64) {
        if let Some((grave, purpose)) = self.graves.find(context) {
            if purpose == Purpose::Ordinary && grave.standing & REVOKED == 0 {
                self.note_forsaken(context);
            }
            self.discard_messages_in(lane, context);
        } else {
            self.graves.last_living = Some(context);
        }
    }

    /// Tells a rank that waits for this one in a collective, if it does so in vain.
    pub(super) fn answer_from_grave(&mut self, to: PeerId, context: u64, sequence: u32) {
        let Some((grave, purpose)) = self.graves.find(context) else { return };
        let end = grave.ends.get(purpose as usize).filter(|(first, _)| !precedes(sequence, *first));
        let Some((first, error)) = end.cloned() else { return };
        let (who, standing) = (self.who(self.me), grave.standing & purpose.heeds());
        let error = error.unwrap_or_else(|| match standing {
            0 => who.error(ErrorKind::Poisoned, format!("{who} has dropped the communicator")),
            _ => explain(standing),
        });
        self.send_poison(to, context, first, &error);
    }
}
