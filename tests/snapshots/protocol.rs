//! Snapshots that have to succeed.

use crate::common::numbers;
use crate::{assert_fails, job, resuming, saving, scratch, settings, snapshots_in};
use anyhow::{Result, ensure};
use async_mpi::checkpoint::verify;
use async_mpi::{Any, Checkpointer, Comm, Command, ErrorKind, Pool, Start, block_on};
use futures::{FutureExt, StreamExt, stream};
use serde::{Deserialize, Serialize};
use std::time::Duration;

on_both_transports! {
    3 => messages_of_every_form_come_back_in_order,
}

async fn messages_of_every_form_come_back_in_order(world: Comm) -> Result<()> {
    const FLOOD: usize = 120;
    let (rank, directory) = (world.rank(), scratch());
    let (next, previous) = ((rank + 1) % 3, (rank + 2) % 3);
    let mut comm = world.duplicate().await?;
    let mut checkpoints = saving(&comm, &directory).await?;
    let mut shared = comm.buffer::<u32>(100_000)?;
    shared.copy_from_slice(&numbers(100_000, rank));
    comm.send_buffer(next, 0, shared).await?;
    // Beyond the credit, beyond all that a rank would lend, and from a buffer that is gone.
    (0..FLOOD).for_each(|at| drop(comm.isend_vec(next, 1, vec![at as u8; 50_000])));
    drop(comm.isend_vec(next, 2, vec![rank as u8; if rank == 0 { 50 << 20 } else { 0 }]));
    comm.send_slice(next, 3, &vec![3u8; 3 << 20]).now_or_never();
    comm.send(rank, 4, "a note").await?;

    // They are still there after saving, and what was restored can be saved again.
    for _ in 0..2 {
        let path = checkpoints.save(&rank).await?;
        drop(checkpoints);
        ensure!(*comm.recv_buffer::<u32>(previous, Any).await?.0 == numbers(100_000, previous));
        for at in 0..FLOOD {
            ensure!(comm.recv_vec::<u8>(previous, Any).await?.0 == vec![at as u8; 50_000]);
        }
        ensure!(comm.recv_vec::<u8>(previous, Any).await?.0.len() == if rank == 1 { 50 << 20 } else { 0 });
        ensure!(comm.recv_vec::<u8>(previous, Any).await?.0 == vec![3; 3 << 20]);
        assert_fails(comm.recv::<u8>(rank, 4).await, "of type `str`");
        ensure!(comm.recv::<String>(Any, Any).await?.0 == "a note" && comm.try_probe(Any, Any)?.is_none());

        comm = world.duplicate().await?;
        checkpoints = resuming(&comm, &path).await?;
        checkpoints.restore(&mut 0).await?;
    }
    Ok(world.barrier().await?)
}

#[test]
fn a_serde_state_keeps_its_options_and_long_arrays() {
    let (directory, state) =
        (scratch(), (Some(None::<u8>), numbers(2_400_001, 1), vec![(Some(()), 7u8); 50_000]));
    job(1, async |world| {
        let path = saving(&world, &directory).await?.save(&state).await?;
        let mut restored = (None::<Option<u8>>, Vec::<u32>::new(), Vec::<(Option<()>, u8)>::new());
        resuming(&world, path).await?.restore(&mut restored).await?;
        ensure!(restored == state);
        Ok(())
    });
}

#[test]
fn a_receive_that_waits_during_restore_gets_the_saved_message_first() {
    let directory = scratch();
    job(3, async |world| {
        let mut checkpoints = saving(&world, &directory).await?;
        world.send((world.rank() + 2) % 3, 0, "old").await?;
        let path = checkpoints.save(&()).await?;
        for _ in 0..20 {
            let comm = world.duplicate().await?;
            let (mut checkpoints, first) = (resuming(&comm, &path).await?, comm.irecv::<String>(Any, 0));
            checkpoints.restore(&mut ()).await?;
            comm.send((world.rank() + 2) % 3, 0, "new").await?;
            ensure!(first.await?.0 == "old" && comm.recv::<String>(Any, 0).await?.0 == "new");
        }
        Ok(())
    });
}

#[test]
fn requests_of_all_ranks_before_one_safe_point_make_one_snapshot() {
    let directory = scratch();
    job(4, async |world| {
        let mut checkpoints = saving(&world, &directory).await?;
        std::thread::sleep(Duration::from_millis(10 * world.rank() as u64));
        checkpoints.request();
        for step in 0..5 {
            checkpoints.safe_point(&step).await?;
        }
        ensure!(checkpoints.latest().unwrap()?.ends_with("0"));
        Ok(checkpoints.finish(&5).await?)
    });
    assert_eq!(snapshots_in(&directory).len(), 1);
}

