//! Taking snapshots from outside, and starting jobs again from them.

use crate::run::{Ended, Running, bare, launch, launch_script, launcher, run, start, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

crate::tests! {
    snapshots_are_numbered_and_a_restart_gives_the_same_result,
    a_program_run_bare_takes_checkpoints,
    a_restart_recalls_options_and_the_names_of_variables,
    a_restart_recalls_several_programs,
    a_restart_takes_other_counts_where_that_is_right,
    damage_is_named_and_stepped_past,
    a_stop_ends_the_ranks_that_do_not_save,
    a_crashed_job_is_run_again_from_its_own_snapshot,
    restarts_run_out_and_spare_an_end_that_was_asked_for,
    a_warning_waits_for_the_checkpointer,
    jobs_that_a_rank_starts_do_not_resume,
    bad_settings_are_refused,
}
crate::tests![
    SLEEPERS:
    a_checkpoint_that_cannot_be_taken_says_why,
    a_warning_gives_one_snapshot_whoever_gets_it,
    sigterm_can_take_a_snapshot_first,
];

/// What an uninterrupted run prints last.
static RING: LazyLock<String> = LazyLock::new(|| uninterrupted("ring"));

fn uninterrupted(program: &str) -> String {
    let site = Site::new();
    site.touch("hurry");
    result(&site.start("-n 3", program).end().succeeded())
}

fn result(ended: &Ended) -> String {
    String::from_utf8_lossy(&ended.stdout).lines().last().unwrap().into()
}

/// A job's working directory. Its name needs quoting.
struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::Builder::new().prefix("a site").tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn touch(&self, name: &str) {
        fs::write(self.path(name), "").unwrap();
    }

    fn start_command(&self, mut command: Command, program: &str) -> Running {
        command.arg(program).current_dir(&self.0);
        start(command)
    }

    fn start(&self, options: &str, program: &str) -> Running {
        self.start_command(launch(options, "saving"), program)
    }

    fn running(&self, options: &str, program: &str) -> Running {
        let job = self.start(options, program);
        job.wait_for("running", 1);
        job
    }

    /// Those of all jobs, in order.
    fn snapshots(&self) -> Vec<PathBuf> {
        let inside =
            |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten().map(|it| it.path());
        let is_numbered = |path: &PathBuf| number(path).is_some();
        let mut all = Vec::from_iter(inside(self.path("snapshots")).flat_map(inside).filter(is_numbered));
        all.sort_by_key(|path| number(path));
        all
    }

    /// Runs the job to its end from `snapshot`.
    fn finish(&self, options: &str, snapshot: &Path) -> Ended {
        self.touch("hurry");
        run(on(&format!("restart {options}"), snapshot))
    }
}

fn number(snapshot: &Path) -> Option<u64> {
    snapshot.file_name()?.to_str()?.parse().ok()
}

fn on(subcommand: &str, path: &Path) -> Command {
    let mut command = launcher(subcommand, "saving");
    command.arg(path);
    command
}

fn ask(job: &Running, options: &str) -> Command {
    launcher(&format!("checkpoint {options} {}", job.launcher.id()), "")
}

#[track_caller]
fn checkpoint(job: &Running, options: &str) -> PathBuf {
    run(ask(job, options)).succeeded().lines().concat().into()
}

#[track_caller]
fn stop(job: Running) -> PathBuf {
    let snapshot = checkpoint(&job, "--term");
    job.end().failed(75, &[&format!("mpi-launch restart '{}'", snapshot.display())]);
    snapshot
}

#[track_caller]
fn assert_resumed(ended: Ended, snapshot: &Path) {
    assert_eq!(result(&ended.failed(0, &[&format!("resuming from {}\n", snapshot.display())])), *RING);
}

