//! The hosts that a scheduler has granted, from the variables and files that it gives a job.

use super::{Host, Hosts, Starter, count, quoted, ranges};
use std::fmt;
use std::path::PathBuf;

type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

/// A batch system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheduler {
    /// Slurm.
    Slurm,
    /// Grid Engine, in a parallel environment.
    GridEngine,
    /// PBS or Torque.
    Pbs,
    /// LSF.
    Lsf,
}

impl fmt::Display for Scheduler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Slurm => "Slurm",
            Self::GridEngine => "Grid Engine",
            Self::Pbs => "PBS",
            Self::Lsf => "LSF",
        })
    }
}

/// What a scheduler has granted to the job that this process runs in.
#[derive(Clone, Debug)]
pub struct Allocation {
    /// Whose it is.
    pub scheduler: Scheduler,
    /// At least one.
    pub hosts: Hosts,
    /// The scheduler's way to start a process on them.
    pub starter: Starter,
}

impl Allocation {
    /// The allocation that this process's environment describes, if any.
    pub fn detect() -> Result<Option<Self>, String> {
        Self::detect_in(&|name| std::env::var(name).ok())
    }

    /// Like [`detect`](Self::detect), with the variables that `variable` looks up.
    pub fn detect_in(variable: &dyn Fn(&str) -> Option<String>) -> Result<Option<Self>, String> {
        let variable = &|name: &str| variable(name).filter(|value| !value.trim().is_empty());
        let has = |name| variable(name).is_some();
        let (scheduler, hosts, starter) = if (has("SLURM_JOB_ID") || has("SLURM_JOBID"))
            && let Some(nodes) = variable("SLURM_JOB_NODELIST").or_else(|| variable("SLURM_NODELIST"))
        {
            (Scheduler::Slurm, slurm(&nodes, variable), Starter::Srun)
        } else if let (Some(root), Some(path), true) =
            (variable("SGE_ROOT"), variable("PE_HOSTFILE"), has("JOB_ID"))
        {
            let qrsh = variable("ARC").map(|arch| PathBuf::from_iter([&root, "bin", &arch, "qrsh"]));
            let qrsh = qrsh.filter(|path| path.exists()).unwrap_or_else(|| "qrsh".into());
            (Scheduler::GridEngine, from_file("PE_HOSTFILE", &path, grid_engine), Starter::Qrsh(qrsh))
        } else if let (Some(path), true) = (variable("PBS_NODEFILE"), has("PBS_JOBID")) {
            // Torque has no pbs_tmrsh, and that of PBS passes no stdin on.
            (Scheduler::Pbs, from_file("PBS_NODEFILE", &path, one_slot_a_word), Starter::default())
        } else if let (Some(hosts), true) = (lsf(variable), has("LSB_JOBID")) {
            (Scheduler::Lsf, hosts, Starter::Blaunch)
        } else {
            return Ok(None);
        };
        let hosts = hosts.map_err(|why| format!("cannot read the {scheduler} allocation: {why}"))?;
        Ok(Some(Self { scheduler, hosts, starter }))
    }
}

fn collect(slots: impl Iterator<Item = Result<Host, String>>) -> Result<Hosts, String> {
    let mut hosts = Hosts::default();
    for host in slots {
        hosts.add(host?)?;
    }
    if hosts.is_empty() { Err("it names no host".into()) } else { Ok(hosts) }
}

/// The slots are the tasks that were asked for, and a host takes as many ranks as it has CPUs.
fn slurm(nodes: &str, variable: Variables<'_>) -> Result<Hosts, String> {
    let nodes: Hosts = nodes.parse().map_err(|why| format!("SLURM_JOB_NODELIST: {why}"))?;
    // Inside a step the tasks are the step's, which may have fewer nodes.
    let per_node = |name| {
        let counts = variable(name).map(|list| ranges::counts(&list)).transpose();
        counts.map(|it| it.filter(|it| it.len() == nodes.len())).map_err(|why| format!("{name}: {why}"))
    };
    let (tasks, cpus) = (per_node("SLURM_TASKS_PER_NODE")?, per_node("SLURM_JOB_CPUS_PER_NODE")?);
    let slots = tasks.as_ref().or(cpus.as_ref()).ok_or_else(|| {
        format!("neither SLURM_TASKS_PER_NODE nor SLURM_JOB_CPUS_PER_NODE describes {} nodes", nodes.len())
    })?;
    collect(nodes.iter().enumerate().map(|(index, node)| {
        let mut node = node.clone().with_slots(slots[index]);
        node.limit = node.limit.max(cpus.as_ref().map(|cpus| cpus[index]));
        Ok(node)
    }))
}

fn from_file(name: &str, path: &str, read: fn(&str) -> Result<Hosts, String>) -> Result<Hosts, String> {
    let text = std::fs::read_to_string(path).map_err(|cause| cause.to_string());
    text.and_then(|text| read(&text)).map_err(|why| format!("{name} ({path}): {why}"))
}

fn with_slots(name: &str, slots: Option<&str>) -> Result<Host, String> {
    let slots = slots.ok_or_else(|| format!("{} has no number of slots", quoted(name)))?;
    Ok(Host::new(name)?.with_slots(count(slots)?))
}

/// Lines of host, slots, queue and binding. A host has a line for each queue.
fn grid_engine(text: &str) -> Result<Hosts, String> {
    let lines = text.lines().map(str::split_whitespace);
    collect(lines.filter_map(|mut words| Some(with_slots(words.next()?, words.next()))))
}

fn one_slot_a_word(text: &str) -> Result<Hosts, String> {
    collect(text.split_whitespace().map(|name| with_slots(name, Some("1"))))
}

fn lsf(variable: Variables<'_>) -> Option<Result<Hosts, String>> {
    if let Some(pairs) = variable("LSB_MCPU_HOSTS") {
        let mut words = pairs.split_whitespace();
        let hosts = collect(std::iter::from_fn(|| Some(with_slots(words.next()?, words.next()))));
        Some(hosts.map_err(|why| format!("LSB_MCPU_HOSTS: {why}")))
    } else if let Some(path) = variable("LSB_DJOB_HOSTFILE") {
        Some(from_file("LSB_DJOB_HOSTFILE", &path, one_slot_a_word))
    } else {
        Some(one_slot_a_word(&variable("LSB_HOSTS")?).map_err(|why| format!("LSB_HOSTS: {why}")))
    }
}
