//! Parents and children as a user writes them: launched, run bare, and embedded.

use crate::programs::VARIABLE;
use crate::run::{Ended, bare, in_shell, launch, launch_script, run, start, wait_until};
use async_mpi::{Comm, Command, ErrorKind, Result, Universe, block_on, op};
use rustix::process::{Signal, getpid, kill_process};
use std::fs;
use std::process::ExitCode;
use std::time::Duration;

crate::tests![
    a_connected_childs_panic_ends_the_run_and_is_the_only_error,
    a_parents_failure_ends_only_connected_children,
    survivors_make_a_run_succeed,
    a_death_is_told_while_its_wrapper_lives_on,
    an_embedding_process_gets_errors_and_keeps_its_signals_and_children,
    children_die_with_an_embedding_process_or_its_universe,
    an_embedding_process_may_ignore_sigchld,
    ranks_of_one_process_spawn_if_they_have_a_transport_for_it,
    a_running_job_is_listed_even_while_it_is_stopped,
];

pub fn program(name: &str) -> Option<ExitCode> {
    let embedding = match name {
        "parent" => return Some(parent()),
        "child" => return Some(child()),
        "survivor" => return Some(survivor()),
        "embedder" => embed(),
        "embedder that drops" | "embedder that hangs" => embed_and_leave(name.ends_with("drops")),
        "embedder in brief" => embed_in_brief(),
        "embedder of ranks" => embed_ranks(),
        _ => return None,
    };
    embedding.unwrap();
    Some(ExitCode::SUCCESS)
}

fn that(does: &str) -> Command {
    Command::current().env(VARIABLE, "child").arg(does)
}

fn argument() -> String {
    std::env::args().nth(1).unwrap_or_default()
}

#[async_mpi::main]
async fn child(world: Comm) -> Result<()> {
    let parent = world.parent().unwrap();
    parent.barrier().await?;
    match &*argument() {
        "panics" => panic!("the mesh is inside out"),
        "hangs" => std::future::pending().await,
        "leaves" => parent.disconnect().await?,
        _ => {
            parent.disconnect().await?;
            tokio::time::sleep(Duration::from_millis(600)).await;
            println!("late words");
        }
    }
    Ok(())
}

#[async_mpi::main(ranks = 2)]
async fn parent(world: Comm) -> Result<()> {
    if argument() == "waits" {
        let children = world.spawn(0, that("panics"), 1).await?;
        children.barrier().await?;
        return children.barrier().await;
    }
    let (parted, kept) = (world.spawn(0, that("dawdles"), 1).await?, world.spawn(0, that("hangs"), 2).await?);
    kept.barrier().await?;
    parted.barrier().await?;
    parted.disconnect().await?;
    world.barrier().await?;
    assert_ne!(world.rank(), 1, "the parent gives up");
    std::future::pending().await
}

