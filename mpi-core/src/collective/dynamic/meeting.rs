//! How two groups get an intercommunicator, once their leaders have swapped offers.
//!
//! Each leader tells its group. When all of it know the other group, it says so to the other leader, and
//! then lets its own go. So no rank has the communicator before all can be called on it, and a whole
//! group gets one result.

use super::roster::Roster;
use super::spawn::Unclaimed;
use crate::codec::{Encoding, encode};
use crate::collective::algorithms::barrier::hear_all;
use crate::collective::{Birth, Call, dispatch};
use crate::comm::{Endpoint, Purpose};
use crate::{Error, ErrorKind, InterComm, Result};
use futures::future::select;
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
}

pub(super) fn context_of(our_lot: u64, their_lot: u64) -> u64 {
    our_lot ^ their_lot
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
    /// Whoever gives up kills the other group.
    Parent,
}

/// The intercommunicator, until the meeting has succeeded. The fields are dropped in order: children that
/// heard of the revocation first would fail, and that would end their parents.
struct Newborn {
    children: Option<Unclaimed>,
    birth: Birth,
    inter: InterComm,
}

impl Newborn {
    fn complete(self) -> InterComm {
        self.children.into_iter().for_each(Unclaimed::claim);
        self.birth.complete();
        self.inter
    }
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
        let new = take_up(call, (offer, our_lot), manner).await?;
        let roster = Roster::of(engine, &new.inter.channel.group, engine.credentials().me.job())?;
        Ok((new, (Offer { roster, leader, lot }, our_lot)))
    };
    let prepared: Result<_> = prepare.await;
    announce(call, &prepared.as_ref().map(|(.., deal)| deal)).await?;
    let (new, (Offer { leader, .. }, _)) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return Ok(Err(error)),
    };
    hear_all(call).await?;
    let aside = Endpoint { channel: new.inter.channel.for_purpose(Purpose::Bridge) };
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
    Ok(greeted.map(|()| new.complete()))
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
    let new = match hear(call, leader).await? {
        Ok(deal) => take_up(call, deal, manner).await?,
        Err(error) => return Ok(Err(error)),
    };
    call.send(leader, &[]).await?;
    let greeted = hear(call, leader).await?;
    if let (Manner::Child, Ok(())) = (manner, &greeted) {
        call.send(leader, &[]).await?;
    }
    Ok(greeted.map(|()| new.complete()))
}

async fn take_up(call: &Call, (offer, our_lot): Deal, manner: Manner<'_>) -> Result<Newborn> {
    let (local, remote) = (call.on.group.clone(), offer.roster.introduce(&call.on).await?);
    if local.intersection(&remote.group).size() > 0 {
        return Err(
            call.error(ErrorKind::InvalidArgument, "is between two groups that have a member in common")
        );
    }
    let inter = InterComm::new(
        call.on.engine.clone(),
        context_of(our_lot, offer.lot),
        local,
        remote.group.clone(),
        our_lot < offer.lot,
    );
    let child = remote.group.contacts().first().filter(|_| matches!(manner, Manner::Parent));
    let children = child.map(|child| Unclaimed::new(&call.on.engine.bootstrap, child.id.job()));
    Ok(Newborn { children, birth: Birth::of(&inter.both.membership), inter })
}

async fn announce(call: &Call, news: &(impl Serialize + Sync)) -> Result<()> {
    dispatch::broadcast_any(call, call.place().0, encode(news)?).await.map(drop)
}

async fn hear<T: DeserializeOwned>(call: &Call, leader: usize) -> Result<Result<T>> {
    call.decode(&dispatch::broadcast_any(call, leader, Encoding::new()).await?)
}
