//! Collectives that make communicators.

use super::dispatch::{all_gather, barrier};
use super::{Algorithm, Birth, Boxed, Call, Counts, Kind, run, run_boxed};
use crate::comm::{Channel, Group};
use crate::{Comm, ErrorKind, Result};
use futures::TryFutureExt;

/// # New communicators
///
/// These are collectives. A new communicator's messages never meet those of any other, and it is
/// freed when its last clone is dropped. If the call fails or is dropped on one of its ranks, it is revoked
/// on those that got it.
impl Comm {
    /// The members, in rank order.
    pub fn group(&self) -> Group {
        self.channel.group.clone()
    }

    /// Another communicator of the same ranks.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn duplicate(&self) -> impl Future<Output = Result<Comm>> + Send + use<> {
        self.duplicate_with(self.channel.forced)
    }

    /// Like [`duplicate`](Self::duplicate), with one family of algorithms for every collective that has
    /// it, or with `None` the usual choice. It is for tests and measurements; all ranks must pass the same.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn duplicate_with(
        &self,
        algorithm: Option<Algorithm>,
    ) -> impl Future<Output = Result<Comm>> + Send + use<> {
        run_boxed!(call = Call::plain(self, Kind::Duplicate).booked() => {
            let birth = Birth::derived(call, 0);
            barrier(call).await?;
            Ok(Comm::on(Channel::new(call.on.engine.clone(), birth.complete(), call.on.group.clone(), algorithm)))
        })
    }

    /// Puts the ranks of each `color` in a communicator of their own, ordered by `key` and then by their
    /// rank here. Both may be of any integer type, and must fit an `i64`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn split<C: TryInto<i64>, K: TryInto<i64>>(
        &self,
        color: C,
        key: K,
    ) -> impl Future<Output = Result<Comm>> + Send + use<C, K> {
        self.split_or_leave(Some(color), key).map_ok(|comm| comm.expect("this rank gave a color"))
    }

    /// Like [`split`](Self::split), but a rank whose color is `None` joins no communicator.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn split_or_leave<C: TryInto<i64>, K: TryInto<i64>>(
        &self,
        color: Option<C>,
        key: K,
    ) -> impl Future<Output = Result<Option<Comm>>> + Send + use<C, K> {
        let wish = wish(color, key);
        run!(call = Call::plain(self, Kind::Split).booked() => {
            let Some((context, ranks)) = wish.grant(call).await? else { return Ok(None) };
            Ok(Some(Comm::on(Channel::new(call.on.engine.clone(), context, call.on.group.pick(ranks.into_iter()), call.on.forced))))
        })
    }

    /// Puts the ranks of each host in a communicator of their own, in their order here.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn split_by_host(&self) -> impl Future<Output = Result<Comm>> + Send + use<> {
        self.split(self.channel.engine.host() as i64, 0)
    }

    /// Makes a communicator of `group`, which is a part of this one. Ranks outside it get `None`.
    /// Ranks may pass different groups if those have no member in common.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn create(&self, group: &Group) -> impl Future<Output = Result<Option<Comm>>> + Send + use<> {
        let rank = group.rank_of_peer(self.channel.engine.me());
        self.split_or_leave(rank.and(group.translate(0, &self.channel.group)), rank.unwrap_or(0))
    }
}

/// What a rank asks of a split: whether it joins, its color and its key. `None` if they do not fit.
pub(super) struct Wish(Option<[i64; 3]>);

pub(super) fn wish(color: Option<impl TryInto<i64>>, key: impl TryInto<i64>) -> Wish {
    let (joins, color) = (color.is_some(), color.map_or(Some(0), |color| color.try_into().ok()));
    Wish(color.zip(key.try_into().ok()).map(|(color, key)| [joins.into(), color, key]))
}

impl Wish {
    /// The context and the members of the communicator that this rank joins.
    pub fn grant(self, call: &Call) -> Boxed<'_, Option<(u64, Vec<usize>)>> {
        Box::pin(async move {
            let mine @ [joins, color, _] = self
                .0
                .ok_or_else(|| call.error(ErrorKind::InvalidArgument, "has a color or a key beyond `i64`"))?;
            let birth = (joins != 0).then(|| Birth::derived(call, color));
            let mut all = vec![[0; 3]; call.place().1];
            all_gather(call, Some(&[mine]), &mut all, Counts::Each(1)).await?;
            let mut ranks = Vec::from_iter((0..all.len()).filter(|&rank| all[rank][..2] == mine[..2]));
            ranks.sort_by_key(|&rank| all[rank][2]);
            Ok(birth.map(|birth| (birth.complete(), ranks)))
        })
    }
}