fn snapshots_are_numbered_and_a_restart_gives_the_same_result() {
    let site = Site::new();
    let job = site.running("-n 3", "ring");
    let listed = run(launcher("ps", "")).succeeded();
    let pid = job.launcher.id().to_string();
    let row = listed.lines().into_iter().find(|row| row.split_whitespace().nth(1) == Some(&pid)).unwrap();
    let first = run(launcher(&format!("checkpoint {}", &row[..16]), "")).succeeded().lines().concat();
    let (first, second) = (PathBuf::from(first), stop(job));
    assert_eq!((number(&first), number(&second)), (Some(0), Some(1)));
    assert_eq!(site.snapshots(), [first.clone(), second.clone()]);

    let listed = run(on("snapshots", &site.path("snapshots"))).succeeded();
    assert_eq!(
        listed.lines().iter().filter(|row| row.contains(" sound ") && row.ends_with(" ring")).count(),
        2
    );
    assert_resumed(site.finish("", &site.path("snapshots")), &second);
    assert_resumed(site.finish("-transport tcp", &first), &first);
}

fn a_program_run_bare_takes_checkpoints() {
    let site = Site::new();
    let job = site.start_command(bare("saving"), "ring");
    job.wait_for("running", 1);
    let snapshot = stop(job);
    assert_resumed(site.finish("", &snapshot), &snapshot);
}

fn a_restart_recalls_options_and_the_names_of_variables() {
    let site = Site::new();
    let options =
        "-n 3 --snapshot-dir kept --stop-status 99 --snapshot-keep 1 -x TOKEN=hunter2 --snapshot-compress";
    let job = site.running(options, "ring");
    let first = checkpoint(&job, "--term");
    job.end().failed(99, &[]);
    assert!(first.starts_with(site.path("kept")));
    assert!(!String::from_utf8_lossy(&fs::read(first.join("manifest")).unwrap()).contains("hunter2"));

    let [mut as_before, changed] =
        ["restart", "restart --stop-status 3"].map(|it| on(it, &site.path("kept")));
    as_before.env("TOKEN", "another");
    for (command, status, remark) in [(as_before, 99, ""), (changed, 3, "TOKEN is not set here")] {
        let job = start(command);
        job.wait_for("running", 1);
        checkpoint(&job, "--term");
        job.end().failed(status, &[remark]);
    }
    assert_eq!(run(on("snapshots", &site.path("kept"))).succeeded().lines().len(), 2);
}

fn a_restart_recalls_several_programs() {
    let site = Site::new();
    fs::create_dir(site.path("other")).unwrap();
    let mut command = launch("-n 1", "saving");
    command.args(["ring", ":", "-n", "2", "--wdir", "other", &crate::run::this_program()]);
    let job = site.start_command(command, "ring");
    job.wait_for("running", 1);
    let snapshot = stop(job);
    run(on("restart -n 3", &snapshot)).failed(125, &["2 programs"]);
    site.touch("other/hurry");
    assert_resumed(site.finish("", &snapshot), &snapshot);
    fs::remove_dir_all(site.path("other")).unwrap();
    site.finish("", &snapshot).failed(126, &["other"]);
}

fn a_restart_takes_other_counts_where_that_is_right() {
    let (site, expected) = (Site::new(), uninterrupted("rod"));
    let snapshot = stop(site.running("-n 4", "rod"));
    for ranks in [3, 6] {
        let ended = site.finish(&format!("-np {ranks}"), &snapshot).failed(0, &["resuming from"]);
        assert_eq!(ended.lines(), [&expected, &format!("running on {ranks}")]);
    }
    let site = Site::new();
    let snapshot = stop(site.running("-n 3", "ring"));
    site.finish("-n 2", &snapshot).failed(1, &["3 ranks"]);
}

