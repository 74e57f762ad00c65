//! Collectives that move data between the two groups of an intercommunicator.
//!
//! What a whole group gets goes to its rank 0 and is passed on within it. Reductions follow the usual
//! tree within their group.

use crate::buffer::{bytes_of, bytes_of_mut, zeroed_vec};
use crate::codec::{Encoding, Stored, encode};
use crate::collective::algorithms::direct::{self, Sending};
use crate::collective::algorithms::operand::{Operand, Value};
use crate::collective::{Call, Counts, Kind, dispatch, reducing, run};
use crate::datatype::Datatype;
use crate::{InterComm, Result, Root};
use bytemuck::Pod;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::iter::empty;

/// Like `run!`, with the call as it is seen within the local group and towards the remote one.
macro_rules! between {
    ($inter:ident, $kind:ident, $datatype:expr, $root:expr, |$local:ident, $remote:ident| $body:expr) => {{
        let views = ($inter.local.clone(), $inter.channel.clone());
        run!(call = Call::new(&$inter.both, Kind::$kind, $datatype, $inter.rank_in_both($root), None) => {
            let ($local, $remote) = (&call.among(&views.0), &call.among(&views.1));
            $body
        })
    }};
}

impl InterComm {
    /// A root beyond the remote group is beyond both.
    fn rank_in_both(&self, root: Option<Root>) -> Option<usize> {
        let [_, mut remote] = self.sides();
        match root? {
            Root::Me => Some(self.both.rank()),
            Root::Sibling => None,
            Root::Remote(rank) => Some(remote.nth(rank).unwrap_or(rank.max(self.both.size()))),
        }
    }
}

fn is_leader(local: &Call) -> bool {
    local.place().0 == 0
}

fn given<T>(call: &Call, value: Option<T>) -> Result<T> {
    value.ok_or_else(|| call.error(crate::ErrorKind::InvalidArgument, "was given `None` at the root"))
}

/// Gives the whole local group what remote rank `from` sends, or sends back to the leader's `bytes`.
async fn pass_on(local: &Call, remote: &Call, bytes: Option<&[u8]>, from: usize) -> Result<Stored> {
    let swap = || remote.swap_any(bytes.map(|_| from), bytes.unwrap_or_default(), Some(from));
    let theirs = if is_leader(local) { swap().await?.0 } else { Encoding::new() };
    dispatch::broadcast_any(local, 0, theirs).await
}

/// Like `pass_on`, for a known length.
async fn pass_into(
    local: &Call,
    remote: &Call,
    bytes: Option<&[u8]>,
    from: usize,
    into: &mut [u8],
) -> Result<()> {
    if is_leader(local) {
        remote.swap(bytes.map(|_| from), bytes.unwrap_or_default(), Some(from), into).await?;
    }
    dispatch::broadcast(local, 0, into).await
}

/// Sends each remote rank its one of `values`, and with `listens` returns what each sent.
async fn trade<T: Serialize + DeserializeOwned + Send>(
    remote: &Call,
    values: Option<Vec<T>>,
    listens: bool,
) -> Result<Vec<T>> {
    let (size, len) = (remote.place().1, values.as_ref().map(Vec::len));
    remote.require(len.is_none_or(|len| len == size), || {
        format!("was given {} values for {size} ranks", len.unwrap_or(0))
    })?;
    let pieces = values.into_iter().flatten().map(|value| encode(&value)).collect::<Result<Vec<_>>>()?;
    let sending = Sending::start(pieces.iter().enumerate().map(|(to, bytes)| remote.send(to, bytes)))?;
    let receives = async {
        let mut all = Vec::new();
        for from in (0..size).filter(|_| listens) {
            all.push(remote.decode(&remote.receive_any(from).await?)?);
        }
        Ok(all)
    };
    sending.and(receives).await
}

/// The length of each remote rank's piece, in bytes.
fn piece_bytes<T>(remote: &Call, all: &[T]) -> Result<usize> {
    let count = all.len() / remote.place().1;
    Counts::Each(count).check(remote, all.len()).map(|_| count * size_of::<T>())
}

fn pieces<'a, T: Pod>(remote: &Call, all: &'a [T]) -> Result<std::vec::IntoIter<(usize, &'a [u8])>> {
    let (len, mut rest) = (piece_bytes(remote, all)?, bytes_of(all));
    Ok(Vec::from_iter((0..remote.place().1).filter_map(|to| Some((to, rest.split_off(..len)?)))).into_iter())
}

