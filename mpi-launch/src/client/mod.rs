//! A rank's side of its connection to the agent.

mod inbox;
mod order;
mod outbox;

pub use order::harness_arguments;

use crate::protocol::{Admission, CheckIn, FromRank, TICKET_VARIABLE, ToRank, VERSION};
use crate::{sys, wire};
use async_trait::async_trait;
use bytes::Bytes;
use inbox::Inbox;
use mpi_core::bootstrap::{SpawnOrder, Spawned, Topic};
use mpi_core::transport::{ProcessId, Seat};
use mpi_core::{Bootstrap, Error, ErrorKind, Result};
use outbox::Outbox;
use rustix::process::{Signal, kill_current_process_group};
use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::sync::{mpsc, oneshot};
use tokio::task::AbortHandle;

/// The questions that the launcher has yet to answer.
#[derive(Default)]
struct Questions {
    cards: HashMap<u64, oneshot::Sender<Result<Vec<Bytes>, String>>>,
    finished: HashMap<ProcessId, Vec<oneshot::Sender<bool>>>,
}

struct Line {
    outbox: Outbox,
    inbox: Inbox,
    /// `None` once the agent has gone.
    questions: Mutex<Option<Questions>>,
}

/// The [`Bootstrap`] of a rank that `mpi-launch` has started.
pub struct Client {
    seat: Seat,
    letter: Option<Bytes>,
    line: Arc<Line>,
    listening: AbortHandle,
    deaths: tokio::sync::Mutex<mpsc::UnboundedReceiver<ProcessId>>,
    /// The job of the last loss that was reported, or 0.
    lost_in: AtomicU64,
    test: Option<String>,
    /// Its launcher is a thread of this process.
    pub(crate) is_embedded: bool,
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
        Self::redeem(&ticket).await.map_err(|cause| launch_error(format!("cannot join the job: {cause}")))
    }

    async fn redeem(ticket: &str) -> io::Result<Option<Self>> {
        let (door, token) = ticket
            .split_once(':')
            .ok_or_else(|| io::Error::other(format!("{TICKET_VARIABLE} is damaged")))?;
        let gone = |cause| {
            io::Error::other(format!("the agent that {TICKET_VARIABLE} names does not answer: {cause}"))
        };
        let mut socket = wire::asynchronous(sys::call(door).map_err(gone)?)?;
        // Anybody can take the name of an agent that has gone.
        sys::own_users_peer(&socket).map_err(|_| io::Error::other("its agent is another user's"))?;
        socket.write_all(&wire::encode(&CheckIn { token: token.into(), version: VERSION.into() })).await?;
        match wire::read(&mut socket).await.map_err(gone)? {
            Admission::Admitted { credentials, size, ranks_on_host, crowded, spans_hosts, letter } => {
                let mut seat = Seat::on_one_host(credentials, size, size);
                (seat.ranks_on_host, seat.crowded, seat.spans_hosts) = (ranks_on_host, crowded, spans_hosts);
                // The kernel kills only the agent's direct children, and this may be a wrapper's.
                let die = || _ = kill_current_process_group(Signal::KILL);
                Self::over(socket, seat, letter, die).map(Some)
            }
            Admission::NotARank => Ok(None),
            Admission::Refused(reason) => Err(io::Error::other(reason)),
        }
    }

    pub(crate) fn over(
        socket: UnixStream,
        seat: Seat,
        letter: Option<Bytes>,
        when_agent_goes: fn(),
    ) -> io::Result<Self> {
        let outbox = Outbox::new(rustix::io::fcntl_dupfd_cloexec(&socket, 0)?.into());
        let line =
            Arc::new(Line { outbox, inbox: Inbox::default(), questions: Some(Questions::default()).into() });
        let (died, deaths) = mpsc::unbounded_channel();
        let listening = tokio::spawn(line.clone().listen(socket, died, when_agent_goes)).abort_handle();
        Ok(Self {
            seat,
            letter,
            line,
            listening,
            deaths: deaths.into(),
            lost_in: 0.into(),
            test: None,
            is_embedded: false,
        })
    }

    /// Says that this process is a test harness, whose spawned copies must run the same `test`.
    pub fn set_test(&mut self, test: &str) {
        self.test = Some(test.into());
    }

    /// Whether another rank's failure has reached this one.
    pub fn has_lost_a_peer(&self) -> bool {
        self.lost_in.load(Ordering::Relaxed) != 0
    }

    /// Says that this rank is about to exit because its own code has failed. No test survives that.
    pub fn report_failure(&self) {
        self.say(&FromRank::Failing);
        self.line.outbox.block_until_sent();
    }

    pub(crate) fn say(&self, message: &FromRank) {
        self.line.outbox.say(message);
    }

    async fn ask_for_cards(&self, job: u64, question: &FromRank) -> Result<Vec<Bytes>> {
        let (answer, answered) = oneshot::channel();
        self.line.questions().as_mut().map(|open| open.cards.insert(job, answer));
        self.say(question);
        answered.await.unwrap_or_else(|_| Err("the launcher has gone".into())).map_err(launch_error)
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.listening.abort();
    }
}

