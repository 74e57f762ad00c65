//! How two groups get an intercommunicator, once their leaders have swapped offers.
//!
//! Each leader tells its group. When all of it know the other group, it says so to the other leader, and
//! then lets its own go. So no rank has the communicator before all can be called on it, and a whole
//! group gets one result.

use super::roster::Roster;
use crate::codec::{Encoding, encode};
use crate::collective::{Call, Kind, dispatch};
use crate::comm::Endpoint;
use crate::{ErrorKind, InterComm, Result};
use futures::future::try_join;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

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

/// Only `leader` has a `deal`. The inner error is the meeting's, and leaves the call's communicator usable.
pub(super) async fn meet(
    call: &Call,
    leader: usize,
    deal: Option<Result<Deal>>,
) -> Result<Result<InterComm>> {
    match deal {
        Some(deal) => lead(call, deal).await,
        None => follow(call, leader).await,
    }
}

async fn lead(call: &Call, deal: Result<Deal>) -> Result<Result<InterComm>> {
    let engine = &call.on.engine;
    let prepare = async {
        let (offer @ Offer { leader, lot, .. }, our_lot) = deal?;
        let inter = take_up(call, (offer, our_lot)).await?;
        // From here on, a failure on this side reaches the other.
        let greeting = Call::plain_on(&inter.both, Kind::Meet);
        let roster = Roster::of(engine, &inter.channel.group, engine.credentials().me.job())?;
        Ok((inter, greeting, (Offer { roster, leader, lot }, our_lot)))
    };
    let prepared: Result<_> = prepare.await;
    announce(call, &prepared.as_ref().map(|(.., deal)| deal)).await?;
    let (inter, mut greeting, (Offer { leader, .. }, _)) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return Ok(Err(error)),
    };
    for other in call.others() {
        call.receive(other, &mut []).await?;
    }
    let greeted = greeting.among(&inter.channel).swap(Some(leader), &[], Some(leader), &mut []).await;
    let greeted = greeting.finish(greeted);
    announce(call, &greeted).await.map(|()| greeted.map(|()| inter))
}

async fn follow(call: &Call, leader: usize) -> Result<Result<InterComm>> {
    let inter = match hear(call, leader).await? {
        Ok(deal) => take_up(call, deal).await?,
        Err(error) => return Ok(Err(error)),
    };
    // It only takes the number that the leaders' greeting has.
    Call::plain_on(&inter.both, Kind::Meet).finish(Ok(()))?;
    call.send(leader, &[]).await?;
    Ok(hear(call, leader).await?.map(|()| inter))
}

async fn take_up(call: &Call, (offer, our_lot): Deal) -> Result<InterComm> {
    let (local, remote) = (call.on.group.clone(), offer.roster.introduce(&call.on).await?);
    if local.intersection(&remote.group).size() > 0 {
        return Err(
            call.error(ErrorKind::InvalidArgument, "is between two groups that have a member in common")
        );
    }
    Ok(InterComm::new(
        call.on.engine.clone(),
        our_lot ^ offer.lot,
        local,
        remote.group.clone(),
        our_lot < offer.lot,
    ))
}

async fn announce(call: &Call, news: &(impl Serialize + Sync)) -> Result<()> {
    dispatch::broadcast_any(call, call.place().0, encode(news)?).await.map(drop)
}

async fn hear<T: DeserializeOwned>(call: &Call, leader: usize) -> Result<Result<T>> {
    call.decode(&dispatch::broadcast_any(call, leader, Encoding::new()).await?)
}
