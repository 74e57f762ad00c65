//! An engine with no launcher and no background thread.

use crate::engine::credit::Limits;
use crate::engine::{Engine, PeerId};
use crate::transport::{Credentials, Link, ProcessId, Seat};
use crate::{Bootstrap, Comm, Result};
use async_trait::async_trait;
use bytes::Bytes;
use std::cell::RefCell;
use std::sync::Arc;

thread_local! {
    /// Who has blamed whom.
    pub static LOSSES: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
}

struct Seated(Seat);

#[async_trait]
impl Bootstrap for Seated {
    fn seat(&self) -> &Seat {
        &self.0
    }

    async fn exchange(&self, _: Bytes) -> Result<Arc<[Bytes]>> {
        unreachable!("the test installs the links")
    }

    async fn finish(&self) {}

    async fn has_finished(&self, _: ProcessId) -> bool {
        false
    }

    fn report_loss(&self, lost: ProcessId) {
        LOSSES.with_borrow_mut(|losses| losses.push((self.0.rank(), lost.rank())));
    }

    fn abort(&self, code: i32) -> ! {
        panic!("aborted with {code}")
    }
}

/// The world of each rank. Credit is so tight that a few messages use it up.
pub fn worlds(size: usize) -> Vec<Comm> {
    let job = Credentials::of_new_job().unwrap();
    let world = |rank| {
        let seat = Seat::on_one_host(job.with_rank(rank), size, size);
        Comm::world(Arc::new(Engine::new(
            Arc::new(Seated(seat)),
            vec![Bytes::new(); size].into(),
            None,
            Limits {
                window: 16 << 10,
                foreign_window: 16 << 10,
                claim_every: std::time::Duration::from_millis(2),
                reserve: 24 << 10,
            },
        )))
    };
    (0..size).map(world).collect()
}

pub fn engine(world: &Comm) -> &Engine {
    &world.channel.engine
}

pub fn install(world: &Comm, peer: usize, link: impl Link) {
    engine(world).with(|state| state.install(peer as PeerId, Box::new(link)));
}

/// Reads and writes all that can be, without polling any future.
pub fn settle(world: &Comm) {
    engine(world).with(|state| {
        for peer in state.met.clone() {
            state.activate(peer);
        }
        // A payload's owner is called in one sweep, and given up on in the next.
        let mut still = 0;
        while still < 2 {
            let before = state.moved;
            state.sweep(None);
            still = if state.moved == before { still + 1 } else { 0 };
        }
    });
}
