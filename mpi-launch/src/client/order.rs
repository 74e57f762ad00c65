//! Filling in what only the spawning process knows: its program, directory and environment.

use crate::protocol::Spawn;
use mpi_core::bootstrap::SpawnOrder;
use std::ffi::OsString;
use std::io;
use std::path::{Path, absolute};

/// The kernel takes no more for one program.
const MOST_BYTES: usize = 6 << 20;

/// The arguments with which a test harness runs `test` alone, followed by `arguments`.
pub fn harness_arguments(test: &str, arguments: &[OsString]) -> Vec<OsString> {
    let options = [test, "--exact", "--include-ignored", "--nocapture", "--quiet", "--test-threads=1"];
    let mut all: Vec<OsString> = options.map(Into::into).into();
    if !arguments.is_empty() {
        // The harness takes what follows `--` for the names of further tests.
        let names = arguments.iter().filter_map(|word| word.to_str()).filter(|&word| word != test);
        all.extend(names.map(|name| format!("--skip={name}").into()));
        all.push("--".into());
        all.extend_from_slice(arguments);
    }
    all
}

pub(super) fn complete(mut order: SpawnOrder, test: Option<&str>) -> io::Result<Spawn> {
    let words = order.programs.iter().flat_map(|program| {
        program.variables.iter().flat_map(|(name, value)| [name, value]).chain(&program.arguments)
    });
    if words.map(|word| word.len()).sum::<usize>() > MOST_BYTES {
        return Err(io::Error::other(format!("the arguments and variables exceed {MOST_BYTES} bytes")));
    }
    for program in &mut order.programs {
        program.path = Some(match program.path.take() {
            // A bare name is looked for in `PATH`.
            Some(path) if !path.as_encoded_bytes().contains(&b'/') => path,
            Some(path) => absolute(Path::new(&path))?.into(),
            None => {
                if let Some(test) = test {
                    program.arguments = harness_arguments(test, &program.arguments);
                }
                std::env::current_exe()?.into()
            }
        });
        program.directory = match &program.directory {
            Some(directory) => Some(absolute(directory)?),
            None => std::env::current_dir().ok(),
        };
    }
    Ok(Spawn { job: getrandom::u64()?, order, environment: std::env::vars_os().collect() })
}
