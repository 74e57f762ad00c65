//! What fails a snapshot, with its rank and reason, while the job goes on.

use crate::{assert_fails, job, resuming, saving, scratch, settings, snapshots_in};
use anyhow::ensure;
use async_mpi::{Checkpoint, Checkpointer, Error, ErrorKind, Reader, Result, Writer};
use futures::FutureExt;
use std::time::Duration;

/// A state that saves whatever its function does.
pub struct Saves<F>(pub F);

impl<F: Fn(&mut Writer) -> Result<()>> Checkpoint for Saves<F> {
    async fn save(&self, writer: &mut Writer) -> Result<()> {
        self.0(writer)
    }

    async fn load(&mut self, _: &mut Reader) -> Result<()> {
        std::future::pending().await
    }
}

#[test]
fn what_could_not_be_restored_fails_only_that_snapshot() {
    let directory = scratch();
    job(3, async |world| {
        let (rank, other) = (world.rank(), world.duplicate().await?);
        let mut checkpoints = saving(&world, &directory).await?;
        checkpoints.save(&()).await?;

        // A request that waits, and then one that holds its message.
        let request = (rank == 1).then(|| world.irecv::<u8>(0, 0));
        for sends in [true, false] {
            assert_fails(checkpoints.save(&()).await, "rank 1 has a request");
            if sends && rank == 0 {
                world.send(1, 0, &1u8).await?;
            }
        }
        drop(request);

        if rank == 0 {
            other.send(2, 7, &()).await?;
        }
        let untracked = checkpoints.save(&()).await;
        ensure!(untracked.as_ref().unwrap_err().rank() == Some(2));
        assert_fails(
            untracked,
            "rank 2 has a message from rank 0 with tag 7 on a communicator that is not tracked",
        );
        checkpoints.track("other", &other)?;

        if rank == 0 {
            world.broadcast(0, Some(1)).await?;
        }
        assert_fails(checkpoints.save(&()).await, "has not entered a collective that rank 0 has left");
        if rank != 0 {
            world.broadcast::<i32>(0, None).await?;
        }

        let fails = Saves(
            |_: &mut Writer| if rank == 2 { Err(Error::new(ErrorKind::Io, "no luck")) } else { Ok(()) },
        );
        assert_fails(checkpoints.save(&fails).await, "rank 2 could not save: no luck");
        let swallows =
            Saves(|writer: &mut Writer| writer.value("a", &1).map(|()| drop(writer.slice("a", &[1]))));
        assert_fails(checkpoints.save(&swallows).await, "\"a\": it has been saved already");
        let swallows =
            Saves(|writer: &mut Writer| writer.value("a", &1).map(|()| drop(writer.slice("b", &[()]))));
        assert_fails(checkpoints.save(&swallows).await, "of 0 bytes cannot be saved");
        let differs = Saves(|writer: &mut Writer| writer.common("step", &(rank / 2)));
        assert_fails(
            checkpoints.save(&differs).await,
            "and 2 have saved different values as the common \"step\"",
        );

        let path = checkpoints.save(&()).await?;
        ensure!(async_mpi::checkpoint::verify(&path)?.messages() == 2);
        ensure!(path.parent().unwrap().read_dir()?.count() == 3, "a draft is left");
        Ok(())
    });
    assert_eq!(snapshots_in(&directory).len(), 2);
}

#[test]
fn a_rank_that_is_late_fails_the_snapshot_and_then_its_own_save() {
    let directory = scratch();
    let mut settings = settings(&directory);
    settings.patience = Duration::from_secs(2);
    job(2, async |world| {
        let mut checkpoints = Checkpointer::with_settings(&world, settings.clone()).await?;
        if world.rank() == 0 {
            assert_fails(checkpoints.save(&1).await, "rank 1 has not reached safe point 1 within 2s");
            world.send(1, 0, &()).await?;
        } else {
            world.recv::<()>(0, 0).await?;
            assert_fails(checkpoints.save(&1).await, "rank 1 has called `save` after another rank had left");
        }
        let (path, mut step) = (checkpoints.save(&2).await?, 0);
        resuming(&world, path).await?.restore(&mut step).await?;
        ensure!(step == 2);
        Ok(())
    });
}

#[test]
fn a_dropped_future_fails_the_snapshot() {
    let directory = scratch();
    job(2, async |world| {
        let mut checkpoints = saving(&world, &directory).await?;
        if world.rank() == 0 {
            world.recv::<()>(1, 0).await?;
            // The reason depends on how far the snapshot had got.
            ensure!(checkpoints.save(&()).await.unwrap_err().kind() == ErrorKind::Snapshot);
        } else {
            ensure!(checkpoints.save(&()).now_or_never().is_none());
            world.send(0, 0, &()).await?;
        }
        world.barrier().await?;
        Ok(checkpoints.save(&()).await?)
    });
}

#[test]
fn a_rank_that_drops_its_checkpointer_and_goes_on_fails_the_snapshot() {
    let directory = scratch();
    job(2, async |world| {
        let checkpoints = (world.rank() == 0).then_some(saving(&world, &directory).await?);
        if let Some(mut checkpoints) = checkpoints {
            assert_fails(checkpoints.save(&()).await, "rank 1 has dropped its checkpointer");
        }
        Ok(world.barrier().await?)
    });
}

#[test]
fn a_dead_rank_is_not_taken_for_one_that_has_finished() {
    let (directory, mut universes) = (scratch(), async_mpi::Universe::local(2).unwrap());
    let [first, second] = [0, 1].map(|rank| universes[rank].world());
    async_mpi::block_on(async {
        let (_dead, mut living) =
            futures::try_join!(saving(&first, &directory), saving(&second, &directory)).unwrap();
        drop(universes.remove(0));
        assert_fails(living.save(&()).await, "rank 0 has ended before its part was saved");
    });
}

#[test]
fn a_restore_that_is_left_out_or_dropped_is_an_error() {
    let directory = scratch();
    job(2, async |world| {
        let (other, mut checkpoints) = (world.duplicate().await?, saving(&world, &directory).await?);
        checkpoints.track("other", &other)?;
        other.send(1 - world.rank(), 0, &()).await?;
        let path = checkpoints.save(&5).await?;
        other.recv::<()>(1 - world.rank(), 0).await?;

        assert_fails(resuming(&world, &path).await?.safe_point(&0).await, "has not called `restore`");
        assert_fails(resuming(&world, &path).await?.restore(&mut String::new()).await, "\"state\" is no `");

        let mut checkpoints = resuming(&world, &path).await?;
        if world.rank() == 0 {
            ensure!(checkpoints.restore(&mut Saves(|_: &mut Writer| Ok(()))).now_or_never().is_none());
        } else {
            ensure!(checkpoints.restore(&mut 0).await.is_err());
        }
        assert_fails(checkpoints.safe_point(&0).await, "has not been restored");
        world.barrier().await?;

        let mut checkpoints = resuming(&world, &path).await?;
        checkpoints.restore(&mut 0).await?;
        assert_fails(checkpoints.save(&0).await, "messages for \"other\", which has not been tracked");
        assert_fails(checkpoints.finish(&0).await, "were never tracked");
        Ok(())
    });
}
