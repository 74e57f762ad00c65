//! An intercommunicator between two groups whose leaders share a communicator.

use super::meeting::{Manner, Offer, meet};
use crate::collective::{Call, Kind, run};
use crate::comm::{Endpoint, Purpose};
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
    /// leaders had heard from each other, and otherwise goes on waiting.
    #[track_caller]
    pub fn create_intercomm(
        &self,
        local_leader: usize,
        bridge: &Endpoint,
        remote_leader: usize,
        tag: u32,
    ) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        let bridge = Endpoint { channel: bridge.channel.for_purpose(Purpose::Bridge) };
        run!(call = Call::rooted(self, Kind::CreateIntercomm, local_leader) => {
            let deal = async { Offer::of(call, call.on.engine.credentials().me.job())?.swap(&bridge, remote_leader, tag).await };
            let deal = if call.place().0 == local_leader { Some(deal.await) } else { None };
            meet(call, local_leader, deal, Manner::Plain).await
        })
        .map(Result::flatten)
    }
}
