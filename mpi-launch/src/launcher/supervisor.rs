//! One loop over everything that can happen to a run: its first job, and those spawned from it.

use super::agents::{Agents, Phase};
use super::endings::GRACE_AFTER_FAILURE;
use super::input::Taken;
use super::output::{Output, Style, Voice};
use super::roster::Roster;
use super::snapshots::Desk;
use super::verdict::{self, Ending, Reach};
use super::watch::{Purpose, Watch};
use super::{Event, Events};
use crate::control::JobStatus;
use crate::protocol::{ENDING_SIGNALS, FromRank, Plan, ToLauncher};
use crate::{Failure, Program};
use mpi_core::transport::{Credentials, ProcessId};
use rustix::process::{Signal, getpid, kill_process};
use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::sleep;

/// From asking ranks to end until killing them, when the user has asked.
const GRACE_WHEN_ASKED: Duration = Duration::from_millis(1500);
/// How long output may still take once the user has asked for the end and the ranks are killed.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
/// Between two lines on a slow start.
const PROGRESS_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Supervisor {
    pub roster: Roster,
    pub watch: Watch,
    /// What the plans of all jobs have in common.
    pub common: Plan,
    events: Events,
    began: Instant,
    pub input: Option<Taken>,
    /// `None` once all output has come.
    pub output: Option<Output>,
    pub in_test: bool,
    /// Every job survives failures.
    pub all_survive: bool,
    /// The first job lives in this process.
    pub embedded: bool,
    /// How many jobs have been spawned.
    pub spawned: usize,
    /// The jobs whose end waits until it is known which rank is to blame.
    pub inquests: Vec<u64>,
    /// The first job's failure, once all that it has ended is over.
    pub result: Option<Failure>,
    /// The first one that the first job has survived.
    pub first_death: Option<Failure>,
    /// A spawned rank has succeeded after all ranks of the first job had died.
    pub has_heir: bool,
    /// A signal or the time limit has told the ranks to end.
    pub asked_to_end: bool,
    pub is_output_closed: bool,
    pub snapshots: Desk,
    /// Ctrl-Z has come, and nothing has continued the job since.
    suspending: bool,
}

impl Supervisor {
    pub fn new(credentials: Credentials, agents: Agents, style: &Style, events: Events) -> io::Result<Self> {
        Ok(Self {
            roster: Roster::new(agents, credentials.me.job()),
            common: Plan::new(credentials),
            began: Instant::now(),
            watch: Watch::default(),
            input: None,
            output: Some(Output::start(style, events.clone())?),
            events,
            in_test: style.in_test,
            all_survive: false,
            embedded: false,
            spawned: 0,
            inquests: Vec::new(),
            result: None,
            first_death: None,
            has_heir: false,
            asked_to_end: false,
            is_output_closed: false,
            snapshots: Desk::default(),
            suspending: false,
        })
    }

    pub async fn run(&mut self, mut inbox: UnboundedReceiver<Event>) -> Result<(), Failure> {
        while let Some(event) = inbox.recv().await {
            match event {
                Event::Agent(host, message) => self.hear(host, message),
                Event::AgentGone(host, failure) => self.on_agent_gone(host, &failure),
                Event::Signal(number) if self.takes_as_warning(number) => {}
                Event::Signal(number) => self.on_signal(number),
                Event::OutputClosed(cause) => {
                    self.is_output_closed = true;
                    let broken_pipe = cause.kind() == io::ErrorKind::BrokenPipe;
                    let status = if broken_pipe { 128 + libc::SIGPIPE as u8 } else { Failure::OF_LAUNCHER };
                    let failure = Failure::new(status, format!("cannot write the job's output: {cause}"));
                    self.end_all(&failure, libc::SIGTERM, GRACE_AFTER_FAILURE);
                }
                Event::TimedOut(limit) if self.output.is_some() => {
                    let text = format!("the job was ended at its time limit of {limit:?}");
                    self.begin_survey(Purpose::TimeLimit(Failure::new(Failure::TIMED_OUT, text)));
                }
                Event::TimedOut(_) => {}
                Event::KillAll => {
                    self.roster.jobs_where(|_| true).into_iter().for_each(|job| self.kill(job, None))
                }
                Event::InquestOver(job) => self.stop(job, libc::SIGTERM, GRACE_AFTER_FAILURE),
                Event::GraceOver(job) => self.roster.signal(job, None, libc::SIGKILL),
                Event::Lingers(process) => self.on_lingering(process),
                Event::Suspend if self.suspending => _ = kill_process(getpid(), Signal::STOP),
                Event::Suspend => {}
                Event::Printed => break,
                Event::GiveUp => return self.give_up(),
                Event::Tick => self.on_tick(),
                Event::SurveyOver(number) => self.end_survey(number),
                Event::Snapshots(timer) => self.on_snapshot_timer(timer),
                Event::SlowStart => self.show_progress(),
                Event::Asked(request, answers) => self.on_request(request, answers),
            }
            self.roster.forget_old_jobs();
        }
        self.conclude()
    }

