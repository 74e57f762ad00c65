//! The snapshot protocol, which each rank's background task runs. Every step ends in a vote, so all ranks
//! give a snapshot up together, and one that has ended holds nobody up.
//!
//! 1. Plan: the safe point to stop at is one past the highest that any rank has left.
//! 2. Cut: each rank waits for its program to get there, and for what it has sent to arrive.
//! 3. Write: each writes its unreceived messages and its state.
//! 4. Commit: one rank writes the manifest.

use crate::desk::{Desk, Report};
use crate::gate::{Errand, Gate, Parked, Stand, Verdict, Wish};
use crate::store::{Draft, PartRecord, Recipe, Series};
use crate::triggers::{Cause, Triggers, sleep};
use crate::{Settings, Writer, refusal, say};
use mpi_core::circle::{Circle, Letter};
use mpi_core::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// How long a rank that has dropped its checkpointer has to end, so that it counts as finished.
const LEAVING_TIME: Duration = Duration::from_secs(5);

pub(crate) struct Rounds {
    pub circle: Arc<Circle>,
    pub gate: Arc<Gate>,
    pub rank: usize,
    pub settings: Settings,
    pub series: Series,
    pub recipe: Recipe,
    pub has_begun: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Plan {
    target: u64,
    cause: Cause,
    /// Some program has asked for it, so it is taken even if all have finished since.
    is_wished: bool,
    close: bool,
    all_have_left: bool,
}

/// The program, held at the cut.
struct Held {
    stand: Option<Stand>,
    call: Option<oneshot::Sender<Errand>>,
    verdicts: Option<oneshot::Receiver<Verdict>>,
    verdict: Option<oneshot::Sender<Verdict>>,
}

impl Held {
    fn new(parked: Option<Parked>) -> Self {
        let (verdict, verdicts) = oneshot::channel();
        let (stand, call) = parked.map(|parked| (parked.stand, parked.call)).unzip();
        Self { stand, call, verdicts: Some(verdicts), verdict: Some(verdict) }
    }

    fn call(&mut self, writing: Option<(Writer, oneshot::Sender<Result<Writer>>)>) {
        if let Some((call, verdict)) = self.call.take().zip(self.verdicts.take()) {
            let _ = call.send(Errand { writing, verdict });
        }
    }

    fn dismiss(mut self, verdict: Verdict) {
        self.call(None);
        self.verdict.map(|sender| sender.send(verdict));
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        // The others would wait for this rank to restore.
        if !self.has_begun {
            self.circle.abandon();
        }
        self.gate.change(|board| board.closed = true);
        self.gate.open();
        Desk(self.circle.bootstrap()).report(&Report::Closed);
    }
}

impl Rounds {
    pub fn start(self, triggers: Triggers) {
        self.circle.clone().detach(self.run(triggers));
    }

    /// Returns once there will be no more snapshots.
    async fn run(mut self, mut triggers: Triggers) {
        self.has_begun = true;
        for attempt in 0.. {
            let cause = tokio::select! {
                cause = triggers.next() => cause,
                () = self.circle.called() => Cause::default(),
                () = self.gate.until(|board| {
                    board.wish != Wish::default() || board.parked.as_ref().is_some_and(|it| it.stand == Stand::Save)
                }) => Cause::default(),
            };
            let is_due = |plan: &Plan| (plan.is_wished || !plan.close) && !plan.all_have_left;
            let Some(plan) = self.plan(cause).await.ok().filter(is_due) else { return };
            triggers.serve(plan.cause);

            let arrival = self.await_program(plan.target).await;
            let is_there = arrival.as_ref().map(drop).map_err(Clone::clone);
            let (mut held, mut leads) = (Held::new(arrival.ok()), false);
            let result = self.take(&plan, attempt, is_there, &mut held, &mut leads).await;
            let stops = plan.cause.stop && result.is_ok();
            self.announce(&plan, attempt, &result, leads);
            self.gate.change(|board| board.busy = false);
            self.release();
            held.dismiss(Verdict { result, stops });
            if stops {
                return;
            }
        }
    }

