//! A communicator's life in the engine: registered, perhaps revoked or disconnected, and dropped.

use super::frame::Kind;
use super::{PeerId, State};
use crate::comm::{Bond, Membership, Purpose};
use crate::{Error, ErrorKind};
use hashbrown::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

/// By context: who has told this rank, and has taken on telling all others.
pub(super) type Revocations = HashMap<u64, PeerId>;

pub(crate) const REVOKED: u8 = 1;
pub(crate) const DISCONNECTED: u8 = 2;

#[cold]
pub(super) fn explain(standing: u8) -> Error {
    if standing & REVOKED != 0 {
        Error::new(ErrorKind::Revoked, "the communicator has been revoked")
    } else {
        Error::new(ErrorKind::Disconnected, "the communicator has been disconnected")
    }
}

impl State {
    pub(crate) fn register(&mut self, on: &Arc<Membership>) {
        self.channels.insert(on.context, Arc::downgrade(on));
        for contact in on.members.contacts() {
            self.tie(contact.peer);
            self.count_in_job(contact.id.job(), true);
        }
        if !self.revocations.is_empty() && self.revocations.contains_key(&on.context) {
            // Whoever told this rank may have died since.
            self.revocations.remove(&on.context);
            self.revoke(on);
        }
    }

    pub(crate) fn unregister(&mut self, on: &Membership) {
        self.channels.remove(&on.context);
        self.pass_on_poison(on);
        if on.standing() & REVOKED == 0 {
            self.note_forsaken(on.context);
        }
        self.bury(on.context, on.standing(), [on.history.count(), on.agreements.load(Relaxed)]);
        self.weaken(on, Bond::Released);
    }

    /// Takes the communicator's ties as far as `to`.
    pub(crate) fn weaken(&mut self, on: &Membership, to: Bond) {
        let from = on.weaken(to);
        for contact in on.members.contacts() {
            if from == Bond::Firm && to > from {
                self.count_in_job(contact.id.job(), false);
            }
            match to {
                Bond::Loose if from < to => self.loosen(contact.peer),
                Bond::Released if from < to => self.untie(contact.peer, from == Bond::Loose),
                _ => {}
            }
        }
    }

    /// Fails the communicator's waiting and later operations on this rank.
    pub(crate) fn mark(&mut self, on: &Membership, standing: u8) {
        on.mark(standing);
        self.waiters.wake_all();
    }

    pub(crate) fn revoke(&mut self, on: &Membership) {
        if self.closed || on.standing() & DISCONNECTED != 0 || self.revocations.contains_key(&on.context) {
            return;
        }
        self.revocations.insert(on.context, self.me);
        self.mark(on, REVOKED);
        self.tell_members(on, Kind::Revoke.about(on.context, 0), &[]);
    }

    /// Ends a communicator that this rank will never use, `agree` and `shrink` included, on the others.
    pub(crate) fn abandon(&mut self, witnesses: &Membership, context: u64) {
        if !self.closed {
            let who = self.who(self.me);
            let error = who.error(ErrorKind::Revoked, format!("{who} failed to make this communicator"));
            self.tell_members(witnesses, Kind::Revoke.about(context, 0), &[]);
            self.poison(witnesses, Purpose::Recovery.context(context), 0, &error);
        }
        if witnesses.context != context {
            self.bury(context, REVOKED, [0; 2]);
        }
    }

    /// Revokes a communicator that only `peer` knows of so far.
    pub(crate) fn revoke_at(&mut self, peer: PeerId, context: u64) {
        if !self.closed {
            self.meet(peer);
            self.send_control(peer, Kind::Revoke.about(context, 0), &[]);
        }
    }

    pub(super) fn hear_revoke(&mut self, from: PeerId, context: u64) {
        if !self.revocations.contains_key(&context) && self.heeds_rumour(context) {
            self.revocations.insert(context, from);
        }
        if let Some(on) = self.membership(context) {
            self.mark(&on, REVOKED);
        }
    }

    /// A rank that has died may not have told everybody.
    pub(super) fn take_over_revocations(&mut self, dead: PeerId) {
        let orphans = self.revocations.iter().filter(|&(_, &informant)| informant == dead);
        for context in Vec::from_iter(orphans.map(|(&context, _)| context)) {
            if let Some(on) = self.membership(context) {
                self.revocations.remove(&context);
                self.revoke(&on);
            }
        }
    }

    /// It stays alive until the lock is released, since dropping it takes the lock.
    pub(super) fn membership(&mut self, context: u64) -> Option<Arc<Membership>> {
        let on = self.channels.get(&context)?.upgrade()?;
        self.waiters.drop_later(Some(on.clone()));
        Some(on)
    }

    pub(super) fn tell_members(&mut self, on: &Membership, header: crate::transport::Header, payload: &[u8]) {
        let me = self.me;
        for peer in on.members.peers().filter(|&peer| peer != me) {
            self.meet(peer);
            self.send_control(peer, header, payload);
        }
    }
}
