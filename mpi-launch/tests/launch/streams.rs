//! stdin, stdout and stderr.

use crate::run::{in_shell, launch_script, run, start, wait_until};
use std::io::{Read, Write};
use std::process::Stdio;

crate::tests![
    lines_written_in_pieces_stay_whole_with_one_tag_each,
    a_prompt_shows_and_rank_0_gets_the_answer,
    any_bytes_pass_through_unchanged,
    a_reader_that_goes_away_ends_the_job,
    a_slow_reader_gets_whole_lines,
    streams_that_share_a_destination_take_turns,
    stdin_can_go_to_another_rank_or_to_none,
];
crate::tests![SLEEPERS: a_blocked_stdout_holds_up_neither_stderr_nor_the_time_limit,];

fn lines_written_in_pieces_stay_whole_with_one_tag_each() {
    let script = "for line in 1 2 3; do printf 'rank '; sleep 0.0$line; printf $ASYNC_MPI_RANK; sleep 0.06; echo \" line $line\"; done";
    let expected: Vec<_> = (0..24).map(|at| format!("[{0}] rank {0} line {1}", at / 3, at % 3 + 1)).collect();
    assert_eq!(run(launch_script("-n 8 --tag-output", script, "none")).succeeded().lines(), expected);
}

fn a_prompt_shows_and_rank_0_gets_the_answer() {
    let script =
        "if [ $ASYNC_MPI_RANK = 0 ]; then printf 'size? '; read size; echo \"got $size\"; else cat; fi";
    let mut job = start(launch_script("-n 2", script, "none"));
    job.wait_for("size? ", 1);
    job.launcher.stdin.as_mut().unwrap().write_all(b"12\n").unwrap();
    assert_eq!(job.end().succeeded().stdout, b"size? got 12\n");
}

fn any_bytes_pass_through_unchanged() {
    let bytes: Vec<u8> =
        (0..5_000_000u64).map(|at| if at < 2_000_000 { 0xff } else { (at * at / 128) as u8 }).collect();
    let mut job = start(launch_script("-n 2", "cat", "none"));
    let (mut stdin, input) = (job.launcher.stdin.take().unwrap(), bytes.clone());
    std::thread::spawn(move || stdin.write_all(&input));
    assert!(job.end().succeeded().stdout == bytes);
}

fn a_reader_that_goes_away_ends_the_job() {
    let mut command = launch_script("-n 2 --timeout 60", "yes", "none");
    let mut launcher =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    launcher.stdout.take().unwrap().read_exact(&mut [0; 100]).unwrap();
    assert_eq!(wait_until("the launcher ends", || launcher.try_wait().unwrap()).code(), Some(141));
}

fn a_slow_reader_gets_whole_lines() {
    let job = launch_script("-n 4", "yes abcdefghijklmnopqrstuvwxyz | head -n 50000", "none");
    let ended = run(in_shell("\"$@\" | (sleep 1.2; dd bs=1M count=1 2>/dev/null; sleep 1.2; cat)", &job));
    assert!(ended.lines() == vec!["abcdefghijklmnopqrstuvwxyz"; 200_000]);
}

fn a_blocked_stdout_holds_up_neither_stderr_nor_the_time_limit() {
    let script = "[ $ASYNC_MPI_RANK = 0 ] && exec yes; sleep 0.3; echo complaint >&2; exit 3";
    let mut command = launch_script("-n 2 --timeout 2", script, "none");
    let mut launcher =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    assert_eq!(wait_until("the launcher ends", || launcher.try_wait().unwrap()).code(), Some(3));
    let stderr = std::io::read_to_string(launcher.stderr.take().unwrap()).unwrap();
    assert!(stderr.contains("complaint") && stderr.contains("is lost"), "{stderr}");
}

fn streams_that_share_a_destination_take_turns() {
    let script = "if [ $ASYNC_MPI_RANK = 0 ]; then printf 'one '; sleep 0.3; echo line; else sleep 0.15; echo warning >&2; fi";
    let ended = run(in_shell("\"$@\" 2>&1", &launch_script("-n 2 --tag-output", script, "none")));
    assert_eq!(ended.lines(), ["[0] one line", "[1] warning"]);
}

fn stdin_can_go_to_another_rank_or_to_none() {
    let job = |options| in_shell("echo input | (\"$@\"; cat)", &launch_script(options, "cat", "none"));
    assert_eq!(run(job("-n 2 --tag-output --stdin 1")).succeeded().lines(), ["[1] input"]);
    assert_eq!(run(job("-n 2 --tag-output --stdin none")).succeeded().lines(), ["input"]);
}
