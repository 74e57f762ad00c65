//! What hub and ranks say to each other, after the handshake.
//!
//! Each side begins with its version as a bare string, which every version can read. A rank then sends
//! its [`Entrant`].

use bytes::Bytes;
use mpi_core::transport::{Credentials, ProcessId};
use serde::{Deserialize, Serialize};

pub(super) const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Serialize, Deserialize)]
pub(super) struct Entrant {
    pub rank: usize,
    pub size: usize,
    pub host: Bytes,
    /// Another launcher may have bound each rank, so a host's cores are those of all its ranks.
    pub cpus: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToHub {
    Card(Bytes),
    Finished,
    HasFinished(usize),
    Abort(i32),
}

#[derive(Serialize, Deserialize)]
pub(super) enum FromHub {
    /// The job will not start, or not with this process.
    Refused(String),
    Seated {
        job: u64,
        ranks_on_host: usize,
        cores: usize,
        spans_hosts: bool,
    },
    Cards(Vec<Bytes>),
    /// The answer to `Finished`. Rank 0 gets it only when nobody needs the hub any more.
    MayLeave,
    HasFinished(usize, bool),
    Died(usize),
    Abort(i32),
}

/// The credentials for calling the hub. Ranks of different `attempt`s do not meet.
pub(super) fn credentials(secret: &[u8], attempt: u64, rank: usize) -> Result<Credentials, String> {
    Credentials::from_passphrase(ProcessId::new(attempt, rank), secret).map_err(|cause| cause.to_string())
}

pub(super) fn versions_differ(of_rank_0: &str, rank: usize, of_rank: &str) -> String {
    format!("rank 0 was built with async-mpi {of_rank_0}, and rank {rank} with {of_rank}")
}
