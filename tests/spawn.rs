//! Spawning and disconnecting, with real processes.

#[macro_use]
mod common;

use anyhow::{Context, Result};
use async_mpi::{Any, Comm, Command, ErrorKind, InterComm, op};
use common::{Scratch, numbers, pause, random, repeats};
use futures::FutureExt;
use std::time::Duration;

on_both_transports! {
    3 => children_have_a_world_and_their_settings,
    2 => a_failed_spawn_leaves_the_parents_usable,
    1 => overlapping_disconnects_wait_for_their_own_sides,
    2 => children_of_different_parents_talk_directly,
    1 => disconnect_delivers_what_was_sent,
    1 => a_death_after_disconnect_touches_nobody,
    1 => a_parent_kills_a_hung_child,
    2 => a_dropped_spawn_harms_no_parent,
    1 => a_dropped_intercomm_fails_the_childs_disconnect,
    2 => children_may_end_at_once,
    2 => a_merged_communicator_outlives_the_disconnect,
    1 => many_spawns_leave_nothing_behind,
}

fn role() -> String {
    std::env::var("ROLE").unwrap_or_default()
}

fn child(role: &str) -> Command {
    Command::current().env("ROLE", role)
}

async fn children_have_a_world_and_their_settings(world: Comm) -> Result<()> {
    let Some(parent) = world.parent() else {
        let commands = vec![(child("a").arg("two words $HOME").current_dir("/usr"), 1), (child("b"), 2)];
        let children = world.spawn_multiple(1, commands).await?;
        assert_eq!((children.rank(), children.size(), children.remote_size()), (world.rank(), 3, 3));
        let here = std::env::current_dir()?.display().to_string();
        let expected = ["a /usr true".into(), format!("b {here} false"), format!("b {here} false")];
        assert_eq!(children.all_gather(String::new()).await?, expected);
        children.send(world.rank(), 4, &world.rank()).await?;
        assert_eq!(children.all_reduce(0, op::sum).await?, 41);
        return Ok(children.disconnect().await?);
    };
    if role() == "grandchild" {
        parent.send(0, 0, &41).await?;
        return Ok(parent.disconnect().await?);
    }
    let has_argument = std::env::args().any(|argument| argument == "two words $HOME");
    parent.all_gather(format!("{} {} {has_argument}", role(), std::env::current_dir()?.display())).await?;
    let (from, status) = parent.recv::<usize>(Any, Any).await?;
    assert_eq!((from, status.source(), status.tag(), world.size()), (world.rank(), world.rank(), 4, 3));
    let grandchild = world.spawn(0, child("grandchild"), 1).await?;
    let heard: i32 = if world.rank() == 0 { grandchild.recv(0, 0).await?.0 } else { 0 };
    grandchild.disconnect().await?;
    parent.all_reduce(heard, op::sum).await?;
    parent.disconnect().await?;
    assert!(world.parent().is_none());
    Ok(())
}

async fn a_failed_spawn_leaves_the_parents_usable(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        return Ok(parent.disconnect().await?);
    }
    for (commands, cause) in [
        (vec![(Command::current(), 2), (Command::new("/no/such/program"), 1)], "/no/such/program"),
        (vec![(Command::current().current_dir("/no/such/folder"), 1)], "/no/such/folder"),
        (vec![(Command::current(), 1), (Command::new("true"), 1)], "true"),
        (vec![(Command::current(), 0)], "no process"),
        (vec![(Command::current(), usize::MAX), (Command::current(), 2)], "ranks"),
    ] {
        let text = world.spawn_multiple(1, commands).await.err().context("it has to fail")?.to_string();
        assert!(text.contains(cause), "{text}");
        assert_eq!(world.all_gather(text.clone()).await?, [text.clone(), text]);
    }
    Ok(world.spawn(0, Command::current(), 1).await?.disconnect().await?)
}

/// The other side's word, sent just before it enters, has to be here when the disconnect returns.
async fn disconnect_after_a_word(inter: InterComm) -> Result<()> {
    let word = inter.irecv::<u8>(0, 9);
    pause().await;
    inter.send(0, 9, &1u8).await?;
    inter.disconnect().await?;
    word.await.context("the disconnect has returned early").map(drop)
}

async fn overlapping_disconnects_wait_for_their_own_sides(world: Comm) -> Result<()> {
    async fn all_meet(pair: &Comm, bridge: &InterComm, high: bool) -> Result<()> {
        pause().await;
        let between = pair.create_intercomm(0, bridge, 0, 1).await?;
        between.barrier().await?;
        pause().await;
        Ok(between.merge(high).await?.barrier().await?)
    }
    if let Some(parent) = world.parent() {
        let own = if role() == "b" { parent.merge(true).await? } else { world };
        all_meet(&own, &parent, role() == "c").await?;
        drop(own);
        disconnect_after_a_word(parent).await?;
        return Scratch::inherited().tick();
    }
    let (scratch, rounds) = (Scratch::new()?, repeats("DISCONNECT_ROUNDS", 20));
    for _ in 0..rounds {
        let with_b = world.spawn(0, scratch.pass_to(child("b")), 1).await?;
        let with_c = world.spawn(0, scratch.pass_to(child("c")), 1).await?;
        all_meet(&with_b.merge(false).await?, &with_c, false).await?;
        disconnect_after_a_word(with_b).await?;
        disconnect_after_a_word(with_c).await?;
    }
    scratch.await_ticks(2 * rounds).await
}

