//! The bootstrap of ranks that share one process, of which a world of one is the smallest case.

use crate::{Error, ErrorKind, Result};
use async_trait::async_trait;
use bytes::Bytes;
use mpi_core::Bootstrap;
use mpi_core::transport::{Credentials, ProcessId, Seat};
use std::sync::Arc;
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
}

pub(crate) struct InProcess {
    seat: Seat,
    job: Arc<Job>,
}

impl InProcess {
    pub fn job_of(size: usize) -> Result<Vec<Arc<Self>>> {
        let credentials = Credentials::of_new_job()?;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let job = Arc::new(Job {
            board: Board { posted: vec![None; size], count: 0 }.into(),
            cards: watch::Sender::new(None),
            finished: (0..size).map(|_| watch::Sender::new(None)).collect(),
        });
        let seat = |rank| Seat::on_one_host(credentials.with_rank(rank), size, cores);
        Ok((0..size).map(|rank| Arc::new(Self { seat: seat(rank), job: job.clone() })).collect())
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
        self.job.finished[self.seat.rank()].send_replace(Some(true));
    }

    fn leave(&self) {
        self.job.finished[self.seat.rank()].send_modify(|fate| _ = fate.get_or_insert(false));
    }

    async fn has_finished(&self, process: ProcessId) -> bool {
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
}
