//! The jobs of a run: who has joined and left each, and which ranks are tied to it.

use super::agents::Agents;
use super::verdict::{Ending, Fate};
use crate::protocol::{Exit, ToAgent, ToRank, Variables};
use bytes::Bytes;
use mpi_core::bootstrap::Topic;
use mpi_core::transport::ProcessId;
use std::cell::RefCell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsString;
use std::rc::Rc;

/// Jobs that are over and that nobody is tied to are remembered for a while, since a rank's tie or
/// question may still be on its way.
const REMEMBERED: usize = 256;

/// What a rank was started with.
#[derive(Default)]
pub(super) struct Origin {
    pub program: OsString,
    /// For its children. They are dropped when its job is over.
    pub variables: RefCell<Variables>,
}

#[derive(Default)]
pub(super) struct Member {
    pub host: usize,
    pub origin: Rc<Origin>,
    pub joined: bool,
    /// Until all have joined.
    card: Bytes,
    /// Whether it finalized, once it has left.
    pub finished: Option<bool>,
    /// The ranks that wait to hear that.
    askers: Vec<ProcessId>,
    /// The other jobs that it has a communicator with.
    pub ties: HashSet<u64>,
    pub fate: Fate,
}

impl Member {
    pub fn new(host: usize, origin: Rc<Origin>) -> Self {
        Self { host, origin, ..Self::default() }
    }
}

#[derive(Default)]
pub(super) struct World {
    /// 0 for the first job, and then in the order of spawning.
    pub number: usize,
    pub ancestors: Vec<u64>,
    pub survivable: bool,
    /// Who waits for it to start.
    pub spawner: Option<ProcessId>,
    pub members: Vec<Member>,
    pub joined: usize,
    /// The first rank that ended without joining.
    pub absent: Option<usize>,
    /// The ranks that left without finalizing, in that order.
    pub dead: Vec<usize>,
    /// The living ranks of other jobs that are tied to it.
    pub tied: HashSet<ProcessId>,
    /// The hosts that still have something of it.
    pub hosts: Vec<usize>,
    pub ending: Option<Ending>,
    /// Its ranks have been told to end.
    pub stopping: bool,
}

impl World {
    pub fn has_started(&self) -> bool {
        self.joined == self.members.len()
    }

    pub fn is_over(&self) -> bool {
        self.hosts.is_empty()
    }
}

pub(super) struct Roster {
    pub agents: Agents,
    pub first: u64,
    pub worlds: HashMap<u64, World>,
    forgettable: VecDeque<u64>,
}

impl Roster {
    pub fn new(agents: Agents, first: u64) -> Self {
        Self { agents, first, worlds: HashMap::new(), forgettable: VecDeque::new() }
    }

    pub fn world(&mut self, job: u64) -> &mut World {
        self.worlds.get_mut(&job).expect("the job is known")
    }

    pub fn find(&self, process: ProcessId) -> Option<&Member> {
        self.worlds.get(&process.job())?.members.get(process.rank())
    }

    pub fn member(&mut self, process: ProcessId) -> &mut Member {
        &mut self.world(process.job()).members[process.rank()]
    }

    pub fn running(&self) -> impl Iterator<Item = (u64, &World)> {
        self.worlds.iter().filter(|(_, world)| !world.is_over()).map(|(&job, world)| (job, world))
    }

    pub fn jobs_where(&self, test: impl Fn(&World) -> bool) -> Vec<u64> {
        self.running().filter(|(_, world)| test(world)).map(|(job, _)| job).collect()
    }

    pub fn tell(&self, process: ProcessId, message: ToRank) {
        if let Some(member) = self.find(process) {
            self.agents.say(&[member.host], &ToAgent::Tell(process, message));
        }
    }

    /// The rank gets it, as MessagePack, from `Bootstrap::next_order`.
    pub fn order(&self, process: ProcessId, topic: Topic, order: &impl serde::Serialize) {
        self.tell(
            process,
            ToRank::Order(topic, rmp_serde::to_vec(order).expect("plain data encodes").into()),
        );
    }

    fn tell_all(&self, job: u64, message: ToRank) {
        self.agents.say(&self.worlds[&job].hosts, &ToAgent::TellAll(job, message));
    }

    /// Signals one rank of a job, or all.
    pub fn signal(&self, job: u64, rank: Option<usize>, number: i32) {
        if let Some(world) = self.worlds.get(&job) {
            self.agents.say(&world.hosts, &ToAgent::Signal(job, rank, number));
        }
    }

