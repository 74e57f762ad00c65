//! A group as it is described to processes that have never met it.

use crate::comm::{Channel, Group};
use crate::engine::Engine;
use crate::transport::{Key, ProcessId, Sealed};
use crate::{Error, ErrorKind, Result};
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::sync::Arc;

#[derive(Serialize, Deserialize)]
pub(super) struct Roster {
    /// Each with its card.
    members: Vec<(ProcessId, Bytes)>,
    secrets: Sealed,
}

/// A group whose members' links are kept until this is dropped.
pub(super) struct Introduced {
    pub group: Group,
    engine: Arc<Engine>,
}

impl Roster {
    /// It can be opened by those who know the secret of the job `by`.
    pub fn new(engine: &Engine, members: Vec<(ProcessId, Bytes)>, by: u64) -> Result<Self> {
        let jobs = BTreeSet::from_iter(members.iter().map(|(id, _)| id.job()));
        Ok(Self { members, secrets: engine.credentials().seal(by, jobs.into_iter())? })
    }

    pub fn of(engine: &Engine, group: &Group, by: u64) -> Result<Self> {
        let me = engine.credentials().me;
        let id = |peer| group.contact(peer).map_or(me.with_rank(peer as usize), |contact| contact.id);
        Self::new(
            engine,
            group.peers().map(|peer| (id(peer), engine.card_of(group, peer).clone())).collect(),
            by,
        )
    }

    pub async fn introduce(self, on: &Channel) -> Result<Introduced> {
        let credentials = on.engine.credentials();
        let _keys = credentials.unseal(self.secrets);
        let members = self.members.into_iter().map(|(id, card)| (id, card, credentials.key(id.job())));
        Introduced::new(on, Vec::from_iter(members)).await
    }
}

impl Introduced {
    pub async fn new(on: &Channel, members: Vec<(ProcessId, Bytes, Option<Key>)>) -> Result<Self> {
        let known = on.until(|state| state.introduce(&members)).await?;
        let introduced = Self { group: Group::of(known.into_iter()), engine: on.engine.clone() };
        if members.is_empty() || introduced.group.size() < members.len() {
            return Err(Error::new(ErrorKind::Protocol, "the other group's description is damaged"));
        }
        Ok(introduced)
    }
}

impl Drop for Introduced {
    fn drop(&mut self) {
        self.engine.with(|state| self.group.contacts().iter().for_each(|it| state.untie(it.peer, false)));
    }
}
