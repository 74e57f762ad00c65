//! Control messages on a stream: a length, and MessagePack.

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream, ReadHalf};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

const LONGEST: u32 = 64 << 20;
/// The pause after a failed `accept`, such as for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) fn encode(message: &impl Serialize) -> Bytes {
    let body = rmp_serde::to_vec(message).expect("plain data encodes");
    [&(body.len() as u32).to_be_bytes()[..], &body].concat().into()
}

pub(crate) async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let len = stream.read_u32().await?;
    if len > LONGEST {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "an overlong control message"));
    }
    let mut body = Vec::new();
    stream.take(len.into()).read_to_end(&mut body).await?;
    rmp_serde::from_slice(&body).map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))
}

pub(crate) async fn next_caller<T, F: Future<Output = io::Result<T>>>(accept: impl Fn() -> F) -> T {
    loop {
        match accept().await {
            Ok(caller) => return caller,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

pub(crate) fn asynchronous(socket: std::os::unix::net::UnixStream) -> io::Result<UnixStream> {
    socket.set_nonblocking(true)?;
    UnixStream::from_std(socket)
}

/// Splits a socket, and starts the task that writes to it.
pub(crate) fn converse(socket: UnixStream) -> (BufReader<OwnedReadHalf>, Mouth) {
    let (reader, writer) = socket.into_split();
    let (mouth, writing) = Mouth::new(writer);
    tokio::spawn(writing);
    (BufReader::new(reader), mouth)
}

/// The same for a peer that is reached through the stream that this also returns.
pub(crate) fn converse_in_memory() -> (ReadHalf<DuplexStream>, Mouth, DuplexStream) {
    let (near, far) = tokio::io::duplex(64 << 10);
    let (reader, writer) = tokio::io::split(near);
    let (mouth, writing) = Mouth::new(writer);
    tokio::spawn(writing);
    (reader, mouth, far)
}

/// A queue in front of a stream, so that saying something never waits. A broken stream shows on
/// its reading side.
#[derive(Clone)]
pub(crate) struct Mouth(UnboundedSender<Bytes>);

impl Mouth {
    /// Also returns the future that writes, until every clone is dropped.
    pub fn new(mut stream: impl AsyncWrite + Unpin) -> (Self, impl Future<Output = ()>) {
        let (sender, mut queue) = unbounded_channel::<Bytes>();
        let writing = async move {
            while let Some(bytes) = queue.recv().await
                && stream.write_all(&bytes).await.is_ok()
            {}
        };
        (Self(sender), writing)
    }

    pub fn say(&self, message: &impl Serialize) {
        self.say_encoded(encode(message));
    }

    pub fn say_encoded(&self, message: Bytes) {
        let _ = self.0.send(message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{Batch, FromRank, Plan, ToAgent, ToLauncher, ToRank};
    use crate::seeded::for_all;
    use mpi_core::transport::Credentials;
    use proptest::collection::vec;
    use proptest::prelude::any;

    fn can_read<T: DeserializeOwned>(mut bytes: &[u8]) -> bool {
        async_mpi::block_on(read::<T>(&mut bytes)).is_ok()
    }

    /// No change makes a reader panic, and a message that is cut short is an error.
    fn withstands_damage<T: Serialize + DeserializeOwned>(message: &T) {
        let whole = encode(message);
        assert!(can_read::<T>(&whole));
        for_all((vec((0..whole.len(), any::<u8>()), 1..4), 0..whole.len()), |(changes, cut)| {
            assert!(!can_read::<T>(&whole[..cut]));
            let mut changed = whole.to_vec();
            changes.into_iter().for_each(|(at, byte)| changed[at] = byte);
            can_read::<T>(&changed);
        });
    }

    #[test]
    fn damaged_messages_are_errors_at_worst() {
        let credentials = Credentials::of_new_job().unwrap();
        let variables = [("NAME".into(), "value".into())].into();
        let batch = Batch { program: "solver".into(), variables, ranks: vec![0, 300], ..Batch::default() };
        withstands_damage(&ToLauncher::Said(credentials.me, FromRank::Card("an address".into())));
        withstands_damage(&ToAgent::Start(Plan { batches: vec![batch], ..Plan::new(credentials) }));
        withstands_damage(&ToRank::Cards(7, vec!["an address".into(); 3]));
    }
}
