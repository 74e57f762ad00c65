//! Collectives that make communicators.

use super::dispatch::{all_gather, barrier};
use super::{Algorithm, Call, Counts, Kind, run};
use crate::comm::{Channel, Group};
use crate::{Comm, ErrorKind, Result};
use futures::TryFutureExt;

/// # New communicators
///
/// These are collectives. A new communicator's messages never meet those of any other, and it is
/// freed when its last clone is dropped.
impl Comm {
    /// The members, in rank order.
    pub fn group(&self) -> Group {
        self.channel.group.clone()
    }

    /// Another communicator of the same ranks.
    pub fn duplicate(&self) -> impl Future<Output = Result<Comm>> + Send + use<> {
        self.duplicate_with(self.channel.forced)
    }

    /// Like [`duplicate`](Self::duplicate), with one family of algorithms for every collective that has
    /// it, or with `None` the usual choice. It is for tests and measurements; all ranks must pass the same.
    pub fn duplicate_with(
        &self,
        algorithm: Option<Algorithm>,
    ) -> impl Future<Output = Result<Comm>> + Send + use<> {
        run!(call = Call::plain(self, Kind::Duplicate) => {
            barrier(call).await.map(|()| derive(call, 0, call.on.group.clone(), algorithm))
        })
    }

    /// Puts the ranks of each `color` in a communicator of their own, ordered by `key` and then by their
    /// rank here. Both may be of any integer type, and must fit an `i64`.
    pub fn split<C: TryInto<i64>, K: TryInto<i64>>(
        &self,
        color: C,
        key: K,
    ) -> impl Future<Output = Result<Comm>> + Send + use<C, K> {
        self.split_or_leave(Some(color), key).map_ok(|comm| comm.expect("this rank gave a color"))
    }

    /// Like [`split`](Self::split), but a rank whose color is `None` joins no communicator.
    pub fn split_or_leave<C: TryInto<i64>, K: TryInto<i64>>(
        &self,
        color: Option<C>,
        key: K,
    ) -> impl Future<Output = Result<Option<Comm>>> + Send + use<C, K> {
        let (joins, color) = (color.is_some(), color.map_or(Some(0), |color| color.try_into().ok()));
        let wish = color.zip(key.try_into().ok()).map(|(color, key)| [joins.into(), color, key]);
        run!(call = Call::plain(self, Kind::Split) => {
            let mine: [i64; 3] = wish.ok_or_else(|| call.error(ErrorKind::InvalidArgument, "has a color or a key beyond `i64`"))?;
            let mut all = vec![[0; 3]; call.place().1];
            all_gather(call, Some(&[mine]), &mut all, Counts::Each(1)).await?;
            let mut members: Vec<_> = all.iter().zip(call.on.group.world_ranks()).filter(|(wish, _)| wish[..2] == mine[..2]).collect();
            members.sort_by_key(|([.., key], _)| *key);
            Ok(joins.then(|| derive(call, mine[1], Group::of(members.into_iter().map(|(_, member)| member)), call.on.forced)))
        })
    }

    /// Puts the ranks of each host in a communicator of their own, in their order here.
    pub fn split_by_host(&self) -> impl Future<Output = Result<Comm>> + Send + use<> {
        let engine = &self.channel.engine;
        self.split(engine.place_of(engine.bootstrap.seat().rank() as u32).host as i64, 0)
    }

    /// Makes a communicator of `group`, which is a part of this one. Ranks outside it get `None`.
    /// Ranks may pass different groups if those have no member in common.
    pub fn create(&self, group: &Group) -> impl Future<Output = Result<Option<Comm>>> + Send + use<> {
        let rank = group.rank_of(self.channel.engine.bootstrap.seat().rank());
        self.split_or_leave(rank.and(group.world_rank(0)), rank.unwrap_or(0))
    }
}

/// The id is a hash of the parent's, the call's number and the color, so no message has to carry it
/// and none is used twice, but for a chance of 2^-64 for each pair.
fn derive(call: &Call, color: i64, group: Group, forced: Option<Algorithm>) -> Comm {
    let mix = |state: u64, word: u64| {
        let scrambled = (state ^ state >> 31 ^ word).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        (scrambled ^ scrambled >> 29).wrapping_mul(0x94d0_49bb_1331_11eb)
    };
    let context = [1, call.sequence().into(), 2, color as u64, 3].into_iter().fold(call.on.context, mix);
    Comm::on(Channel::new(call.on.engine.clone(), context, group, forced))
}
