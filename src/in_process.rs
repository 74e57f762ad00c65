//! The bootstrap of ranks that share one process, of which a world of one is the smallest case.

use crate::{Error, ErrorKind, Result};
use async_trait::async_trait;
use bytes::Bytes;
use mpi_core::Bootstrap;
use mpi_core::bootstrap::{SpawnOrder, Spawned};
use mpi_core::transport::{Credentials, ProcessId, Seat};
use mpi_launch::Embedded;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use tokio::sync::watch;

struct Board {
    posted: Vec<Option<Bytes>>,
    count: usize,
}

struct Job {
    board: std::sync::Mutex<Board>,
    cards: watch::Sender<Option<Arc<[Bytes]>>>,
    /// For each rank that has left, whether it finalized.
    finished: Vec<watch::Sender<Option<bool>>>,
    /// The first spawn starts it.
    launcher: watch::Sender<Option<Arc<Embedded>>>,
}

pub(crate) struct InProcess {
    seat: Seat,
    job: Arc<Job>,
    /// It was the last of its job to finish.
    is_last: AtomicBool,
}

impl InProcess {
    pub fn job_of(size: usize, cores: usize) -> Result<Vec<Arc<Self>>> {
        let credentials = Credentials::of_new_job()?;
        let job = Arc::new(Job {
            board: Board { posted: vec![None; size], count: 0 }.into(),
            cards: watch::Sender::new(None),
            finished: (0..size).map(|_| watch::Sender::new(None)).collect(),
            launcher: watch::Sender::new(None),
        });
        let seat = |rank| Seat::on_one_host(credentials.with_rank(rank), size, cores);
        Ok((0..size)
            .map(|rank| Arc::new(Self { seat: seat(rank), job: job.clone(), is_last: false.into() }))
            .collect())
    }

    fn launcher(&self) -> Option<Arc<Embedded>> {
        self.job.launcher.borrow().clone()
    }

    fn tell_launcher(&self, tell: impl FnOnce(&dyn Bootstrap)) {
        self.launcher().inspect(|launcher| tell(launcher.client(self.seat.rank())));
    }

    /// All ranks share the background thread, so no two get here at once.
    fn start_launcher(&self) -> Result<Arc<Embedded>> {
        let launcher = Arc::new(Embedded::start(&self.seat)?);
        self.job.launcher.send_replace(Some(launcher.clone()));
        for (rank, finished) in self.job.finished.iter().enumerate() {
            finished.borrow().inspect(|&finished| launcher.note_leaving(rank, finished));
        }
        Ok(launcher)
    }

    /// Returns the launcher, if there is one and all ranks have now left.
    fn note_leaving(&self, finished: bool) -> Option<Arc<Embedded>> {
        let rank = self.seat.rank();
        self.job.finished[rank].send_modify(|fate| _ = fate.get_or_insert(finished));
        let launcher = self.launcher()?;
        launcher.note_leaving(rank, finished);
        self.job.finished.iter().all(|fate| fate.borrow().is_some()).then_some(launcher)
    }
}

#[async_trait]
impl Bootstrap for InProcess {
    fn seat(&self) -> &Seat {
        &self.seat
    }

    async fn exchange(&self, card: Bytes) -> Result<Arc<[Bytes]>> {
        {
            let mut board = self.job.board.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
            board.posted[self.seat.rank()] = Some(card);
            board.count += 1;
            if board.count == self.seat.size {
                self.job.cards.send_replace(Some(board.posted.drain(..).flatten().collect()));
            }
        }
        let mut cards = self.job.cards.subscribe();
        let cards =
            cards.wait_for(Option::is_some).await.map_err(|cause| Error::new(ErrorKind::Launch, cause))?;
        Ok(cards.clone().expect("it was waited for"))
    }

    async fn finish(&self) {
        if let Some(launcher) = self.note_leaving(true) {
            self.is_last.store(true, Ordering::Relaxed);
            launcher.wait().await;
        }
    }

    fn leave(&self) {
        // A rank that has finished leaves the children to the last one, which is waiting for them.
        let decides = self.job.finished[self.seat.rank()].borrow().is_none();
        if let Some(launcher) = self.note_leaving(false)
            && (decides || self.is_last.load(Ordering::Relaxed))
        {
            launcher.kill_all();
        }
    }

    async fn has_finished(&self, process: ProcessId) -> bool {
        if process.job() != self.seat.credentials.me.job() {
            let Some(launcher) = self.launcher() else { return false };
            return launcher.client(self.seat.rank()).has_finished(process).await;
        }
        self.job.finished[process.rank()]
            .subscribe()
            .wait_for(Option::is_some)
            .await
            .is_ok_and(|fate| *fate == Some(true))
    }

    fn report_loss(&self, _: ProcessId) {}

    fn abort(&self, code: i32) -> ! {
        std::process::exit(mpi_core::bootstrap::abort_status(code).into())
    }

    async fn spawn(&self, order: SpawnOrder) -> Result<Spawned> {
        let launcher = self.launcher().map_or_else(|| self.start_launcher(), Ok)?;
        launcher.client(self.seat.rank()).spawn(order).await
    }

    fn tie(&self, job: u64, tied: bool) {
        self.tell_launcher(|client| client.tie(job, tied));
    }

    fn kill(&self, job: u64, rank: Option<usize>) {
        self.tell_launcher(|client| client.kill(job, rank));
    }

    async fn next_death(&self) -> ProcessId {
        let _ = self.job.launcher.subscribe().wait_for(Option::is_some).await;
        self.launcher().expect("it was waited for").client(self.seat.rank()).next_death().await
    }
}