fn damage_is_named_and_stepped_past() {
    let site = Site::new();
    let job = site.running("-n 3", "ring");
    let [first, second, third] = [checkpoint(&job, ""), checkpoint(&job, ""), stop(job)];
    let (part, manifest) = (second.join("rank-2"), third.join("manifest"));
    fs::remove_file(&part).unwrap();
    fs::write(&manifest, "async-mpi snapshot\n").unwrap();
    let names = [part.to_str().unwrap(), manifest.to_str().unwrap()];
    let listed = run(on("snapshots", &site.path("snapshots"))).failed(1, &names);
    assert_eq!(listed.lines().iter().filter(|row| row.contains(" damaged ")).count(), 2);
    assert_resumed(site.finish("", &third).failed(0, &names), &first);

    fs::write(first.join("rank-0"), "").unwrap();
    assert!(site.finish("", &third).failed(1, &["no sound snapshot", "0/rank-0"]).stdout.is_empty());
    [first, second].iter().for_each(|snapshot| fs::remove_file(snapshot.join("manifest")).unwrap());
    site.finish("", &third).failed(125, &["no sound snapshot", names[1]]);
    site.finish("", &site.path("nowhere")).failed(125, &["nowhere"]);
}

fn a_checkpoint_that_cannot_be_taken_says_why() {
    let site = Site::new();
    let (without, stuck) =
        (site.start("-n 1", "late"), site.running("-n 2 --snapshot-patience 0.2", "unsafe"));
    without.wait_for("waiting", 1);
    let waiting = start(ask(&without, ""));
    run(ask(&stuck, "--term")).failed(125, &["has not reached safe point"]);
    stuck.signal(Signal::TERM);
    stuck.end().failed(143, &["the job goes on"]);

    let doomed = site.running("-n 1", "unsafe");
    let asking = start(ask(&doomed, ""));
    waiting.end().failed(125, &["no rank of the job has a Checkpointer"]);
    doomed.signal(Signal::TERM);
    asking.end().failed(125, &["the job has ended"]);
    let again = ask(&doomed, "");
    doomed.end();
    run(again).failed(125, &["you have no job"]);
}

fn a_stop_ends_the_ranks_that_do_not_save() {
    let site = Site::new();
    stop(site.running("-n 3", "farm"));
}

fn a_crashed_job_is_run_again_from_its_own_snapshot() {
    let site = Site::new();
    let foreign = stop(site.running("-n 3 --restarts 2", "ring"));
    let job = site.running("-n 3 --restarts 2", "ring");
    // Before it has a snapshot.
    site.touch("crash");
    job.wait_for("running", 2);
    let own = checkpoint(&job, "");
    site.touch("crash");
    job.wait_for("running", 3);
    site.touch("hurry");
    let ended = job.end().failed(0, &["rank 1 on", "status 9", "restart 1 of 2", "restart 2 of 2"]);
    assert!(!ended.stderr.contains(foreign.to_str().unwrap()), "{ended:?}");
    assert_resumed(ended, &own);
}

fn restarts_run_out_and_spare_an_end_that_was_asked_for() {
    let site = Site::new();
    fs::write(site.path("in"), "input\n").unwrap();
    let failing = launch_script("-n 1 --restarts 2 --stdout-file out", "cat; exit 4", "");
    site.start_command(crate::run::in_shell("exec \"$@\" <in", &failing), "")
        .end()
        .failed(4, &["restart 2 of 2"]);
    assert_eq!(fs::read_to_string(site.path("out")).unwrap(), "input\n".repeat(3));

    let [interrupted, stopped] = [(); 2].map(|()| site.running("-n 3 --restarts 2", "ring"));
    interrupted.signal(Signal::TERM);
    stopped.signal(Signal::USR2);
    let late = site.start("-n 1 --restarts 2 --timeout 0.5", "ring");
    for (job, status) in [(interrupted, 143), (stopped, 75), (late, 124)] {
        assert!(!job.end().failed(status, &[]).stderr.contains("restart 1"));
    }
}

