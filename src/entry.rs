//! What `#[main]` and `#[test]` expand to. The same program is launcher, agent and rank.

use crate::background::Background;
use crate::{Builder, Comm, Result, Universe, block_on};
use mpi_launch::hosts::Allocation;
use mpi_launch::{Job, Membership};
use std::fmt::Debug;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{ExitCode, exit};
use std::time::Duration;
use tokio::runtime::Runtime;

const TEST_RANKS: usize = 2;
const TEST_SECONDS: u64 = 60;
/// The status of a Rust program that panics.
const PANICKED: i32 = 101;
/// A rank that fails because another did keeps quiet for this long, by when the launcher has
/// usually ended it. Then only the real error is printed.
const VICTIM_SILENCE: Duration = Duration::from_millis(300);

/// The arguments of an attribute.
#[derive(Default)]
#[must_use]
pub struct Settings {
    ranks: Option<usize>,
    timeout: Option<u64>,
    transport: Option<&'static str>,
    survive_failures: bool,
}

impl Settings {
    /// How many ranks to launch.
    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks: Some(ranks), ..self }
    }

    /// A test's deadline.
    pub fn timeout(self, seconds: u64) -> Self {
        Self { timeout: Some(seconds), ..self }
    }

    /// A test's transport.
    pub fn transport(self, name: &'static str) -> Self {
        Self { transport: Some(name), ..self }
    }

    /// Whether the other ranks go on when one dies.
    pub fn survive_failures(self, survive_failures: bool) -> Self {
        Self { survive_failures, ..self }
    }
}

/// What a rank's function may return.
pub trait Outcome {
    /// The error to print, if it is one.
    fn failure(self) -> Option<String>;
}

impl Outcome for () {
    fn failure(self) -> Option<String> {
        None
    }
}

impl<E: Debug> Outcome for Result<(), E> {
    fn failure(self) -> Option<String> {
        self.err().map(|error| format!("{error:?}"))
    }
}

/// The body of `#[main]`.
pub fn main<F: Future<Output: Outcome>>(settings: Settings, rank: impl FnOnce(Comm) -> F) -> ExitCode {
    run_main(settings, erased(rank))
}

/// The body of `#[test]`. `path` is the test's, with its crate.
#[track_caller]
pub fn test<F: Future<Output: Outcome>>(settings: Settings, path: &str, rank: impl FnOnce(Comm) -> F) {
    run_test(settings, path, erased(rank));
}

/// A rank's function, which gives the error to print. With its type erased, the rest of this file is not
/// compiled again for each program.
type Rank<'a> = Box<dyn FnOnce(&Runtime, Comm) -> Option<String> + 'a>;

fn erased<'a, F: Future<Output: Outcome>>(rank: impl FnOnce(Comm) -> F + 'a) -> Rank<'a> {
    Box::new(|runtime, world| runtime.block_on(rank(world)).failure())
}

fn run_main(settings: Settings, rank: Rank<'_>) -> ExitCode {
    if be_agent_or_rank(&settings, None, rank) {
        return ExitCode::SUCCESS;
    }
    let mut job = own_job(settings.ranks);
    job.programs[0].arguments = std::env::args_os().skip(1).collect();
    job.survive_failures = settings.survive_failures;
    if Membership::may_use_allocation()
        && let Some(allocation) = Allocation::detect().unwrap_or_else(|why| fail(&why))
    {
        (job.hosts, job.starter) = (allocation.hosts, allocation.starter);
        job.policy.oversubscribe = true;
    }
    job.run().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}

#[track_caller]
fn run_test(settings: Settings, path: &str, rank: Rank<'_>) {
    let name = path.split_once("::").map_or(path, |(_, name)| name);
    if be_agent_or_rank(&settings, Some(name), rank) {
        exit(0);
    }
    let mut job = own_job(settings.ranks.or(Some(TEST_RANKS)));
    job.programs[0].arguments = mpi_launch::harness_arguments(name, &[]);
    job.survive_failures = settings.survive_failures;
    job.transport = settings.transport.map(|name| name.parse().unwrap_or_else(|cause| panic!("{cause}")));
    job.timeout = Some(Duration::from_secs(settings.timeout.unwrap_or(TEST_SECONDS)));
    (job.in_test, job.tag_output, job.stdin_rank) = (true, true, None);
    if let Err(failure) = job.run() {
        panic!("{failure}");
    }
}

fn own_job(ranks: Option<usize>) -> Job {
    Job::new(
        std::env::current_exe().unwrap_or_else(|cause| fail(&format!("cannot find this program: {cause}"))),
        ranks,
    )
}

/// Returns true if this process was a rank and has succeeded, and false if it is to launch a job.
fn be_agent_or_rank(settings: &Settings, test: Option<&str>, rank: Rank<'_>) -> bool {
    mpi_launch::run_agent_if_asked();
    Membership::is_possible(test.is_some())
        && be_rank(settings, test, rank).unwrap_or_else(|error| fail(&error.to_string()))
}

fn be_rank(settings: &Settings, test: Option<&str>, rank: Rank<'_>) -> Result<bool> {
    let background = Background::start()?;
    let member = Membership::find(test.map(Into::into), mpi_shm::place(), Default::default());
    let Some(member) = block_on(background.run(member))? else { return Ok(false) };
    let universe = block_on(Universe::join(background.into(), member.bootstrap.clone(), Builder::default()))?;
    if !settings.survive_failures {
        member.end_with_any_rank();
    }
    keep_freed_memory();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        runtime.worker_threads((cores / member.bootstrap.seat().ranks_on_host).max(2));
    }
    let runtime = runtime.enable_all().build()?;
    match catch_unwind(AssertUnwindSafe(|| rank(&runtime, universe.world()))) {
        Ok(None) => {}
        Ok(Some(error)) if mpi_core::circle::is_farewell(&universe.world(), &error) => {}
        Ok(Some(error)) => {
            if member.report_failure() {
                std::thread::sleep(VICTIM_SILENCE);
            }
            fail(&format!("rank {}: {error}", member.bootstrap.seat().rank()));
        }
        Err(_) => {
            member.report_failure();
            exit(PANICKED)
        }
    }
    // Tasks that are still running would see their operations fail.
    drop(runtime);
    block_on(universe.finalize()).inspect_err(|_| _ = member.report_failure())?;
    Ok(true)
}

/// glibc gives memory back once twice the largest block that it has freed lies unused. A loop that holds two
/// messages at a time would then spend most of its time on page faults. This block is never touched.
fn keep_freed_memory() {
    let mut block = Vec::<u8>::new();
    std::hint::black_box((block.try_reserve_exact(16 << 20).ok(), block));
}

fn fail(error: &str) -> ! {
    let _ = writeln!(std::io::stderr(), "Error: {error}");
    exit(1)
}
