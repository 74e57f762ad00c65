//! Spawned jobs, and how far a failure reaches. Each run is written as in `script.rs`.

use crate::run::{Ended, launch, launcher, run, start, this_program};
use rustix::process::Signal;

crate::tests![
    children_get_their_variables_their_directory_and_a_tag_of_their_own,
    a_spawn_that_fails_is_an_error_and_leaves_no_sibling,
    a_spawn_that_is_dropped_or_loses_its_spawner_leaves_nothing,
    a_tied_childs_failure_is_the_result,
    a_failure_spreads_through_the_ties_of_stopped_ranks,
    an_untied_job_is_untouched_in_both_directions,
    survivors_hear_of_a_death_even_if_they_tie_later,
    a_survivable_child_ends_with_its_parent,
    abort_ends_all_that_is_tied,
    a_kill_fails_no_other_job,
    killing_the_launcher_ends_spawned_jobs,
    only_unfinished_ranks_crowd_a_host,
];

fn play(options: &str, script: &str) -> Ended {
    let mut command = launch(options, "script");
    command.arg(script);
    run(command)
}

fn children_get_their_variables_their_directory_and_a_tag_of_their_own() {
    let mut command = launch("-n 1 --tag-output", "script");
    command.current_dir("/").arg("join; spawn 2 directory=usr {join; 0:show PWD; 1:show GIFT}; fate child 1");
    assert_eq!(run(command).succeeded().lines(), ["[0] child 1 finished: true", "[1.0] /usr", "[1.1] a toy"]);
}

fn a_spawn_that_fails_is_an_error_and_leaves_no_sibling() {
    let cases = [
        ("spawn 2 and=/no/such/program {join; hang}", ["\"/no/such/program\" as rank 2 on ", "No such file"]),
        ("spawn 2 directory=/no/where {join; hang}", ["rank 0 on ", "the directory \"/no/where\""]),
        ("spawn 3 {1:exit 5; join; hang}", ["rank 1 of spawned job 1", "exited with status 5"]),
        ("spawn 1 and=true {join; hang}", ["(\"true\") on ", "without joining"]),
        ("spawn 1 host=elsewhere {join}", ["elsewhere", "not among"]),
        ("spawn 20000 {join}", ["20001 ranks on", "16384"]),
        ("spawn 99999999999 {join}", ["99999999999 ranks", "more than"]),
        ("spawn 0 {join}", ["at least one", "rank"]),
    ];
    for (spawn, mentions) in cases {
        let ended = play("-n 1", &format!("join; {spawn}; spawn 1 {{join; say then}}")).succeeded();
        let [error, "then"] = ended.lines()[..] else { panic!("{:?}", ended.lines()) };
        assert!(error.ends_with("(Launch)") && mentions.iter().all(|it| error.contains(it)), "{error}");
    }
}

fn a_spawn_that_is_dropped_or_loses_its_spawner_leaves_nothing() {
    assert_eq!(play("-n 1", "join; spawn 2 impatiently {hang}").succeeded().lines(), ["gave up"]);
    play("-n 2", "join; 0:spawn 2 {hang}; pause; exit 3").failed(3, &["rank 1 on"]);
}

fn a_tied_childs_failure_is_the_result() {
    let ended = play("-n 2", "join; 0:spawn 2 {join; tie parent; 1:exit 7; hang}; hang");
    assert_eq!(ended.failed(7, &["rank 1 of spawned job 1", &this_program()]).stderr.lines().count(), 1);
    play("-n 1", "join; spawn 1 {join; tie parent; pause; exit 7}").failed(7, &["spawned job 1"]);
}

fn a_failure_spreads_through_the_ties_of_stopped_ranks() {
    let child = "join; 1:tie parent; 0:spawn 1 {join; tie parent; pause; die}; hang";
    let ended = play("-n 1", &format!("join; spawn 2 {{{child}}}; hang"));
    assert_eq!(ended.failed(137, &["spawned job 2"]).stderr.lines().count(), 1);
}

fn an_untied_job_is_untouched_in_both_directions() {
    let child = "join; tie parent; untie parent; exit 7";
    let ended = play("-n 1", &format!("join; spawn 1 {{{child}}}; pause; say alive"));
    assert_eq!((ended.lines(), ended.stderr.lines().count()), (vec!["alive"], 1));
    ended.failed(0, &["spawned job 1", "status 7"]);

    let ended = play("-n 1", "join; spawn 1 {join; pause; say alive}; tie child; untie child; exit 3");
    assert_eq!((ended.lines(), ended.stderr.lines().count()), (vec!["alive"], 1));
    ended.failed(3, &["rank 0 on"]);
}

fn survivors_hear_of_a_death_even_if_they_tie_later() {
    let child = "join; tie parent; 1:die; death";
    let ended =
        play("-n 1", &format!("join; spawn 2 survivable {{{child}}}; fate child 1; tie child; death"));
    assert_eq!(ended.lines(), ["child 1 died", "child 1 finished: false", "peer 1 died"]);
    assert_eq!(ended.failed(0, &["rank 1 of spawned job 1", "SIGKILL"]).stderr.lines().count(), 1);
}

fn a_survivable_child_ends_with_its_parent() {
    play("-n 1", "join; spawn 2 survivable {join; hang}; tie child; exit 3").failed(3, &["rank 0 on"]);
    // The other way round, the survivable job is the parent.
    let child = "join; spawn 1 {join; tie parent; exit 4}; tie child; death";
    let ended = play("-n 1", &format!("join; spawn 1 survivable {{{child}}}"));
    assert_eq!(ended.failed(0, &["spawned job 2"]).lines(), ["child 0 died"]);
}

fn abort_ends_all_that_is_tied() {
    let child = "join; tie parent; spawn 2 survivable {join; tie parent; pause; 0:abort; hang}; hang";
    play("-n 1", &format!("join; spawn 1 survivable {{{child}}}; hang"))
        .failed(9, &["spawned job 2", "aborted"]);
}

fn a_kill_fails_no_other_job() {
    let ended =
        play("-n 1", "join; spawn 2 {join; tie parent; hang}; tie child; pause; kill 1; death; death");
    assert_eq!(ended.succeeded().lines(), ["child 0 died", "child 1 died"]);
    let ended = play("-n 1", "join; spawn 2 survivable {join; death; say alive}; kill 1; fate child 0");
    assert_eq!(ended.succeeded().lines(), ["alive", "child 0 finished: true", "peer 1 died"]);
    play("-n 1", "join; spawn 2 survivable {join; tie parent; hang}; tie child; kill").succeeded();
}

fn killing_the_launcher_ends_spawned_jobs() {
    let mut command = launch("-n 1", "script");
    command.arg("join; spawn 2 {join; say ready; hang}");
    let job = start(command);
    job.wait_for("ready", 2);
    job.signal(Signal::KILL);
    assert_eq!(job.end().status, None);
}

fn only_unfinished_ranks_crowd_a_host() {
    let cores = rustix::thread::sched_getaffinity(None).unwrap().count();
    let mut command = launcher("-n 1", "script");
    let (full, room) = (format!("spawn {cores} {{join; 0:crowded}}"), cores.max(2) - 1);
    let waits: String = (0..cores).map(|rank| format!("fate child {rank}; ")).collect();
    command.args([
        this_program(),
        format!("join; {full}; {waits} spawn {room} {{join; 0:crowded}}; fate child 0"),
    ]);
    let ended = run(command).succeeded();
    assert_eq!(
        ended.lines().split_last_chunk().unwrap().1,
        &[&*format!("crowded: {}", cores == 1), "crowded: true"]
    );
}