fn a_warning_gives_one_snapshot_whoever_gets_it() {
    let site = Site::new();
    let command = launch_script("-n 3 --snapshot-keep 9", "\"$0\" \"$1\"; exit $?", "saving");
    let job = site.start_command(command, "ring");
    job.wait_for("running", 1);
    let (launcher, all) = (Pid::from_child(&job.launcher), job.processes());
    let is_agent = |line: &str| line.starts_with("mpi-launch-agent");
    type Circle<'a> = &'a dyn Fn(Pid, &str) -> bool;
    let circles: [Circle; 4] = [
        &|pid, _| pid == launcher,
        &|_, line| is_agent(line),
        &|pid, line| pid != launcher && !is_agent(line),
        &|_, _| true,
    ];
    for (earlier, is_reached) in circles.into_iter().enumerate() {
        for (pid, _) in all.iter().filter(|(pid, line)| is_reached(*pid, line)) {
            kill_process(*pid, Signal::USR1).unwrap();
        }
        wait_until("there is a snapshot", || (site.snapshots().len() > earlier).then_some(()));
        // Past the time in which a signal counts as an echo.
        std::thread::sleep(Duration::from_millis(1200));
        assert_eq!(site.snapshots().len(), earlier + 1);
    }
    all.iter().for_each(|(pid, _)| _ = kill_process(*pid, Signal::USR2));
    job.end().failed(75, &["mpi-launch: saved "]);
    assert_eq!(site.snapshots().len(), 5);
    assert_resumed(site.finish("", &site.path("snapshots")), &site.snapshots()[4]);
}

fn a_warning_waits_for_the_checkpointer() {
    let site = Site::new();
    let job = site.start("-n 3 --snapshot-dir snapshots", "late");
    job.wait_for("waiting", 3);
    job.signal(Signal::USR2);
    // Once the launcher has answered this, it has heard that.
    run(launcher("ps", "")).succeeded();
    site.touch("open");
    job.end().failed(75, &[]);
    assert_eq!(site.snapshots().len(), 1);
}

fn sigterm_can_take_a_snapshot_first() {
    let options = "-n 3 --snapshot-signals TERM:stop --snapshot-patience";
    for reaches_all in [false, true] {
        let site = Site::new();
        let job = site.running(&format!("{options} 1m"), "ring");
        job.signal(Signal::TERM);
        job.processes()
            .iter()
            .filter(|_| reaches_all)
            .for_each(|(pid, _)| _ = kill_process(*pid, Signal::TERM));
        wait_until("the end, under ever more warnings", || {
            (0..10_000).filter(|_| reaches_all).for_each(|_| job.signal(Signal::TERM));
            job.processes().is_empty().then_some(())
        });
        job.end().failed(75, &[]);
        let [snapshot] = &site.snapshots()[..] else { panic!("{:?}", site.snapshots()) };
        assert_resumed(site.finish("", snapshot), snapshot);
    }
    let site = Site::new();
    let job = site.running(&format!("{options} 0.2"), "unsafe");
    job.signal(Signal::TERM);
    job.end().failed(143, &["has not reached safe point"]);
}

fn jobs_that_a_rank_starts_do_not_resume() {
    let site = Site::new();
    site.start("-n 1", "parent").end().failed(75, &[]);
    let ended = site.finish("", &site.path("snapshots")).failed(0, &["resuming from"]);
    assert_eq!(ended.lines(), ["Fresh"; 4]);
}

fn bad_settings_are_refused() {
    run(launch("--snapshot-signals KILL", "count")).failed(2, &["\"KILL\" is none of"]);
    run(launch("--checkpoint-every 0", "count")).failed(2, &["more than zero"]);
    run(launch("--snapshot-keep 0", "count")).failed(2, &["--snapshot-keep"]);
    run(launch("-x ASYNC_MPI_SNAPSHOT_RESTARTS=often", "count")).failed(125, &["RESTARTS is \"often\""]);
    run(on("snapshots", Site::new().0.path())).failed(125, &["there is no snapshot"]);
}
