//! The proof, on a new connection, that both ends belong to the job and are who they say.
//!
//! ```text
//! caller -> listener   hello: magic, caller's id, the id it expects, caller's nonce
//! listener -> caller   listener's nonce, HMAC(secret, "listener", hello, listener's nonce)
//! caller -> listener   HMAC(secret, "caller", hello, listener's nonce)
//! ```
//! Every part has a fixed size, and the secret never crosses the connection. It is that of the listener's
//! job, or of one of its ports.

use super::keyring::{Keyring, Lock};
use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use std::{fmt, io};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// "aMPI" and the version of the wire format. In native byte order, so it checks that too.
const MAGIC: u64 = 0x614d_5049_0000_0001;

type Nonce = [u8; 16];
type Proof = [u8; 32];

/// A process's identity among all jobs.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Pod,
    Zeroable,
    serde::Serialize,
    serde::Deserialize,
)]
#[repr(C)]
pub struct ProcessId {
    job: u64,
    rank: u64,
}

impl ProcessId {
    /// The process at `rank` in `job`.
    pub fn new(job: u64, rank: usize) -> Self {
        Self { job, rank: rank as u64 }
    }

    /// The random number of the process's job.
    pub fn job(&self) -> u64 {
        self.job
    }

    /// The process's rank in its job.
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// Another process of the same job.
    pub fn with_rank(self, rank: usize) -> Self {
        Self { rank: rank as u64, ..self }
    }
}

/// Random bytes that only a job's processes know.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Secret(pub(super) [u8; 32]);

impl Secret {
    pub(crate) fn random() -> io::Result<Self> {
        random().map(Self)
    }

    pub(super) fn mac(&self, role: &str) -> Hmac<Sha256> {
        Hmac::<Sha256>::new_from_slice(&self.0).expect("HMAC takes a key of any length").chain_update(role)
    }

    fn proof(&self, role: &str, hello: &Hello, nonce: &Nonce) -> Hmac<Sha256> {
        self.mac(role).chain_update(bytes_of(hello)).chain_update(nonce)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// Who a process is, and the secret that proves it.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Credentials {
    /// The process's identity.
    pub me: ProcessId,
    pub(super) secret: Secret,
    /// Shared by its clones.
    #[serde(skip)]
    pub(super) keyring: Keyring,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    magic: u64,
    caller: ProcessId,
    expected: ProcessId,
    nonce: Nonce,
}

impl Credentials {
    /// The credentials of rank 0 of a new job.
    pub fn of_new_job() -> io::Result<Self> {
        Ok(Self {
            me: ProcessId { job: getrandom::u64()?, rank: 0 },
            secret: Secret::random()?,
            keyring: Keyring::default(),
        })
    }

    /// The credentials of `me`, for processes that have been given the same `passphrase`.
    pub fn from_passphrase(me: ProcessId, passphrase: &[u8]) -> io::Result<Self> {
        let mut credentials = Self::of_new_job()?.with_id(me);
        credentials.secret = Secret(<Sha256 as sha2::Digest>::digest(passphrase).into());
        Ok(credentials)
    }

    /// The credentials of any process of a job that has this secret, such as a spawned one.
    pub fn with_id(&self, me: ProcessId) -> Self {
        Self { me, secret: self.secret.clone(), keyring: Keyring::default() }
    }

    /// The credentials of another rank of the same job.
    pub fn with_rank(&self, rank: usize) -> Self {
        self.with_id(self.me.with_rank(rank))
    }

    /// The name under which to call `peer`, and the process that will answer.
    pub(super) fn names_for_call(&self, peer: ProcessId) -> (ProcessId, ProcessId) {
        match self.key(peer.job()).map(|key| key.lock) {
            Some(Lock::PortOf(owner)) => (peer, owner),
            _ => (self.me, peer),
        }
    }

    /// The caller's side of the handshake. It fails unless the listener is `peer`.
    pub async fn call<S>(&self, stream: &mut S, peer: ProcessId) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let (caller, expected) = self.names_for_call(peer);
        let (hello, secret) =
            (Hello { magic: MAGIC, caller, expected, nonce: random()? }, self.secret_of(peer.job()));
        stream.write_all(bytes_of(&hello)).await?;
        let (mut nonce, mut proof) = (Nonce::default(), Proof::default());
        stream.read_exact(&mut nonce).await?;
        stream.read_exact(&mut proof).await?;
        secret.proof("listener", &hello, &nonce).verify_slice(&proof).map_err(|_| stranger())?;
        stream.write_all(&secret.proof("caller", &hello, &nonce).finalize().into_bytes()).await
    }

    /// The listener's side of the handshake. It returns who called.
    pub async fn answer<S>(&self, stream: &mut S) -> io::Result<ProcessId>
    where
        S: AsyncRead + AsyncWrite + Unpin,
    {
        let mut hello = Hello::zeroed();
        stream.read_exact(bytes_of_mut(&mut hello)).await?;
        if hello.magic != MAGIC || hello.expected != self.me {
            return Err(stranger());
        }
        let port = self.key(hello.caller.job()).filter(|key| key.lock == Lock::OwnPort);
        let (secret, nonce): (_, Nonce) =
            (port.as_ref().map_or(&self.secret, |port| &port.secret), random()?);
        let ours = secret.proof("listener", &hello, &nonce).finalize().into_bytes();
        stream.write_all(&[&nonce[..], &ours].concat()).await?;
        let mut theirs = Proof::default();
        stream.read_exact(&mut theirs).await?;
        secret.proof("caller", &hello, &nonce).verify_slice(&theirs).map_err(|_| stranger())?;
        Ok(hello.caller)
    }
}

pub(super) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

fn stranger() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, "the other end did not prove the job's secret")
}
