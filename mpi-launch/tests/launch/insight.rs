//! Planted bugs and their diagnoses, and what is recorded of a job.

use crate::run::{Running, bare, in_shell, launch, launcher, run, start, wait_until};
use async_mpi::{Any, Comm, Command, Pool, Result};
use futures::FutureExt;
use serde_json::Value;
use std::collections::HashMap;
use std::io::Write;
use std::process::ExitCode;
use std::time::{Duration, Instant};
use tracing_subscriber::prelude::*;

crate::tests![
    a_wrong_tag_is_shown_beside_its_receive,
    a_rank_that_skips_a_barrier_is_named,
    a_rank_stuck_in_a_loop_is_named_at_the_time_limit,
    many_ranks_in_a_cycle_fit_on_a_screen,
    a_rank_that_computes_for_long_raises_no_alarm,
    every_call_is_recorded_at_the_users_line,
    many_requests_from_any_rank_are_diagnosed,
    a_pool_is_shown_at_the_users_lines,
    a_dropped_task_is_no_unreceived_message,
    the_report_counts_peers_that_are_forgotten,
    finalize_reports_what_nobody_received,
    every_arrow_of_a_trace_has_both_ends_and_the_report_adds_up,
];

crate::tests![
    SLEEPERS:
    two_ranks_that_both_receive_first_are_named_once_and_unasked,
    listeners_beside_slow_traffic_raise_no_alarm,
    waiting_for_another_launchers_job_raises_no_alarm,
    a_second_stall_is_printed_too,
    a_tests_deadline_shows_the_diagnosis,
    the_call_that_hangs_is_in_the_trace_and_the_report,
];

const LENGTHS: [usize; 4] = [0, 8, 40_000, 3_000_000];

pub fn program(name: &str) -> Option<ExitCode> {
    if name == "stuck_test" {
        let settings = async_mpi::entry::Settings::default().timeout(5);
        async_mpi::entry::test(settings, name, async |world| {
            world.recv::<u8>(1 - world.rank(), 0).await.map(drop) // in a test
        });
    }
    name.starts_with("bug_").then(rank)
}

