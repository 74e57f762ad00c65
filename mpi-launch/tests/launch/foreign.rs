//! Ranks that another launcher has started.

use crate::pmi_server;
use crate::run::{Ended, Running, bare, in_shell, run, start, wait_until};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

crate::tests![
    ranks_meet_through_pmi,
    ranks_meet_at_a_rendezvous_in_any_order,
    every_rank_raises_a_soft_limit_on_open_files,
    a_program_that_such_a_rank_starts_runs_alone,
    a_finished_rank_is_not_taken_for_a_dead_one,
    a_failure_or_an_abort_reaches_every_rank,
    a_death_ends_ranks_that_never_communicate,
    a_program_that_survives_failures_goes_on,
    a_rank_may_be_replaced_before_the_start_but_not_doubled,
    a_launcher_that_cannot_be_used_gives_advice,
];
crate::tests![SLEEPERS: a_job_that_cannot_meet_says_why,];

fn under_pmi(size: usize, like_hydra: bool, name: &str) -> Vec<Ended> {
    let servers = pmi_server::serve(size, like_hydra);
    let rank = |rank: usize| {
        let mut command = bare(name);
        command.env("PMI_FD", servers[rank].0.as_raw_fd().to_string()).env("PMI_RANK", rank.to_string());
        command.env("PMI_SIZE", size.to_string()).env("MPI_LOCALNRANKS", size.to_string());
        command
    };
    let ended: Vec<_> = all((0..size).map(rank)).into_iter().map(Ended::succeeded).collect();
    servers.into_iter().for_each(|(_, server)| server.join().unwrap());
    ended
}

/// A loopback address that no other test uses, with a port that is free there.
fn free_address() -> String {
    static TESTS: AtomicU32 = AtomicU32::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    let ip = format!("127.{}.{high}.{low}:0", TESTS.fetch_add(1, Ordering::Relaxed));
    TcpListener::bind(ip).unwrap().local_addr().unwrap().to_string()
}

fn meeting(address: &str, rank: usize, size: usize, name: &str) -> Command {
    let mut command = bare(name);
    command.env("ASYNC_MPI_RENDEZVOUS", address).env("ASYNC_MPI_SECRET", "sixteen or more letters");
    command.env("JOB_COMPLETION_INDEX", rank.to_string()).env("ASYNC_MPI_SIZE", size.to_string());
    command
}

fn at_rendezvous(size: usize, name: &str) -> Vec<Ended> {
    let address = free_address();
    all((0..size).map(|rank| meeting(&address, rank, size, name)))
}

fn all(commands: impl IntoIterator<Item = Command>) -> Vec<Ended> {
    Vec::from_iter(commands.into_iter().map(start)).into_iter().map(Running::end).collect()
}

#[track_caller]
fn each_prints(ended: Vec<Ended>, line: &str) {
    for rank in ended {
        assert_eq!(rank.succeeded().lines(), [line]);
    }
}

fn ranks_meet_through_pmi() {
    each_prints(under_pmi(4, false, "count"), "4 ranks");
    each_prints(under_pmi(2, true, "embedded"), "2 ranks");
    each_prints(under_pmi(1, true, "count"), "1 ranks");
}

fn ranks_meet_at_a_rendezvous_in_any_order() {
    let address = free_address();
    each_prints(all((0..5).rev().map(|rank| meeting(&address, rank, 5, "count"))), "5 ranks");
    each_prints(all((0..2).map(|rank| meeting(&address, rank, 2, "embedded"))), "2 ranks");
}

fn every_rank_raises_a_soft_limit_on_open_files() {
    let (address, limits) = (free_address(), "ulimit -Sn 24; ulimit -Hn 200; exec \"$@\"");
    for rank in all((0..16).map(|rank| in_shell(limits, &meeting(&address, rank, 16, "all_to_all")))) {
        rank.succeeded();
    }
}

fn a_program_that_such_a_rank_starts_runs_alone() {
    each_prints(under_pmi(2, false, "starts_a_program"), "1 ranks");
    each_prints(at_rendezvous(2, "starts_a_program"), "1 ranks");
}

fn a_finished_rank_is_not_taken_for_a_dead_one() {
    for mut ended in [under_pmi(3, false, "outlives_the_others"), at_rendezvous(3, "outlives_the_others")] {
        assert_eq!(ended.remove(1).succeeded().lines(), ["PeerFinished"; 2]);
    }
}

fn a_failure_or_an_abort_reaches_every_rank() {
    let statuses = |name| at_rendezvous(3, name).iter().map(|rank| rank.status).collect::<Vec<_>>();
    assert_eq!(statuses("kill"), [Some(1), None, Some(1)]);
    assert_eq!(statuses("abort 7"), [Some(7); 3]);
}

fn a_death_ends_ranks_that_never_communicate() {
    for victim in [0, 2] {
        let address = free_address();
        let mut ranks = Vec::from_iter((0..3).map(|rank| start(meeting(&address, rank, 3, "asleep"))));
        ranks.iter().for_each(|rank| rank.wait_for("asleep", 1));
        drop(ranks.remove(victim));
        for rank in ranks {
            rank.end().failed(1, &[&format!("rank {victim} has died")]);
        }
    }
}

fn a_program_that_survives_failures_goes_on() {
    let mut ended = at_rendezvous(3, "outlives_a_death");
    assert_eq!(ended.remove(1).status, None);
    each_prints(ended, "2 ranks");
}

fn a_job_that_cannot_meet_says_why() {
    let address = free_address();
    let impatient = |rank, size| {
        let mut command = meeting(&address, rank, size, "count");
        command.env("ASYNC_MPI_START_TIMEOUT", "1");
        command
    };
    run(impatient(1, 2)).failed(1, &["rank 0 was not found", "refused"]);
    run(impatient(0, 3)).failed(1, &["ranks 1, 2 did not join within 1 s"]);
    for rank in all([(0, 2), (1, 3)].map(|(rank, size)| meeting(&address, rank, size, "count"))) {
        rank.failed(1, &["rank 0 expects 2 ranks, and rank 1 expects 3"]);
    }

    let first = start(meeting(&address, 0, 2, "count"));
    let mut stranger = meeting(&address, 1, 2, "count");
    stranger.env("ASYNC_MPI_SECRET", "sixteen other letters");
    run(stranger).failed(1, &["secret"]);
    run(meeting(&address, 1, 2, "count")).succeeded();
    first.end().succeeded();
}

fn a_rank_may_be_replaced_before_the_start_but_not_doubled() {
    let address = free_address();
    let pod = |rank| start(meeting(&address, rank, 3, "count"));
    let (first, mut twins) = (pod(0), vec![pod(1), pod(1)]);
    let has_ended = |twin: &mut Running| twin.launcher.try_wait().unwrap().is_some();
    let refused = wait_until("a twin is refused", || twins.iter_mut().position(has_ended));
    twins.remove(refused).end().failed(1, &["another process is rank 1 already"]);
    drop(twins);
    each_prints([first, pod(1), pod(2)].map(Running::end).into(), "3 ranks");
}

fn a_launcher_that_cannot_be_used_gives_advice() {
    for (name, status) in [("count", 1), ("embedded", 101)] {
        let mut task = bare(name);
        task.env("SLURM_STEP_ID", "0").env("SLURM_STEP_NUM_TASKS", "4");
        assert!(run(task).failed(status, &["srun --mpi=pmi2"]).stdout.is_empty());
    }
}