impl Line {
    fn questions(&self) -> MutexGuard<'_, Option<Questions>> {
        self.questions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn listen(
        self: Arc<Self>,
        mut socket: UnixStream,
        died: mpsc::UnboundedSender<ProcessId>,
        when_agent_goes: fn(),
    ) {
        let (reader, writer) = socket.split();
        let hearing = async {
            let mut reader = BufReader::new(reader);
            while let Ok(message) = wire::read(&mut reader).await {
                self.hear(message, &died);
            }
        };
        tokio::select! { () = hearing => {}, () = self.outbox.catch_up(writer.as_ref()) => {} }
        self.questions().take();
        when_agent_goes();
    }

    fn hear(&self, message: ToRank, died: &mpsc::UnboundedSender<ProcessId>) -> Option<()> {
        let answer_cards = |job, cards| {
            let asker = self.questions().as_mut()?.cards.remove(&job)?;
            asker.send(cards).ok()
        };
        match message {
            ToRank::Cards(job, cards) => answer_cards(job, Ok(cards)),
            ToRank::SpawnFailed(job, reason) => answer_cards(job, Err(reason)),
            ToRank::HasFinished(process, finished) => {
                let askers = self.questions().as_mut()?.finished.remove(&process)?;
                askers.into_iter().for_each(|asker| _ = asker.send(finished));
                Some(())
            }
            ToRank::Died(process) => died.send(process).ok(),
            ToRank::Order(topic, order) => {
                self.inbox.put(topic, order);
                Some(())
            }
        }
    }
}

/// Calls a spawn off when it is dropped.
struct Unclaimed<'a>(&'a Client, u64);

impl Drop for Unclaimed<'_> {
    fn drop(&mut self) {
        let Self(client, job) = *self;
        client.line.questions().as_mut().map(|open| open.cards.remove(&job));
        client.kill(job, None);
    }
}

fn launch_error(text: String) -> Error {
    Error::new(ErrorKind::Launch, text)
}

/// A rank's limit was set for its own job, and each process of another may take a link too.
fn make_room_for_links() {
    static RAISED: Once = Once::new();
    RAISED.call_once(sys::allow_many_open_files);
}

#[async_trait]
impl Bootstrap for Client {
    fn seat(&self) -> &Seat {
        &self.seat
    }

    async fn exchange(&self, card: Bytes) -> Result<Arc<[Bytes]>> {
        Ok(self.ask_for_cards(self.seat.credentials.me.job(), &FromRank::Card(card)).await?.into())
    }

    async fn finish(&self) {
        self.say(&FromRank::Finished);
        self.line.outbox.sent().await;
    }

    fn leave(&self) {
        self.say(&FromRank::Left);
    }

    async fn has_finished(&self, process: ProcessId) -> bool {
        let (answer, answered) = oneshot::channel();
        let _ =
            self.line.questions().as_mut().map(|open| open.finished.entry(process).or_default().push(answer));
        self.say(&FromRank::HasFinished(process));
        answered.await.unwrap_or(false)
    }

    fn report_loss(&self, process: ProcessId) {
        // The first loss in a job is the one that matters.
        if self.lost_in.swap(process.job(), Ordering::Relaxed) != process.job() {
            self.say(&FromRank::Lost(process));
        }
    }

    fn abort(&self, code: i32) -> ! {
        let _ = io::stdout().flush();
        self.say(&FromRank::Abort(code));
        self.line.outbox.block_until_sent();
        std::process::exit(code)
    }

    async fn spawn(&self, order: SpawnOrder) -> Result<Spawned> {
        make_room_for_links();
        let spawn = order::complete(order, self.test.as_deref())
            .map_err(|cause| launch_error(format!("cannot spawn: {cause}")))?;
        let (job, question) = (spawn.job, FromRank::Spawn(spawn));
        let unclaimed = Unclaimed(self, job);
        let cards = self.ask_for_cards(job, &question).await?;
        std::mem::forget(unclaimed);
        Ok(Spawned { job, cards })
    }

    fn letter(&self) -> Option<Bytes> {
        self.letter.clone()
    }

    fn tie(&self, job: u64, tied: bool) {
        make_room_for_links();
        self.say(&FromRank::Tie(job, tied));
    }

    fn kill(&self, job: u64, rank: Option<usize>) {
        self.say(&FromRank::Kill(job, rank));
    }

    fn report(&self, topic: Topic, bytes: Bytes) -> bool {
        let is_served = match topic {
            Topic::Insight => true,
            Topic::Recipe => false,
            // Only a first job can be started again.
            Topic::Snapshots => !self.is_embedded && self.letter.is_none(),
        };
        if is_served {
            self.say(&FromRank::Report(topic, bytes));
        }
        is_served
    }

    fn busy_seconds(&self) -> f64 {
        let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
        time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
    }

    async fn next_order(&self, topic: Topic) -> Bytes {
        self.line.inbox.take(topic).await
    }

    async fn next_death(&self) -> ProcessId {
        match self.deaths.lock().await.recv().await {
            Some(process) => process,
            None => std::future::pending().await,
        }
    }
}
