//! A rank's side of its connection to the hub.

use super::pmi::Pmi;
use super::protocol::{Entrant, FromHub, Pass, ToHub, VERSION, versions_differ};
use crate::remote::Side;
use crate::wire::{self, Mouth};
use async_trait::async_trait;
use bytes::Bytes;
use mpi_core::bootstrap::abort_status;
use mpi_core::transport::{Credentials, ProcessId, Seat};
use mpi_core::{Bootstrap, Error, ErrorKind, Result};
use mpi_tcp::Listener;
use std::collections::HashMap;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, BufReader, DuplexStream};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, watch};

/// How long `abort` waits for the hub to end this process with the others.
const ABORT_TIME: Duration = Duration::from_secs(1);
/// A rank outlives the news of an abort by this long, so that the others have it before they lose that rank.
const SPREADING_TIME: Duration = Duration::from_millis(200);
/// A rank outlives the news of a death by this long, in which an operation may fail with a better message.
const MOURNING_TIME: Duration = Duration::from_millis(500);
const RANK_0_LEFT: &str = "rank 0 left before the job had started";

/// What the hub has told this rank.
#[derive(Default)]
struct News {
    cards: Option<Result<Arc<[Bytes]>, String>>,
    finished: HashMap<usize, bool>,
    may_leave: bool,
    aborted_with: Option<u8>,
    first_death: Option<usize>,
}

/// The [`Bootstrap`] of a rank that another launcher has started.
pub(super) struct Member {
    seat: Seat,
    mouth: Mouth,
    news: watch::Receiver<News>,
    deaths: Mutex<UnboundedReceiver<usize>>,
    /// The launcher's PMI server, which wants to hear of a clean end.
    pub pmi: Mutex<Option<Pmi>>,
    runtime: Handle,
}

impl Member {
    /// Rank 0's way to join: it opens the hub.
    pub async fn host(
        listener: Listener,
        pass: Pass,
        me: Entrant,
        patience: Duration,
    ) -> Result<Self, String> {
        Self::join(super::hub::open(listener, pass.clone(), me.size, patience), &pass.credentials, me).await
    }

    /// Another rank's, on a connection whose handshake is done.
    pub async fn visit(hub: TcpStream, pass: Pass, me: Entrant) -> Result<Self, String> {
        let hub = pass.seal(hub, Side::Agent).await.map_err(|cause| format!("{RANK_0_LEFT}: {cause}"))?;
        Self::join(hub, &pass.credentials, me).await
    }

    /// Waits for a seat, which comes once all ranks have called.
    pub async fn join(hub: DuplexStream, credentials: &Credentials, me: Entrant) -> Result<Self, String> {
        let (reader, writer) = tokio::io::split(hub);
        let (mut reader, (mouth, writing)) = (BufReader::new(reader), Mouth::new(writer));
        tokio::spawn(writing);
        mouth.say(&VERSION);
        mouth.say(&me);
        let gone = |cause| format!("{RANK_0_LEFT}: {cause}");
        let version: String = wire::read(&mut reader).await.map_err(gone)?;
        if version != VERSION {
            return Err(versions_differ(&version, me.rank, VERSION));
        }
        let seat = match wire::read(&mut reader).await.map_err(gone)? {
            FromHub::Seated { job, ranks_on_host, cores, spans_hosts } => {
                let mut seat =
                    Seat::on_one_host(credentials.with_id(ProcessId::new(job, me.rank)), me.size, cores);
                (seat.ranks_on_host, seat.spans_hosts) = (ranks_on_host.max(1), spans_hosts);
                seat.crowded = ranks_on_host > cores;
                seat
            }
            FromHub::Refused(why) => return Err(why),
            _ => return Err("rank 0 gave this rank no seat".into()),
        };
        let ((heard, news), (died, deaths)) = (watch::channel(News::default()), unbounded_channel());
        tokio::spawn(listen(reader, heard, died));
        Ok(Self { seat, mouth, news, deaths: deaths.into(), pmi: None.into(), runtime: Handle::current() })
    }

