//! The operation that looks at a message without taking it.

use super::failure::Watch;
use super::frame::Lane;
use super::matching::Pattern;
use super::{About, Deed, Operation, PeerId, Spin, State, WaiterId, Wanted};
use crate::comm::Channel;
use crate::datatype::Datatype;
use crate::{Result, Source, Status, Tag};

pub(crate) struct Probe {
    wanted: Wanted,
    pub found: Option<Status>,
    waiting: Option<(WaiterId, Pattern, Watch)>,
}

impl Probe {
    pub fn new(from: Source, tag: Tag) -> Self {
        Self { wanted: Wanted::user(from, tag, Datatype::value::<()>()), found: None, waiting: None }
    }

    /// Looks once, after giving the links a turn.
    #[track_caller]
    pub fn look(self, on: &Channel) -> Result<Option<Status>> {
        let source = std::panic::Location::caller();
        on.engine.attend();
        on.engine.with(|state| {
            state.last_call = Some(source);
            if state.closed {
                return Err(super::failure::finalized());
            }
            state.check_use(on, Lane::User, None)?;
            let pattern = state.expect(on, &self.wanted)?;
            state.sweep(None);
            state.relieve_starving(false);
            state.hand_over_output();
            match (find(on, state, &pattern), pattern.peer()) {
                (None, Some(peer)) => {
                    state.check_source(on, Lane::User, Some(peer), &mut Watch::default()).map(|()| None)
                }
                (found, _) => Ok(found),
            }
        })
    }
}

fn find(on: &Channel, state: &mut State, pattern: &Pattern) -> Option<Status> {
    let unexpected = &mut state.mailbox.lane(Lane::User).unexpected;
    let message = unexpected.find(pattern).map(|slot| *unexpected.get(slot))?;
    let (source, bytes) = (on.rank_of(message.envelope.peer) as u32, state.mailbox.measure(&message).0);
    Some(Status { source, tag: message.envelope.tag, bytes })
}

impl Operation for Probe {
    #[inline(always)]
    fn about(&self, on: &Channel) -> About {
        About {
            peer: self.wanted.from.and_then(|rank| on.find_peer(rank)),
            tag: self.wanted.tag,
            ..About::just(Deed::Probe)
        }
    }

    /// The message stays on its link, where its receive finds it soonest. That would not do for a probe of
    /// anyone, after which a receive from anyone should get the same.
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        state.post_deferred();
        let Some(from) = self.wanted.from.and_then(|rank| on.find_peer(rank)) else { return false };
        if state.check_use(on, Lane::User, None).is_err() {
            return false;
        }
        self.found = find(on, state, &Pattern::new(on.context, Some(from), self.wanted.tag)).or_else(|| {
            let spin = spin.on_one_link(state).then_some(spin);
            let is_unclaimed = state.mailbox.lane(Lane::User).posted.is_empty();
            state.peers.find(from).filter(|_| is_unclaimed)?.glance(
                &mut state.patience,
                spin,
                |header, payload| {
                    let (source, tag) = (on.rank_of(from) as u32, header.envelope(from).tag);
                    self.wanted.fits(on, header).then_some(Status { source, tag, bytes: payload.len() })
                },
            )
        });
        self.found.is_some()
    }

    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>> {
        state.check_use(on, Lane::User, None)?;
        let pattern = state.expect(on, &self.wanted)?;
        state.mailbox.probes.push(me);
        self.waiting = Some((me, pattern, Watch::default()));
        Ok(pattern.peer())
    }

    fn advance(&mut self, on: &Channel, state: &mut State, _: WaiterId) -> Option<Result<()>> {
        let (_, pattern, watch) = self.waiting.as_mut()?;
        state.post_deferred();
        self.found = find(on, state, pattern);
        let mut possible = || {
            state
                .check_use(on, Lane::User, None)
                .and_then(|()| state.check_source(on, Lane::User, pattern.peer(), watch))
        };
        self.found.map(|_| Ok(())).or_else(|| possible().err().map(Err))
    }

    fn leave(&mut self, _: &Channel, state: &mut State) {
        if let Some((me, ..)) = self.waiting.take() {
            state.mailbox.probes.retain(|&probe| probe != me);
        }
    }
}
