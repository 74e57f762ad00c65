//! What a launcher and a rank's [`Checkpointer`](crate::Checkpointer) say to each other, as MessagePack.

use crate::store::Recipe;
use mpi_core::Bootstrap;
use mpi_core::bootstrap::Topic;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// From a rank.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Report {
    /// It has a checkpointer, and waits for its [`Recipe`] on [`Topic::Recipe`].
    Opened,
    /// It takes no more orders.
    Closed,
    /// How far it has got. It comes a few times a second, so a quick snapshot has none.
    Progress {
        /// False while saving.
        restoring: bool,
        /// Of this snapshot, so far.
        bytes: u64,
    },
    /// The ranks have restored this snapshot. One of them says so.
    Resumed(PathBuf),
    /// A snapshot is over. Every rank that took part says so, before it goes on.
    Outcome {
        /// Counts the checkpointer's snapshots, failed ones included.
        attempt: u64,
        /// It answers every [`Order::Snapshot`] up to this one.
        serial: u64,
        /// The snapshot, or why there is none.
        result: Result<PathBuf, String>,
        /// The ranks now end.
        stops: bool,
    },
}

/// To a rank that has opened a checkpointer.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// It goes to all such ranks, which take one snapshot for it.
    Snapshot {
        /// Rises from 1. It is 0 for a signal, whose copies the ranks merge.
        serial: u64,
        /// Whether to end the job if the snapshot succeeds.
        stop: bool,
    },
}

#[derive(Clone)]
pub(crate) struct Desk(pub Arc<dyn Bootstrap>);

impl Desk {
    /// Returns false if no launcher listens.
    pub fn report(&self, report: &Report) -> bool {
        rmp_serde::to_vec(report).is_ok_and(|bytes| self.0.report(Topic::Snapshots, bytes.into()))
    }

    /// Whether a rank has spawned this job or started its program, so that the environment speaks of another.
    pub fn is_offshoot(&self) -> bool {
        // An empty report only asks whether a launcher listens.
        let is_served = || self.0.report(Topic::Snapshots, Default::default());
        self.0.letter().is_some() || std::env::var_os("ASYNC_MPI_TICKET").is_some() && !is_served()
    }

    pub async fn next_order(self) -> mpi_core::Result<Order> {
        rmp_serde::from_slice(&self.0.next_order(Topic::Snapshots).await).map_err(crate::refusal)
    }

    pub async fn recipe(self) -> mpi_core::Result<Recipe> {
        rmp_serde::from_slice(&self.0.next_order(Topic::Recipe).await).map_err(crate::refusal)
    }

    /// Counts bytes, and reports them now and then.
    pub fn meter(&self, restoring: bool) -> crate::store::Meter {
        let (desk, mut bytes, mut last) = (self.clone(), 0, Instant::now());
        Box::new(move |more| {
            bytes += more as u64;
            if last.elapsed() >= Duration::from_millis(200) {
                last = Instant::now();
                desk.report(&Report::Progress { restoring, bytes });
            }
        })
    }
}
