//! How two groups get an intercommunicator, once their leaders have swapped offers.
//!
//! Each leader tells its group. When all of it know the other group, it says so to the other leader, and
//! then lets its own go. So no rank has the communicator before all can be called on it, and a whole
//! group gets one result.

use super::roster::Roster;
use crate::codec::{Encoding, encode};
use crate::collective::algorithms::barrier::hear_all;
use crate::collective::{Birth, Call, dispatch};
use crate::comm::{Endpoint, Purpose};
use crate::{Error, ErrorKind, InterComm, Result};
use futures::future::{select, try_join};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::pin::pin;

/// What one group's leader tells the other's.
#[derive(Serialize, Deserialize)]
pub(super) struct Offer {
    pub roster: Roster,
    pub leader: usize,
    /// The two groups' lots give the context, and the lower one's group comes first.
    pub lot: u64,
}

/// The other group's offer, and this one's lot.
pub(super) type Deal = (Offer, u64);

impl Offer {
    /// That of the call's group, sealed with the secret of the job `by`.
    pub fn of(call: &Call, by: u64) -> Result<Self> {
        let lot = getrandom::u64().map_err(std::io::Error::from)?;
        Ok(Self { roster: Roster::of(&call.on.engine, &call.on.group, by)?, leader: call.place().0, lot })
    }

    pub async fn swap(self, over: &Endpoint, with: usize, tag: u32) -> Result<Deal> {
        let (_, (theirs, _)) = try_join(over.send(with, tag, &self), over.recv(with, tag)).await?;
        Ok((theirs, self.lot))
    }
}

/// What is particular to a way of meeting.
#[derive(Clone, Copy)]
pub(super) enum Manner<'a> {
    Plain,
    /// The other leader revokes this line if it gives up.
    Watching(&'a Endpoint),
    /// The group is let go before the other leader is told. So once a spawn has succeeded, no death can
    /// make a child fail to start.
    Child,
}

/// Only `leader` has a `deal`. The inner error is the meeting's, and leaves the call's communicator usable.
pub(super) async fn meet(
    call: &Call,
    leader: usize,
    deal: Option<Result<Deal>>,
    manner: Manner<'_>,
) -> Result<Result<InterComm>> {
    match deal {
        Some(deal) => lead(call, deal, manner).await,
        None => follow(call, leader, manner).await,
    }
}

async fn lead(call: &Call, deal: Result<Deal>, manner: Manner<'_>) -> Result<Result<InterComm>> {
    let engine = &call.on.engine;
    let prepare = async {
        let (offer @ Offer { leader, lot, .. }, our_lot) = deal?;
        let (inter, birth) = take_up(call, (offer, our_lot)).await?;
        let roster = Roster::of(engine, &inter.channel.group, engine.credentials().me.job())?;
        Ok((inter, birth, (Offer { roster, leader, lot }, our_lot)))
    };
    let prepared: Result<_> = prepare.await;
    announce(call, &prepared.as_ref().map(|(.., deal)| deal)).await?;
    let (inter, birth, (Offer { leader, .. }, _)) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return Ok(Err(error)),
    };
    hear_all(call).await?;
    let aside = Endpoint { channel: inter.channel.for_purpose(Purpose::Bridge) };
    let greeted = greet(&aside, leader, manner).await.map_err(|error| match error.kind() {
        ErrorKind::Revoked => {
            call.error(ErrorKind::Launch, "has failed, because the other group has given up")
        }
        _ => error,
    });
    announce(call, &greeted).await?;
    if let (Manner::Child, Ok(())) = (manner, &greeted) {
        hear_all(call).await?;
        aside.send_slice::<u8>(leader, 0, &[]).await?;
    }
    Ok(greeted.map(|()| birth.complete()).map(|_| inter))
}

async fn greet(aside: &Endpoint, leader: usize, manner: Manner<'_>) -> Result<()> {
    let to = (!matches!(manner, Manner::Child)).then_some(leader);
    let greeting = pin!(aside.send_recv_into::<u8>(to, &[], leader, &mut [], 0));
    let Manner::Watching(line) = manner else { return greeting.await.map(drop) };
    let given_up = pin!(async {
        line.channel.until(|_| line.is_revoked().then_some(())).await?;
        Err(Error::new(ErrorKind::Revoked, ""))
    });
    select(greeting, given_up).await.factor_first().0.map(drop)
}

async fn follow(call: &Call, leader: usize, manner: Manner<'_>) -> Result<Result<InterComm>> {
    let (inter, birth) = match hear(call, leader).await? {
        Ok(deal) => take_up(call, deal).await?,
        Err(error) => return Ok(Err(error)),
    };
    call.send(leader, &[]).await?;
    let greeted = hear(call, leader).await?;
    if let (Manner::Child, Ok(())) = (manner, &greeted) {
        call.send(leader, &[]).await?;
    }
    Ok(greeted.map(|()| birth.complete()).map(|_| inter))
}

async fn take_up(call: &Call, (offer, our_lot): Deal) -> Result<(InterComm, Birth)> {
    let (local, remote) = (call.on.group.clone(), offer.roster.introduce(&call.on).await?);
    if local.intersection(&remote.group).size() > 0 {
        return Err(
            call.error(ErrorKind::InvalidArgument, "is between two groups that have a member in common")
        );
    }
    let inter = InterComm::new(
        call.on.engine.clone(),
        our_lot ^ offer.lot,
        local,
        remote.group.clone(),
        our_lot < offer.lot,
    );
    let birth = Birth::of(&inter.both.membership);
    Ok((inter, birth))
}

async fn announce(call: &Call, news: &(impl Serialize + Sync)) -> Result<()> {
    dispatch::broadcast_any(call, call.place().0, encode(news)?).await.map(drop)
}

async fn hear<T: DeserializeOwned>(call: &Call, leader: usize) -> Result<Result<T>> {
    call.decode(&dispatch::broadcast_any(call, leader, Encoding::new()).await?)
}
