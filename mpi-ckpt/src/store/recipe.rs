//! How to start a saved job again.

use mpi_core::Result;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::Path;

/// It holds no host, no secret and no variable's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// In the order of their ranks.
    pub programs: Vec<Program>,
    /// The ranks' working directory.
    pub directory: OsString,
    /// The launcher's options that a restart repeats, as they are typed.
    pub options: Vec<String>,
}

/// One program of a [`Recipe`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// Absolute, unless it was looked for on the `PATH`.
    pub path: OsString,
    /// Its arguments.
    pub arguments: Vec<OsString>,
    /// The number of its ranks.
    pub ranks: usize,
}

impl Recipe {
    /// For a job that no launcher of ours has started.
    pub(crate) fn of_this_process(ranks: usize) -> Result<Self> {
        let program = Program {
            path: std::env::current_exe()?.into(),
            arguments: std::env::args_os().skip(1).collect(),
            ranks,
        };
        Ok(Self { programs: vec![program], directory: std::env::current_dir()?.into(), options: Vec::new() })
    }

    /// The first program's, for the folder of its snapshots.
    pub(crate) fn name(&self) -> String {
        let stem =
            |program: &Program| Some(Path::new(&program.path).file_stem()?.to_string_lossy().into_owned());
        self.programs.first().and_then(stem).unwrap_or_else(|| "job".into()).chars().take(40).collect()
    }
}