    pub fn join(&mut self, process: ProcessId, card: Bytes) {
        let (job, member) = (process.job(), self.member(process));
        member.card = card;
        let is_new = !std::mem::replace(&mut member.joined, true);
        let world = self.world(job);
        world.joined += usize::from(is_new);
        if !is_new || !world.has_started() || world.ending.is_some() {
            return;
        }
        let cards: Vec<_> = world.members.iter_mut().map(|member| std::mem::take(&mut member.card)).collect();
        let (spawner, dead) = (world.spawner.take(), world.dead.clone());
        self.tell_all(job, ToRank::Cards(job, cards.clone()));
        spawner.into_iter().for_each(|spawner| self.tell(spawner, ToRank::Cards(job, cards.clone())));
        dead.into_iter().for_each(|rank| self.tell_own_job_of_death(process.with_rank(rank)));
    }

    /// Records how a rank left. Returns false if that was known.
    pub fn settle(&mut self, process: ProcessId, finished: bool) -> bool {
        let member = self.member(process);
        if member.finished.is_some() {
            return false;
        }
        member.finished = Some(finished);
        let (host, askers) = (member.host, std::mem::take(&mut member.askers));
        self.agents.hosts[host].load -= 1;
        askers.into_iter().for_each(|asker| self.ask(asker, process));
        if !finished {
            self.world(process.job()).dead.push(process.rank());
            self.tell_own_job_of_death(process);
            for watcher in self.world(process.job()).tied.clone() {
                self.note_loss(watcher, process);
                self.tell(watcher, ToRank::Died(process));
            }
        }
        true
    }

    /// In an ordinary job the links tell, and the job ends.
    fn tell_own_job_of_death(&self, process: ProcessId) {
        let world = &self.worlds[&process.job()];
        if world.survivable && world.has_started() && world.ending.is_none() {
            self.tell_all(process.job(), ToRank::Died(process));
        }
    }

    /// Tells `asker` how `process` left, now or when it does.
    pub fn ask(&mut self, asker: ProcessId, process: ProcessId) {
        match self.find(process).map_or(Some(false), |member| member.finished) {
            Some(finished) => self.tell(asker, ToRank::HasFinished(process, finished)),
            None => self.member(process).askers.push(asker),
        }
    }

    pub fn tie(&mut self, process: ProcessId, job: u64) {
        // A job that another launcher has started is none of this one's business.
        if job != process.job() && self.worlds.contains_key(&job) && self.member(process).ties.insert(job) {
            self.world(job).tied.insert(process);
            for &rank in &self.worlds[&job].dead {
                self.tell(process, ToRank::Died(ProcessId::new(job, rank)));
            }
        }
    }

    pub fn untie(&mut self, process: ProcessId, job: u64) {
        self.member(process).ties.remove(&job);
        self.release(process, job);
    }

    /// The rank keeps its ties, by which its end is judged.
    pub fn note_exit(&mut self, process: ProcessId, exit: Exit) {
        let world = self.world(process.job());
        let member = &mut world.members[process.rank()];
        (member.fate.exit, member.fate.stopped) = (Some(exit), member.fate.stopped || world.stopping);
        if !member.joined {
            world.absent.get_or_insert(process.rank());
        }
        member.ties.clone().into_iter().for_each(|job| self.release(process, job));
    }

    fn release(&mut self, process: ProcessId, job: u64) {
        if self.worlds.get_mut(&job).is_some_and(|world| world.tied.remove(&process)) {
            self.forget_in_time(job);
        }
    }

    pub fn forget_in_time(&mut self, job: u64) {
        if self.is_forgettable(job) && !self.forgettable.contains(&job) {
            self.forgettable.push_back(job);
        }
    }

    /// It is called between events, so that no job vanishes while one is dealt with.
    pub fn forget_old_jobs(&mut self) {
        while self.forgettable.len() > REMEMBERED {
            if let Some(oldest) = self.forgettable.pop_front().filter(|&job| self.is_forgettable(job)) {
                self.worlds.remove(&oldest);
            }
        }
    }

    fn is_forgettable(&self, job: u64) -> bool {
        job != self.first
            && self.worlds.get(&job).is_some_and(|world| world.is_over() && world.tied.is_empty())
    }
}