#[async_mpi::main]
async fn rank(world: Comm) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (next, previous) = ((rank + 1) % size, (rank + size - 1) % size);
    world.barrier().await?;
    println!("ready");
    match (&*std::env::var(crate::programs::VARIABLE).unwrap(), rank) {
        ("bug_cycle", _) => drop(world.recv::<u8>(previous, 3).await?), // cycle
        ("bug_tag", 0) => world.send(1, 7, &1.5).await?,
        ("bug_tag", 1) => drop(world.irecv::<f64>(0, 8).await?), // tag
        ("bug_barrier", 2) => drop(world.recv::<u8>(0, Any).await?), // skipper
        ("bug_barrier", _) => world.barrier().await?,            // barrier
        ("bug_loop", 0) => {
            world.send(1, 0, &0u8).await?; // before the loop
            loop {
                std::hint::spin_loop();
            }
        }
        ("bug_loop", _) => drop(world.ssend(0, 1, &0u8).await), // for the loop
        ("bug_none", 0) => {
            // A task that listens makes the rank look as if it waited.
            tokio::spawn(world.recv::<u8>(Any, 9));
            let began = Instant::now();
            while began.elapsed() < Duration::from_secs(9) {}
            world.barrier().await?;
        }
        ("bug_none", _) => world.barrier().await?,
        ("bug_slow", _) => {
            tokio::spawn(world.recv::<u8>(Any, 9));
            for _ in 0..4 {
                tokio::time::sleep(Duration::from_secs(3)).await;
                world.barrier().await?;
            }
        }
        ("bug_server", _) => {
            let port = world.open_port()?;
            println!("{port} is open");
            world.accept(0, Some(&port)).await?.recv::<u8>(0, 0).await?; // accept
        }
        ("bug_client", _) => {
            let server = world.connect(0, &std::env::var("PORT").unwrap()).await?;
            tokio::time::sleep(Duration::from_secs(9)).await;
            server.send(0, 0, &0u8).await?;
        }
        ("bug_twice", 0) => drop(world.recv::<u8>(1, 0).await?),
        ("bug_twice", _) => {
            let line = tokio::task::spawn_blocking(|| std::io::stdin().lines().next());
            tokio::select! { _ = line => {}, _ = world.recv::<u8>(0, 0) => {} }
            world.send(0, 1, &0u8).await?;
            world.recv::<u8>(0, 0).await?;
        }
        ("bug_any", _) => {
            let requests = (0..200).map(|_| world.irecv::<u8>(Any, 0)); // any
            futures::future::try_join_all(Vec::from_iter(requests).into_iter().map(tokio::spawn))
                .await
                .unwrap();
        }
        ("bug_pool" | "bug_dropped", _) if world.parent().is_some() => {
            let work = async |seconds| tokio::time::sleep(Duration::from_secs(seconds)).await;
            Pool::serve(world.parent().unwrap(), work).await?; // serve
        }
        ("bug_pool", _) => Pool::spawn(&world, Command::current(), 2).await?.run(999u64).await?, // run
        ("bug_dropped", _) => {
            let pool = Pool::spawn(&world, Command::current(), 1).await?;
            // Some of these are dropped while their answers are on the way.
            for microseconds in (0..20).map(|step| 20 * step) {
                pool.run::<()>(0u64).await?;
                let mut task = std::pin::pin!(pool.run::<()>(0u64));
                let _ = task.as_mut().now_or_never();
                std::thread::sleep(Duration::from_micros(microseconds));
            }
        }
        ("bug_children", _) => match world.parent() {
            Some(parent) => parent.recv_vec::<u8>(0, 0).await.map(|_| parent.disconnect())?.await?,
            None => {
                for _ in 0..4 {
                    let child = world.spawn(0, Command::current(), 1).await?;
                    child.send_slice(0, 0, &[0u8; 100_000]).await?;
                    child.disconnect().await?;
                }
            }
        },
        ("bug_calls", _) => {
            let (receiving, sending) = (world.irecv::<u8>(next, 0), world.isend(next, 0, &0u8));
            tokio::try_join!(receiving, sending)?;
            world.send(next, 1, &0u8).await?;
            world.probe(next, 1).await?;
            futures::StreamExt::next(&mut world.incoming::<u8>(next, 1)).await.unwrap()?;
            let (column, mut matrix) = (async_mpi::Strided::column(2, 2), [0u8; 4]);
            world.send_strided(next, 2, &matrix, column).await?;
            world.recv_strided(next, 2, &mut matrix, column).await?;
            world.send_buffer(next, 3, world.buffer::<u8>(100)?).await?;
            world.recv_buffer::<u8>(next, 3).await?;
            tokio::try_join!(world.irecv_vec::<u8>(next, 4), world.isend_vec(next, 4, vec![0u8; 100_000]))?;
            world.send_recv_into(next, &[0u8], next, &mut [0], 5).await?;
            world.cartesian([2], [true]).await?.exchange_halo(&mut matrix, [4], 1).await?;
            world.split(0, 0).await?.all_reduce(1u8, |a: u8, b: u8| a + b).await?;
            world.start(world.barrier()).await?;
            world.duplicate().await?.shrink().await?.barrier().await?;
        }
        ("bug_late", _) => {
            let other = (rank == 0).then_some(world.duplicate().await?);
            world.barrier().await?;
            for _ in 0..100 * other.iter().len() {
                other.as_ref().unwrap().send(1, 6, &1u8).await?;
            }
            world.barrier().await?;
        }
        ("bug_unread", _) => {
            let other = world.duplicate().await?;
            if rank == 0 {
                tokio::try_join!(
                    world.send(1, 4, &1u8),
                    world.send(1, 4, &2u8),
                    other.send_slice(1, 5, &[0f32; 3])
                )?;
            }
            world.barrier().await?;
        }
        ("bug_traffic", _) => {
            let subscriber = tracing_subscriber::registry().with(async_mpi::trace_layer(&world));
            tracing::subscriber::set_global_default(subscriber).unwrap();
            let _span = tracing::info_span!("the \"<solver>\"");
            let sends = LENGTHS.map(|len| world.isend_vec(next, len as u32, vec![0u8; len]));
            for len in LENGTHS.into_iter().rev() {
                world.recv_vec::<u8>(Any, len as u32).await?; // traffic
            }
            futures::future::try_join_all(sends).await?;
        }
        _ => {}
    }
    if std::env::var(crate::programs::VARIABLE).is_ok_and(|name| name == "bug_tag") {
        world.barrier().await?;
    }
    Ok(())
}

/// The place of the line that ends in this comment.
fn source(comment: &str) -> String {
    let line = include_str!("insight.rs").lines().position(|line| line.ends_with(&format!("// {comment}")));
    format!("{}:{}", file!(), line.unwrap() + 1)
}

fn inspect(job: &Running, options: &str) -> String {
    let command = launcher(&format!("inspect {options} {}", job.launcher.id()), "");
    String::from_utf8(run(command).succeeded().stdout).unwrap()
}

