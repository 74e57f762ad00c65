//! Making the one link of each pair of ranks.
//!
//! The listener's `Welcome` frame says that a connection is that link. When two ranks call each other
//! at once, the higher welcomes the lower's call, and the lower lets the higher's wait and then drops it.

use super::frame::Kind;
use super::{Engine, PeerId, State, Who};
use crate::transport::{Greeting, Haste, Link, Lock, ProcessId, Sent, Transport};
use crate::{Error, ErrorKind};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, FuturesUnordered, SelectAll, StreamExt};
use hashbrown::HashMap;
use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;
use tokio::time::{sleep, timeout};

/// Connections that may be proving themselves at once. Beyond that, callers wait to be accepted.
const MOST_GREETINGS: usize = 256;
/// A caller that is silent for this long is turned away. A rank that was only stopped calls again.
const GREETING_TIME: Duration = Duration::from_secs(2);
const CALLS: usize = 4;
const RETRY_PAUSE: Duration = Duration::from_millis(2);
/// The pause after a failed `accept`, such as for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How long to wait for word of a rank that does not answer.
const INQUIRY_TIME: Duration = Duration::from_secs(2);

type Transports = Arc<[Arc<dyn Transport>]>;
type Called = (PeerId, ProcessId, Result<Box<dyn Link>, Error>);

pub(super) struct Linker {
    engine: Arc<Engine>,
    transports: Transports,
    doors: SelectAll<BoxStream<'static, Greeting>>,
    greetings: FuturesUnordered<Greeting>,
    calls: FuturesUnordered<BoxFuture<'static, Called>>,
    /// The peers being called, each with its own call if that has crossed ours.
    calling: HashMap<ProcessId, Option<Box<dyn Link>>>,
}

impl Linker {
    pub fn new(engine: Arc<Engine>, transports: Transports) -> Self {
        let doors = stream::select_all(transports.iter().cloned().map(door));
        let (greetings, calls, calling) = Default::default();
        Self { engine, transports, doors, greetings, calls, calling }
    }

    /// Starts to call `peers`, and moves all set-up on. Returns whether a link was made or failed.
    pub fn poll(&mut self, peers: &[PeerId], cx: &mut Context<'_>) -> bool {
        for &peer in peers {
            if let Some(callee) = self.engine.with(|state| Callee::of(state, &self.engine, peer)) {
                let id = callee.id;
                self.calling.insert(id, None);
                let (engine, transports) = (self.engine.clone(), self.transports.clone());
                self.calls
                    .push(Box::pin(async move { (peer, id, reach(&engine, &transports, callee).await) }));
            } else {
                self.engine.with(|state| state.end_call(peer));
            }
        }
        let mut changed = false;
        loop {
            while self.greetings.len() < MOST_GREETINGS
                && let Poll::Ready(Some(greeting)) = self.doors.poll_next_unpin(cx)
            {
                self.greetings.push(Box::pin(async { timeout(GREETING_TIME, greeting).await? }));
            }
            let Poll::Ready(Some(greeted)) = self.greetings.poll_next_unpin(cx) else { break };
            if let Ok((caller, link)) = greeted {
                self.answer(caller, link);
                changed = true;
            }
        }
        while let Poll::Ready(Some((peer, id, outcome))) = self.calls.poll_next_unpin(cx) {
            let crossed = self.calling.remove(&id).flatten();
            self.engine.with(|state| {
                match (outcome, crossed) {
                    _ if state.peer_of(id) != Some(peer) => return,
                    _ if !state.lacks_link(peer) => {}
                    (Ok(link), _) => state.install(peer, link),
                    (Err(_), Some(link)) => welcome(state, peer, link),
                    (Err(error), None) => state.end_peer(peer, error),
                }
                state.end_call(peer);
            });
            changed = true;
        }
        changed
    }

