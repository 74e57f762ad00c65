//! Communicators: who can talk to whom, and the calls that users make.

mod channel;
mod endpoint;
pub mod futures;

pub(crate) use channel::Channel;
pub use endpoint::Endpoint;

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
        Self(Endpoint { channel: Arc::new(Channel::world(engine)) })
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
