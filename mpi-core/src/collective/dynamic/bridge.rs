//! An intercommunicator between two groups whose leaders share a communicator.

use super::meeting::{Deal, Manner, Offer, context_of, meet};
use crate::collective::{Call, Kind, run_boxed};
use crate::comm::{Endpoint, Purpose};
use crate::engine::PeerId;
use crate::{Comm, InterComm, Result};
use futures::FutureExt;

impl Comm {
    /// Joins this communicator's group with another that makes the same call. They need never have met,
    /// and may not have a member in common.
    ///
    /// Only the leader, this communicator's rank `local_leader`, uses the other arguments: it finds the
    /// other leader at `remote_leader` in `bridge`, a [`Comm`] or an [`InterComm`]. The `tag` keeps
    /// simultaneous calls apart, and never meets a user's receive.
    ///
    /// Dropping the future poisons this communicator's collectives. The other group gets an error if the
    /// leaders had heard from each other, and otherwise goes on waiting for the next such call.
    #[track_caller]
    pub fn create_intercomm(
        &self,
        local_leader: usize,
        bridge: &Endpoint,
        remote_leader: usize,
        tag: u32,
    ) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        let bridge = Endpoint { channel: bridge.channel.for_purpose(Purpose::Bridge) };
        run_boxed!(call = Call::rooted(self, Kind::CreateIntercomm, local_leader) => {
            let mut promise = Promise { bridge: &bridge, made: None };
            let is_leader = call.place().0 == local_leader;
            let deal = if is_leader { Some(swap(call, &mut promise, remote_leader, tag).await) } else { None };
            let met = meet(call, local_leader, deal, Manner::Plain).await?;
            promise.made.take_if(|_| met.is_ok());
            Ok(met)
        })
        .map(Result::flatten)
    }
}

/// A context that the other leader may count on. It is revoked there if this is dropped.
struct Promise<'a> {
    bridge: &'a Endpoint,
    made: Option<(PeerId, u64)>,
}

impl Drop for Promise<'_> {
    fn drop(&mut self) {
        if let Some((peer, context)) = self.made {
            self.bridge.channel.engine.with(|state| state.revoke_at(peer, context));
        }
    }
}

/// An offer may be left from a call that was dropped, so one counts only if it echoes this call's lot.
async fn swap(call: &Call, promise: &mut Promise<'_>, with: usize, tag: u32) -> Result<Deal> {
    let offer = Offer::of(call, call.on.engine.credentials().me.job())?;
    let (bridge, our_lot) = (promise.bridge, offer.lot);
    let (peer, mut word) = (bridge.channel.peer(with)?, (offer, None::<u64>));
    // A send that has begun arrives, and what would fail it fails the receive too.
    drop(bridge.isend(with, tag, &word));
    loop {
        let ((theirs, echo), _) = bridge.recv::<(Offer, Option<u64>)>(with, tag).await?;
        if word.1.replace(theirs.lot) != Some(theirs.lot) {
            promise.made = Some((peer, context_of(our_lot, theirs.lot)));
            drop(bridge.isend(with, tag, &word));
        }
        if echo == Some(our_lot) {
            return Ok((theirs, our_lot));
        }
    }
}