    fn answer(&mut self, caller: ProcessId, link: Box<dyn Link>) {
        let me = self.engine.credentials().me;
        self.engine.with(|state| {
            if let Some(peer) = state.peer_of(caller).filter(|&peer| state.foreigners.is_releasing(peer)) {
                // It may have closed the old link and come back already.
                state.read_link(peer, None);
            }
            let is_for_port =
                self.engine.credentials().key(caller.job()).is_some_and(|key| key.lock == Lock::OwnPort);
            if is_for_port && !state.ports.contains_key(&caller.job()) {
                return;
            } else if state.peer_of(caller).is_none() {
                state.enrol([caller].into_iter());
                state.note_caller(caller);
            }
            let Some(peer) = state.peer_of(caller).filter(|_| caller != me) else { return };
            match self.calling.get_mut(&caller) {
                Some(crossed) if me < caller && state.peers.find(peer).is_some() => *crossed = Some(link),
                _ => welcome(state, peer, link),
            }
        });
    }
}

struct Callee {
    peer: PeerId,
    id: ProcessId,
    who: Who,
    card: Bytes,
}

impl Callee {
    /// `None` if it needs no call.
    fn of(state: &mut State, engine: &Engine, peer: PeerId) -> Option<Self> {
        state.peers.find(peer)?;
        let card = engine.cards.get(peer as usize).or(state.foreigners.contact(peer).map(|it| &it.card));
        let (card, id) = (card.cloned().unwrap_or_default(), state.id_of(peer));
        state.lacks_link(peer).then(|| Self { peer, id, who: state.who(peer), card })
    }
}

fn welcome(state: &mut State, peer: PeerId, mut link: Box<dyn Link>) {
    if state.lacks_link(peer) {
        let sent = link.send(&Kind::Welcome.control(0), &[], Haste::Now);
        if sent != Sent::Full {
            state.install(peer, link);
            state.peers.get(peer).unflushed = sent == Sent::Held;
        }
    }
}

fn door(transport: Arc<dyn Transport>) -> BoxStream<'static, Greeting> {
    Box::pin(stream::unfold(transport, |transport| async {
        loop {
            match transport.accept().await {
                Ok(greeting) => return Some((greeting, transport)),
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }))
}

/// Calls `peer` on the first transport that reaches it.
async fn reach(engine: &Engine, transports: &Transports, callee: Callee) -> Result<Box<dyn Link>, Error> {
    let Callee { peer, id, who, card } = callee;
    let unreachable = |why: String| who.error(ErrorKind::PeerFailed, format!("{who} cannot be reached{why}"));
    let card = super::card::addresses(&card).map_err(|cause| unreachable(format!(": {cause}")))?;
    let route = transports.iter().find_map(|transport| {
        let (_, address) =
            card.iter().find(|(name, address)| name == transport.name() && transport.reaches(address))?;
        Some((transport, address))
    });
    let Some((transport, address)) = route else {
        let ours: Vec<_> = transports.iter().map(|transport| transport.name()).collect();
        let theirs: Vec<_> = card.iter().map(|(name, _)| name).collect();
        return Err(unreachable(format!(": it listens on {theirs:?}, and this rank has {ours:?}")));
    };

    let mut calls = 0;
    let cause = loop {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        let cause = match call(&**transport, id, address).await {
            Ok(link) => return Ok(link),
            Err(cause) => cause,
        };
        calls += 1;
        if !engine.with(|state| state.lacks_link(peer)) {
            return Err(unreachable(": its own call came first".into()));
        } else if calls == CALLS || !matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
            break cause;
        }
        // It may still have to learn that an earlier link has closed.
        sleep(RETRY_PAUSE * (calls as u32 - 1).pow(3)).await;
    };
    if timeout(INQUIRY_TIME, engine.bootstrap.has_finished(id)).await == Ok(true) {
        return Err(super::failure::finished(who));
    }
    Err(unreachable(format!(" over {}: {cause}", transport.name())))
}

async fn call(transport: &dyn Transport, peer: ProcessId, address: &[u8]) -> io::Result<Box<dyn Link>> {
    let mut link = transport.connect(peer, address).await?;
    let first = poll_fn(|cx| {
        loop {
            if let Some(frame) = link.peek()? {
                return Poll::Ready(io::Result::Ok(Kind::of(frame.header)));
            } else if link.sleep(cx.waker(), false) {
                return Poll::Pending;
            }
        }
    });
    if first.await? != Some(Kind::Welcome) {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "its first frame was no welcome"));
    }
    link.release();
    Ok(link)
}