    /// Ends this process soon after another rank has died, unless it has finished by then.
    pub fn end_with_any_rank(&self) {
        let (mut news, me) = (self.news.clone(), self.seat.rank());
        self.runtime.spawn(async move {
            let dead = news.wait_for(|news| news.first_death.is_some()).await.map(|news| news.first_death);
            // With no such news, the hub itself has gone.
            let dead = dead.ok().flatten().unwrap_or(0);
            tokio::time::sleep(MOURNING_TIME).await;
            if !news.borrow().may_leave {
                let line =
                    format!("Error: rank {me}: rank {dead} has died or is cut off, which ends the job\n");
                let _ = std::io::stderr().write_all(line.as_bytes());
                std::process::exit(1);
            }
        });
    }

    /// `None` if the hub has gone.
    async fn hear<T>(&self, find: impl Fn(&News) -> Option<T>) -> Option<T> {
        find(&*self.news.clone().wait_for(|news| find(news).is_some()).await.ok()?)
    }
}

async fn listen(mut hub: impl AsyncRead + Unpin, heard: watch::Sender<News>, died: UnboundedSender<usize>) {
    while let Ok(message) = wire::read(&mut hub).await {
        heard.send_modify(|news| match message {
            FromHub::Cards(cards) => news.cards = Some(Ok(cards.into())),
            FromHub::Refused(why) => news.cards = Some(Err(why)),
            FromHub::HasFinished(rank, finished) => drop(news.finished.insert(rank, finished)),
            FromHub::MayLeave => news.may_leave = true,
            FromHub::Died(rank) => {
                news.first_death.get_or_insert(rank);
                let _ = died.send(rank);
            }
            FromHub::Abort(code) => news.aborted_with = Some(abort_status(code)),
            FromHub::Seated { .. } => {}
        });
        let aborted_with = heard.borrow().aborted_with;
        if let Some(status) = aborted_with {
            tokio::time::sleep(SPREADING_TIME).await;
            std::process::exit(status.into());
        }
    }
    // Rank 0 leaves in good order only after all others.
    let _ = died.send(0);
}

#[async_trait]
impl Bootstrap for Member {
    fn seat(&self) -> &Seat {
        &self.seat
    }

    async fn exchange(&self, card: Bytes) -> Result<Arc<[Bytes]>> {
        self.mouth.say(&ToHub::Card(card));
        let cards = self.hear(|news| news.cards.clone()).await;
        (cards.unwrap_or_else(|| Err(RANK_0_LEFT.into())))
            .map_err(|why| Error::new(ErrorKind::Launch, format!("cannot join the job: {why}")))
    }

    async fn finish(&self) {
        self.mouth.say(&ToHub::Finished);
        self.hear(|news| news.may_leave.then_some(())).await;
        if let Some(mut pmi) = self.pmi.lock().await.take() {
            // If the launcher has gone, nobody is left to mind.
            let _ = self.runtime.spawn(async move { pmi.finalize().await }).await;
        }
    }

    async fn has_finished(&self, process: ProcessId) -> bool {
        if process.job() != self.seat.credentials.me.job() {
            return false;
        }
        self.mouth.say(&ToHub::HasFinished(process.rank()));
        self.hear(|news| news.finished.get(&process.rank()).copied()).await.unwrap_or(false)
    }

    fn report_loss(&self, _: ProcessId) {
        if let Some(status) = self.news.borrow().aborted_with {
            std::process::exit(status.into());
        }
    }

    fn abort(&self, code: i32) -> ! {
        let _ = std::io::stdout().flush();
        let _ = writeln!(std::io::stderr(), "rank {} aborted the job with code {code}", self.seat.rank());
        self.mouth.say(&ToHub::Abort(code));
        std::thread::sleep(ABORT_TIME);
        std::process::exit(abort_status(code).into())
    }

    async fn next_death(&self) -> ProcessId {
        match self.deaths.lock().await.recv().await {
            Some(rank) => self.seat.credentials.me.with_rank(rank),
            None => std::future::pending().await,
        }
    }
}
