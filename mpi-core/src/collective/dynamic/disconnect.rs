//! Parting for good.

use crate::collective::algorithms::barrier::barrier;
use crate::collective::selection::MOST_FOR_STAR;
use crate::collective::{Algorithm, Boxed, Call, Kind};
use crate::comm::{Bond, Channel};
use crate::engine::DISCONNECTED;
use crate::{Comm, Error, ErrorKind, InterComm, Result};
use std::sync::Arc;

impl Comm {
    /// Ends the communicator on every rank, clones included. It is a collective, and not for the world.
    ///
    /// No rank returns before all have entered this very disconnect. By then every receive that has a
    /// message, a request's too, has all of it; one that has none fails. Links to processes of other jobs
    /// are closed unless another communicator needs them, and then a failure on one side no longer
    /// touches the other.
    ///
    /// After an error, or if the future is dropped, the communicator is ended on this rank all the same.
    #[track_caller]
    pub fn disconnect(self) -> impl Future<Output = Result<()>> + Send + use<> {
        let is_world = self.channel.context == self.channel.engine.credentials().me.job();
        let parting = if is_world { None } else { Some(disconnect(self.channel.clone())) };
        async {
            parting
                .ok_or_else(|| Error::new(ErrorKind::InvalidArgument, "the world cannot be disconnected"))?
                .await
        }
    }
}

impl InterComm {
    /// Like [`Comm::disconnect`], for both groups.
    #[track_caller]
    pub fn disconnect(self) -> impl Future<Output = Result<()>> + Send + use<> {
        let is_it = |parent: &mut Self| Arc::ptr_eq(&parent.both, &self.both);
        let parent = self.channel.engine.parent().take_if(is_it);
        drop(parent);
        disconnect(self.both)
    }
}

/// The fields are dropped in order: the others are told of a failure while the links still stand.
struct Parting {
    call: Call,
    ending: Ending,
}

struct Ending(Arc<Channel>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.engine.with(|state| {
            state.mark(&self.0.membership, DISCONNECTED);
            state.weaken(&self.0.membership, Bond::Released);
        });
    }
}

#[track_caller]
fn disconnect(on: Arc<Channel>) -> Boxed<'static, ()> {
    let parting = Parting { call: Call::plain_on(&on, Kind::Disconnect), ending: Ending(on.clone()) };
    Box::pin(async move {
        let mut parting = parting;
        let fenced = fence(&parting.call).await;
        parting.call.finish(fenced)?;
        drop(parting.ending);
        on.released().await
    })
}

async fn fence(call: &Call) -> Result<()> {
    let (on, members) = (&call.on, &call.on.membership.members);
    // It happens once, so it should make few links.
    let algorithm = if members.size() <= MOST_FOR_STAR { Algorithm::Star } else { Algorithm::Logarithmic };
    // Before the fence, since whoever leaves that may fail at once.
    on.engine.with(|state| state.weaken(&on.membership, Bond::Parting));
    on.confirm(call.source, members.peers()).await?;
    barrier(call, algorithm).await?;
    on.gather_matched().await?;
    on.engine.with(|state| state.weaken(&on.membership, Bond::Loose));
    barrier(call, algorithm).await
}
