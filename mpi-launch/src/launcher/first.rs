//! The first job of a run, as the user has described it.

use super::starting::Placed;
use crate::protocol::{Batch, Variables};
use crate::{Job, Program, TRANSPORT_VARIABLE};
use mpi_core::insight::RECORD_VARIABLE;
use std::path::{Path, absolute};

/// Variables that start like this reach every host, whatever starts the agents.
const ALWAYS_FORWARDED: [&str; 5] = ["ASYNC_MPI_", "RUST_", "TOKIO_", "PATH=", "LD_LIBRARY_PATH="];

pub(super) fn place(job: &Job) -> Result<Vec<Placed>, String> {
    let placement = job.placement()?;
    let size = placement.host_of_rank.len();
    if job.stdin_rank.is_some_and(|rank| rank >= size) {
        return Err(format!("stdin is to go to a rank that a job of {size} lacks"));
    }
    let mut hosts = placement.host_of_rank.into_iter();
    let place = |(program, ranks)| Ok((batch(job, program, size)?, hosts.by_ref().take(ranks).collect()));
    job.programs.iter().zip(placement.ranks_of_program).map(place).collect()
}

fn batch(job: &Job, program: &Program, size: usize) -> Result<Batch, String> {
    let is_forwarded = |name: &str| {
        ALWAYS_FORWARDED.iter().any(|it| format!("{name}=").starts_with(it))
            || job.starter.withheld_variables().contains(&name)
    };
    let mut variables: Variables =
        std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_forwarded)).collect();
    variables.extend(job.variables.iter().cloned());
    variables.extend(job.transport.map(|choice| (TRANSPORT_VARIABLE.into(), choice.name().into())));
    variables.retain(|name, _| name != RECORD_VARIABLE);
    variables.extend(
        job.recordings
            .as_ref()
            .map(|it| (RECORD_VARIABLE.into(), it.events_for_each(size).to_string().into())),
    );
    variables.extend(program.variables.iter().cloned());
    let whole =
        |path: &Path| absolute(path).map_err(|cause| format!("cannot tell where {path:?} is: {cause}"));
    // A path that leads somewhere from here means that. Any other starts at the ranks' directory.
    let path = Path::new(&program.path);
    let is_from_here = program.directory.is_some() && path.components().count() > 1 && path.exists();
    Ok(Batch {
        program: if is_from_here { whole(path)?.into() } else { program.path.clone() },
        arguments: program.arguments.clone(),
        variables,
        directory: match &program.directory {
            Some(directory) => Some(whole(directory)?),
            None if job.hosts.iter().all(|host| host.is_local()) => None,
            None => Some(whole(".".as_ref())?),
        },
        ..Batch::default()
    })
}
