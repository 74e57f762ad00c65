//! Connecting jobs that were started separately.
//!
//! The two roots first talk over a link of their own, which the port's secret opens. On it each knows the
//! other as a random rank of a job that has the port's number.

use super::meeting::{Deal, Manner, Offer, meet};
use super::roster::Introduced;
use crate::collective::{Birth, Call, Kind, run_boxed};
use crate::comm::Group;
use crate::engine::{Engine, Lane};
use crate::transport::{Key, Lock, ProcessId, Secret};
use crate::{Comm, Error, ErrorKind, InterComm, Result};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::{Either, select, try_join};
use std::fmt;
use std::pin::pin;
use std::sync::Arc;

const PREFIX: &str = "async-mpi-port:";

#[derive(serde::Serialize, serde::Deserialize)]
struct Address {
    version: String,
    owner: ProcessId,
    card: Bytes,
    number: u64,
    secret: Secret,
}

/// A place where other jobs can [`connect`](Comm::connect) to this rank. It is open until it is dropped.
///
/// Its `to_string()` is one word that tells them all they need. That holds a secret, and whoever has it
/// can join this job.
pub struct Port {
    engine: Arc<Engine>,
    number: u64,
    key: Key,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = Address {
            version: env!("CARGO_PKG_VERSION").into(),
            owner: self.engine.credentials().me,
            card: self.engine.own_card().clone(),
            number: self.number,
            secret: self.key.secret.clone(),
        };
        write!(f, "{PREFIX}{}", URL_SAFE_NO_PAD.encode(rmp_serde::to_vec(&address).map_err(|_| fmt::Error)?))
    }
}

impl fmt::Debug for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Port").finish_non_exhaustive()
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        self.engine.with(|state| state.close_port(self.number));
    }
}

/// # Other jobs
impl Comm {
    /// Opens a port on this rank. It involves no other.
    pub fn open_port(&self) -> Result<Port> {
        let (engine, number) = (self.channel.engine.clone(), getrandom::u64().map_err(std::io::Error::from)?);
        let key = engine.credentials().add_key(number, Secret::random()?, Lock::OwnPort);
        engine.with(|state| state.open_port(number));
        Ok(Port { engine, number, key })
    }

    /// Waits for the next group that connects to the root's `port`. The other ranks pass `None`.
    ///
    /// An error is the same on all ranks. Dropping the future poisons this communicator's collectives, so
    /// accept on a [`duplicate`](Self::duplicate) to wait under a timeout.
    #[track_caller]
    pub fn accept<'a>(
        &self,
        root: usize,
        port: Option<&'a Port>,
    ) -> impl Future<Output = Result<InterComm>> + Send + use<'a> {
        run_boxed!(call = Call::rooted(self, Kind::Accept, root) => {
            let talked = if call.place().0 == root { Some(unless_stopped(call, answer(call, port)).await?) } else { None };
            conclude(call, root, talked).await
        })
        .map(Result::flatten)
    }

    /// Connects this group to the one that accepts on `port`, and waits until it does. Only the root's
    /// `port` is used. A port that is closed or out of reach is an error at once, the same on all ranks.
    ///
    /// Dropping the future poisons this communicator's collectives.
    #[track_caller]
    pub fn connect(&self, root: usize, port: &str) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        let port = port.to_owned();
        run_boxed!(call = Call::rooted(self, Kind::Connect, root) => {
            let talked = if call.place().0 == root { Some(unless_stopped(call, dial(call, &port)).await?) } else { None };
            conclude(call, root, talked).await
        })
        .map(Result::flatten)
    }
}

/// The root's `talk` is with a stranger, so it would not notice that its own group has given up.
async fn unless_stopped<T>(call: &Call, talk: impl Future<Output = T>) -> Result<T> {
    let stopped = call.on.until_at(call.source, |state| {
        state.check_use(&call.on, Lane::Collective, Some(call.sequence())).err()
    });
    match select(pin!(stopped), pin!(talk)).await {
        Either::Left((error, _)) => Err(error?),
        Either::Right((talked, _)) => Ok(talked),
    }
}

async fn answer(call: &Call, port: Option<&Port>) -> Result<(Deal, Line)> {
    let port = port.filter(|port| Arc::ptr_eq(&port.engine, &call.on.engine));
    let port = port
        .ok_or_else(|| call.error(ErrorKind::InvalidArgument, "was given no port of its own at the root"))?;
    loop {
        let caller = call.on.until_at(call.source, |state| state.next_caller(port.number)).await?;
        match talk(call, caller, Bytes::new(), port.key.clone(), true).await {
            // That caller has given up, and another may come.
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::PeerFailed | ErrorKind::PeerFinished | ErrorKind::Revoked
                ) => {}
            deal => return deal,
        }
    }
}

async fn dial(call: &Call, port: &str) -> Result<(Deal, Line)> {
    let decoded = port.trim().strip_prefix(PREFIX).and_then(|rest| URL_SAFE_NO_PAD.decode(rest).ok());
    let Some(Address { version, owner, card, number, secret }) =
        decoded.and_then(|it| rmp_serde::from_slice(&it).ok())
    else {
        return Err(call.error(ErrorKind::InvalidArgument, "was given text that is no whole port"));
    };
    let (credentials, ours) = (call.on.engine.credentials(), env!("CARGO_PKG_VERSION"));
    call.require(version == ours, || format!("is from async-mpi {ours} to a port of {version}"))?;
    call.require(owner != credentials.me, || "is to a port of its own".into())?;
    let key = credentials.add_key(number, secret, Lock::PortOf(owner));
    let alias = ProcessId::new(number, getrandom::u32().map_err(std::io::Error::from)? as usize);
    talk(call, alias, card, key, false).await.map_err(|cause| match cause.kind() {
        ErrorKind::PeerFailed | ErrorKind::PeerFinished | ErrorKind::Revoked => Error::new(
            ErrorKind::Launch,
            format!("cannot connect: the port is closed or out of reach ({cause})"),
        ),
        _ => cause,
    })
}

async fn talk(call: &Call, other: ProcessId, card: Bytes, key: Key, accepts: bool) -> Result<(Deal, Line)> {
    let engine = call.on.engine.clone();
    let (offer, alone) = (Offer::of(call, other.job())?, Group::of([(engine.me(), None)].into_iter()));
    let remote = Introduced::new(&call.on, vec![(other, card, Some(key))]).await?;
    let context = other.job() ^ (other.rank() as u64) << 8;
    let line = InterComm::new(engine, context, alone, remote.group.clone(), accepts);
    let line = Line { birth: Birth::of(&line.both.membership), line };
    let (_, (theirs, _)) = try_join(line.line.send(0, 0, &offer), line.line.recv(0, 0)).await?;
    Ok(((theirs, offer.lot), line))
}

/// The roots' own link. It is revoked if it is dropped before the groups have met.
struct Line {
    line: InterComm,
    birth: Birth,
}

async fn conclude(
    call: &Call,
    root: usize,
    talked: Option<Result<(Deal, Line)>>,
) -> Result<Result<InterComm>> {
    let mut line = None;
    let deal = talked.map(|talked| talked.map(|(deal, new)| (deal, line.replace(new)).0));
    let met =
        meet(call, root, deal, line.as_ref().map_or(Manner::Plain, |line| Manner::Watching(&line.line)))
            .await?;
    line.take_if(|_| met.is_ok()).map(|line| line.birth.complete());
    Ok(met)
}