async fn children_of_different_parents_talk_directly(world: Comm) -> Result<()> {
    let (inter, side) = match world.parent() {
        Some(parent) => (parent, role().parse()?),
        None => (world.alone()?.spawn(0, child(&world.rank().to_string()), 1).await?, world.rank()),
    };
    let is_child = world.parent().is_some();
    let pair = inter.merge(is_child).await?;
    let between = pair.create_intercomm(0, &world, 1 - side, 3).await?;
    let (_, (heard, _)) =
        tokio::try_join!(between.send(pair.rank(), 0, &side), between.recv::<usize>(pair.rank(), 0))?;
    assert_eq!(heard, 1 - side);
    for high in [false, true] {
        let all = between.merge(high).await?;
        let order = all.all_gather((side, is_child)).await?;
        assert_eq!(order[all.rank()], (side, is_child));
        assert!(order.chunks(2).all(|pair| pair[0].0 == pair[1].0 && !pair[0].1 && pair[1].1));
        assert!(all.all_gather(order.clone()).await?.iter().all(|theirs| *theirs == order));
        all.disconnect().await?;
    }
    between.disconnect().await?;
    // The two children have parted, and meet a second time.
    for _ in 0..20 {
        let again = pair.create_intercomm(0, &world, 1 - side, 3).await?;
        assert_eq!(again.all_to_all(vec![side; 2]).await?, [1 - side; 2]);
        if random(2) == 0 {
            pause().await;
        }
    }
    pair.disconnect().await?;
    Ok(inter.disconnect().await?)
}

async fn disconnect_delivers_what_was_sent(world: Comm) -> Result<()> {
    const LENGTHS: [usize; 4] = [1, 50_000, 3_000_000, 7];
    if let Some(parent) = world.parent() {
        LENGTHS.into_iter().for_each(|len| drop(parent.isend_vec(0, 0, numbers(len, len))));
        return Ok(parent.disconnect().await?);
    }
    let inter = world.spawn(0, Command::current(), 1).await?;
    let (requests, unmatched) = (LENGTHS.map(|_| inter.irecv_vec::<u32>(0, 0)), inter.irecv::<u8>(0, 1));
    let clone = inter.clone();
    inter.disconnect().await?;
    for (request, len) in requests.into_iter().zip(LENGTHS) {
        assert!(request.await?.0 == numbers(len, len));
    }
    assert_eq!(unmatched.await.unwrap_err().kind(), ErrorKind::Disconnected);
    assert_eq!(clone.send(0, 0, &1).await.unwrap_err().kind(), ErrorKind::Disconnected);
    assert_eq!(world.disconnect().await.unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

async fn a_death_after_disconnect_touches_nobody(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        parent.disconnect().await?;
        if role() == "dies" {
            common::die();
        }
        return Ok(());
    }
    for role in ["dies", "dies", "dies", "lives"] {
        world.spawn(0, child(role), 2).await?.disconnect().await?;
    }
    tokio::time::sleep(Duration::from_millis(500)).await;
    Ok(())
}

async fn a_parent_kills_a_hung_child(world: Comm) -> Result<()> {
    if world.parent().is_some() {
        std::thread::sleep(Duration::MAX);
    }
    for survives in [false, true] {
        let hung = world.spawn(0, Command::current().survive_failures(survives), 1).await?;
        hung.kill(0)?;
        let error = hung.recv::<u8>(Any, Any).await.unwrap_err();
        assert_eq!(
            (error.kind(), error.rank(), hung.failed_ranks()),
            (ErrorKind::PeerFailed, Some(0), vec![0])
        );
        assert_eq!(hung.disconnect().await.unwrap_err().kind(), ErrorKind::PeerFailed);
    }
    Ok(())
}

async fn a_dropped_spawn_harms_no_parent(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        // These fail, and would end the parents, if the spawn was given up on one of them.
        parent.recv::<()>(0, 0).await?;
        return Ok(parent.disconnect().await?);
    }
    for round in 0..10 {
        let comm = world.duplicate().await?;
        let (mut spawn, mut spawned) = (Box::pin(comm.spawn(0, Command::current(), 2)), None);
        if world.rank() != round % 2 {
            spawned = Some((&mut spawn).await);
        }
        // Each poll takes the spawn a step further.
        for _ in 0..=round / 2 {
            if spawned.is_none() {
                spawned = (&mut spawn).now_or_never();
                tokio::time::sleep(Duration::from_millis(60)).await;
            }
        }
        let spawned = spawned.and_then(Result::ok);
        drop(spawn);
        if world.all_reduce(spawned.is_some(), |a, b| a && b).await? {
            let children = spawned.context("all have it")?;
            for child in (0..2).filter(|_| world.rank() == 0) {
                children.send(child, 0, &()).await?;
            }
            children.disconnect().await?;
        }
    }
    Ok(())
}

