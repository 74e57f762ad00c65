//! The barrier, and collectives that move serde values.

use super::algorithms::relay::{self, Flow};
use super::algorithms::{bulletin, direct};
use super::dispatch;
use super::reducing::reduce_items;
use super::selection::Job;
use super::{Algorithm, Boxed, Call, Kind, run};
use crate::codec::{Encoding, Stored, encode};
use crate::{Comm, Result, op};
use futures::future::{try_join, try_join_all};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// # Collectives
///
/// Every rank makes the same calls in the same order; root and non-root make the same call. A
/// collective takes its place in that order at the call, not at the first poll, so several may be
/// under way at once, and [`start`](crate::Endpoint::start) runs one in the background.
///
/// If a collective fails on one rank, or is dropped unfinished, it and all later ones of the
/// communicator fail on every rank that has not completed them. Ranks that differ in the call, its
/// root, its type or its count get an error that names both sides.
impl Comm {
    /// Finishes once every rank has entered it.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send + use<> {
        run!(call = Call::plain(self, Kind::Barrier).booked() => dispatch::barrier(call).await)
    }

    /// Gives every rank the root's value. The others pass `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn broadcast<T>(
        &self,
        root: usize,
        value: Option<T>,
    ) -> impl Future<Output = Result<T>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Broadcast, Some(root)) => {
            let value = at_root(call, root, value)?;
            let bytes = value.as_ref().map_or(Ok(Stored::default()), |value| call.store(value))?;
            let bytes = dispatch::broadcast_any(call, root, bytes).await?;
            value.map_or_else(|| call.decode(&bytes), Ok)
        })
    }

    /// Gives each rank its one of the root's values. The others pass `None`.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn scatter<T>(
        &self,
        root: usize,
        values: Option<Vec<T>>,
    ) -> impl Future<Output = Result<T>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Scatter, Some(root)) => {
            let Some(values) = at_root(call, root, values)? else {
                return call.decode(&exchange(call, Flow::FromRoot(root), &|_| None).await?[0]);
            };
            let (mine, pieces) = encode_each(call, values)?;
            exchange(call, Flow::FromRoot(root), &|to| Some(&pieces[to])).await.map(|_| mine)
        })
    }

    /// Gives the root every rank's value, in rank order.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn gather<T>(
        &self,
        root: usize,
        value: T,
    ) -> impl Future<Output = Result<Option<Vec<T>>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Gather, Some(root)) => {
            if call.place().0 != root {
                let bytes = call.store(&value)?;
                return exchange(call, Flow::ToRoot(root), &|to| (to == root).then_some(&bytes)).await.map(|_| None);
            }
            let others = exchange(call, Flow::ToRoot(root), &|_| None).await?;
            decode_each(call, value, &others).map(Some)
        })
    }

    /// Gives every rank every rank's value, in rank order.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_gather<T>(&self, value: T) -> impl Future<Output = Result<Vec<T>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::AllGather, None).booked() => {
            let others = gather_from_all(call, &call.store(&value)?).await?;
            decode_each(call, value, &others)
        })
    }

    /// Sends each rank its one of `values`, and returns what each sent to this one.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn all_to_all<T>(&self, values: Vec<T>) -> impl Future<Output = Result<Vec<T>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::AllToAll, None) => {
            let (mine, pieces) = encode_each(call, values)?;
            let others = exchange(call, Flow::AllToAll, &|to| Some(&pieces[to])).await?;
            decode_each(call, mine, &others)
        })
    }

    /// Sends each value to the rank beside it, where ranks do not know who will write to them.
    /// Returns the values for this rank with their senders, by sender and then in the order given.
    ///
    /// Dropping it unfinished [fails it on every rank](crate::Comm#collectives).
    #[track_caller]
    pub fn sparse_all_to_all<T>(
        &self,
        values: Vec<(usize, T)>,
    ) -> impl Future<Output = Result<Vec<(usize, T)>>> + Send + use<T>
    where
        T: Serialize + DeserializeOwned + Send,
    {
        run!(call = Call::on_values::<T>(self, Kind::Sparse, None) => {
            let ((rank, size), mut letters) = (call.place(), Vec::new());
            let mut counts = vec![0u32; size];
            for (to, value) in values {
                call.on.peer(to)?;
                counts[to] += 1;
                letters.push((to, encode(&value)?));
            }
            reduce_items(call, None, None, &mut counts, op::sum).await?;
            let sends: Vec<_> = letters.iter().map(|(to, bytes)| call.send(*to, bytes)).collect();
            let receives = async {
                let mut received = Vec::new();
                for _ in 0..counts[rank] {
                    received.push(call.swap_any(None, &[], None).await?);
                }
                Ok(received)
            };
            let (_, mut received) = try_join(try_join_all(sends), receives).await?;
            received.sort_by_key(|&(_, from)| from);
            received.iter().map(|(bytes, from)| Ok((*from, call.decode(bytes)?))).collect()
        })
    }
}