    async fn plan(&self, cause: Cause) -> Result<Plan> {
        let mine = self.gate.change(|board| {
            let (passed, wish) = (self.gate.shut(), board.wish);
            (board.busy, board.wish) = (true, Wish { close: wish.close, ..Wish::default() });
            let target = match board.parked.as_ref().filter(|it| !it.call.is_closed()).map(|it| it.stand) {
                Some(Stand::SafePoint(_) | Stand::Save) => passed,
                Some(Stand::Finish) => 0,
                None => passed + 1,
            };
            let cause = cause.and(Cause { stop: wish.stop, ..Cause::default() });
            Plan { target, cause, is_wished: wish.snapshot, close: wish.close, all_have_left: board.left }
        });
        let merge = |a: Plan, b: Plan| Plan {
            target: a.target.max(b.target),
            cause: a.cause.and(b.cause),
            is_wished: a.is_wished | b.is_wished,
            close: a.close | b.close,
            all_have_left: a.all_have_left & b.all_have_left,
        };
        self.circle.vote(mine, |plans| plans.into_iter().flatten().fold(mine, merge)).await
    }

    async fn await_program(&self, target: u64) -> Result<Parked> {
        let arrive = async {
            self.gate.change(|board| board.target = Some(target));
            loop {
                self.gate.until(|board| board.parked.is_some()).await;
                let Some(parked) = self.gate.change(|board| board.parked.take()) else { continue };
                match parked.stand {
                    Stand::SafePoint(number) if number < target => {}
                    Stand::SafePoint(number) if number > target => return Err(self.fault(DROPPED)),
                    Stand::Save if self.gate.passed() < target => {
                        let result =
                            Err(self.fault("has called `save` after another rank had left that safe point"));
                        Held::new(Some(parked)).dismiss(Verdict { result, stops: false });
                    }
                    Stand::Finish if parked.call.is_closed() => {}
                    _ if parked.call.is_closed() => return Err(self.fault(DROPPED)),
                    _ => {
                        // This snapshot answers what has been asked on the way here.
                        self.gate.change(|board| board.wish.snapshot = board.wish.stop);
                        return Ok(parked);
                    }
                }
            }
        };
        let leave = async {
            self.gate.until(|board| board.left).await;
            sleep(&self.circle, LEAVING_TIME).await;
        };
        let patience = self.settings.patience;
        tokio::select! {
            arrived = arrive => arrived,
            () = leave => Err(self.fault("has dropped its checkpointer without `finish`, and goes on")),
            () = sleep(&self.circle, patience) => Err(self.fault(format!("has not reached safe point {target} within {patience:?}"))),
        }
    }

    /// `leads` is set on the one rank that has judged the last vote.
    async fn take(
        &mut self,
        plan: &Plan,
        attempt: u64,
        is_there: Result<()>,
        held: &mut Held,
        leads: &mut bool,
    ) -> Result<PathBuf> {
        if is_there.is_ok() {
            self.circle.hoard(true);
            self.circle.flush().await?;
        }
        let finished = self.judge(is_there, None, leads, |_| ()).await?;

        let draft = self.series.draft(attempt);
        let in_background =
            self.settings.background && !plan.cause.stop && matches!(held.stand, Some(Stand::SafePoint(_)));
        let record = self.write(&draft, &finished, in_background, held, leads).await?;
        let mut records = None;
        let written = self.judge(record, Some(&finished), leads, |all| records = Some(all)).await;

        let (series, recipe, keep) = (self.series.clone(), self.recipe.clone(), self.settings.keep);
        let committed = match (written, records) {
            (Err(error), _) => {
                return on_thread(move || Err(draft.discard(error))).await;
            }
            (Ok(_), Some(records)) => {
                Some(on_thread(move || series.commit(draft, records, recipe, keep)).await)
            }
            (Ok(_), None) => None,
        };
        let outcome = self.circle.vote(committed, |all| all.into_iter().flatten().flatten().next()).await?;
        // A rank that has ended may have committed it first.
        self.series.next += u64::from(!matches!(outcome, Some(Err(_))));
        outcome.unwrap_or_else(|| Err(refusal("the rank that was to write the manifest has ended")))
    }

