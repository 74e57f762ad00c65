//! What hub and ranks say to each other, after the handshake and under seal.
//!
//! Each side begins with its version as a bare string, which every version can read. A rank then sends
//! its [`Entrant`].

pub(super) use crate::protocol::VERSION;
use crate::remote::{Side, tunnel};
use bytes::Bytes;
use mpi_core::transport::{Credentials, ProcessId};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;

pub(super) const PIPE_BYTES: usize = 64 << 10;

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

/// What the ranks of a job know before they meet.
#[derive(Clone)]
pub(super) struct Pass {
    /// For calling the hub.
    pub credentials: Credentials,
    sealing: Sha256,
}

impl Pass {
    /// Ranks of different `attempt`s do not meet.
    pub fn new(secret: &[u8], attempt: u64, rank: usize) -> Result<Self, String> {
        let credentials = Credentials::from_passphrase(ProcessId::new(attempt, rank), secret);
        let sealing = Sha256::new_with_prefix("hub").chain_update(Sha256::digest(secret));
        Ok(Self { credentials: credentials.map_err(|cause| cause.to_string())?, sealing })
    }

    /// Seals a connection. The secret may serve many runs, so both ends add something new to the key.
    pub async fn seal(&self, mut socket: TcpStream, side: Side) -> io::Result<DuplexStream> {
        let mut salts = [[0; 16]; 2];
        getrandom::fill(&mut salts[side as usize])?;
        socket.write_all(&salts[side as usize]).await?;
        socket.read_exact(&mut salts[side as usize ^ 1]).await?;
        let key = self.sealing.clone().chain_update(salts.as_flattened()).finalize().into();
        let (near, far) = tokio::io::duplex(PIPE_BYTES);
        tokio::spawn(async move { tunnel(far, socket, &key, 0, side).await });
        Ok(near)
    }
}

pub(super) fn versions_differ(of_rank_0: &str, rank: usize, of_rank: &str) -> String {
    format!("rank 0 was built with async-mpi {of_rank_0}, and rank {rank} with {of_rank}")
}
