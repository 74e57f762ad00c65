//! A collective that fails on one rank fails on all, as do the communicator's later ones.

use super::frame::Kind;
use super::{PeerId, State};
use crate::comm::Membership;
use crate::transport::WHOLE_PAYLOAD;
use crate::{Error, Result};
use hashbrown::HashMap;

/// By context: the first collective that fails, and why.
pub(super) type Poisons = HashMap<u64, (u32, Error)>;

impl State {
    #[inline(always)]
    pub(super) fn check_poison(&self, context: u64, sequence: u32) -> Result<()> {
        if self.poisons.is_empty() {
            return Ok(());
        }
        match self.poisons.get(&context) {
            Some((first, error)) if !precedes(sequence, *first) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// Fails the collectives of one of a communicator's contexts from `sequence` on, on every rank.
    #[cold]
    pub(crate) fn poison(&mut self, on: &Membership, context: u64, sequence: u32, error: &Error) {
        if self.closed || self.check_poison(context, sequence).is_err() {
            return self.purge(context);
        }
        self.note_poison(context, sequence, error.clone());
        self.tell_members(on, Kind::Poison.about(context, sequence), &reason(error));
    }

    /// Tells a rank that still waits, since the first to fail may have died before it had told all.
    pub(super) fn repeat_poison(&mut self, to: PeerId, context: u64) {
        if let Some((first, error)) = self.poisons.get(&context).cloned() {
            self.send_poison(to, context, first, &error);
        }
    }

    /// Called before this rank leaves a communicator. Otherwise a rank that waits for it could see it finish
    /// before the news has come from the first to fail, and would blame it.
    pub(super) fn pass_on_poison(&mut self, on: &Membership) {
        if self.poisons.contains_key(&on.context) {
            for peer in on.members.peers() {
                if peer != self.me && self.peers.find(peer).is_some_and(|peer| peer.is_linked()) {
                    self.repeat_poison(peer, on.context);
                }
            }
        }
    }

    pub(super) fn send_poison(&mut self, to: PeerId, context: u64, sequence: u32, error: &Error) {
        self.send_control(to, Kind::Poison.about(context, sequence), &reason(error));
    }

    /// Returns `None` if the reason cannot be read.
    pub(super) fn hear_poison(
        &mut self,
        from: PeerId,
        context: u64,
        sequence: u32,
        reason: &[u8],
    ) -> Option<()> {
        let (mut error, who): (Error, _) = (rmp_serde::from_slice(reason).ok()?, self.who(from));
        if who.job.is_some() {
            error = Error::build(error.kind(), error.rank(), format!("{who} reports: {error}"));
        }
        // An echo of this rank's own failure must not make it a victim.
        if self.note_poison(context, sequence, error) {
            self.report_loss(from);
        }
        Some(())
    }

    /// Returns whether it is news.
    fn note_poison(&mut self, context: u64, sequence: u32, error: Error) -> bool {
        let is_news = self.check_poison(context, sequence).is_ok() && self.heeds_rumour(context);
        if is_news {
            self.poisons.insert(context, (sequence, error));
            self.waiters.wake_all();
            self.purge(context);
        }
        is_news
    }
}

fn reason(error: &Error) -> Vec<u8> {
    let text = error.to_string();
    let short =
        Error::build(error.kind(), error.rank(), &text[..text.floor_char_boundary(WHOLE_PAYLOAD - 64)]);
    rmp_serde::to_vec(&short).expect("plain data encodes")
}

/// Sequence numbers wrap.
pub(super) fn precedes(sequence: u32, other: u32) -> bool {
    (sequence.wrapping_sub(other) as i32) < 0
}