/// What `inspect` prints, once it has all of `mentions`.
fn diagnosed(ranks: usize, name: &str, mentions: &[&str]) -> (Running, String) {
    let job = start(launch(&format!("-n {ranks}"), name));
    job.wait_for("ready", ranks);
    let text = wait_until(&format!("inspect mentions {mentions:?}"), || {
        std::thread::sleep(Duration::from_millis(300));
        Some(inspect(&job, "")).filter(|text| mentions.iter().all(|mention| text.contains(mention)))
    });
    println!("{text}");
    (job, text)
}

fn two_ranks_that_both_receive_first_are_named_once_and_unasked() {
    let step = |rank| {
        format!("rank {rank} in receive from rank {} with tag 3 on world at {}", 1 - rank, source("cycle"))
    };
    let ended = run(launch("-n 2 --timeout 18", "bug_cycle"))
        .failed(124, &["ranks 0-1 are waiting for each other", &step(0), &step(1)]);
    assert_eq!(ended.stderr.matches("with no traffic. The job goes on").count(), 1, "{}", ended.stderr);
}

fn a_wrong_tag_is_shown_beside_its_receive() {
    let finding = format!(
        "rank 1 waits in receive from rank 0 with tag 8 on world at {}, but rank 0 has sent it 1 message with tag 7",
        source("tag")
    );
    let (job, _) = diagnosed(2, "bug_tag", &[&finding]);
    let json: Value = serde_json::from_str(&inspect(&job, "--json")).unwrap();
    let rank = &json["ranks"][1];
    let receive = rank["operations"].as_array().unwrap().iter().find(|it| it["kind"] == "receive").unwrap();
    assert!(
        receive["tag"] == 8 && receive["peer"]["rank"] == 0 && receive["source"] == source("tag"),
        "{json}"
    );
    assert!(receive["seconds"].as_f64() > Some(0.1) && rank["unreceived"][0]["tag"] == 7, "{json}");
    assert!(json["ranks"][0]["traffic"][0]["point_to_point"]["bytes_sent"] == 9, "{json}");
}

fn a_rank_that_skips_a_barrier_is_named() {
    let finding = format!(
        "rank 2 has not reached barrier on world at {}, where ranks 0-1, 3 are waiting; rank 2 is in receive from rank 0 \
         with any tag on world at {}",
        source("barrier"),
        source("skipper")
    );
    diagnosed(4, "bug_barrier", &[&finding]);
}

fn a_rank_stuck_in_a_loop_is_named_at_the_time_limit() {
    let finding = format!(
        "ranks 1-2 are waiting at {} for rank 0, which is in its own code, after its call at {}",
        source("for the loop"),
        source("before the loop")
    );
    diagnosed(3, "bug_loop", &[&finding]);
    run(launch("-n 3 --timeout 4", "bug_loop")).failed(124, &[&finding]);
}

fn many_ranks_in_a_cycle_fit_on_a_screen() {
    let mentions =
        ["ranks 0-63 are waiting for each other", "each is in receive from its rank - 1 with tag 3"];
    assert!(diagnosed(64, "bug_cycle", &mentions).1.lines().count() <= 12);
}

fn a_rank_that_computes_for_long_raises_no_alarm() {
    run(launch("-n 3", "bug_none")).succeeded();
}

fn listeners_beside_slow_traffic_raise_no_alarm() {
    run(launch("-n 2", "bug_slow")).succeeded();
}

fn waiting_for_another_launchers_job_raises_no_alarm() {
    let accepting = format!("a wait for another job or for the library on world at {}", source("accept"));
    let (server, _) = diagnosed(1, "bug_server", &[&accepting]);
    server.wait_for("is open", 1);
    let mut client = launch("-n 1", "bug_client");
    client.env("PORT", server.printed().split_whitespace().find(|word| word.contains("port:")).unwrap());
    run(client).succeeded();
    server.end().succeeded();
}

fn a_tests_deadline_shows_the_diagnosis() {
    let ended = run(bare("stuck_test")).failed(101, &["time limit"]);
    let printed = String::from_utf8(ended.stdout).unwrap();
    assert!(
        printed.contains("waiting for each other") && printed.contains(&source("in a test")),
        "{printed}"
    );
}

fn every_call_is_recorded_at_the_users_line() {
    let (events, _) = recorded("-n 2", "bug_calls", 0);
    let is_foreign =
        |it: &&Value| it["args"]["source"].as_str().is_some_and(|source| !source.starts_with(file!()));
    let foreign = events["X"].iter().filter(is_foreign).filter(|it| it["name"] != "finalize");
    assert_eq!(Vec::from_iter(foreign), Vec::<&Value>::new());
}

