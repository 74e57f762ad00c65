//! Where a rank's program and its background task meet.

use crate::Writer;
use mpi_core::circle::Letter;
use mpi_core::{Comm, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::{oneshot, watch};

/// Set while a snapshot is due. The other bits count safe points.
const DUE: u64 = 1;

pub(crate) struct Gate {
    /// It only decides who looks at the board, which has a lock.
    word: AtomicU64,
    pub board: watch::Sender<Board>,
}

#[derive(Default)]
pub(crate) struct Board {
    /// The safe point of the snapshot that is due, once it is agreed.
    pub target: Option<u64>,
    pub wish: Wish,
    pub parked: Option<Parked>,
    /// The checkpointer's own communicator, whose name is empty, and the others that are tracked.
    pub tracked: BTreeMap<String, Comm>,
    /// Restored messages whose communicator has yet to be tracked, with the first of their places.
    pub homeless: BTreeMap<String, (Vec<Letter>, u64)>,
    pub latest: Option<Result<PathBuf>>,
    /// A snapshot is under way.
    pub busy: bool,
    /// The program has dropped its checkpointer.
    pub left: bool,
    /// The background task has ended.
    pub closed: bool,
}

/// What the program asks for.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Wish {
    pub snapshot: bool,
    pub stop: bool,
    /// Every rank is in `finish`, has dropped its checkpointer, or has ended.
    pub close: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stand {
    SafePoint(u64),
    /// A safe point that asks for a snapshot of itself. Parking counts it, so that no plan sees it counted
    /// and takes it to be passed.
    Save,
    Finish,
}

/// The program, waiting. Dropping this lets it go on.
pub(crate) struct Parked {
    pub stand: Stand,
    pub call: oneshot::Sender<Errand>,
}

/// The program's part in a snapshot.
pub(crate) struct Errand {
    /// `None` if the snapshot has failed already.
    pub writing: Option<(Writer, oneshot::Sender<Result<Writer>>)>,
    /// It closes without one if the rest happens in the background.
    pub verdict: oneshot::Receiver<Verdict>,
}

pub(crate) struct Verdict {
    pub result: Result<PathBuf>,
    pub stops: bool,
}

impl Gate {
    pub fn new(board: Board) -> Self {
        Self { word: AtomicU64::new(0), board: watch::Sender::new(board) }
    }

    /// Counts a safe point. Returns its number, and whether a snapshot is due.
    #[inline(always)]
    pub fn pass(&self) -> (u64, bool) {
        let before = self.word.fetch_add(2, Relaxed);
        (before / 2 + 1, before & DUE != 0)
    }

    pub fn passed(&self) -> u64 {
        self.word.load(Relaxed) / 2
    }

    /// Asks for a snapshot. The program goes no further than its next safe point before that is planned,
    /// unless another is still being written.
    pub fn wish(&self, stop: bool) {
        self.change(|board| {
            (board.wish.snapshot, board.wish.stop) = (true, board.wish.stop | stop);
            if !board.busy && !board.closed {
                self.shut();
            }
        });
    }

    /// Holds the program at its next safe point, and returns the number of the last.
    pub fn shut(&self) -> u64 {
        self.word.fetch_or(DUE, Relaxed) / 2
    }

    pub fn open(&self) {
        self.change(|board| {
            board.target = None;
            if board.wish.snapshot && !board.busy && !board.closed {
                self.shut();
                return None;
            }
            self.word.fetch_and(!DUE, Relaxed);
            board.parked.take_if(|parked| board.closed || matches!(parked.stand, Stand::SafePoint(_)))
        });
    }

    /// Waits for an errand. `None` is to go on.
    pub async fn park(&self, stand: Stand) -> Option<Errand> {
        let (call, called) = oneshot::channel();
        self.change(|board| {
            if stand == Stand::Save {
                self.pass();
            }
            let may_pass = matches!(stand, Stand::SafePoint(number)
                if self.word.load(Relaxed) & DUE == 0 || board.target.is_some_and(|target| number < target));
            board.parked = (!may_pass && !board.closed).then_some(Parked { stand, call });
        });
        called.await.ok()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut result = None;
        self.board.send_modify(|board| result = Some(change(board)));
        result.expect("the closure has run")
    }

    pub async fn until(&self, holds: impl FnMut(&Board) -> bool) {
        let _ = self.board.subscribe().wait_for(holds).await;
    }
}
