//! Communicators between two groups.

use super::{Channel, Endpoint, Group};
use crate::engine::Engine;
use crate::{Error, ErrorKind, Result};
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;

/// A communicator between this rank's group and a remote one. Its clones are the same communicator.
///
/// It derefs to [`Endpoint`]. There `rank` and `size` are the local group's, while the ranks of sends,
/// receives and statuses are the remote group's.
#[derive(Clone)]
pub struct InterComm {
    remote: Endpoint,
    pub(crate) local: Arc<Channel>,
    /// The two groups in an order that they agree on.
    pub(crate) both: Arc<Channel>,
}

/// Where the root of an [`InterComm`]'s collective is. Data moves only between it and the other group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Root {
    /// This rank is the root.
    Me,
    /// Another rank of this group is. This one sends and gets nothing.
    Sibling,
    /// That rank of the remote group is.
    Remote(usize),
}

impl InterComm {
    pub(crate) fn new(
        engine: Arc<Engine>,
        context: u64,
        local: Group,
        remote: Group,
        is_first: bool,
    ) -> Self {
        let both = if is_first { local.union(&remote) } else { remote.union(&local) };
        let both = Channel::new(engine, context, both, None);
        let local = Channel::view(&both.membership, local, None);
        Self { remote: Endpoint { channel: local.facing(remote) }, local, both }
    }

    pub(crate) fn is_first(&self) -> bool {
        self.both.rank() == self.local.rank()
    }

    /// The ranks that the local and the remote group have in `both`.
    pub(crate) fn sides(&self) -> [Range<usize>; 2] {
        let (local, all) = (self.size(), self.both.size());
        if self.is_first() { [0..local, local..all] } else { [all - local..all, 0..all - local] }
    }

    /// The number of ranks in the remote group.
    pub fn remote_size(&self) -> usize {
        self.channel.size()
    }

    /// This rank's group.
    pub fn group(&self) -> Group {
        self.local.group.clone()
    }

    /// The other group.
    pub fn remote_group(&self) -> Group {
        self.channel.group.clone()
    }

    /// Kills a remote rank that was spawned, such as one that hangs. Operations that need it then fail.
    ///
    /// This rank's job goes on. The other ranks of the killed one's end too, unless they were spawned to
    /// [survive failures](crate::Command::survive_failures).
    pub fn kill(&self, rank: usize) -> Result<()> {
        let contact =
            self.channel.group.contact(self.channel.peer(rank)?).filter(|contact| contact.key.is_none());
        let refusal = || {
            Error::new(ErrorKind::InvalidArgument, format!("remote rank {rank} was not spawned by this job"))
        };
        let id = contact.ok_or_else(refusal)?.id;
        self.channel.engine.bootstrap.kill(id.job(), Some(id.rank()));
        Ok(())
    }
}

impl Deref for InterComm {
    type Target = Endpoint;

    #[inline(always)]
    fn deref(&self) -> &Endpoint {
        &self.remote
    }
}

impl fmt::Debug for InterComm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rank, size, remote_size) = (&self.rank(), &self.size(), &self.remote_size());
        f.debug_struct("InterComm")
            .field("rank", rank)
            .field("size", size)
            .field("remote_size", remote_size)
            .finish()
    }
}
