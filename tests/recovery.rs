//! Jobs that lose ranks to SIGKILL and go on.

#[macro_use]
mod common;

use anyhow::Result;
use async_mpi::{Any, Comm, Command, ErrorKind, Pool, op};
use common::{Scratch, die, random, repeats};
use futures::{StreamExt, stream};
use std::time::{Duration, SystemTime};

on_both_transports! {
    1 => a_death_is_an_error_until_it_is_acknowledged,
    1 => a_revocation_ends_every_wait,
    1 => random_kills_leave_the_survivors_agreed,
    1 => a_pool_gives_a_dead_workers_task_to_another,
    1 => a_pool_works_while_its_results_wait,
    1 => memory_that_the_dead_held_comes_back,
}

fn survivors() -> Command {
    Command::current().survive_failures(true)
}

async fn memory_that_the_dead_held_comes_back(world: Comm) -> Result<()> {
    const BYTES: usize = 8 << 20;
    if let Some(parent) = world.parent() {
        let _held = parent.recv_buffer::<u8>(0, 0).await?;
        die();
    }
    for _ in 0..6 {
        let (child, mut buffer) = (world.spawn(0, survivors(), 1).await?, world.buffer::<u8>(BYTES)?);
        buffer.fill(1);
        child.send_buffer(0, 0, buffer).await?;
        assert_eq!(child.recv::<()>(0, 0).await.unwrap_err().kind(), ErrorKind::PeerFailed);
    }
    assert!(common::kibibytes("RssShmem") < BYTES / 1024);
    Ok(())
}

async fn a_death_is_an_error_until_it_is_acknowledged(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        if world.rank() == 1 {
            parent.recv::<()>(0, 0).await?;
            parent.send(0, 1, &SystemTime::now()).await?;
            die();
        }
        // This rank has no link to the dead one.
        while world.failed_ranks() != [1] {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let learnt = SystemTime::now();
        parent.recv::<()>(0, 0).await?;
        parent.send(0, 1, &learnt).await?;
        assert_eq!(parent.agree(0b110).await?.flag, 0b011);
        return Ok(parent.shrink().await?.disconnect().await?);
    }
    let children = world.spawn(0, survivors(), 3).await?;
    children.send(1, 0, &()).await?;
    let (died, _) = children.recv::<SystemTime>(Any, 1).await?;
    let error = children.recv::<SystemTime>(Any, 1).await.unwrap_err();
    println!("a waiting rank knew after {:?}", died.elapsed()?);
    assert_eq!((error.kind(), error.rank()), (ErrorKind::PeerFailed, Some(1)));
    assert_eq!(children.acknowledge_failures(), [1]);
    for rank in [0, 2] {
        let (_, (learnt, status)) =
            tokio::try_join!(children.send(rank, 0, &()), children.recv::<SystemTime>(Any, 1))?;
        println!("rank {rank} knew after {:?}", learnt.duration_since(died)?);
        assert_eq!(status.source(), rank);
    }
    let agreed = children.agree(0b011).await?;
    assert_eq!((agreed.flag, agreed.failed), (0b110, vec![1]));
    let left = children.shrink().await?;
    assert_eq!(left.remote_size(), 2);
    Ok(left.disconnect().await?)
}

async fn a_revocation_ends_every_wait(world: Comm) -> Result<()> {
    let all = match world.parent() {
        Some(parent) => parent.merge(true).await?,
        None => world.spawn(0, survivors(), 4).await?.merge(false).await?,
    };
    let ended = match all.rank() {
        0 => all.recv::<u8>(Any, Any).await.map(drop),
        1 => all.ssend(2, 0, &0u8).await,
        2 => all.barrier().await,
        3 => all.probe(0, 0).await.map(drop),
        _ => {
            tokio::time::sleep(Duration::from_millis(50)).await;
            all.revoke();
            all.send(0, 0, &0u8).await
        }
    };
    let is_revoked = ended.is_err_and(|error| error.kind() == ErrorKind::Revoked) && all.is_revoked();
    assert!(all.agree(is_revoked).await?.flag);
    assert_eq!(all.shrink().await?.all_reduce(1, op::sum).await?, 5);
    Ok(())
}

/// Collectives, `agree` and `shrink` in a loop, until only `left` ranks are. Returns what was agreed.
async fn work_until(mut comm: Comm, left: usize) -> Result<Vec<(bool, Vec<usize>, usize)>> {
    let mut log = Vec::new();
    while comm.size() > left {
        let attempt = async {
            let mut sums = vec![1u32; [1, 20_000][log.len() % 2]];
            comm.all_reduce_in_place(&mut sums, op::sum).await?;
            assert!(sums.iter().all(|&sum| sum as usize == comm.size()));
            assert_eq!(
                comm.all_to_all(vec![comm.rank(); comm.size()]).await?,
                Vec::from_iter(0..comm.size())
            );
            comm.barrier().await
        };
        let has_worked = attempt.await.inspect_err(|_| comm.revoke()).is_ok();
        let agreed = comm.agree(has_worked).await?;
        comm = comm.shrink().await?;
        log.push((agreed.flag, agreed.failed, comm.size()));
    }
    Ok(log)
}