#[test]
fn a_request_just_before_finish_is_served() {
    for ranks in [1, 3].repeat(10) {
        let directory = scratch();
        job(ranks, async |world| {
            let checkpoints = saving(&world, &directory).await?;
            (world.rank() == ranks - 1).then(|| checkpoints.request());
            Ok(checkpoints.finish(&()).await?)
        });
        assert_eq!(snapshots_in(&directory).len(), 1);
    }
}

#[test]
fn save_returns_its_own_snapshot_among_those_of_a_timer_in_the_background() {
    let directory = scratch();
    let mut settings = settings(&directory);
    (settings.background, settings.every, settings.keep) = (true, Some(Duration::ZERO), 1000);
    let paths = job(3, async |world| {
        let (mut checkpoints, mut paths) =
            (Checkpointer::with_settings(&world, settings.clone()).await?, Vec::new());
        for step in 0..20 {
            checkpoints.safe_point(&-1).await?;
            crate::common::pause().now_or_never();
            paths.push(checkpoints.save(&step).await?);
        }
        checkpoints.finish(&-1).await?;
        Ok(paths)
    });
    job(3, async |world| {
        for (step, path) in paths[world.rank()].iter().enumerate() {
            let mut saved = 99;
            resuming(&world, path).await?.restore(&mut saved).await?;
            ensure!(saved == step);
        }
        Ok(())
    });
}

#[test]
fn a_background_snapshot_holds_the_state_of_its_safe_point() {
    let directory = scratch();
    let mut settings = settings(&directory);
    settings.background = true;
    job(2, async |world| {
        let (mut checkpoints, mut state) =
            (Checkpointer::with_settings(&world, settings.clone()).await?, vec![1; 9999]);
        checkpoints.request();
        while checkpoints.latest().is_none() {
            checkpoints.safe_point(&state).await?;
            state.iter_mut().for_each(|item| *item += 1);
        }
        let path = checkpoints.latest().unwrap()?;
        checkpoints.finish(&state).await?;
        resuming(&world, path).await?.restore(&mut state).await?;
        ensure!(state[0] <= 2 && state == vec![state[0]; 9999]);
        Ok(())
    });
}

#[test]
fn snapshots_go_on_when_the_first_rank_ends_at_any_moment_of_one() {
    crate::over_seeds(crate::common::repeats("LEAVING_SEEDS", 40), |seed| {
        let directory = scratch();
        let mut settings = settings(&directory);
        settings.background = true;
        let paths = job(3, async |world| {
            let mut checkpoints = Checkpointer::with_settings(&world, settings.clone()).await?;
            checkpoints.request();
            for _ in 0..2 {
                checkpoints.safe_point(&()).await?;
            }
            if world.rank() == 0 {
                std::thread::sleep(Duration::from_micros(fastrand::Rng::with_seed(seed).u64(..5000)));
                return Ok(None);
            }
            Ok(Some(checkpoints.save(&()).await?))
        });
        verify(paths[1].as_ref().unwrap()).unwrap().ranks()
    });
}

#[test]
fn finish_does_not_wait_for_ranks_that_have_dropped_their_checkpointer_or_its_future() {
    let directory = scratch();
    job(3, async |world| {
        let checkpoints = saving(&world, &directory).await?;
        match world.rank() {
            0 => drop(checkpoints.finish(&()).now_or_never()),
            1 => drop(checkpoints),
            _ => checkpoints.finish(&()).await?,
        }
        Ok(world.barrier().await?)
    });
}

#[test]
fn a_rank_that_had_ended_is_told_so_and_its_message_arrives() {
    let directory = scratch();
    for is_resumed in [false, true, true] {
        job(2, async |world| {
            let mut checkpoints = if is_resumed {
                resuming(&world, &directory).await?
            } else {
                saving(&world, &directory).await?
            };
            match (world.rank(), checkpoints.restore(&mut ()).await) {
                (0, Ok(Start::Fresh)) => return Ok(world.send(1, 0, "bye").await?),
                (0, start) => ensure!(start.unwrap_err().kind() == ErrorKind::Finished),
                (_, start) => {
                    ensure!((start? == Start::Resumed) == is_resumed);
                    checkpoints.save(&()).await?;
                    ensure!(world.recv::<String>(0, 0).await?.0 == "bye");
                    ensure!(world.recv::<String>(0, 0).await.unwrap_err().kind() == ErrorKind::PeerFinished);
                }
            }
            Ok(())
        });
    }
}