fn a_second_stall_is_printed_too() {
    let mut job = start(in_shell("exec \"$@\" 2>&1", &launch("-n 2 --stdin 1", "bug_twice")));
    job.wait_for("with no traffic. The job goes on", 1);
    job.launcher.stdin.as_mut().unwrap().write_all(b"go on\n").unwrap();
    job.wait_for("with no traffic. The job goes on", 2);
}

fn many_requests_from_any_rank_are_diagnosed() {
    let finding = format!("ranks 0-1 are waiting at {} for any rank, but every rank waits", source("any"));
    diagnosed(2, "bug_any", &[&finding, "has 196 more operations"]);
}

fn a_pool_is_shown_at_the_users_lines() {
    diagnosed(1, "bug_pool", &[&source("run"), &source("serve")]);
}

fn a_dropped_task_is_no_unreceived_message() {
    run(launch("-n 1", "bug_dropped")).succeeded();
}

fn the_report_counts_peers_that_are_forgotten() {
    let (_, report) = recorded("-n 1", "bug_children", 0);
    let bytes = report.split("<td>").nth(2).and_then(|cell| cell.split_once('<')?.0.parse::<u64>().ok());
    assert!((400_000..410_000).contains(&bytes.unwrap()), "{report}");
}

fn the_call_that_hangs_is_in_the_trace_and_the_report() {
    let (events, report) = recorded("-n 2 --timeout 5", "bug_cycle", 124);
    assert_eq!(events["X"].iter().filter(|it| it["args"]["source"] == source("cycle")).count(), 2);
    assert!(report.contains(&source("cycle")), "{report}");
}

fn finalize_reports_what_nobody_received() {
    run(launch("-n 2", "bug_late")).failed(0, &["100 messages with tag 6"]);
    run(launch("-n 2", "bug_unread")).failed(
        0,
        &[
            "rank 1 never received, from rank 0: 2 messages with tag 4 on world",
            "1 message with tag 5 on communicator",
        ],
    );
}

/// The trace's events by phase, and the report.
fn recorded(options: &str, name: &str, status: i32) -> (HashMap<String, Vec<Value>>, String) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = launch(&format!("{options} --trace trace.json --report report.html"), name);
    command.current_dir(&folder);
    let ended = run(command).failed(status, &[]);
    assert!(status != 0 || ended.stderr.is_empty(), "{}", ended.stderr);
    let read = |file| std::fs::read_to_string(folder.path().join(file)).unwrap();
    let (trace, mut by_phase) =
        (serde_json::from_str::<Value>(&read("trace.json")).unwrap(), HashMap::<_, Vec<_>>::new());
    for event in trace["traceEvents"].as_array().unwrap() {
        by_phase.entry(event["ph"].as_str().unwrap().into()).or_default().push(event.clone());
    }
    (by_phase, read("report.html"))
}

fn every_arrow_of_a_trace_has_both_ends_and_the_report_adds_up() {
    for transport in ["shm", "tcp"] {
        let (events, report) = recorded(&format!("-n 4 --transport {transport}"), "bug_traffic", 0);
        let slice_at = |end: &Value| {
            events["X"]
                .iter()
                .find(|it| it["tid"] == end["tid"] && it["ts"] == end["ts"] && it["args"]["bytes"].is_u64())
        };
        let mut carried = Vec::new();
        assert_eq!(events["s"].len(), events["f"].len());
        for (start, end) in events["s"].iter().zip(&events["f"]) {
            let (sent, received) = (slice_at(start).unwrap(), slice_at(end).unwrap());
            assert!(start["id"] == end["id"] && start["ts"].as_f64() < end["ts"].as_f64());
            assert_eq!(sent["args"], received["args"]);
            assert_eq!(sent["name"], format!("to {}", end["pid"].as_u64().unwrap() - 1));
            carried.extend(sent["args"]["tag"].as_u64().map(|tag| tag as usize));
        }
        carried.sort_unstable();
        assert_eq!(carried, LENGTHS.map(|len| [len; 4]).concat());
        assert_eq!(events["X"].iter().filter(|it| it["name"] == "the \"<solver>\"").count(), 4);
        let totals = format!("Point to point</td><td>16</td><td>{}</td>", 4 * LENGTHS.iter().sum::<usize>());
        assert!(report.contains(&totals) && report.contains(&source("traffic")), "{report}");
    }
}
