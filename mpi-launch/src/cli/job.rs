//! The job that the options describe.

use super::options::{Options, Section};
use super::values::{Method, Setting};
use mpi_launch::hosts::{Allocation, Binding, Hosts, Policy, Starter, Unit};
use mpi_launch::{Job, Membership, Program};
use mpi_tcp::{INTERFACE_VARIABLE, PORTS_VARIABLE};
use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Where Kubeflow's MPI operator, among others, names a hostfile.
const HOSTFILE_VARIABLES: [&str; 2] = ["HYDRA_HOST_FILE", "OMPI_MCA_orte_default_hostfile"];
const LARGEST_HOSTFILE: u64 = 16 << 20;

pub fn assemble(options: &Options, sections: Vec<Section>) -> Result<Job, String> {
    let allocation = if Membership::is_one_of_several_launchers()? { None } else { Allocation::detect()? };
    let hosts = hosts(options, &sections, allocation.as_ref())?;
    let programs = sections.into_iter().map(|section| program(section, &hosts));
    let mut job = Job::of(programs.collect::<Result<_, _>>()?);
    (job.policy, job.binding) = policy(options)?;
    keep_shared_slots(&mut job.programs, job.policy);
    // As without a scheduler, a job that has only this host and names none may have any size.
    let names_hosts = options.hostfile.is_some() || job.programs.iter().any(|it| it.demand.among.is_some());
    job.policy.oversubscribe |=
        allocation.is_some() && !names_hosts && matches!(&hosts[..], [only] if only.is_local());
    job.hosts = hosts;
    job.starter = match (&options.rsh, options.launcher) {
        (Some(line), None | Some(Method::Ssh)) if !line.is_empty() => Starter::from_shell_line(line)?,
        (_, Some(method)) => method.starter(allocation.map(|allocation| allocation.starter)),
        (_, None) => allocation.map(|allocation| allocation.starter).unwrap_or_default(),
    };
    job.variables = variables(options.genvlist.iter().chain(&options.variables));
    job.variables
        .extend(options.interface.as_ref().map(|it| (INTERFACE_VARIABLE.into(), it.to_string().into())));
    job.variables.extend(options.ports.as_ref().map(|it| (PORTS_VARIABLE.into(), it.to_string().into())));
    job.variables.extend(options.snapshots.variables()?);
    let by_rank = |ending| options.output_filename.as_deref().map(|prefix| pattern(prefix, ending));
    job.stdout_file = options.stdout_file.clone().or(by_rank(".%r.out"));
    job.stderr_file = options.stderr_file.clone().or(by_rank(".%r.err"));
    (job.agent, job.transport) = (options.agent.clone(), options.transport);
    job.timeout = options.timeout.and_then(|limit| limit.0);
    (job.tag_output, job.stdin_rank) = (options.tag_output, options.stdin.0);
    job.survive_failures = options.survive_failures;
    Ok(job)
}

/// A list narrows a file, and either narrows an allocation.
fn hosts(options: &Options, sections: &[Section], allocation: Option<&Allocation>) -> Result<Hosts, String> {
    let mut listed = Hosts::default();
    for host in sections.iter().flat_map(|section| &section.host).flat_map(|hosts| hosts.iter()) {
        listed.add(host.clone())?;
    }
    let mut hosts = allocation.map(|allocation| allocation.hosts.clone());
    let usual = || HOSTFILE_VARIABLES.iter().filter_map(std::env::var_os).find(|path| !path.is_empty());
    let usual = || usual().filter(|_| listed.is_empty() && allocation.is_none()).map(PathBuf::from);
    if let Some(path) = options.hostfile.clone().or_else(usual) {
        let in_file = |why| format!("hostfile {}: {why}", path.display());
        let file = read_hostfile(&path).map_err(in_file)?;
        let file = hosts.map_or(Ok(file.clone()), |granted| granted.narrowed_to(&file)).map_err(in_file)?;
        if file.is_empty() {
            return Err(in_file("it leaves no host".into()));
        }
        let has_count = options.counts_ranks() || sections.iter().all(|section| section.ranks.is_some());
        if let Some(host) = file.iter().find(|host| !has_count && !host.has_slot_count()) {
            super::remark(&in_file(format!("{host} gets one rank; give it slots=N, or use -n or -N")));
        }
        hosts = Some(file);
    }
    match hosts {
        Some(hosts) if sections.iter().any(|section| section.host.is_empty()) => hosts,
        Some(hosts) => hosts.narrowed_to(&listed)?,
        None if listed.is_empty() => Hosts::local(),
        None => listed,
    }
    .with_one_local()
}

