//! Leaving the job: with goodbyes, or abruptly.

use super::failure::finalized;
use super::frame::Kind;
use super::outbound::Step;
use super::{About, Deed, Operation, PeerId, State, WaiterId};
use crate::Result;
use crate::comm::Channel;

/// Sends everything that the engine owns, says goodbye on every link, and waits until each peer's
/// engine has closed it.
pub(super) struct Finalize;

impl Operation for Finalize {
    #[inline(always)]
    fn about(&self, _: &Channel) -> About {
        About::just(Deed::Finalize)
    }

    fn outlives_finalize(&self, _: &State) -> bool {
        true
    }

    fn begin(&mut self, _: &Channel, state: &mut State, _: WaiterId) -> Result<Option<PeerId>> {
        for context in Vec::from_iter(state.poisons.keys().copied()) {
            state.membership(context).inspect(|on| state.pass_on_poison(on));
        }
        state.closed = true;
        state.wake_mourners();
        state.waiters.wake_all();
        for &id in &state.met {
            let peer = state.peers.get(id);
            // Borrowed bytes are out of reach, and their futures now fail.
            peer.streaming.retain(|&id| state.transfers[id].owned.is_some());
            peer.sender_called = None;
        }
        // Waiting for a `Pull` would be waiting for the peer's application.
        for id in
            state.transfers.ids_where(|transfer| transfer.step == Step::Offered && transfer.owned.is_some())
        {
            if state.peers.get(state.transfers[id].peer).ended().is_none() {
                state.stream(id);
            }
        }
        Ok(None)
    }

    fn advance(&mut self, _: &Channel, state: &mut State, _: WaiterId) -> Option<Result<()>> {
        for at in 0..state.met.len() {
            let id = state.met[at];
            let peer = state.peers.get(id);
            if peer.is_linked() && !peer.said_goodbye && peer.streaming.is_empty() {
                state.send_control(id, Kind::Goodbye.control(0), &[]);
                state.peers.get(id).said_goodbye = true;
                state.activate(id);
            }
        }
        state.gone = state.met.iter().all(|&id| state.peers.get(id).ended().is_some());
        state.gone.then(|| state.audit_all())
    }

    fn leave(&mut self, _: &Channel, _: &mut State) {}
}

impl State {
    /// Closes every link without waiting. What a link takes at once is still delivered.
    pub(super) fn shut_down(&mut self) {
        (self.closed, self.gone) = (true, true);
        self.wake_mourners();
        for id in self.met.clone() {
            let mut before = None;
            while before.replace(self.moved) != Some(self.moved) {
                self.write_link(id, None);
            }
            self.end_peer(id, finalized());
        }
        self.waiters.wake_all();
    }
}
