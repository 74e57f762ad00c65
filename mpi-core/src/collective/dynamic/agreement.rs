//! Consensus among ranks that may die at any moment: 4(n - 1) messages if none does.
//!
//! Ranks take turns to lead, from rank 0 on; a turn ends when its leader has decided or ended. A leader
//! that has no value yet gathers one from all who live. It proposes its value to every later rank, and
//! once that has arrived everywhere it commits, from the last rank down, each after the one before has
//! arrived.
//!
//! - All who decide agree: before any commit, every living rank has been sent the value, and later
//!   leaders propose what they have.
//! - Nobody waits for a rank that has left: if a rank has a commit, all living ranks after it have too.

use crate::Result;
use crate::codec::{Encoding, encode};
use crate::collective::{Boxed, Call};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// `decide` gets each rank's contribution, or `None` where it has ended without one. With `summons`, the
/// ranks that are waited for are told so.
pub async fn agree<C, T>(
    call: &Call,
    mine: &C,
    decide: impl FnOnce(Vec<Option<C>>) -> T + Send,
    summons: bool,
) -> Result<T>
where
    C: Serialize + DeserializeOwned + Send + Sync,
    T: Serialize + DeserializeOwned + Send,
{
    let mut decide = Some(decide);
    let mut decide = |all: Vec<Option<Encoding>>| {
        let all = all.into_iter().map(|bytes| bytes.map(|bytes| call.decode(&bytes)).transpose());
        encode(&decide.take().expect("a rank decides once")(all.collect::<Result<_>>()?))
    };
    let decided = agree_on_bytes(call, encode(mine)?, &mut decide, summons).await?;
    call.decode(&decided)
}

type Decide<'a> = dyn FnMut(Vec<Option<Encoding>>) -> Result<Encoding> + Send + 'a;

fn agree_on_bytes<'a>(
    call: &'a Call,
    mine: Encoding,
    decide: &'a mut Decide<'a>,
    summons: bool,
) -> Boxed<'a, Encoding> {
    Box::pin(take_turns(call, mine, decide, summons))
}

async fn take_turns(call: &Call, mine: Encoding, decide: &mut Decide<'_>, summons: bool) -> Result<Encoding> {
    let ((rank, size), mut value) = (call.place(), None);
    let summon = |ranks: std::ops::Range<usize>| {
        for peer in ranks.filter(|_| summons).filter_map(|rank| call.on.find_peer(rank)) {
            call.on.engine.with(|state| state.call_to_vote(peer, call.on.context, call.sequence()));
        }
    };
    for leader in 0..rank {
        summon(leader..leader + 1);
        tell(call, leader, &mine).await?;
        let Some(proposed) = hear(call, leader).await? else { continue };
        if hear(call, leader).await?.is_some() {
            // Staying for the last word answers the leader's question about the commit without delay.
            hear(call, leader).await?;
            return Ok(proposed);
        }
        value = Some(proposed);
    }
    summon(rank + 1..size);
    let value = match value {
        Some(value) => value,
        None => {
            let mut all = Vec::with_capacity(size);
            for from in 0..size {
                all.push(match from {
                    _ if from < rank => None,
                    _ if from == rank => Some(mine.clone()),
                    _ => hear(call, from).await?,
                });
            }
            decide(all)?
        }
    };
    let later = rank + 1..size;
    for to in later.clone() {
        tell(call, to, &value).await?;
    }
    call.on.confirm(call.source, call.on.group.peers().skip(rank + 1)).await?;
    for to in later.rev() {
        tell(call, to, &[]).await?;
        let arrived = call.on.confirm(call.source, call.on.find_peer(to).into_iter());
        tell(call, to, &[]).await?;
        arrived.await?;
    }
    Ok(value)
}

async fn tell(call: &Call, to: usize, bytes: &[u8]) -> Result<()> {
    unless_ended(call, to, call.send(to, bytes).await).map(drop)
}

async fn hear(call: &Call, from: usize) -> Result<Option<Encoding>> {
    unless_ended(call, from, call.receive_any(from).await)
}

fn unless_ended<T>(call: &Call, rank: usize, result: Result<T>) -> Result<Option<T>> {
    let peer = call.on.peer(rank)?;
    let is_its_end = |error: &crate::Error| call.on.engine.with(|state| state.is_end_of(peer, error));
    result.map(Some).or_else(|error| if is_its_end(&error) { Ok(None) } else { Err(error) })
}
