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
use std::sync::Arc;
use tokio::sync::Semaphore;

type Test = (&'static str, fn());

macro_rules! tests {
    ($($test:ident,)*) => {
        crate::tests![TESTS: $($test,)*];
    };
    ($list:ident: $($test:ident,)*) => {
        pub const $list: &[crate::Test] = &[$((stringify!($test), $test)),*];
    };
}
use tests;

fn main() -> ExitCode {
    if std::env::var_os(programs::VARIABLE).is_some() {
        return programs::main();
    }
    let others = [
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
    ];
    // Tests that sleep for many seconds run beside the others, of which each core takes one at a time.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let turns = Arc::new(Semaphore::new(cores));
    let trial = |&(name, test): &Test, needs_turn: bool| {
        let turns = turns.clone();
        Trial::test(name, move || {
            let _turn = needs_turn.then(|| async_mpi::block_on(turns.acquire()));
            test();
            Ok(())
        })
    };
    let sleepers = [checkpoints::SLEEPERS, insight::SLEEPERS, foreign::SLEEPERS, streams::SLEEPERS].concat();
    let trials = sleepers
        .iter()
        .map(|test| trial(test, false))
        .chain(others.into_iter().flatten().map(|test| trial(test, true)))
        .collect();
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(cores + sleepers.len());
    libtest_mimic::run(&arguments, trials).exit_code()
}
