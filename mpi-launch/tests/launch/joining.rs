//! How processes become ranks, and in what surroundings they work.

use crate::run::{bare, launch, launch_script, run};

crate::tests![
    a_program_run_bare_launches_itself_or_is_a_world_of_one,
    the_launchers_count_wins_also_beyond_the_cores,
    a_program_that_a_rank_starts_cannot_take_its_place,
    a_second_program_in_a_wrapper_is_refused,
    a_rank_that_never_joins_fails_the_job,
    ranks_may_differ_in_their_transports,
    ranks_keep_all_the_launchers_cores,
    ranks_need_not_trace_each_other,
    little_shared_memory_works_or_says_what_it_needs,
];

fn a_program_run_bare_launches_itself_or_is_a_world_of_one() {
    assert_eq!(run(bare("count")).succeeded().lines(), ["3 ranks"; 3]);
    assert_eq!(run(bare("embedded")).succeeded().lines(), ["1 ranks"]);
}

fn the_launchers_count_wins_also_beyond_the_cores() {
    assert_eq!(run(launch("-n 40", "count")).succeeded().lines(), ["40 ranks"; 40]);
    assert_eq!(run(launch("-n 2", "embedded")).succeeded().lines(), ["2 ranks"; 2]);
}

fn a_program_that_a_rank_starts_cannot_take_its_place() {
    assert_eq!(run(launch("-n 2", "starts_a_program")).succeeded().lines(), ["1 ranks"; 2]);
    let wrapped = launch_script("-n 2", "\"$0\"; exit", "starts_a_program");
    assert_eq!(run(wrapped).succeeded().lines(), ["1 ranks"; 2]);
}

fn a_second_program_in_a_wrapper_is_refused() {
    run(launch_script("-n 2", "\"$0\" && \"$0\"", "count")).failed(1, &["joined it once already"]);
    let side_by_side = r#""$0" | { read asleep; LAUNCH_TEST_PROGRAM=embedded "$0"; kill $$; }"#;
    let ended = run(launch_script("-n 2", side_by_side, "asleep")).failed(143, &["joined it once already"]);
    assert!(ended.stdout.is_empty());
}

fn a_rank_that_never_joins_fails_the_job() {
    run(launch_script("-n 3", "[ $ASYNC_MPI_RANK = 1 ] || exec \"$0\"", "count"))
        .failed(1, &["rank 1 on", "without joining"]);
    let plain = run(launch_script("-n 2", "echo $ASYNC_MPI_RANK of $ASYNC_MPI_SIZE", "none"));
    assert_eq!(plain.succeeded().lines(), ["0 of 2", "1 of 2"]);
}

fn ranks_may_differ_in_their_transports() {
    run(launch_script(
        "-n 4",
        "[ $ASYNC_MPI_RANK = 3 ] && export ASYNC_MPI_TRANSPORT=TCP; exec \"$0\"",
        "all_to_all",
    ))
    .succeeded();
}

fn ranks_keep_all_the_launchers_cores() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let ours = status.lines().find(|line| line.starts_with("Cpus_allowed_list")).unwrap();
    assert_eq!(
        run(launch_script("-n 2", "grep Cpus_allowed_list /proc/self/status", "none")).lines(),
        [ours; 2]
    );
}

fn ranks_need_not_trace_each_other() {
    run(launch("-n 2 --transport shm", "untraceable")).succeeded();
}

fn little_shared_memory_works_or_says_what_it_needs() {
    run(launch_script("-n 32 --transport shm", "ulimit -f 1024; exec \"$0\"", "all_to_all")).succeeded();
    run(launch_script("-n 2 --transport shm", "ulimit -f 8; exec \"$0\"", "all_to_all"))
        .failed(1, &["bytes of shared memory"]);
}
