//! What a snapshot says about starting its job again.

use crate::launcher::starting::Placed;
use crate::{Job, SNAPSHOT_OPTIONS};
use mpi_ckpt::store::{Program, Recipe};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf, absolute};

/// `setting` gives the value of a snapshot option's variable.
pub(super) fn of(job: &Job, programs: &[Placed], setting: impl Fn(&str) -> Option<String>) -> Recipe {
    let here = std::env::current_dir().unwrap_or_default();
    let directories =
        Vec::from_iter(programs.iter().map(|(batch, _)| batch.directory.as_ref().unwrap_or(&here)));
    let program = |((batch, hosts), directory): (&Placed, &&PathBuf)| {
        let has_folder = Path::new(&batch.program).components().count() > 1;
        let whole = absolute(directory.join(&batch.program)).ok().filter(|_| has_folder);
        Program {
            path: whole.map_or_else(|| batch.program.clone(), Into::into),
            arguments: batch.arguments.clone(),
            ranks: hosts.len(),
        }
    };

    let given = |&(option, variable)| Some(format!("--{option}={}", setting(variable)?));
    let mut options = Vec::from_iter(SNAPSHOT_OPTIONS.iter().filter_map(given));
    options.extend(job.survive_failures.then(|| "--survive-failures".into()));
    // Only their names, since a value may be a secret.
    let set = job.variables.iter().chain(job.programs.iter().flat_map(|program| &program.variables));
    let names = BTreeSet::from_iter(set.filter_map(|(name, _)| name.to_str()));
    options.extend(names.iter().filter(|it| !it.starts_with("ASYNC_MPI_")).map(|it| format!("--genv={it}")));
    if directories.iter().any(|directory| *directory != directories[0]) {
        options.extend(directories.iter().map(|directory| format!("--wdir={}", directory.display())));
    }
    Recipe {
        programs: programs.iter().zip(&directories).map(program).collect(),
        directory: directories.first().map_or(&here, |first| first).into(),
        options,
    }
}
