//! A communicator that is being made. The call may succeed on some ranks and fail on others, and the
//! first must not then wait for the second.

use super::Call;
use crate::comm::Membership;
use std::sync::Arc;

/// Dropping it before [`complete`](Self::complete) ends the new communicator wherever it exists.
pub(super) struct Birth {
    /// It has every rank that may get the new one.
    witnesses: Option<Arc<Membership>>,
    context: u64,
}

impl Birth {
    /// The id is a hash of the parent's, the call's number and the color, so no message has to carry it
    /// and none is used twice, but for a chance of 2^-62 for each pair.
    pub fn derived(call: &Call, color: i64) -> Self {
        let mix = |state: u64, word: u64| {
            let scrambled = (state ^ state >> 31 ^ word).wrapping_mul(0xbf58_476d_1ce4_e5b9);
            (scrambled ^ scrambled >> 29).wrapping_mul(0x94d0_49bb_1331_11eb)
        };
        let context = [1, call.sequence().into(), 2, color as u64, 3].into_iter().fold(call.on.context, mix);
        Self { witnesses: Some(call.on.membership.clone()), context }
    }

    /// Of one that this rank has already.
    pub fn of(new: &Arc<Membership>) -> Self {
        Self { witnesses: Some(new.clone()), context: new.context }
    }

    /// Returns its id.
    pub fn complete(mut self) -> u64 {
        self.witnesses = None;
        self.context
    }
}

impl Drop for Birth {
    fn drop(&mut self) {
        if let Some(witnesses) = &self.witnesses {
            witnesses.engine.with(|state| state.abandon(witnesses, self.context));
        }
    }
}
