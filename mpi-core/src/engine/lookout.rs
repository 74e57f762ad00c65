//! A brief wait for something that no link announces.

use super::failure::finalized;
use super::tasks::{driven, step_aside};
use super::{About, Deed, Label, Operation, PeerId, Spin, State, Wait, WaiterId};
use crate::Result;
use crate::comm::Channel;
use crate::sync::{spin_loop, yield_now};
use std::panic::Location;
use std::time::{Duration, Instant};

/// After this long a message adds little to the wait.
const SPINNING: Duration = Duration::from_micros(20);
/// On a crowded host, for each rank: several times what its turn on a core takes.
const YIELDING: Duration = Duration::from_micros(15);
const SPINS_PER_LOOK: u32 = 64;
/// On a crowded host a link takes longer to make than most waits last. Making it also holds up other ranks, who would
/// then give up and want links in turn.
const BEFORE_LINKING: Duration = Duration::from_millis(5);

type Line = &'static Location<'static>;

#[derive(Clone, Copy, PartialEq)]
enum Sighting {
    There,
    Absent,
    /// Other futures need the engine, so it has not waited.
    Unknown,
}

impl Channel {
    /// Waits until `is_there` holds, or it is time to ask the ranks for messages.
    #[inline(always)]
    pub async fn look_out(&self, source: Line, is_there: impl Fn() -> bool + Send + Sync) -> Result<()> {
        if self.look(source, &is_there).await? != Sighting::There
            && self.engine.crowded
            && !driven()
            && !is_there()
        {
            Box::pin(self.put_off_linking(source, &is_there)).await?;
        }
        Ok(())
    }

    #[inline(always)]
    fn look(
        &self,
        source: Line,
        is_there: impl Fn() -> bool + Send,
    ) -> impl Future<Output = Result<Sighting>> + Send {
        Wait::new(self, Lookout(is_there, Sighting::Unknown)).at(source).then(|_, lookout| lookout.1)
    }

    async fn put_off_linking(&self, source: Line, is_there: &(dyn Fn() -> bool + Sync)) -> Result<()> {
        let needs_links = |state: &mut State| {
            state.sweep(None);
            self.membership.members.peers().any(|peer| peer != state.me && state.peers.find(peer).is_none())
        };
        let began = Instant::now();
        while began.elapsed() < BEFORE_LINKING && self.engine.with(needs_links) {
            // The background thread may want the lock.
            yield_now();
            step_aside().await;
            if self.look(source, is_there).await? != Sighting::Absent {
                break;
            }
        }
        Ok(())
    }
}

/// Succeeds once its closure holds, or the time is up, or other futures need the engine.
struct Lookout<F>(F, Sighting);

impl<F: FnMut() -> bool> Operation for Lookout<F> {
    fn about(&self, _: &Channel) -> About {
        About::just(Deed::Receive)
    }

    #[inline]
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        state.moved += 1;
        let (may_wait, crowded) = (spin.on_one_link(state), on.engine.crowded);
        let (mut began, mut spins) = (None, 0u32);
        self.1 = if may_wait { Sighting::Absent } else { Sighting::Unknown };
        while may_wait && !spin.is_in_the_way() {
            if (self.0)() {
                self.1 = Sighting::There;
                break;
            }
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
