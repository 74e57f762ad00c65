//! A rank's engine from start to end, as the crate above it sees it.

use super::background::{self, Ticker};
use super::card::{Addresses, Place};
use super::credit::Limits;
use super::finalize::Finalize;
use super::linking::Linker;
use super::{Engine, Wait};
use crate::insight::Unreceived;
use crate::transport::Transport;
use crate::{Bootstrap, Comm, Error, ErrorKind, Result};
use std::sync::Arc;
use std::task::{Context, Waker};

/// One rank of a job. Dropping it closes its links without a goodbye.
pub struct Node {
    world: Comm,
}

impl Node {
    /// Listens on every transport and joins the job. Earlier transports are preferred. Ranks that
    /// give the same `host` are taken to share one.
    ///
    /// It must run on a tokio runtime of its own thread, as must the future that it returns, until
    /// the node has been dropped.
    pub async fn start<T: Ticker>(
        bootstrap: Arc<dyn Bootstrap>,
        transports: Vec<Box<dyn Transport>>,
        host: &[u8],
        ticker: T,
    ) -> Result<(Self, impl Future<Output = ()> + Send + use<T>)> {
        let seat = bootstrap.seat();
        let (mut card, mut listening, mut first_failure) =
            (Addresses::new(), Vec::<Arc<dyn Transport>>::new(), None);
        for mut transport in transports {
            match transport.listen(seat).await {
                Ok(address) => {
                    card.push((transport.name().to_owned(), address.into()));
                    listening.push(transport.into());
                }
                Err(cause) => {
                    let text = format!("rank {} cannot listen on {}: {cause}", seat.rank(), transport.name());
                    // The user has asked for what cannot be had, or other hosts would miss it.
                    if seat.spans_hosts || cause.kind() == std::io::ErrorKind::InvalidInput {
                        return Err(Error::new(ErrorKind::Launch, text));
                    }
                    first_failure.get_or_insert(Error::new(ErrorKind::Launch, text));
                }
            }
        }
        // A host with no network at all can still share memory.
        if let Some(failure) = first_failure.filter(|_| listening.is_empty()) {
            return Err(failure);
        }
        let heap = listening.iter().find_map(|transport| transport.heap());
        let cards =
            bootstrap.exchange(Place::new(host, seat.crowded, heap.is_some()).card_with(&card)).await?;
        let limits = Limits::for_job_of(seat.size);
        let engine = Arc::new(Engine::new(bootstrap, cards, heap, limits));
        let linker = Linker::new(engine.clone(), listening.into());
        Ok((Self { world: Comm::world(engine.clone()) }, background::run(engine, linker, ticker)))
    }

    /// Connects a spawned job to its parents. The background future has to be running.
    pub async fn meet_parent(&self) -> Result<()> {
        let engine = &self.world.channel.engine;
        if let Some(letter) = engine.bootstrap.letter() {
            let parent = crate::collective::meet_parent(&self.world, &letter).await?;
            *engine.parent() = Some(parent);
        }
        Ok(())
    }

    /// The communicator of all ranks.
    pub fn world(&self) -> Comm {
        self.world.clone()
    }

    /// Delivers what has been sent, and says goodbye. Returns the messages that nobody has received.
    pub async fn finalize(self) -> Result<Vec<Unreceived>> {
        let channel = &*self.world.channel;
        let audited = Wait::new(channel, Finalize).await;
        channel.engine.hand_in_recording();
        channel.engine.bootstrap.finish().await;
        // Those of a job that is stopped are in its snapshot.
        let is_stopped = channel.engine.farewell.get().is_some();
        audited.map(
            |()| if is_stopped { Vec::new() } else { channel.engine.with(|state| state.never_received()) },
        )
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let engine = &self.world.channel.engine;
        engine.with(|state| state.shut_down());
        let remains = (engine.parent().take(), engine.bell.listen(&Context::from_waker(Waker::noop())));
        drop(remains);
        engine.bootstrap.leave();
        // The background thread may be gone before it gets to them.
        engine.bell.requests.run();
    }
}