fn places<'a, T: Pod>(remote: &Call, all: &'a mut [T]) -> Result<std::vec::IntoIter<(usize, &'a mut [u8])>> {
    let (len, mut rest) = (piece_bytes(remote, all)?, bytes_of_mut(all));
    Ok(Vec::from_iter((0..remote.place().1).filter_map(|from| Some((from, rest.split_off_mut(..len)?))))
        .into_iter())
}

/// The local group's reduction, on its leader.
async fn total<T, F>(local: &Call, value: T, operator: F) -> Result<Encoding>
where
    T: Serialize + DeserializeOwned + Send,
    F: Fn(T, T) -> T + Send,
{
    let mut value = Value::new(value, operator);
    reducing::reduce(local, Some(0), &mut value, 0).await?;
    value.bytes().map(Encoding::from)
}

async fn totals<T: Pod + Send + Sync>(
    local: &Call,
    items: &[T],
    operator: impl Fn(T, T) -> T + Send + Sync,
) -> Result<Vec<T>> {
    let mut totals = zeroed_vec(if is_leader(local) { items.len() } else { 0 })?;
    reducing::reduce_items(local, Some(0), Some(items), &mut totals, operator).await.map(|()| totals)
}

/// # Collectives
///
/// All ranks of both groups make the same calls in the same order, and they fail or are dropped as those of
/// a [`Comm`](crate::Comm) do. Data only crosses between the groups: each gets what the other gave.
impl InterComm {
    /// Finishes once every rank of both groups has entered it.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        run!(call = Call::plain_on(&self.both, Kind::Barrier) => dispatch::barrier(call).await)
    }

    /// Gives the other group the root's value. The root's group gets `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn broadcast<T>(
        &self,
        root: Root,
        value: Option<T>,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        between!(self, Broadcast, Datatype::value::<T>(), Some(root), |local, remote| match root {
            Root::Me => {
                let bytes = encode(&given(local, value)?)?;
                remote.send(0, &bytes).await.map(|()| None)
            }
            Root::Sibling => Ok(None),
            Root::Remote(root) => local.decode(&pass_on(local, remote, None, root).await?).map(Some),
        })
    }

    /// Gives each rank of the other group its one of the root's values. The root's group gets `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scatter<T>(
        &self,
        root: Root,
        values: Option<Vec<T>>,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        between!(self, Scatter, Datatype::value::<T>(), Some(root), |local, remote| match root {
            Root::Me => trade(remote, Some(given(local, values)?), false).await.map(|_| None),
            Root::Sibling => Ok(None),
            Root::Remote(root) => local.decode(&remote.receive_any(root).await?).map(Some),
        })
    }

    /// Gives the root the other group's values, in rank order. The root's group passes `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn gather<T>(
        &self,
        root: Root,
        value: Option<T>,
    ) -> impl Future<Output = Result<Option<Vec<T>>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        between!(self, Gather, Datatype::value::<T>(), Some(root), |local, remote| match root {
            Root::Me => trade(remote, None, true).await.map(Some),
            Root::Sibling => Ok(None),
            Root::Remote(root) => {
                let bytes = encode(&given(local, value)?)?;
                remote.send(root, &bytes).await.map(|()| None)
            }
        })
    }

    /// Gives the root the reduction of the other group's values. The root's group passes `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn reduce<T, F>(
        &self,
        root: Root,
        value: Option<T>,
        operator: F,
    ) -> impl Future<Output = Result<Option<T>>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        between!(self, Reduce, Datatype::value::<T>(), Some(root), |local, remote| match root {
            Root::Me => local.decode(&remote.receive_any(0).await?).map(Some),
            Root::Sibling => Ok(None),
            Root::Remote(root) => {
                let total = total(local, given(local, value)?, operator).await?;
                if is_leader(local) { remote.send(root, &total).await.map(|()| None) } else { Ok(None) }
            }
        })
    }

    /// Gives every rank the reduction of the other group's values.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_reduce<T, F>(
        &self,
        value: T,
        operator: F,
    ) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Serialize + DeserializeOwned + Send,
        F: Fn(T, T) -> T + Send,
    {
        between!(self, AllReduce, Datatype::value::<T>(), None, |local, remote| {
            let total = total(local, value, operator).await?;
            local.decode(&pass_on(local, remote, Some(&total), 0).await?)
        })
    }

    /// Gives every rank the other group's values, in rank order.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_gather<T>(&self, value: T) -> impl Future<Output = Result<Vec<T>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        between!(self, AllGather, Datatype::value::<T>(), None, |local, remote| {
            let concatenate = |left: Vec<T>, right| left.into_iter().chain(right).collect();
            let ours = total(local, vec![value], concatenate).await?;
            local.decode(&pass_on(local, remote, Some(&ours), 0).await?)
        })
    }

    /// Sends each remote rank its one of `values`, and returns what each sent to this one.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_to_all<T>(&self, values: Vec<T>) -> impl Future<Output = Result<Vec<T>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        between!(self, AllToAll, Datatype::value::<T>(), None, |_local, remote| trade(
            remote,
            Some(values),
            true
        )
        .await)
    }

    /// Copies the root's `items` into those of the other group.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn broadcast_into<'a, T: Pod + Send>(
        &self,
        root: Root,
        items: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        between!(self, Broadcast, Datatype::slice_of::<T>(), Some(root), |local, remote| match root {
            Root::Me => remote.send(0, bytes_of_mut(items)).await,
            Root::Sibling => Ok(()),
            Root::Remote(root) => pass_into(local, remote, None, root, bytes_of_mut(items)).await,
        })
    }

    /// Fills the other group's `into` with equal pieces of the root's `items`. A slice that a rank does not
    /// use may be empty, here and below.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scatter_into<'a, T: Pod + Send + Sync>(
        &self,
        root: Root,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        between!(self, Scatter, Datatype::slice_of::<T>(), Some(root), |_local, remote| match root {
            Root::Me => direct::exchange(remote, pieces(remote, items)?, empty()).await,
            Root::Sibling => Ok(()),
            Root::Remote(root) => remote.receive(root, bytes_of_mut(into)).await,
        })
    }

    /// Collects the other group's `items` in the root's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn gather_into<'a, T: Pod + Send + Sync>(
        &self,
        root: Root,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        between!(self, Gather, Datatype::slice_of::<T>(), Some(root), |_local, remote| match root {
            Root::Me => direct::exchange(remote, empty(), places(remote, into)?).await,
            Root::Sibling => Ok(()),
            Root::Remote(root) => remote.send(root, bytes_of(items)).await,
        })
    }

    /// Combines the other group's `items` into the root's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn reduce_into<'a, T, F>(
        &self,
        root: Root,
        items: &'a [T],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        between!(self, Reduce, Datatype::slice_of::<T>(), Some(root), |local, remote| match root {
            Root::Me => remote.receive(0, bytes_of_mut(into)).await,
            Root::Sibling => Ok(()),
            Root::Remote(root) => {
                let totals = totals(local, items, operator).await?;
                if is_leader(local) { remote.send(root, bytes_of(&totals)).await } else { Ok(()) }
            }
        })
    }

    /// Combines the other group's `items` into every rank's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_reduce_into<'a, T, F>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        between!(self, AllReduce, Datatype::slice_of::<T>(), None, |local, remote| {
            let totals = totals(local, items, operator).await?;
            pass_into(local, remote, Some(bytes_of(&totals)), 0, bytes_of_mut(into)).await
        })
    }

    /// Combines the other group's `items`, and gives local rank `r` the next `counts[r]` of the results.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn reduce_scatter_into<'a, T, F>(
        &self,
        items: &'a [T],
        counts: &'a [usize],
        into: &'a mut [T],
        operator: F,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T, F>
    where
        T: Pod + Send + Sync,
        F: Fn(T, T) -> T + Send + Sync,
    {
        between!(self, ReduceScatter, Datatype::slice_of::<T>(), None, |local, remote| {
            let (counts, ours) =
                (Counts::Listed(counts).check(local, items.len())?, totals(local, items, operator).await?);
            if !is_leader(local) {
                return local.receive(0, bytes_of_mut(into)).await;
            }
            let mut theirs = zeroed_vec::<T>(items.len())?;
            remote.swap(Some(0), bytes_of(&ours), Some(0), bytes_of_mut(&mut theirs)).await?;
            let (mine, pieces) = counts.pieces(local, &theirs);
            local.keep_own(into, mine)?;
            direct::exchange(local, pieces, empty()).await
        })
    }

    /// Collects the other group's `items` in every rank's `into`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_gather_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        between!(self, AllGather, Datatype::slice_of::<T>(), None, |local, remote| {
            let sending = Sending::start([remote.send(0, bytes_of(items))].into_iter())?;
            let receives = async {
                if is_leader(local) {
                    direct::exchange(remote, empty(), places(remote, into)?).await?;
                }
                dispatch::broadcast(local, 0, bytes_of_mut(into)).await
            };
            sending.and(receives).await
        })
    }

    /// Sends each remote rank its equal piece of `items`, and fills `into` with theirs for this rank.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_to_all_into<'a, T: Pod + Send + Sync>(
        &self,
        items: &'a [T],
        into: &'a mut [T],
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        between!(self, AllToAll, Datatype::slice_of::<T>(), None, |_local, remote| {
            direct::exchange(remote, pieces(remote, items)?, places(remote, into)?).await
        })
    }
}