/// The other ranks' encodings, in order.
fn gather_from_all<'a>(call: &'a Call, mine: &'a Stored) -> Boxed<'a, Vec<Stored>> {
    Box::pin(async move {
        let mut others = Vec::new();
        if let Some(round) = call.take_round()
            && bulletin::all_gather_any(call, round, mine, &mut others).await?
        {
            return Ok(others);
        } else if matches!(call.select(Job::AllGather, 0), Algorithm::Direct | Algorithm::Shared) {
            return direct::exchange_any(call, |_| Some(mine), true).await;
        }
        let (all, lengths) = Box::pin(dispatch::all_gather_uneven(call, mine)).await?;
        let mut rest = &all[..];
        let pieces = lengths.into_iter().filter_map(|len| rest.split_off(..len)).enumerate();
        Ok(pieces
            .filter(|&(from, _)| from != call.place().0)
            .map(|(_, bytes)| Encoding::from(bytes).into())
            .collect())
    })
}

/// Sends each other rank its `piece`, if it has one. Returns those for this rank, in rank order.
fn exchange<'a>(
    call: &'a Call,
    flow: Flow,
    piece: &'a (dyn Fn(usize) -> Option<&'a Stored> + Sync),
) -> Boxed<'a, Vec<Stored>> {
    Box::pin(async move {
        let (rank, size) = call.place();
        let senders = match flow {
            Flow::FromRoot(root) => root..root + 1,
            Flow::ToRoot(root) if root != rank => 0..0,
            _ => 0..size,
        };
        if call.relays(flow, 0) {
            let pieces = Vec::from_iter(call.others().filter_map(|to| Some((to, &**piece(to)?))));
            let senders = senders.filter(move |&from| from != rank);
            let theirs = Box::pin(relay::exchange_any(call, flow, pieces.into_iter(), senders)).await?;
            return Ok(theirs.into_iter().map(Stored::Private).collect());
        }
        match flow {
            Flow::FromRoot(root) if root != rank => Ok(vec![call.receive_stored(root).await?]),
            _ => direct::exchange_any(call, piece, senders.len() == size).await,
        }
    })
}

/// What the root has given; `None` on the other ranks, whatever they gave.
pub(super) fn at_root<T>(call: &Call, root: usize, given: Option<T>) -> Result<Option<T>> {
    let is_root = call.place().0 == root;
    call.require(!is_root || given.is_some(), || "was given `None` at the root".into())?;
    Ok(given.filter(|_| is_root))
}

/// This rank's value, and the encodings of the others'.
fn encode_each<T: Serialize>(call: &Call, mut values: Vec<T>) -> Result<(T, Vec<Stored>)> {
    let (rank, size) = call.place();
    call.require(values.len() == size, || format!("was given {} values for {size} ranks", values.len()))?;
    let pieces = values
        .iter()
        .enumerate()
        .map(|(to, value)| if to == rank { Ok(Stored::default()) } else { call.store(value) });
    let pieces = pieces.collect::<Result<_>>()?;
    Ok((values.swap_remove(rank), pieces))
}

fn decode_each<T: DeserializeOwned>(call: &Call, mine: T, others: &[Stored]) -> Result<Vec<T>> {
    let mut all = others.iter().map(|bytes| call.decode(bytes)).collect::<Result<Vec<T>>>()?;
    all.insert(call.place().0, mine);
    Ok(all)
}
