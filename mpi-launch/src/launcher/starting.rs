//! Turning a job, first or spawned, into a plan for each of its hosts.

use super::roster::{Member, Origin, World};
use super::supervisor::Supervisor;
use crate::hosts::{Demand, Placement, Policy};
use crate::job::check_size;
use crate::protocol::{Batch, Plan, Spawn, ToAgent, ToRank};
use mpi_core::bootstrap::Program;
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
                Rc::new(Origin { program: batch.program.clone(), variables: batch.variables.clone().into() });
            let mut batches = BTreeMap::new();
            for host in hosts {
                batches.entry(host).or_insert_with(|| batch.clone()).ranks.push(world.members.len());
                world.members.push(Member::new(host, origin.clone()));
                self.roster.agents.hosts[host].load += 1;
            }
            batches.into_iter().for_each(|(host, batch)| shares.entry(host).or_default().push(batch));
        }
        world.members.shrink_to_fit();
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
        self.roster.agents.start(shares.keys().copied());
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
        let (home, mut programs) = (member.host, Vec::new());
        let mut hosts = self.place(&order.programs, home)?.host_of_rank.into_iter();
        for program in order.programs {
            let hosts = hosts.by_ref().take(program.count).collect();
            let mut variables = member.origin.variables.borrow().clone();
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

    /// Beyond its slots, a host takes spawned ranks up to its `max_slots`.
    fn place(&self, programs: &[Program], home: usize) -> Result<Placement, String> {
        let agents = &self.roster.agents;
        let loads: Vec<_> = agents.hosts.iter().map(|host| host.load).collect();
        let lost = |host: usize| agents.hosts[host].lost.as_ref();
        // Of hosts with a free slot the first is taken, and the spawner's own is the fastest to talk to.
        let others = (0..loads.len()).filter(|&host| host != home && lost(host).is_none());
        let usable: Vec<_> = [home].into_iter().chain(others).collect();
        let demand = |program: &Program| {
            let among = match program.host.as_deref().map(|name| agents.list().find(name)).transpose()? {
                Some(host) => lost(host).map_or(Ok(vec![host]), |failure| Err(failure.to_string()))?,
                None => usable.clone(),
            };
            Ok(Demand { among: Some(among), ..Demand::of(program.count) })
        };
        let demands = programs.iter().map(demand).collect::<Result<Vec<_>, String>>()?;
        let placement = agents.list().place_beside(
            &loads,
            &demands,
            Policy { oversubscribe: true, ..agents.job.policy },
        )?;
        check_size(agents.list(), &loads, placement)
    }
}
