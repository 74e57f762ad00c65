//! A brief wait for something that no link announces.

use super::failure::finalized;
use super::{About, Deed, Label, Operation, PeerId, Spin, State, WaiterId};
use crate::Result;
use crate::comm::Channel;
use crate::sync::{spin_loop, yield_now};
use std::time::{Duration, Instant};

/// After this long a message adds little to the wait.
const SPINNING: Duration = Duration::from_micros(20);
/// On a crowded host, for each rank: several times what its turn on a core takes.
const YIELDING: Duration = Duration::from_micros(15);
const SPINS_PER_LOOK: u32 = 64;

/// Succeeds once `is_there` holds, or the time is up, or other futures need the engine.
pub(crate) struct Lookout<F>(pub F);

impl<F: FnMut() -> bool> Operation for Lookout<F> {
    fn about(&self, _: &Channel) -> About {
        About::just(Deed::Receive)
    }

    #[inline]
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        state.moved += 1;
        let (may_wait, crowded) = (spin.on_one_link(state), on.engine.crowded);
        let (mut began, mut spins) = (None, 0u32);
        while may_wait && !(self.0)() && !spin.is_in_the_way() {
            spins += 1;
            if crowded || spins.is_multiple_of(SPINS_PER_LOOK) {
                let limit = if crowded { YIELDING * on.size() as u32 } else { SPINNING };
                // Most waits on a crowded host end with the first yield, and are spared the clock.
                if spins > 1 && began.get_or_insert_with(Instant::now).elapsed() > limit {
                    break;
                }
            }
            if crowded { yield_now() } else { spin_loop() }
        }
        true
    }

    fn at_once_again(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        self.at_once(on, state, spin)
    }

    fn begin(&mut self, _: &Channel, _: &mut State, _: WaiterId) -> Result<Option<PeerId>> {
        Ok(None)
    }

    fn advance(&mut self, _: &Channel, _: &mut State, _: WaiterId) -> Option<Result<()>> {
        Some(Ok(()))
    }

    fn leave(&mut self, _: &Channel, _: &mut State) {}
}

impl State {
    /// Fails as a message with this label would.
    #[inline]
    pub(crate) fn check_label(&self, on: &Channel, label: &Label) -> Result<()> {
        if self.closed { Err(finalized()) } else { self.check_use(on, label.lane, Some(label.tag)) }
    }
}