async fn a_dropped_intercomm_fails_the_childs_disconnect(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        for error in [parent.agree(true).await.unwrap_err(), parent.disconnect().await.unwrap_err()] {
            assert!(error.to_string().contains("has dropped the communicator"), "{error}");
        }
        return Scratch::inherited().tick();
    }
    let scratch = Scratch::new()?;
    drop(world.spawn(0, scratch.pass_to(Command::current()), 1).await?);
    scratch.await_ticks(1).await
}

async fn children_may_end_at_once(world: Comm) -> Result<()> {
    if world.parent().is_some() {
        return if role() == "dies" { common::die() } else { Ok(()) };
    }
    for (role, kind) in [("finishes", ErrorKind::PeerFinished), ("dies", ErrorKind::PeerFailed)] {
        let children = world.spawn(1, child(role).survive_failures(true), 3).await;
        let outcome = children.as_ref().map(drop).map_err(ToString::to_string);
        assert_eq!(world.all_gather(outcome.clone()).await?, [outcome.clone(), outcome]);
        let children = children?;
        assert_eq!(children.recv::<u8>(Any, Any).await.unwrap_err().kind(), kind);
        assert_eq!(children.recv::<u8>(2, 0).await.unwrap_err().kind(), kind);
        assert_eq!(children.disconnect().await.unwrap_err().kind(), kind);
    }
    Ok(())
}

/// With so many children that the two jobs differ in their credit, and with every call as a request.
async fn a_merged_communicator_outlives_the_disconnect(world: Comm) -> Result<()> {
    const CHILDREN: usize = 32;
    let inter = match world.parent() {
        Some(parent) => parent,
        None => world.start(world.spawn(0, Command::current(), CHILDREN)).await?,
    };
    let all = world.start(inter.merge(world.size() == CHILDREN)).await?;
    world.start(inter.disconnect()).await?;
    let (mut sums, size) = (vec![1u32; 40_000], all.size());
    all.all_reduce_in_place(&mut sums, op::sum).await?;
    assert!(size == CHILDREN + 2 && sums.iter().all(|&sum| sum as usize == size));
    assert!(world.start(all.agree(true)).await?.flag);
    let same = world.start(all.shrink()).await?;
    assert_eq!(same.all_gather(all.rank()).await?, Vec::from_iter(0..size));
    drop(same);
    Ok(world.start(all.disconnect()).await?)
}

/// Descriptors, mappings, zombies and resident KiB of this rank, its agent and its launcher.
fn holdings() -> Result<Vec<[usize; 4]>> {
    let (mut pid, mut all) = (std::process::id() as usize, Vec::new());
    for _ in 0..3 {
        let read = |pid: usize, file: &str| {
            std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
        };
        let status = read(pid, "status");
        let field = |name| {
            status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
        };
        let children = read(pid, &format!("task/{pid}/children"));
        let zombies = children
            .split_whitespace()
            .filter(|child| read(child.parse().unwrap(), "status").contains("zombie"));
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd"))?.count();
        all.push([
            descriptors,
            read(pid, "maps").lines().count(),
            zombies.count(),
            field("RssAnon:").context("no size")?,
        ]);
        pid = field("PPid:").context("no parent")?;
    }
    Ok(all)
}

async fn many_spawns_leave_nothing_behind(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        let (buffer, _) = parent.recv_buffer::<u8>(0, 0).await?;
        parent.send_buffer(0, 0, buffer).await?;
        parent.send_buffer(0, 0, world.buffer::<u8>(4096)?).await?;
        if role() == "disconnects" {
            parent.disconnect().await?;
        }
        return Ok(());
    }
    let mut samples = Vec::new();
    for rounds in [30, repeats("SPAWN_ROUNDS", 100)] {
        for round in 0..rounds {
            let inter = world.spawn(0, child(["disconnects", "leaves"][round % 2]), 1).await?;
            inter.send_buffer(0, 0, world.buffer::<u8>(4096)?).await?;
            for _ in 0..2 {
                inter.recv_buffer::<u8>(0, 0).await?;
            }
            if round % 2 == 0 {
                inter.disconnect().await?;
            }
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
        samples.push(holdings()?);
    }
    println!("descriptors, mappings, zombies and KiB of rank, agent and launcher: {samples:?}");
    // Under `cargo test` the launcher is the harness, which runs other tests too.
    let judged = if std::env::var_os("SPAWN_ROUNDS").is_some() { 3 } else { 2 };
    for (before, after) in samples[0].iter().zip(&samples[1]).take(judged) {
        assert!((0..4).all(|at| after[at] <= before[at] + [4, 8, 0, 512][at]), "{samples:?}");
    }
    Ok(())
}