#[test]
fn a_saved_struct_may_gain_a_defaulted_field() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        step: u64,
    }
    #[derive(Default, Serialize, Deserialize)]
    struct New {
        #[serde(default)]
        rate: f64,
        step: u64,
    }
    let (directory, universe) = (scratch(), async_mpi::Universe::local(1).unwrap().remove(0));
    let mut checkpoints = block_on(saving(&universe.world(), &directory)).unwrap();
    let (path, mut new) = (block_on(checkpoints.save(&Old { step: 7 })).unwrap(), New::default());
    block_on(block_on(resuming(&universe.world(), path)).unwrap().restore(&mut new)).unwrap();
    assert_eq!((new.step, new.rate), (7, 0.0));
}

#[async_mpi::test(ranks = 2, timeout = 120)]
async fn a_spawned_task_can_save_and_restore(world: Comm) -> Result<()> {
    let task = async move {
        let (directory, mut state) = (scratch(), vec![world.rank()]);
        let mut checkpoints = saving(&world, directory.path()).await?;
        checkpoints.safe_point(&state).await?;
        let path = checkpoints.save(&state).await?;
        checkpoints.finish(&state).await?;
        state.clear();
        resuming(&world, path).await?.restore(&mut state).await?;
        ensure!(state == [world.rank()]);
        Ok(())
    };
    tokio::spawn(task).await?
}

#[async_mpi::test(ranks = 1, timeout = 120)]
async fn a_manager_saves_alone_while_its_workers_work_and_die(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent() {
        return Ok(
            Pool::serve(parent, async |n: u64| if n % 8 == 3 { crate::common::die() } else { n * n }).await?
        );
    }
    let (directory, mut results) = (scratch(), Vec::new());
    let pool = Pool::spawn(&world, Command::current(), 2).await?;
    assert_fails(saving(&world, &directory).await?.save(&()).await, "rank 0 is connected to another job");

    let mut checkpoints = saving(&world.alone()?, &directory).await?;
    let mut answers = stream::iter(0..24u64).map(|task| pool.run::<u64>(task)).buffer_unordered(2);
    while let Some(answer) = answers.next().await {
        results.extend(answer);
        checkpoints.save(&results).await?;
    }
    let mut restored = Vec::<u64>::new();
    resuming(&world.alone()?, &directory).await?.restore(&mut restored).await?;
    ensure!(restored == results && results.len() == 21);
    Ok(())
}

#[test]
fn checkpointers_on_the_world_and_on_its_parts_do_not_hinder_each_other() {
    let directory = scratch();
    job(4, async |world| {
        let half = world.split(world.rank() as i64 / 2, 0).await?;
        let (mut of_all, mut of_half) = (saving(&world, &directory).await?, saving(&half, &directory).await?);
        for _ in 0..10 {
            futures::try_join!(of_all.save(&()), of_half.save(&()))?;
        }
        Ok(())
    });
    assert_eq!(snapshots_in(&directory).len(), 9);
}

#[async_mpi::test(ranks = 2, timeout = 120)]
async fn an_idle_checkpointer_lets_the_background_thread_sleep(world: Comm) -> Result<()> {
    let wake_ups = || -> Result<u64> {
        for thread in std::fs::read_dir("/proc/self/task")? {
            let status = std::fs::read_to_string(thread?.path().join("status")).unwrap_or_default();
            let count = status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            if let Some(count) = count.filter(|_| status.starts_with("Name:\tasync-mpi\n")) {
                return Ok(count.trim().parse()?);
            }
        }
        anyhow::bail!("there is no background thread")
    };
    let directory = scratch();
    let mut checkpoints = saving(&world, &directory).await?;
    checkpoints.save(&()).await?;
    // It comes to rest sooner or later, and the test's deadline says when that is too late.
    let mut before = None;
    while before.replace(wake_ups()?) != before {
        for _ in 0..100 {
            checkpoints.safe_point(&()).await?;
            std::thread::sleep(Duration::from_millis(3));
        }
    }
    // A rank that waited in `finish` would wake the other with its claims.
    let other = 1 - world.rank();
    world.send_recv_into::<u8>(other, &[], other, &mut [], 0).await?;
    Ok(checkpoints.finish(&()).await?)
}
