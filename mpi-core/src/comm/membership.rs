//! What all views of one communicator have in common.

use super::Group;
use crate::collective::History;
use crate::engine::{Engine, REVOKED};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicUsize};

pub(crate) struct Membership {
    pub engine: Arc<Engine>,
    /// The id that keeps this communicator's messages apart from all others.
    pub context: u64,
    pub members: Group,
    pub history: History,
    /// The number of the next `agree` or `shrink`.
    pub agreements: AtomicU32,
    /// Each request that is running, or holds a message, has a clone.
    pub requests: Arc<()>,
    /// These three change only under the engine's lock. This is the count of ended peers when the
    /// user last acknowledged failures.
    pub acknowledged: AtomicUsize,
    standing: AtomicU8,
    bond: AtomicU8,
}

/// How a communicator holds on to its members from other jobs.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Bond {
    Firm,
    /// A failure on one side no longer ends the other.
    Parting,
    /// The links are about to be released.
    Loose,
    Released,
}

/// A communicator has a context for each.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Ordinary,
    /// `agree` and `shrink`, which go on when all else has failed.
    Recovery,
    /// The leaders' talk in `create_intercomm`, which no wildcard receive may take.
    Bridge,
}

impl Purpose {
    pub const ALL: [Self; 3] = [Self::Ordinary, Self::Recovery, Self::Bridge];

    pub fn context(self, ordinary: u64) -> u64 {
        ordinary.wrapping_add(self as u64)
    }

    /// The inverse of [`context`](Self::context).
    pub fn ordinary(self, context: u64) -> u64 {
        context.wrapping_sub(self as u64)
    }

    /// The bits of the standing that stop its operations.
    pub fn heeds(self) -> u8 {
        if self == Self::Recovery { !REVOKED } else { !0 }
    }
}

impl Membership {
    pub fn new(engine: Arc<Engine>, context: u64, members: Group) -> Arc<Self> {
        let (history, requests, agreements, acknowledged, standing, bond) = Default::default();
        let new = Arc::new(Self {
            engine,
            context,
            members,
            history,
            requests,
            agreements,
            acknowledged,
            standing,
            bond,
        });
        new.engine.with(|state| state.register(&new));
        new
    }

    /// 0, or bits that say why it cannot be used.
    #[inline(always)]
    pub fn standing(&self) -> u8 {
        self.standing.load(Relaxed)
    }

    pub fn mark(&self, standing: u8) {
        self.standing.fetch_or(standing, Relaxed);
    }

    /// Returns the bond as it was.
    pub fn weaken(&self, to: Bond) -> Bond {
        [Bond::Firm, Bond::Parting, Bond::Loose, Bond::Released]
            [usize::from(self.bond.fetch_max(to as u8, Relaxed))]
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.engine.with(|state| state.unregister(self));
    }
}
