//! New communicators from an intercommunicator.

use crate::collective::splitting::wish;
use crate::collective::{Birth, Call, Counts, Kind, dispatch, run, run_boxed};
use crate::comm::Channel;
use crate::{Comm, InterComm, Result};

/// # New communicators
///
/// These are collectives of both groups. Two jobs stay connected until every communicator between them
/// has been disconnected or dropped. Dropping an unfinished future poisons this communicator's collectives,
/// and revokes the new one on the ranks that got it.
impl InterComm {
    /// One communicator of both groups, each in its order. All ranks of a group pass the same `high`, and
    /// the group that passes `false` comes first. If both pass the same, all agree on one of the two orders.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn merge(&self, high: bool) -> impl Future<Output = Result<Comm>> + Send + use<> {
        let sides = self.sides();
        run_boxed!(call = Call::plain_on(&self.both, Kind::Merge) => {
            let (birth, mut highs) = (Birth::derived(call, 0), vec![0; call.place().1]);
            dispatch::all_gather(call, Some(&[u8::from(high)]), &mut highs, Counts::Each(1)).await?;
            let is_united = sides.into_iter().all(|side| highs[side].windows(2).all(|two| two[0] == two[1]));
            call.require(is_united, || "has ranks of one group that differ in `high`".into())?;
            let mut ranks = Vec::from_iter(0..highs.len());
            ranks.sort_by_key(|&rank| highs[rank]);
            let group = call.on.group.pick(ranks.into_iter());
            Ok(Comm::on(Channel::new(call.on.engine.clone(), birth.complete(), group, None)))
        })
    }

    /// Another intercommunicator of the same groups.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn duplicate(&self) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        let (local, remote, is_first) = (self.group(), self.remote_group(), self.is_first());
        run_boxed!(call = Call::plain_on(&self.both, Kind::Duplicate) => {
            let birth = Birth::derived(call, 0);
            dispatch::barrier(call).await?;
            Ok(InterComm::new(call.on.engine.clone(), birth.complete(), local, remote, is_first))
        })
    }

    /// Pairs the ranks of each `color` with those of the remote group that gave the same, ordered as by
    /// [`Comm::split`]. A rank whose color is `None`, or is not used on the other side, gets `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn split<C: TryInto<i64>, K: TryInto<i64>>(
        &self,
        color: Option<C>,
        key: K,
    ) -> impl Future<Output = Result<Option<InterComm>>> + Send + use<C, K> {
        let (wish, sides, is_first) = (wish(color, key), self.sides(), self.is_first());
        run!(call = Call::plain_on(&self.both, Kind::Split) => {
            let Some((context, ranks)) = wish.grant(call).await? else { return Ok(None) };
            let [local, remote] = sides.map(|side| call.on.group.pick(ranks.iter().copied().filter(|rank| side.contains(rank))));
            Ok((remote.size() > 0).then(|| InterComm::new(call.on.engine.clone(), context, local, remote, is_first)))
        })
    }
}
