//! However a job ends, the status is right and nothing is left. `Running::end` checks the latter.

use crate::run::{bare, in_shell, launch, launch_script, launcher, run, start};
use rustix::process::{Signal, kill_process};

crate::tests![
    short_jobs_side_by_side_print_nothing_and_leave_nothing,
    a_failing_rank_ends_the_job_and_is_named,
    the_first_real_failure_counts_and_not_its_victims,
    abort_ends_the_job_with_its_code_and_its_last_output,
    a_time_limit_ends_ranks_that_ignore_sigterm_or_hide_behind_wrappers,
    killing_the_launcher_or_the_agent_ends_every_process,
    signals_reach_the_ranks,
    signals_that_the_caller_has_blocked_or_ignored_do_no_harm,
    a_successful_job_leaves_no_daemon,
    a_missing_program_is_named,
    a_death_is_noticed_while_other_links_are_busy,
    a_death_that_a_wrapper_hides_is_still_named,
    a_signal_to_every_process_leaves_wrapped_programs_time_to_clean_up,
    too_few_open_files_are_an_error_and_a_soft_limit_is_raised,
    a_peer_killed_in_mid_message_is_an_error,
];

/// Starts children that leave the rank's process group and its session.
const WRAPPER: &str = "sleep 600 & setsid sleep 600 & \"$0\"; exit $?";

fn short_jobs_side_by_side_print_nothing_and_leave_nothing() {
    let folder = std::env::temp_dir().join(format!("launch-test-{}", std::process::id()));
    std::fs::create_dir(&folder).unwrap();
    for round in 0..6 {
        let start_job = |job: usize| {
            let mut command = launch(
                &format!("-n {} --transport {}", [2, 5, 16][job % 3], ["shm", "tcp"][job % 2]),
                "short",
            );
            command
                .current_dir(&folder)
                .env("TMPDIR", &folder)
                .env("HOME", &folder)
                .env("XDG_RUNTIME_DIR", &folder);
            start(command)
        };
        let mut jobs: Vec<_> = (0..6).map(start_job).collect();
        std::thread::sleep(std::time::Duration::from_millis(round * 10));
        let victim = jobs.remove(round as usize);
        victim.signal(Signal::KILL);
        assert_eq!(victim.end().stderr, "");
        jobs.into_iter().for_each(|job| assert_eq!(job.end().succeeded().stdout, b""));
    }
    // It fails unless the folder is empty.
    std::fs::remove_dir(&folder).unwrap();
}

fn a_failing_rank_ends_the_job_and_is_named() {
    for options in ["-n 4 --transport shm", "-n 4 --transport tcp"] {
        run(launch(options, "panic")).failed(101, &["rank 1 on", "the mesh is inside out"]);
        run(launch(options, "error")).failed(1, &["rank 1 on", "rank 1: the mesh is inside out"]);
        run(launch(options, "kill")).failed(137, &["rank 1 on", "SIGKILL"]);
    }
    run(bare("panic")).failed(101, &["rank 1 on", "the mesh is inside out"]);
}

fn the_first_real_failure_counts_and_not_its_victims() {
    run(launch("-n 4", "slow_failure")).failed(7, &["rank 2 on"]);
}

fn abort_ends_the_job_with_its_code_and_its_last_output() {
    let ended = run(launch("-n 4", "abort 42")).failed(42, &["last complaint", "rank 1 on", "code 42"]);
    assert_eq!(ended.stdout, b"last words");
    run(launch("-n 4", "abort 256")).failed(1, &["code 256"]);
}

fn a_time_limit_ends_ranks_that_ignore_sigterm_or_hide_behind_wrappers() {
    run(launch_script("-n 2 --timeout 0.3", "trap '' TERM; exec \"$0\"", "spin"))
        .failed(124, &["time limit"]);
    run(launch_script("-n 2 --timeout 300ms", WRAPPER, "spin")).failed(124, &["time limit"]);
}

