//! The program's side of snapshots.

use crate::desk::{Desk, Report};
use crate::gate::{Board, Gate, Stand, Verdict};
use crate::restoring;
use crate::round::Rounds;
use crate::store::{Author, Recipe};
use crate::triggers::Triggers;
use crate::{Checkpoint, Settings, refusal};
use futures::future::BoxFuture;
use mpi_core::circle::Circle;
use mpi_core::{Comm, Error, ErrorKind, Result};
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// What [`Checkpointer::restore`] has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// There was nothing to restore, and the state is untouched.
    Fresh,
    /// The state and the unreceived messages are as they were at a safe point.
    Resumed,
}

/// Takes snapshots of a communicator's ranks, and restores them.
///
/// A snapshot is asked for by `mpi-launch checkpoint`, a timer, a signal or the program. It is taken when
/// all ranks have reached the same [`safe_point`](Self::safe_point), and holds their states and the
/// messages that they have sent each other and not received. If it fails, the job goes on.
///
/// On a part of a job, it ignores all traffic with the rest, which the program has to do again after a
/// restart. On the world, a connected job makes a snapshot fail.
pub struct Checkpointer {
    gate: Arc<Gate>,
    finishers: Arc<Circle>,
    has_signed_off: bool,
    /// The snapshots to restore, newest first, and the task that starts afterwards.
    unrestored: Option<(Vec<PathBuf>, Rounds, Triggers)>,
    /// The job is ending after a snapshot, or this rank had ended before the one that was restored.
    farewell: Option<Error>,
}

impl Checkpointer {
    /// One with the default [`Settings`], and those that the launcher gives. It is a collective of the ranks
    /// that have not ended. If the future is dropped, it fails on the others.
    pub async fn new(comm: &Comm) -> Result<Self> {
        Self::with_settings(comm, Settings::default()).await
    }

    /// Like [`new`](Self::new). What the launcher or the environment sets overrides `settings`.
    pub async fn with_settings(comm: &Comm, settings: Settings) -> Result<Self> {
        Self::open_boxed(comm, settings).await
    }

