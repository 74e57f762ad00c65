//! Waits that are no send or receive: for other ranks' engines, and for the background thread.

use super::failure::finalized;
use super::frame::Kind;
use super::{About, Deed, Engine, Operation, PeerId, State, Wait, WaiterId};
use crate::Result;
use crate::comm::Channel;
use futures::future::{Either, select};
use futures_channel::oneshot;
use std::panic::Location;
use std::pin::pin;

/// Waits until its closure gives a value. Whatever may change its answer has to wake all waiters.
struct Until<F, T>(F, Option<T>);

impl<T, F: FnMut(&mut State) -> Option<T>> Operation for Until<F, T> {
    #[inline(always)]
    fn about(&self, _: &Channel) -> About {
        About::just(Deed::Settle)
    }

    fn begin(&mut self, _: &Channel, _: &mut State, _: WaiterId) -> Result<Option<PeerId>> {
        Ok(None)
    }

    fn advance(&mut self, _: &Channel, state: &mut State, _: WaiterId) -> Option<Result<()>> {
        self.1 = Some((self.0)(state)?);
        Some(Ok(()))
    }

    fn leave(&mut self, _: &Channel, _: &mut State) {}
}

impl Channel {
    #[track_caller]
    pub fn until<T: Send>(
        &self,
        answer: impl FnMut(&mut State) -> Option<T> + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        self.until_at(Location::caller(), answer)
    }

    /// The same, for a wait that is shown at a line of the user's.
    pub fn until_at<T: Send>(
        &self,
        source: &'static Location<'static>,
        answer: impl FnMut(&mut State) -> Option<T> + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        Wait::new(self, Until(answer, None))
            .at(source)
            .then(|_, until| until.1.take().expect("it has succeeded"))
    }

    /// Asks each of `peers` to confirm that every frame sent so far has arrived. The future waits
    /// until their engines have, or have ended.
    pub fn confirm(
        &self,
        source: &'static Location<'static>,
        peers: impl Iterator<Item = PeerId>,
    ) -> impl Future<Output = Result<()>> + Send {
        let peers = Vec::from_iter(peers);
        let mut due =
            self.engine.with(|state| Vec::from_iter(peers.into_iter().filter_map(|id| state.ask(id))));
        self.until_at(source, move |state| {
            while due.pop_if(|&mut (id, count)| state.has_answered(id, count)).is_some() {}
            due.is_empty().then_some(())
        })
    }

    /// Waits until every message of this context that has met its receive is all here.
    pub fn gather_matched(&self) -> impl Future<Output = Result<()>> + Send {
        self.until(|state| {
            let mut complete = true;
            for from in self.membership.members.peers() {
                let incoming =
                    state.peers.find(from).into_iter().flat_map(|peer| peer.incoming.values().copied());
                for id in Vec::from_iter(incoming) {
                    let arrival = &mut state.mailbox.arrivals[id];
                    if arrival.context == self.context && arrival.owner.is_some() {
                        (arrival.awaited, complete) = (true, false);
                        state.pull(from, id);
                    }
                }
            }
            complete.then_some(())
        })
    }

    /// Waits for the answers to the `Release`s of this communicator's members.
    pub fn released(&self) -> impl Future<Output = Result<()>> + Send {
        let contacts = self.membership.members.contacts();
        self.until(|state| contacts.iter().all(|it| !state.foreigners.is_parting(it.peer)).then_some(()))
    }
}

impl State {
    fn ask(&mut self, id: PeerId) -> Option<(PeerId, u64)> {
        let peer = self.peers.find(id)?;
        peer.confirmations_asked += 1;
        let count = peer.confirmations_asked;
        self.send_control(id, Kind::Confirm.control(0), &[]);
        Some((id, count))
    }

    fn has_answered(&mut self, id: PeerId, count: u64) -> bool {
        let peer = self.peers.get(id);
        peer.ended().is_some() || peer.confirmations >= count
    }
}

impl Engine {
    /// Runs `work` on the background thread's runtime. Dropping the future drops it.
    pub async fn in_background<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (mut answer, answered) = oneshot::channel();
        let mut errand = Some(Box::pin(async move {
            if let Either::Right((result, _)) = select(answer.cancellation(), pin!(work)).await {
                let _ = answer.send(result);
            }
        }));
        self.with(|state| errand.take_if(|_| !state.closed).map(|errand| state.bell.order(errand)));
        drop(errand);
        answered.await.unwrap_or_else(|_| Err(finalized()))
    }
}