fn killing_the_launcher_or_the_agent_ends_every_process() {
    let spinning = || {
        let job = start(launch_script("-n 2", WRAPPER, "spin"));
        job.wait_for("spinning", 2);
        job
    };
    let job = spinning();
    job.signal(Signal::KILL);
    assert_eq!(job.end().status, None);

    let job = spinning();
    let (agent, _) =
        job.processes().into_iter().find(|(_, command)| command.starts_with("mpi-launch-agent")).unwrap();
    kill_process(agent, Signal::KILL).unwrap();
    job.end().failed(125, &["the agent on"]);
}

fn signals_reach_the_ranks() {
    let script = "trap 'echo usr1' USR1; trap 'echo cleaned; exit' TERM; echo ready; while :; do sleep 0.02; done 2>/dev/null";
    let job = start(launch_script("-n 2", script, "none"));
    job.wait_for("ready", 2);
    job.signal(Signal::USR1);
    job.wait_for("usr1", 2);
    job.signal(Signal::TERM);
    assert_eq!(job.end().failed(143, &["SIGTERM"]).lines()[..2], ["cleaned"; 2]);
}

fn signals_that_the_caller_has_blocked_or_ignored_do_no_harm() {
    for option in ["--block-signal", "--ignore-signal=CHLD"] {
        let job =
            |script| in_shell(&format!("exec env {option} \"$@\""), &launch_script("-n 2", script, "none"));
        run(job("exit 3")).failed(3, &[]);
        let waiting = start(job("echo ready; exec sleep 600"));
        waiting.wait_for("ready", 2);
        waiting.signal(Signal::TERM);
        waiting.end().failed(143, &["SIGTERM"]);
    }
}

fn a_successful_job_leaves_no_daemon() {
    assert_eq!(run(launch_script("-n 2", WRAPPER, "count")).succeeded().lines(), ["2 ranks"; 2]);
}

fn a_missing_program_is_named() {
    run(launcher("-n 3 /no/such/program", "none"))
        .failed(127, &["/no/such/program", "rank 0 on", "No such file"]);
    run(launcher("-n 3 /dev/null", "none")).failed(126, &["/dev/null", "Permission denied"]);
    run(launch("-n 0", "count")).failed(125, &["0 ranks"]);
}

fn a_peer_killed_in_mid_message_is_an_error() {
    for options in ["-n 2 --transport shm", "-n 2 --transport tcp"] {
        // The wrapper hides the death from the launcher, which would end the survivor too.
        let ended = run(launch_script(options, "\"$0\"; exit 0", "killed_in_mid_message"));
        assert_eq!(ended.lines(), ["PeerFailed Some(1) before"], "{}", ended.stderr);
    }
}

fn a_death_that_a_wrapper_hides_is_still_named() {
    run(launch_script("-n 2", "[ $ASYNC_MPI_RANK = 0 ] && exec \"$0\"; \"$0\"; true", "kill"))
        .failed(1, &["rank 1 on"]);
}

fn a_signal_to_every_process_leaves_wrapped_programs_time_to_clean_up() {
    let program = "trap \"trap \\\"\\\" TERM; sleep 0.3; echo saved; exit\" TERM; echo ready; while :; do sleep 0.02; done";
    let job = start(launch_script("-n 1", &format!("sh -c '{program}'; true"), "none"));
    job.wait_for("ready", 1);
    for (pid, _) in job.processes().into_iter().filter(|(_, command)| command.contains("mpi-launch-agent")) {
        kill_process(pid, Signal::USR1).unwrap();
        kill_process(pid, Signal::TERM).unwrap();
    }
    job.signal(Signal::TERM);
    assert_eq!(job.end().failed(143, &["SIGTERM"]).lines(), ["ready", "saved"]);
}

fn too_few_open_files_are_an_error_and_a_soft_limit_is_raised() {
    run(in_shell("ulimit -n 64; exec \"$@\"", &launch("-n 20", "count")))
        .failed(125, &["20 ranks", "open files"]);
    run(in_shell("ulimit -Sn 64; exec \"$@\"", &launch("-n 20", "count"))).succeeded();
}

fn a_death_is_noticed_while_other_links_are_busy() {
    assert_eq!(
        run(launch_script("-n 3 --transport shm", "\"$0\"; exit 0", "killed_beside_traffic")).lines(),
        ["Some(1)"]
    );
}
