//! What a rank says to its agent: from any thread, in order, and without waiting.

use crate::protocol::FromRank;
use crate::wire;
use bytes::{Buf, BytesMut};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use tokio::io::Interest;
use tokio::sync::watch;

/// How long a process that is about to exit waits for an agent that takes nothing.
const LAST_WORDS: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

pub(super) struct Outbox {
    /// It does not block.
    socket: UnixStream,
    unsent: Mutex<BytesMut>,
    is_behind: watch::Sender<bool>,
}

impl Outbox {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, unsent: Mutex::default(), is_behind: watch::Sender::new(false) }
    }

    /// Unless a huge message is ahead of it, the agent has it on return, even if this process dies.
    pub fn say(&self, message: &FromRank) {
        let _ = self.push(&wire::encode(message));
    }

    fn push(&self, more: &[u8]) -> io::Result<()> {
        let mut unsent = self.unsent.lock().unwrap_or_else(PoisonError::into_inner);
        unsent.extend_from_slice(more);
        while !unsent.is_empty() {
            match send(&self.socket, &unsent, SendFlags::NOSIGNAL) {
                Ok(sent) => unsent.advance(sent),
                Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => break,
                // The reading side sees a broken connection.
                Err(_) => unsent.clear(),
            }
        }
        let is_behind = !unsent.is_empty();
        self.is_behind.send_if_modified(|was| std::mem::replace(was, is_behind) != is_behind);
        if is_behind { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
    }

    /// Sends what the socket did not take at once. `watched` is the same socket.
    pub async fn catch_up(&self, watched: &tokio::net::UnixStream) {
        let mut is_behind = self.is_behind.subscribe();
        while is_behind.wait_for(|&is_behind| is_behind).await.is_ok()
            && watched.async_io(Interest::WRITABLE, || self.push(&[])).await.is_ok()
        {}
    }

    pub async fn sent(&self) {
        let _ = self.is_behind.subscribe().wait_for(|&is_behind| !is_behind).await;
    }

    pub fn block_until_sent(&self) {
        while self.push(&[]).is_err()
            && poll(&mut [PollFd::new(&self.socket, PollFlags::OUT)], Some(&LAST_WORDS)) != Ok(0)
        {}
    }
}