    /// The outer error is all ranks', and the inner one only this rank's so far.
    async fn write(
        &self,
        draft: &Draft,
        finished: &[usize],
        in_background: bool,
        held: &mut Held,
        leads: &mut bool,
    ) -> Result<Result<PartRecord>> {
        let letters = self.letters(finished).await;
        // Before any program goes on, or writes gigabytes in vain.
        self.judge(letters.as_ref().map(drop).map_err(Clone::clone), Some(finished), leads, |_| ()).await?;
        let meter = Desk(self.circle.bootstrap()).meter(false);
        let writer =
            Writer::new(draft.part(self.rank, self.settings.compress, meter), in_background, letters?);
        let (done, saved) = oneshot::channel();
        held.call(Some((writer, done)));
        if in_background {
            held.verdict = None;
            self.release();
        }
        let write = async {
            let writer = saved.await.map_err(|_| self.fault(DROPPED))?;
            let written = async { on_thread(move || writer?.finish()).await };
            written.await.map_err(|cause| self.fault(format!("could not save: {cause}")))
        };
        Ok(write.await)
    }

    async fn letters(&self, finished: &[usize]) -> Result<Vec<(String, Vec<Letter>)>> {
        let (homeless, (names, comms)): (_, (Vec<_>, Vec<_>)) = self.gate.change(|board| {
            (board.homeless.keys().next().cloned(), board.tracked.clone().into_iter().unzip())
        });
        if let Some(name) = homeless {
            return Err(
                self.fault(format!("has restored messages for {name:?}, which has not been tracked since"))
            );
        }
        let letters = tokio::select! {
            letters = self.circle.letters(&comms, finished) => letters?,
            () = sleep(&self.circle, self.settings.patience) => Err("waits in vain for the rest of a message".into()),
        };
        Ok(names.into_iter().zip(letters.map_err(|flaw| self.fault(flaw))?).collect())
    }

    /// Fails on all ranks if it has on one, or if one is absent that has not `finished` before the cut.
    /// Returns those that have. One rank gets all the values through `keep`.
    async fn judge<V>(
        &self,
        mine: Result<V>,
        finished: Option<&[usize]>,
        leads: &mut bool,
        keep: impl FnOnce(Vec<Option<V>>) + Send,
    ) -> Result<Vec<usize>>
    where
        V: Serialize + serde::de::DeserializeOwned + Send + Sync,
    {
        *leads = false;
        let decide = |votes: Vec<Option<Result<V>>>| {
            *leads = true;
            let (absent, dead) = (
                Vec::from_iter((0..votes.len()).filter(|&rank| votes[rank].is_none())),
                self.circle.failed_ranks(),
            );
            let is_missed = |rank: &&usize| {
                dead.contains(rank) || finished.is_some_and(|finished| !finished.contains(rank))
            };
            if let Some(&rank) = absent.iter().find(is_missed) {
                return Err(Error::about(
                    rank,
                    ErrorKind::Snapshot,
                    format!("rank {rank} has ended before its part was saved"),
                ));
            }
            votes.into_iter().map(Option::transpose).collect::<Result<_>>().map(keep).map(|()| absent)
        };
        self.circle.vote(mine, decide).await?
    }

    fn release(&self) {
        self.circle.hoard(false);
        self.gate.open();
    }

    fn announce(&self, plan: &Plan, attempt: u64, result: &Result<PathBuf>, leads: bool) {
        self.gate.change(|board| board.latest = Some(result.clone()));
        // This rank is ending, and the others go on without it.
        if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Finalized) {
            return;
        }
        let (serial, stops) = (plan.cause.serial, plan.cause.stop && result.is_ok());
        let result = result.clone().map_err(|error| error.to_string());
        if let (Err(reason), true) = (&result, leads) {
            say(format!("the snapshot has failed, and the job goes on: {reason}"));
        }
        Desk(self.circle.bootstrap()).report(&Report::Outcome { attempt, serial, result, stops });
    }

    fn fault(&self, flaw: impl std::fmt::Display) -> Error {
        Error::about(self.rank, ErrorKind::Snapshot, format!("rank {} {flaw}", self.rank))
    }
}

const DROPPED: &str = "has dropped the future of its safe point";

/// For files, which must not hold up the thread that moves messages.
async fn on_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let (done, result) = oneshot::channel();
    std::thread::Builder::new().name("snapshot".into()).spawn(move || done.send(work()).is_ok())?;
    result.await.map_err(|_| refusal("the thread that writes has panicked"))?
}
