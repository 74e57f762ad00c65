//! The `mpi-launch` command, run as a user runs it. This program is also the ranks' program.

mod checkpoints;
mod endings;
mod families;
mod foreign;
mod insight;
mod joining;
mod options;
mod pmi_server;
mod programs;
mod run;
mod saving;
mod script;
mod spawning;
mod srun;
mod streams;

use libtest_mimic::{Arguments, Trial};
use std::process::ExitCode;

type Test = (&'static str, fn());

macro_rules! tests {
    ($($test:ident,)*) => {
        pub const TESTS: &[crate::Test] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

fn main() -> ExitCode {
    if std::env::var_os(programs::VARIABLE).is_some() {
        return programs::main();
    }
    let trial = |&(name, test): &Test| {
        Trial::test(name, move || {
            test();
            Ok(())
        })
    };
    let trials = [
        checkpoints::TESTS,
        endings::TESTS,
        families::TESTS,
        foreign::TESTS,
        insight::TESTS,
        joining::TESTS,
        options::TESTS,
        spawning::TESTS,
        srun::TESTS,
        streams::TESTS,
    ]
    .into_iter()
    .flatten()
    .map(trial)
    .collect();
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