#[async_mpi::main(ranks = 3, survive_failures = true)]
async fn survivor(world: Comm) -> Result<()> {
    if world.rank() == 1 || argument() == "none" {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    // No rank has a link to the dead one, so only the launcher can tell.
    while world.failed_ranks().is_empty() {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    println!("{} left", world.shrink().await?.all_reduce(1, op::sum).await?);
    Ok(())
}

fn caught_signals() -> String {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    status.lines().find(|line| line.starts_with("SigCgt")).unwrap().into()
}

/// Zombies count too.
fn has_children() -> bool {
    use rustix::process::{WaitId, WaitIdOptions as Options, waitid};
    waitid(WaitId::All, Options::EXITED | Options::NOHANG | Options::NOWAIT).is_ok()
}

fn outlive_children() {
    wait_until("the children are reaped", || (!has_children()).then_some(()));
}

fn open_files() -> usize {
    fs::read_dir("/proc/self/fd").unwrap().count()
}

fn embed() -> Result<()> {
    let (files, mut own_child) = (open_files(), std::process::Command::new("false").spawn()?);
    let universe = block_on(Universe::init())?;
    let (world, signals) = (universe.world(), caught_signals());
    block_on(async {
        assert_eq!(world.spawn(0, Command::new("/no/such"), 2).await.unwrap_err().kind(), ErrorKind::Launch);
        let overlong = that("leaves").arg("x".repeat(70 << 20));
        assert_eq!(world.spawn(0, overlong, 1).await.unwrap_err().kind(), ErrorKind::Launch);
        let failing = world.spawn(0, that("panics"), 1).await?;
        let heard = async { failing.barrier().await.and(failing.recv::<()>(0, 0).await) };
        assert_eq!(heard.await.unwrap_err().kind(), ErrorKind::PeerFailed);
        for does in ["leaves"; 30].into_iter().chain(["dawdles"]) {
            let children = world.spawn(0, that(does), 1).await?;
            children.barrier().await?;
            children.disconnect().await?;
        }
        universe.finalize().await
    })?;
    println!("finalized");
    drop(world);
    assert_eq!((own_child.wait()?.code(), has_children(), caught_signals()), (Some(1), false, signals));
    // A few belong to tokio, for the life of the process.
    assert!(open_files() <= files + 4);
    Ok(())
}

fn embed_in_brief() -> Result<()> {
    block_on(async {
        let universe = Universe::init().await?;
        universe.world().spawn(0, Command::new("/no/such"), 1).await.unwrap_err();
        let children = universe.world().spawn(0, that("dawdles"), 1).await?;
        children.barrier().await?;
        children.disconnect().await?;
        universe.finalize().await
    })
}

fn embed_and_leave(drops: bool) -> Result<()> {
    let universe = block_on(Universe::init())?;
    let children = block_on(universe.world().spawn(0, that("hangs"), 2))?;
    block_on(children.barrier())?;
    println!("spawned");
    if drops {
        drop(universe);
    }
    outlive_children();
    Ok(())
}

fn embed_ranks() -> Result<()> {
    let spawn_on_each = |universes: Vec<Universe>| {
        let spawn = |universe: Universe| async {
            let children = universe.world().spawn(1, that("leaves"), 2).await?;
            children.barrier().await?;
            children.disconnect().await?;
            universe.finalize().await
        };
        let threads = universes.into_iter().map(|it| std::thread::spawn(move || block_on(spawn(it))));
        Vec::from_iter(threads).into_iter().for_each(|it| println!("{}", it.join().unwrap().is_ok()));
    };
    spawn_on_each(Universe::local(2)?);
    let memory = async_mpi::transport::MemoryTransport::default();
    spawn_on_each(Universe::local_with(2, |_| Universe::builder().transport(memory.clone()))?);
    outlive_children();
    Ok(())
}

fn run_bare(name: &str, argument: &str) -> Ended {
    let mut command = bare(name);
    command.arg(argument).env_remove("RUST_BACKTRACE");
    run(command)
}

fn a_connected_childs_panic_ends_the_run_and_is_the_only_error() {
    let ended = run_bare("parent", "waits").failed(101, &["inside out", "rank 0 of spawned job 1"]);
    assert_eq!(ended.stderr.matches("mpi-launch: ").count(), 1, "{}", ended.stderr);
}

fn a_parents_failure_ends_only_connected_children() {
    assert_eq!(run_bare("parent", "fails").failed(101, &["gives up", "rank 1 on"]).lines(), ["late words"]);
}

fn survivors_make_a_run_succeed() {
    let ended = run_bare("survivor", "some").failed(0, &["rank 1 on", "SIGKILL"]);
    assert_eq!((ended.lines(), ended.stderr.lines().count()), (vec!["2 left"; 2], 1));
    run_bare("survivor", "none").failed(137, &["no rank finished"]);
}

fn a_death_is_told_while_its_wrapper_lives_on() {
    let script = "\"$0\" 2>/dev/null || sleep 600";
    let ended = run(launch_script("-n 3 --survive-failures", script, "survivor"));
    assert_eq!(ended.failed(0, &["rank 1 on", "without finalizing"]).lines(), ["2 left"; 2]);
}

fn an_embedding_process_gets_errors_and_keeps_its_signals_and_children() {
    let ended = run_bare("embedder", "").failed(0, &["inside out", "spawned job 2"]);
    assert_eq!(ended.stdout, b"late words\nfinalized\n");
}

fn children_die_with_an_embedding_process_or_its_universe() {
    run(bare("embedder that drops")).succeeded();
    let process = start(bare("embedder that hangs"));
    process.wait_for("spawned", 1);
    process.signal(Signal::KILL);
    assert_eq!(process.end().status, None);
}

fn an_embedding_process_may_ignore_sigchld() {
    let command = in_shell("exec bash -c 'trap \"\" CHLD; exec \"$0\"' \"$@\"", &bare("embedder in brief"));
    assert_eq!(run(command).failed(0, &[]).lines(), ["late words"]);
}

fn ranks_of_one_process_spawn_if_they_have_a_transport_for_it() {
    assert_eq!(run(bare("embedder of ranks")).failed(0, &[]).stdout, b"true\ntrue\nfalse\nfalse\n");
}

fn a_running_job_is_listed_even_while_it_is_stopped() {
    let mut command = launch("-n 2", "script");
    command.arg("join; 0:spawn 1 {join; say ready; hang}; hang");
    let job = start(command);
    let pid = job.launcher.id();
    let listed = || mpi_launch::running_jobs().unwrap().into_iter().find(|job| job.pid == pid);
    job.wait_for("ready", 1);
    let status = wait_until("it answers", || listed().unwrap().status);
    assert_eq!((status.size, status.hosts[0].1, status.commands[0].len()), (2, 3, 2));
    job.signal(Signal::STOP);
    wait_until("it is silent", || listed().unwrap().status.is_none().then_some(()));
    job.signal(Signal::KILL);
    job.end();
    assert!(listed().is_none());
}
