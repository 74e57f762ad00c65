//! A rank's side of its connection to the agent.

use crate::protocol::{Admission, CheckIn, FromRank, TICKET_VARIABLE, ToRank};
use crate::wire;
use async_trait::async_trait;
use bytes::Bytes;
use mpi_core::transport::{ProcessId, Seat};
use mpi_core::{Bootstrap, Error, ErrorKind, Result};
use rustix::process::{Signal, kill_current_process_group};
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::watch;

/// What the launcher has told this rank.
#[derive(Default)]
struct News {
    cards: Option<Arc<[Bytes]>>,
    finished: HashMap<usize, bool>,
}

/// The [`Bootstrap`] of a rank that `mpi-launch` has started.
pub struct Client {
    seat: Seat,
    socket: tokio::sync::Mutex<OwnedWriteHalf>,
    /// For short messages that cannot wait for the runtime.
    urgent: std::os::unix::net::UnixStream,
    news: watch::Receiver<News>,
    lost_a_peer: AtomicBool,
}

impl Client {
    /// Whether [`check_in`](Self::check_in) has an agent to ask.
    pub fn has_ticket() -> bool {
        std::env::var_os(TICKET_VARIABLE).is_some()
    }

    /// Takes this process's place in its job. Returns `None` if it is no rank.
    ///
    /// From then on the process dies with its agent, for as long as the current tokio runtime runs.
    pub async fn check_in() -> Result<Option<Self>> {
        let Ok(ticket) = std::env::var(TICKET_VARIABLE) else { return Ok(None) };
        Self::redeem(&ticket)
            .await
            .map_err(|cause| Error::new(ErrorKind::Launch, format!("cannot join the job: {cause}")))
    }

    async fn redeem(ticket: &str) -> io::Result<Option<Self>> {
        let (door, token) = ticket
            .split_once(':')
            .ok_or_else(|| io::Error::other(format!("{TICKET_VARIABLE} is damaged")))?;
        let gone = |cause| {
            io::Error::other(format!("the agent that {TICKET_VARIABLE} names does not answer: {cause}"))
        };
        let urgent = crate::agent::call(door).map_err(gone)?;
        urgent.set_nonblocking(true)?;
        let (reader, mut writer) = UnixStream::from_std(urgent.try_clone()?)?.into_split();
        let mut reader = BufReader::new(reader);
        writer
            .write_all(&wire::encode(&CheckIn {
                token: token.into(),
                version: env!("CARGO_PKG_VERSION").into(),
            }))
            .await?;
        let seat = match wire::read(&mut reader).await.map_err(gone)? {
            Admission::Admitted { credentials, size, cores } => Seat::on_one_host(credentials, size, cores),
            Admission::NotARank => return Ok(None),
            Admission::Refused(reason) => return Err(io::Error::other(reason)),
        };
        let (heard, news) = watch::channel(News::default());
        tokio::spawn(listen(reader, heard));
        Ok(Some(Self { seat, socket: writer.into(), urgent, news, lost_a_peer: AtomicBool::new(false) }))
    }

    /// Whether another rank's failure has reached this one.
    pub fn has_lost_a_peer(&self) -> bool {
        self.lost_a_peer.load(Ordering::Relaxed)
    }

    /// A message this short is written whole or not at all.
    fn say_now(&self, message: &FromRank) -> bool {
        let message = wire::encode(message);
        rustix::net::send(&self.urgent, &message, rustix::net::SendFlags::NOSIGNAL).is_ok()
    }

    async fn say(&self, message: &FromRank) {
        // `listen` sees a broken connection.
        let _ = self.socket.lock().await.write_all(&wire::encode(message)).await;
    }

    async fn hear<T>(&self, find: impl Fn(&News) -> Option<T>) -> Option<T> {
        find(&*self.news.clone().wait_for(|news| find(news).is_some()).await.ok()?)
    }
}

async fn listen(mut socket: BufReader<OwnedReadHalf>, heard: watch::Sender<News>) {
    while let Ok(message) = wire::read(&mut socket).await {
        heard.send_modify(|news| match message {
            ToRank::Cards(cards) => news.cards = Some(cards.into()),
            ToRank::HasFinished(rank, finished) => drop(news.finished.insert(rank, finished)),
        });
    }
    // The agent has died. The kernel kills only its direct children, and this may be a wrapper's.
    if !heard.is_closed() {
        let _ = kill_current_process_group(Signal::KILL);
    }
}

#[async_trait]
impl Bootstrap for Client {
    fn seat(&self) -> &Seat {
        &self.seat
    }

    async fn exchange(&self, card: Bytes) -> Result<Arc<[Bytes]>> {
        self.say(&FromRank::Card(card)).await;
        self.hear(|news| news.cards.clone())
            .await
            .ok_or_else(|| Error::new(ErrorKind::Launch, "the launcher has gone"))
    }

    async fn finish(&self) {
        self.say(&FromRank::Finished).await;
    }

    async fn has_finished(&self, process: ProcessId) -> bool {
        let rank = process.rank();
        self.say(&FromRank::HasFinished(rank)).await;
        self.hear(|news| news.finished.get(&rank).copied()).await.unwrap_or(false)
    }

    fn report_loss(&self, process: ProcessId) {
        // The first loss is the one that matters.
        if !self.lost_a_peer.swap(true, Ordering::Relaxed) {
            self.say_now(&FromRank::Lost(process.rank()));
        }
    }

    fn abort(&self, code: i32) -> ! {
        let _ = io::stdout().flush();
        self.say_now(&FromRank::Abort(code));
        std::process::exit(code)
    }
}