    /// So that `open` is compiled here and not in each program.
    fn open_boxed(comm: &Comm, settings: Settings) -> BoxFuture<'_, Result<Self>> {
        Box::pin(Self::open(comm, settings))
    }

    async fn open(comm: &Comm, settings: Settings) -> Result<Self> {
        let (circle, finishers) = (Arc::new(Circle::new(comm)?), Arc::new(Circle::new(comm)?));
        let desk = Desk(circle.bootstrap());
        let author = Author { first_rank: comm.group().world_rank(0), ordinal: circle.count_checkpointer() };
        let prepare = async {
            let settings = settings.with_environment(desk.is_offshoot())?;
            let recipe = match desk.report(&Report::Opened) {
                true => circle.on_runtime(desk.clone().recipe()).await?,
                false => Recipe::of_this_process(desk.0.seat().size)?,
            };
            Ok((Triggers::start(&circle, &settings).await?, settings, recipe))
        };
        let prepared: Result<_> = prepare.await;
        let known = prepared.as_ref().map(|(_, settings, recipe)| (settings, recipe)).map_err(Clone::clone);
        let (series, candidates) = restoring::choose(&circle, author, known).await?;
        let (triggers, settings, recipe) = prepared?;

        let gate = Arc::new(Gate::new(Board {
            tracked: [(String::new(), comm.clone())].into(),
            ..Board::default()
        }));
        let rounds = Rounds {
            circle,
            gate: gate.clone(),
            rank: comm.rank(),
            settings,
            series,
            recipe,
            has_begun: false,
        };
        let mut new = Self { gate, finishers, has_signed_off: false, unrestored: None, farewell: None };
        if candidates.is_empty() {
            rounds.start(triggers);
        } else {
            new.gate.shut();
            new.unrestored = Some((candidates, rounds, triggers));
        }
        Ok(new)
    }

    /// Has the unreceived messages of another communicator saved under `name`, and puts back those that
    /// were. Call it as soon as the communicator is made, before or after [`restore`](Self::restore). A name
    /// that is tracked again lets go of its old communicator.
    pub fn track(&mut self, name: &str, comm: &Comm) -> Result<()> {
        if name.is_empty() {
            return Err(Error::new(ErrorKind::InvalidArgument, "a tracked communicator needs a name"));
        }
        let (_old, saved) = self
            .gate
            .change(|board| (board.tracked.insert(name.into(), comm.clone()), board.homeless.remove(name)));
        saved.map_or(Ok(()), |(letters, first_place)| Circle::put_back(comm, letters, first_place))
    }

    /// Loads `state` from the job's snapshot, if this run is to resume from one, and puts the saved
    /// messages back. All ranks call it before their first safe point, and none returns before all have
    /// restored. Dropping the future makes it fail on the others.
    ///
    /// All ranks step back together past a damaged snapshot; with none left it is an error. A rank that had
    /// ended before the snapshot gets [`ErrorKind::Finished`], which `#[main]` takes for success.
    pub async fn restore(&mut self, state: &mut impl Checkpoint) -> Result<Start> {
        self.farewell.clone().map_or(Ok(()), Err)?;
        let Some((candidates, rounds, triggers)) = self.unrestored.take() else { return Ok(Start::Fresh) };
        self.farewell = Some(refusal("the snapshot has not been restored"));
        let had_ended = restoring::restore(&rounds, &candidates, state).await?;
        self.farewell =
            had_ended.then(|| rounds.circle.farewell("this rank had ended before the snapshot".into()));
        self.gate.open();
        rounds.start(triggers);
        self.farewell.clone().map_or(Ok(Start::Resumed), Err)
    }

    /// A place at which the job may be saved. It costs one atomic operation unless a snapshot is due.
    ///
    /// It may stand wherever a barrier could: all ranks pass the same number, and none waits for a message
    /// that is sent only after its sender's. No request may be under way. If the job is to end after the
    /// snapshot, it fails with [`ErrorKind::Finished`], which `#[main]` takes for success. Dropping the
    /// future fails a snapshot that is due.
    #[inline]
    pub async fn safe_point(&mut self, state: &impl Checkpoint) -> Result<()> {
        match self.gate.pass() {
            (_, false) if self.farewell.is_none() => Ok(()),
            (number, _) => Box::pin(self.stand(Stand::SafePoint(number), state)).await.map(drop),
        }
    }

    /// A safe point at which a snapshot is taken. All ranks call it, and get the snapshot's path once it is
    /// on disk, or why it has failed. Dropping the future fails the snapshot.
    pub async fn save(&mut self, state: &impl Checkpoint) -> Result<PathBuf> {
        let verdict = self.stand(Stand::Save, state).await?;
        match verdict {
            Some(verdict) => verdict.result,
            None => Err(refusal("the other ranks take no more snapshots")),
        }
    }

    /// Asks for a snapshot at one of the next safe points. One rank is enough.
    pub fn request(&self) {
        self.gate.wish(false);
    }

    /// Like [`request`](Self::request), and ends the job if the snapshot succeeds.
    pub fn request_and_stop(&self) {
        self.gate.wish(true);
    }

    /// The path of this run's latest snapshot, or why that has failed.
    pub fn latest(&self) -> Option<Result<PathBuf>> {
        self.gate.board.borrow().latest.clone()
    }

    /// Stands in for all later safe points, until every rank has called it, dropped its checkpointer or ended.
    /// After a restart the rank resumes with this `state`. A rank that ends without it, or drops the future
    /// and ends, is not run again.
    pub async fn finish(mut self, state: &impl Checkpoint) -> Result<()> {
        self.sign_off();
        while !self.gate.board.borrow().closed || self.farewell.is_some() {
            self.stand(Stand::Finish, state).await?;
        }
        let homeless = self.gate.board.borrow().homeless.keys().next().cloned();
        homeless.map_or(Ok(()), |name| {
            Err(refusal(format!("the restored messages for {name:?} were never tracked")))
        })
    }

    /// Ends the background tasks once all ranks have done this or ended.
    fn sign_off(&mut self) {
        if !std::mem::replace(&mut self.has_signed_off, true) && !self.gate.board.borrow().closed {
            let (finishers, gate) = (self.finishers.clone(), self.gate.clone());
            self.finishers.detach(async move {
                let _ = finishers.vote((), drop).await;
                gate.change(|board| board.wish.close = true);
            });
        }
    }

    async fn stand(&mut self, stand: Stand, state: &impl Checkpoint) -> Result<Option<Verdict>> {
        self.farewell.clone().map_or(Ok(()), Err)?;
        if self.unrestored.is_some() {
            return Err(refusal("the job is to resume from a snapshot, and has not called `restore`"));
        }
        let Some(errand) = self.gate.park(stand).await else { return Ok(None) };
        if let Some((mut writer, done)) = errand.writing {
            let _ = done.send(state.save(&mut writer).await.map(|()| writer));
        }
        let verdict = errand.verdict.await.ok();
        if let Some(Verdict { result: Ok(path), stops: true }) = &verdict {
            let text = format!("the job has been stopped after its snapshot {}", path.display());
            return Err(self.farewell.insert(self.finishers.farewell(text)).clone());
        }
        Ok(verdict)
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.gate.change(|board| board.left = true);
        self.unrestored = None;
        self.sign_off();
    }
}

impl fmt::Debug for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpointer").field("latest", &self.latest()).finish_non_exhaustive()
    }
}
