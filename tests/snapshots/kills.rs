//! A job of real processes that does nothing but save, keeps one snapshot, and is killed and run again.

use crate::common::{numbers, random, repeats};
use crate::{assert_fails, saving, snapshots_in};
use anyhow::{Result, ensure};
use async_mpi::checkpoint::verify;
use async_mpi::{Comm, Start};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

const PHASES: [&str; 4] = ["agreeing", "writing", "committing", "pruning"];
const LOG: &str = "KILLED_JOB_LOG";

/// By itself it takes three snapshots. With a log to write to, it goes on until it is killed.
#[async_mpi::test(ranks = 2, timeout = 120)]
async fn saver(world: Comm) -> Result<()> {
    let (rank, log) = (world.rank(), std::env::var_os(LOG).map(PathBuf::from));
    let scratch = log.is_none().then(crate::scratch);
    let note = |line: String| match &log {
        Some(log) => fs::File::options().append(true).open(log)?.write_all(format!("{line}\n").as_bytes()),
        None => Ok(()),
    };
    let directory = scratch.as_ref().map_or(Path::new(""), |it| it.path());
    let (mut checkpoints, mut state) = (saving(&world, directory).await?, (0usize, Vec::<u32>::new()));
    if checkpoints.restore(&mut state).await? == Start::Resumed {
        ensure!(state.1 == numbers(500, state.0 * 2 + rank));
        ensure!(world.recv::<usize>(1 - rank, 0).await?.0 == state.0);
    }
    note(format!("began {} {}", state.0, std::process::id()))?;
    for step in state.0 + 1..if log.is_some() { usize::MAX } else { 4 } {
        world.send(1 - rank, 0, &step).await?;
        checkpoints.save(&(step, numbers(500, step * 2 + rank))).await?;
        note(format!("saved {step} 0"))?;
        ensure!(world.recv::<usize>(1 - rank, 0).await?.0 == step);
    }
    Ok(world.barrier().await?)
}

struct Job(tempfile::TempDir);

impl Job {
    /// On a real disk, where the syncs of committing and pruning take their share of the time.
    fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    fn start(&self, variables: &[(&str, &str)]) -> Child {
        fs::write(self.0.path().join("log"), "").unwrap();
        let errors = fs::File::create(self.0.path().join("errors")).unwrap();
        Command::new(std::env::current_exe().unwrap())
            .args(["--exact", "kills::saver", "--nocapture"])
            .env(LOG, self.0.path().join("log"))
            .env("ASYNC_MPI_SNAPSHOT_DIR", self.0.path())
            .env("ASYNC_MPI_SNAPSHOT_KEEP", "1")
            .env("ASYNC_MPI_SNAPSHOT_JOB", "killed")
            .envs(variables.iter().copied())
            .stdout(errors.try_clone().unwrap())
            .stderr(errors)
            .spawn()
            .unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn notes(&self, word: &str) -> Vec<(usize, i32)> {
        let parse = |line: &str| {
            let (step, pid) = line.strip_prefix(word)?.strip_suffix('\n')?.trim().split_once(' ')?;
            Some((step.parse().ok()?, pid.parse().ok()?))
        };
        self.read("log").split_inclusive('\n').filter_map(parse).collect()
    }

    fn phase(&self) -> &'static str {
        let list =
            |folder: &Path| folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let folders =
            Vec::from_iter(list(self.0.path()).flat_map(|series| list(&series)).filter(|it| it.is_dir()));
        let (drafts, snapshots): (Vec<_>, Vec<_>) = folders.iter().partition(|it| it.extension().is_some());
        match drafts.first() {
            _ if snapshots.len() > 1 => "pruning",
            Some(draft) if draft.to_string_lossy().contains("-pruned") => "pruning",
            Some(draft) if draft.join("manifest").exists() => "committing",
            Some(_) => "writing",
            None => "agreeing",
        }
    }