fn read_hostfile(path: &Path) -> Result<Hosts, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST_HOSTFILE).read_to_end(&mut bytes));
    if read.map_err(|cause| cause.to_string())? as u64 == LARGEST_HOSTFILE {
        return Err(format!("it is larger than {} MiB", LARGEST_HOSTFILE >> 20));
    }
    Hosts::from_hostfile(&encoding_rs::UTF_8.decode(&bytes).0)
}

fn program(mut section: Section, hosts: &Hosts) -> Result<Program, String> {
    let mut program = Program::new(section.command.remove(0), section.ranks);
    if !section.host.is_empty() {
        let mut among = Vec::new();
        for host in section.host.iter().flat_map(|list| list.iter()) {
            let index = hosts.find(host.name())?;
            let own = program.demand.own_slots.entry(index).or_insert_with(|| {
                among.push(index);
                0
            });
            *own += host.slots();
        }
        program.demand.among = Some(among);
    }
    program.variables = variables(section.envlist.iter().chain(&section.env));
    (program.arguments, program.directory) = (section.command, section.wdir);
    Ok(program)
}

/// A program is held to the slots in its own list only on hosts that another's names too.
fn keep_shared_slots(programs: &mut [Program], policy: Policy) {
    let mut lists = HashMap::<usize, usize>::new();
    for &host in programs.iter().flat_map(|program| program.demand.own_slots.keys()) {
        *lists.entry(host).or_default() += 1;
    }
    for program in programs {
        program.demand.own_slots.retain(|host, _| lists[host] > 1 && policy.ranks_per_host.is_none());
    }
}

fn policy(options: &Options) -> Result<(Policy, Option<Binding>), String> {
    let mapping = options.map_by.unwrap_or_default();
    if options.ranks_per_host.zip(mapping.ranks_per_host).is_some_and(|(one, other)| one != other) {
        return Err("-N and --map-by ppr give different numbers of ranks for each host".into());
    }
    let policy = Policy {
        order: mapping.order,
        ranks_per_host: options.ranks_per_host.or(mapping.ranks_per_host),
        oversubscribe: options.oversubscribe || mapping.oversubscribe,
    };
    let binding = match (options.bind_to.map(|it| it.0), mapping.cores_per_rank) {
        (binding, None) => binding.flatten(),
        (None, Some(width)) => Some(Binding { unit: Unit::Core, width }),
        (Some(Some(Binding { unit: unit @ (Unit::Core | Unit::HardwareThread), width: 1 })), Some(width)) => {
            Some(Binding { unit, width })
        }
        _ => return Err("--map-by with PE=N goes only with --bind-to core or hwthread".into()),
    };
    Ok((policy, binding))
}

fn variables<'a>(settings: impl Iterator<Item = &'a Setting>) -> Vec<(OsString, OsString)> {
    let pair = |Setting { name, value }: &Setting| {
        if value.is_none() {
            super::remark(&format!("{} is not set here, so it is not forwarded", name.display()));
        }
        Some((name.clone(), value.clone()?))
    };
    settings.filter_map(pair).collect()
}

/// A `%` in the prefix stands for itself.
fn pattern(prefix: &Path, ending: &str) -> PathBuf {
    let pieces: Vec<_> = prefix.as_os_str().as_bytes().split(|&byte| byte == b'%').collect();
    OsString::from_vec([&pieces.join(&b"%%"[..]), ending.as_bytes()].concat()).into()
}
