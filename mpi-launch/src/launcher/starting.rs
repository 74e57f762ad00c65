//! Turning a job, first or spawned, into a plan for each of its hosts.

use super::roster::{Member, Origin, World};
use super::supervisor::Supervisor;
use crate::Job;
use crate::protocol::{Batch, Plan, Spawn, ToAgent, ToRank};
use mpi_core::transport::ProcessId;
use std::collections::BTreeMap;
use std::rc::Rc;

/// A program, with the host of each of its ranks.
pub(super) type Placed = (Batch, Vec<usize>);

impl Supervisor {
    /// Enters the job in the roster, and returns the batches of each host.
    pub fn enrol(
        &mut self,
        job: u64,
        mut world: World,
        programs: Vec<Placed>,
    ) -> BTreeMap<usize, Vec<Batch>> {
        let mut shares = BTreeMap::<usize, Vec<Batch>>::new();
        for (batch, hosts) in programs {
            let origin =
                Rc::new(Origin { program: batch.program.clone(), variables: batch.variables.clone() });
            let mut batches = BTreeMap::new();
            for host in hosts {
                batches.entry(host).or_insert_with(|| batch.clone()).ranks.push(world.members.len());
                world.members.push(Member::new(host, origin.clone()));
                self.roster.agents.hosts[host].load += 1;
            }
            batches.into_iter().for_each(|(host, batch)| shares.entry(host).or_default().push(batch));
        }
        world.hosts = shares.keys().copied().collect();
        world.survivable |= self.all_survive;
        self.roster.worlds.insert(job, world);
        shares
    }

    /// `plan` has what is special about this job.
    pub fn start(&mut self, job: u64, shares: BTreeMap<usize, Vec<Batch>>, mut plan: Plan) {
        let world = &self.roster.worlds[&job];
        plan.credentials = plan.credentials.with_id(ProcessId::new(job, 0));
        (plan.number, plan.size) = (world.number, world.members.len());
        for (host, batches) in shares {
            self.roster.agents.say(&[host], &ToAgent::Start(Plan { batches, ..plan.clone() }));
        }
    }

    pub fn spawn(&mut self, spawner: ProcessId, spawn: Spawn) {
        let job = spawn.job;
        if let Err(reason) = self.try_to_spawn(spawner, spawn) {
            self.roster.tell(spawner, ToRank::SpawnFailed(job, format!("cannot spawn: {reason}")));
        }
    }

    fn try_to_spawn(&mut self, spawner: ProcessId, spawn: Spawn) -> Result<(), String> {
        let Spawn { job, order, environment } = spawn;
        let parent = &self.roster.worlds[&spawner.job()];
        let member = &parent.members[spawner.rank()];
        if parent.ending.is_some() || member.finished.is_some() || self.roster.worlds.contains_key(&job) {
            return Err("the job is being ended".into());
        }
        if order.programs.is_empty() || order.programs.iter().any(|program| program.count == 0) {
            return Err("a program needs at least one rank".into());
        }
        let (home, mut programs) = (member.host, Vec::new());
        let mut loads: Vec<_> = self.roster.agents.hosts.iter().map(|host| host.load).collect();
        for program in order.programs {
            let hosts = (0..program.count).map(|_| self.pick_host(program.host.as_deref(), home, &mut loads));
            let hosts = hosts.collect::<Result<_, _>>()?;
            let mut variables = member.origin.variables.clone();
            // What a wrapper has changed stays changed.
            variables.retain(|name, value| environment.get(name).map(|now| value.clone_from(now)).is_some());
            variables.extend(program.variables);
            let batch = Batch {
                program: program.path.unwrap_or_default(),
                arguments: program.arguments,
                variables,
                directory: program.directory,
                ..Batch::default()
            };
            programs.push((batch, hosts));
        }
        let ancestors = parent.ancestors.iter().copied().filter(|job| self.roster.worlds.contains_key(job));
        self.spawned += 1;
        let world = World {
            number: self.spawned,
            ancestors: ancestors.chain([spawner.job()]).collect(),
            survivable: order.survive_failures,
            spawner: Some(spawner),
            ..World::default()
        };
        let mut shares = self.enrol(job, world, programs);
        for batch in shares.get_mut(&home).into_iter().flatten() {
            batch.environment = Some(environment.clone());
        }
        self.start(job, shares, Plan { letter: Some(order.letter), ..self.common.clone() });
        Ok(())
    }

    /// The spawner's host while it has room, then any that has, then the least loaded.
    fn pick_host(&self, named: Option<&str>, home: usize, loads: &mut [usize]) -> Result<usize, String> {
        let hosts = &self.roster.agents.hosts;
        let host = match named {
            Some(name) => self.roster.agents.find(name)?,
            None => {
                let fullness = |host: usize| loads[host] / hosts[host].slots.max(1);
                (0..hosts.len()).min_by_key(|&host| (fullness(host), host != home)).unwrap_or(home)
            }
        };
        loads[host] += 1;
        if loads[host] > Job::MOST_RANKS {
            return Err(format!("{} would have more than {} ranks", hosts[host].name, Job::MOST_RANKS));
        }
        Ok(host)
    }
}