    fn hear(&mut self, host: usize, message: ToLauncher) {
        match message {
            ToLauncher::Said(process, said) if self.roster.find(process).is_some() => {
                self.hear_rank(process, said)
            }
            // A process that a rank has left behind may speak after its job has been forgotten.
            ToLauncher::Said(..) => {}
            ToLauncher::Exited(process, exit) => self.on_exit(process, exit),
            ToLauncher::Output(process, stream, bytes) => {
                let voice = Voice::Rank(self.roster.world(process.job()).number, process.rank(), stream);
                let agent = self.roster.agents.mouth(host);
                self.output.as_ref().inspect(|output| output.print(voice, bytes, agent));
            }
            ToLauncher::InputTaken => self.input.iter().for_each(Taken::notify),
            ToLauncher::Signalled(number)
                if self.takes_as_warning(number) || !ENDING_SIGNALS.contains(&number) => {}
            ToLauncher::Signalled(number) => self.end_as_asked(&verdict::signalled(number), number),
            ToLauncher::Failed(job, failure) => self.fail(job, failure),
            ToLauncher::Done(job) => self.on_done(job, host),
        }
    }

    fn hear_rank(&mut self, process: ProcessId, said: FromRank) {
        match said {
            FromRank::Card(card) => {
                self.roster.join(process, card);
                self.check_for_deserter(process.job());
            }
            FromRank::Finished => self.on_leaving(process, true),
            FromRank::Left => self.on_leaving(process, false),
            FromRank::Failing => self.roster.member(process).fate.failing = true,
            FromRank::HasFinished(other) => self.roster.ask(process, other),
            FromRank::Lost(other) => self.roster.note_loss(process, other),
            FromRank::Abort(code) => {
                self.end(process.job(), Ending::by(self.roster.aborted(process, code), Reach::All));
            }
            FromRank::Spawn(spawn) => self.spawn(process, spawn),
            FromRank::Tie(job, true) => self.roster.tie(process, job),
            FromRank::Tie(job, false) => self.roster.untie(process, job),
            FromRank::Kill(job, rank) => self.kill(job, rank),
            FromRank::Report(topic, report) => self.on_report(process, topic, &report),
        }
    }

    fn on_agent_gone(&mut self, host: usize, failure: &Failure) {
        if self.output.is_some() {
            self.on_lost_host(host, failure);
            if self.output.is_none() {
                self.after(LAST_OUTPUT, Event::GiveUp);
            }
        }
    }

    fn on_signal(&mut self, number: i32) {
        match number {
            libc::SIGTSTP => {
                self.signal_all(libc::SIGSTOP);
                self.suspending = true;
                // By then the order has been written.
                self.after(Duration::from_millis(10), Event::Suspend);
            }
            libc::SIGCONT | libc::SIGUSR1 | libc::SIGUSR2 => {
                self.suspending &= number != libc::SIGCONT;
                self.signal_all(number);
            }
            // A second Ctrl-C does not wait.
            libc::SIGINT if self.asked_to_end => self.signal_all(libc::SIGKILL),
            _ => self.end_as_asked(&verdict::signalled(number), number),
        }
    }

    fn signal_all(&self, number: i32) {
        self.roster.running().for_each(|(job, _)| self.roster.signal(job, None, number));
    }

    pub fn end_as_asked(&mut self, failure: &Failure, signal: i32) {
        if !std::mem::replace(&mut self.asked_to_end, true) {
            self.end_all(failure, signal, GRACE_WHEN_ASKED);
            self.after(GRACE_WHEN_ASKED + LAST_OUTPUT, Event::GiveUp);
        }
    }

    fn end_all(&mut self, failure: &Failure, signal: i32, grace: Duration) {
        // The first job holds the result, even if it is over.
        for job in self.roster.jobs_where(|_| true).into_iter().chain([self.roster.first]) {
            self.doom(job, Ending::by(failure.clone(), Reach::None));
            self.stop(job, signal, grace);
        }
    }

    fn give_up(&mut self) -> Result<(), Failure> {
        let busy: BTreeSet<_> = self.roster.running().flat_map(|(_, world)| &world.hosts).copied().collect();
        let why = match self.roster.agents.names(busy.into_iter()) {
            names if names.is_empty() || self.roster.agents.hosts.len() == 1 => {
                "output that nobody was reading is lost".into()
            }
            names => format!("the end of the output from {names} is lost"),
        };
        self.conclude().map_err(|failure| failure.with_output_lost(&why))
    }

    fn show_progress(&self) {
        let agents = &self.roster.agents;
        if let (up, starting @ 1..) = (agents.count(Phase::Up), agents.count(Phase::Starting)) {
            let names = agents.names((0..agents.hosts.len()).filter(|&host| agents.is_starting(host)));
            self.print(format!(
                "mpi-launch: {up} of {} hosts have started; waiting for {names}\n",
                up + starting
            ));
            self.after(PROGRESS_PAUSE, Event::SlowStart);
        }
    }

    pub fn print(&self, line: String) {
        self.output.as_ref().inspect(|output| output.print(Voice::Launcher, line.into(), None));
    }

    pub fn status(&self) -> JobStatus {
        let agents = &self.roster.agents;
        let command =
            |program: &Program| [&program.path].into_iter().chain(&program.arguments).cloned().collect();
        let busy = agents.hosts.iter().filter(|host| host.load > 0);
        JobStatus {
            commands: agents.job.programs.iter().map(command).collect(),
            size: self.roster.worlds[&self.roster.first].members.len(),
            hosts: busy.map(|host| (host.name.clone(), host.load)).collect(),
            age: self.began.elapsed(),
        }
    }

    /// Every job is over.
    pub fn wind_up(&mut self) {
        self.roster.agents.dismiss();
        self.output = None;
    }

    /// Whether the job's ranks live in this process, which nothing may end.
    pub fn is_embedding(&self, job: u64) -> bool {
        self.embedded && job == self.roster.first
    }

    pub fn after(&self, delay: Duration, event: Event) {
        let events = self.events.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            let _ = events.send(event);
        });
    }
}
