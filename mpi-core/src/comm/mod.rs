//! Communicators: who can talk to whom, and the calls that users make.

mod cartesian;
mod channel;
mod endpoint;
pub mod futures;
mod group;
mod inter;
mod layout;
mod membership;
mod strided;

pub use cartesian::CartComm;
pub(crate) use channel::Channel;
pub use endpoint::Endpoint;
pub use group::Group;
pub use inter::{InterComm, Root};
pub(crate) use layout::{Hosts, Layout};
pub(crate) use membership::{Bond, Membership, Purpose};
pub use strided::Strided;

use crate::engine::Engine;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

/// A group of ranks that exchange messages. Its clones are the same communicator.
///
/// Point-to-point calls are those of [`Endpoint`], which it derefs to.
#[derive(Clone)]
pub struct Comm(Endpoint);

impl Comm {
    pub(crate) fn world(engine: Arc<Engine>) -> Self {
        let seat = engine.bootstrap.seat();
        let (context, group) = (seat.credentials.me.job(), Group::world(seat.size));
        Self::on(Channel::new(engine, context, group, None))
    }

    /// A new communicator of this rank alone, such as to spawn without the others. It is no collective.
    pub fn alone(&self) -> crate::Result<Self> {
        let (context, group) = (
            getrandom::u64().map_err(std::io::Error::from)?,
            self.channel.group.pick([self.rank()].into_iter()),
        );
        Ok(Self::on(Channel::new(self.channel.engine.clone(), context, group, None)))
    }

    pub(crate) fn on(channel: Arc<Channel>) -> Self {
        Self(Endpoint { channel })
    }
}

impl Deref for Comm {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        &self.0
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Comm").field("rank", &self.rank()).field("size", &self.size()).finish()
    }
}
