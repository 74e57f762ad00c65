//! Going on after a rank has died, in the manner of ULFM.

use super::agreement::agree;
use crate::collective::{Birth, Call, Kind, run, run_boxed};
use crate::comm::{Channel, Endpoint};
use crate::{Comm, ErrorKind, InterComm, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::ops::{BitAnd, Range};
use std::sync::atomic::Ordering::Relaxed;

/// What [`Comm::agree`] gives. It is the same on every rank that gets one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Agreement<T> {
    /// The bitwise and of the flags of the ranks that took part.
    pub flag: T,
    /// The ranks that have died or finished without taking part, or that any rank knew to be dead.
    pub failed: Vec<usize>,
}

/// # After a death
///
/// These matter in jobs that survive failures. There an operation that needs a dead rank fails with
/// [`PeerFailed`](ErrorKind::PeerFailed), and a collective may fail on some ranks and succeed on others.
impl Endpoint {
    /// Fails the communicator's waiting and later operations with [`Revoked`](ErrorKind::Revoked), on every
    /// living rank, even if this one dies. It is no collective. Messages under way may be lost. Only
    /// `agree` and `shrink` still work.
    pub fn revoke(&self) {
        self.channel.engine.with(|state| state.revoke(&self.channel.membership));
    }

    /// Whether this rank has heard that the communicator is revoked.
    pub fn is_revoked(&self) -> bool {
        self.channel.standing() & crate::engine::REVOKED != 0
    }

    /// The ranks that this one knows to be dead. On an [`InterComm`], those of the remote group.
    pub fn failed_ranks(&self) -> Vec<usize> {
        self.channel.engine.with(|state| state.failed_ranks(&self.channel))
    }

    /// Returns [`failed_ranks`](Self::failed_ranks), and lets receives from [`Any`](crate::Any) go on without
    /// them. Such a receive fails while there is a death that has not been acknowledged and no message.
    pub fn acknowledge_failures(&self) -> Vec<usize> {
        self.channel.engine.with(|state| {
            self.channel.membership.acknowledged.store(state.peers_ended, Relaxed);
            state.failed_ranks(&self.channel)
        })
    }
}

/// The and of the flags on each of `sides`, and the ranks that are out.
async fn vote<T>(call: &Call, flag: T, sides: &[Range<usize>]) -> Result<(Vec<Option<T>>, Vec<usize>)>
where
    T: BitAnd<Output = T> + Serialize + DeserializeOwned + Send + Sync,
{
    let mine = (flag, call.on.engine.with(|state| state.failed_ranks(&call.on)));
    let decide = |all: Vec<Option<(T, Vec<usize>)>>| {
        let absent = all.iter().enumerate().filter(|(_, vote)| vote.is_none()).map(|(rank, _)| rank);
        let known = all.iter().flatten().flat_map(|(_, failed)| failed).copied();
        let (failed, mut flags) =
            (std::collections::BTreeSet::from_iter(absent.chain(known)), all.into_iter());
        let and = |side: &Range<usize>| {
            flags.by_ref().take(side.len()).flatten().map(|(flag, _)| flag).reduce(T::bitand)
        };
        (Vec::from_iter(sides.iter().map(and)), Vec::from_iter(failed))
    };
    agree(call, &mine, decide, false).await
}

/// The ranks that go on.
async fn survivors(call: &Call) -> Result<impl Fn(&usize) -> bool + use<>> {
    let (_, failed) = vote(call, true, &[]).await?;
    if failed.contains(&call.place().0) {
        return Err(call.error(ErrorKind::PeerFailed, "has left it out, since another rank had lost it"));
    }
    Ok(move |rank: &usize| failed.binary_search(rank).is_err())
}

impl Comm {
    /// Gives every living rank the same bitwise and of their flags, such as `bool`s, and the same list of
    /// the dead. Deaths during the call and a revocation do not make it fail.
    ///
    /// `agree` and `shrink` have an order of their own, apart from the other collectives. Dropping the
    /// future of one makes it and later ones fail on every rank.
    #[track_caller]
    pub fn agree<T>(&self, flag: T) -> impl Future<Output = Result<Agreement<T>>> + Send + use<T>
    where
        T: BitAnd<Output = T> + Serialize + DeserializeOwned + Send + Sync,
    {
        run!(call = Call::for_recovery::<T>(&self.channel, Kind::Agree) => {
            let (mut flags, failed) = vote(call, flag, std::slice::from_ref(&(0..call.place().1))).await?;
            Ok(Agreement { flag: flags.remove(0).expect("the leader has taken part"), failed })
        })
    }

    /// A new communicator of the living ranks, in their order. It works as [`agree`](Self::agree) does. A
    /// rank that dies during the call may still be in it, so recovery is a loop.
    #[track_caller]
    pub fn shrink(&self) -> impl Future<Output = Result<Comm>> + Send + use<> {
        run_boxed!(call = Call::for_recovery::<()>(&self.channel, Kind::Shrink) => {
            let birth = Birth::derived(call, 0);
            let lives = survivors(call).await?;
            let group = call.on.group.pick((0..call.place().1).filter(lives));
            Ok(Comm::on(Channel::new(call.on.engine.clone(), birth.complete(), group, call.on.forced)))
        })
    }
}

impl InterComm {
    /// Like [`Comm::agree`], for both groups. Each gets the other's flag and dead. If none of the other
    /// group is left, it fails.
    #[track_caller]
    pub fn agree<T>(&self, flag: T) -> impl Future<Output = Result<Agreement<T>>> + Send + use<T>
    where
        T: BitAnd<Output = T> + Serialize + DeserializeOwned + Send + Sync,
    {
        let (is_first, [local, remote]) = (self.is_first(), self.sides());
        let sides = if is_first { [local, remote.clone()] } else { [remote.clone(), local] };
        let agreed = run!(call = Call::for_recovery::<T>(&self.both, Kind::Agree) => {
            let (mut flags, failed) = vote(call, flag, &sides).await?;
            let failed = failed.into_iter().filter(|rank| remote.contains(rank)).map(|rank| rank - remote.start).collect();
            Ok(flags.remove(is_first.into()).map(|flag| Agreement { flag, failed }).ok_or_else(|| none_left(call)))
        });
        async { agreed.await? }
    }

    /// Like [`Comm::shrink`], for both groups. If none of the other group is left, it fails.
    #[track_caller]
    pub fn shrink(&self) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        let (is_first, sides) = (self.is_first(), self.sides());
        let shrunk = run_boxed!(call = Call::for_recovery::<()>(&self.both, Kind::Shrink) => {
            let birth = Birth::derived(call, 0);
            let lives = survivors(call).await?;
            let [local, remote] = sides.map(|side| call.on.group.pick(side.filter(&lives)));
            let make = || InterComm::new(call.on.engine.clone(), birth.complete(), local, remote.clone(), is_first);
            Ok((remote.size() > 0).then(make).ok_or_else(|| none_left(call)))
        });
        async { shrunk.await? }
    }
}

fn none_left(call: &Call) -> crate::Error {
    call.error(ErrorKind::PeerFailed, "finds no rank of the remote group left")
}