    /// Kills one rank or both at a random moment after `saves` snapshots. Returns the first and last step.
    fn run_and_kill(&self, variables: &[(&str, &str)], saves: usize) -> (usize, usize) {
        let mut child = self.start(variables);
        let mut await_notes = |word, count| {
            let began = Instant::now();
            while self.notes(word).len() < count {
                assert!(child.try_wait().unwrap().is_none(), "{}", self.read("errors"));
                std::thread::sleep(Duration::from_micros(500));
            }
            began.elapsed()
        };
        await_notes("began", 2);
        await_notes("saved", 2 * saves);
        let ranks = self.notes("began");
        // Most of the time goes into agreeing, so a kill by the clock alone would seldom meet the rest.
        let (phase, gives_up) = (PHASES[random(PHASES.len())], Instant::now() + Duration::from_millis(100));
        while self.phase() != phase && Instant::now() < gives_up {}
        let longest = if phase == PHASES[0] { 10_000 } else { 300 >> random(9) };
        let due = Instant::now() + Duration::from_micros(random(longest) as u64);
        while Instant::now() < due {}
        for &(_, pid) in &ranks[[0..1, 1..2, 0..2][random(3)].clone()] {
            let _ = kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL);
        }
        assert!(!child.wait().unwrap().success());
        assert_eq!(ranks[0].0, ranks[1].0);
        (ranks[0].0, self.notes("saved").into_iter().fold(ranks[0].0, |last, (step, _)| last.max(step)))
    }
}

const RERUN: (&str, &str) = ("ASYNC_MPI_SNAPSHOT_RERUN", "true");

#[test]
fn every_restart_after_a_kill_is_right() {
    let (job, mut reported, mut phases) = (Job::new(), 0, std::collections::BTreeMap::<_, usize>::new());
    for _ in 0..repeats("SNAPSHOT_KILLS", 10) {
        let (first, last) = job.run_and_kill(&[RERUN], random(2));
        assert!(first == reported || first == reported + 1, "{first} after {reported} was reported");
        reported = last;
        snapshots_in(&job.0).iter().for_each(|snapshot| drop(verify(snapshot).unwrap()));
        *phases.entry(job.phase()).or_default() += 1;
    }
    println!("{reported} snapshots; killed while {phases:?}");
}

#[test]
fn a_new_job_starts_afresh_and_a_rerun_with_only_damage_does_not() {
    let job = Job::new();
    job.run_and_kill(&[], 1);
    let others = snapshots_in(&job.0);
    assert_eq!(job.run_and_kill(&[], 2).0, 0);
    for snapshot in snapshots_in(&job.0).into_iter().filter(|it| !others.contains(it)) {
        fs::write(snapshot.join("rank-1"), "").unwrap();
        assert_fails(verify(&snapshot), "rank-1");
    }
    assert!(!job.start(&[RERUN]).wait().unwrap().success());
    assert!(job.read("errors").contains("no sound snapshot is left"), "{}", job.read("errors"));
    assert!(job.notes("began").is_empty());
    others.iter().for_each(|snapshot| drop(verify(snapshot).unwrap()));
}

#[test]
fn a_rerun_goes_on_beyond_the_copied_snapshot_that_its_script_names() {
    let (earlier, job) = (Job::new(), Job::new());
    earlier.run_and_kill(&[], 1);
    let copy = earlier.0.path().join("7");
    fs::rename(&snapshots_in(&earlier.0)[0], &copy).unwrap();
    let resume = ("ASYNC_MPI_SNAPSHOT_RESUME", copy.to_str().unwrap());
    let (first, last) = job.run_and_kill(&[resume], 2);
    assert!(first > 0 && job.run_and_kill(&[resume, RERUN], 0).0 >= last);
    verify(&copy).unwrap();
}

#[test]
fn the_environment_cannot_give_one_checkpointer_the_snapshot_of_another() {
    let job = Job::new();
    let paths = crate::job(2, async |world| {
        saving(&world, &job.0).await?.finish(&()).await?;
        Ok(saving(&world, &job.0).await?.save(&()).await?)
    });
    assert!(
        !job.start(&[("ASYNC_MPI_SNAPSHOT_RESUME", paths[0].to_str().unwrap())]).wait().unwrap().success()
    );
    assert!(job.read("errors").contains("saved by checkpointer 1 of rank 0, and this is checkpointer 0"));
}