async fn random_kills_leave_the_survivors_agreed(world: Comm) -> Result<()> {
    const RANKS: usize = 5;
    if let Some(parent) = world.parent() {
        let log = work_until(world, std::env::var("LEFT")?.parse()?).await?;
        return Ok(parent.send(0, 0, &log).await?);
    }
    for _ in 0..repeats("KILL_ROUNDS", 10) {
        let (left, mut living) = (RANKS - 1 - random(3), Vec::from_iter(0..RANKS));
        let children = world.spawn(0, survivors().env("LEFT", left.to_string()), RANKS).await?;
        while living.len() > left {
            std::thread::sleep(Duration::from_micros(random(20_000) as u64 >> random(8)));
            children.kill(living.remove(random(living.len() + 1) % living.len()))?;
        }
        let mut logs = Vec::new();
        for rank in living {
            logs.push(children.recv::<Vec<(bool, Vec<usize>, usize)>>(rank, 0).await?.0);
        }
        assert!(
            logs.iter().all(|log| *log == logs[0] && log.last().is_some_and(|last| last.2 == left)),
            "{logs:?}"
        );
    }
    Ok(())
}

#[async_mpi::test(ranks = 4, survive_failures = true)]
async fn lost_ranks_are_replaced_five_times(world: Comm) -> Result<()> {
    /// By round: who dies before the shrink, and who in the middle of it. Replacements come last.
    const VICTIMS: [(usize, Option<usize>); 5] =
        [(0, None), (3, None), (1, Some(0)), (2, None), (0, Some(3))];
    let (mut comm, first_round) = match world.parent() {
        Some(parent) => (parent.merge(true).await?, std::env::var("ROUND")?.parse()?),
        None => (world, 0),
    };
    for round in first_round..=VICTIMS.len() {
        let sum = comm.all_reduce(comm.rank() + round, op::sum).await;
        // A collective may fail on a rank that is still in it when another dies.
        assert!(comm.agree(sum? == 6 + 4 * round).await?.flag);
        let Some(&(early, late)) = VICTIMS.get(round) else { break };
        if comm.rank() == early {
            die();
        }
        assert_eq!(comm.barrier().await.unwrap_err().kind(), ErrorKind::PeerFailed);
        if Some(comm.rank()) == late {
            let _shrinking = comm.start(comm.shrink());
            die();
        }
        let lost = 1 + usize::from(late.is_some());
        while comm.size() > 4 - lost {
            comm = comm.shrink().await?;
        }
        let replacements = comm.spawn(0, survivors().env("ROUND", (round + 1).to_string()), lost).await?;
        comm = replacements.merge(false).await?;
    }
    Ok(())
}

async fn a_pool_gives_a_dead_workers_task_to_another(world: Comm) -> Result<()> {
    const DEADLY: u64 = 13;
    const ENDLESS: u64 = 1000;
    if let Some(parent) = world.parent() {
        let mut done = 0;
        let work = async |task: u64| {
            done += 1;
            if task == DEADLY {
                Scratch::inherited().tick().unwrap();
            }
            match task {
                ENDLESS => std::future::pending().await,
                _ if task == DEADLY || done == 25 && task < 100 => die(),
                _ => task * task,
            }
        };
        return Ok(Pool::serve(parent, work).await?);
    }
    let scratch = Scratch::new()?;
    let pool = Pool::spawn(&world, scratch.pass_to(Command::current()), 3).await?.attempts(5);
    let results: Vec<async_mpi::Result<u64>> = pool.map(stream::iter(0..150u64)).collect().await;
    for (task, result) in (0..).zip(results) {
        let expected = if task == DEADLY { Err(ErrorKind::PeerFailed) } else { Ok(task * task) };
        assert_eq!(result.map_err(|error| error.kind()), expected);
    }
    scratch.await_ticks(5).await?;
    for _ in 0..4 {
        assert!(tokio::time::timeout(Duration::from_millis(50), pool.run::<u64>(ENDLESS)).await.is_err());
    }
    assert_eq!(pool.run::<u64>(200u64).await?, 40_000);
    Ok(())
}

async fn a_pool_works_while_its_results_wait(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        return Ok(tokio::spawn(Pool::serve(parent, async |task: u64| task + 1)).await??);
    }
    let in_a_task = async move {
        let pool = Pool::spawn(&world, Command::current(), 2).await?;
        let mut twice = pool.map::<u64>(pool.map::<u64>(stream::iter(0..300u64)).map(Result::unwrap));
        for task in 0..300 {
            let result = twice.next().await.unwrap()?;
            assert_eq!(pool.run::<u64>(result).await?, task + 3);
        }
        drop(twice);
        anyhow::Ok(pool)
    };
    let pool = tokio::spawn(in_a_task).await??;
    let elsewhere = std::thread::spawn(move || async_mpi::block_on(pool.run::<u64>(1u64)));
    assert_eq!(elsewhere.join().unwrap()?, 2);
    Ok(())
}
