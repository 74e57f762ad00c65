//! Disks that take no snapshot.

use crate::refusals::Saves;
use crate::{assert_fails, job, resuming, saving, scratch};
use anyhow::{Result, ensure};
use async_mpi::checkpoint::verify;
use async_mpi::{Comm, Writer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::Path;

fn of_bytes(len: usize) -> Saves<impl Fn(&mut Writer) -> async_mpi::Result<()>> {
    Saves(move |writer: &mut Writer| writer.slice("bytes", &vec![1u8; len]))
}

#[async_mpi::test(ranks = 2, transport = "tcp", timeout = 120)]
async fn a_limit_on_the_size_of_files_fails_the_snapshot(world: Comm) -> Result<()> {
    let directory = scratch();
    let mut checkpoints = saving(&world, &directory).await?;
    let first = checkpoints.save(&1).await?;
    if world.rank() == 1 {
        setrlimit(Resource::Fsize, Rlimit { current: Some(1 << 20), ..getrlimit(Resource::Fsize) })?;
    }
    assert_fails(checkpoints.save(&of_bytes(2 << 20)).await, "rank-1: it would be larger than `ulimit -f`");
    verify(&first)?;
    verify(&checkpoints.save(&2).await?)?;
    Ok(world.barrier().await?)
}

#[test]
fn a_folder_that_cannot_be_made_fails_the_snapshot() {
    let directory = scratch();
    let obstacle = directory.path().join("file");
    std::fs::write(&obstacle, "").unwrap();
    job(2, async |world| {
        let mut checkpoints = saving(&world, obstacle.join("snapshots")).await?;
        checkpoints.request_and_stop();
        while checkpoints.latest().is_none() {
            checkpoints.safe_point(&()).await?;
        }
        assert_fails(checkpoints.latest().unwrap(), &format!("cannot make {}", obstacle.display()));
        Ok(checkpoints.finish(&()).await?)
    });
}

fn run(program: &str, arguments: &[&str], folder: &Path) {
    assert!(std::process::Command::new(program).args(arguments).arg(folder).status().unwrap().success());
}

#[test]
#[ignore = "it mounts, so it needs `unshare --map-root-user --mount`"]
fn a_full_and_a_read_only_disk_fail_the_snapshot() {
    let directory = scratch();
    run("mount", &["-t", "tmpfs", "-o", "size=1m", "tmpfs"], directory.path());
    job(2, async |world| {
        let remount = async |options| {
            world.barrier().await?;
            (world.rank() == 0)
                .then(|| run("mount", &["--options-source=", "-o", options], directory.path()));
            world.barrier().await
        };
        let mut settings = crate::settings(&directory);
        settings.keep = 1;
        let mut checkpoints = async_mpi::Checkpointer::with_settings(&world, settings).await?;
        let first = checkpoints.save(&1).await?;
        assert_fails(checkpoints.save(&of_bytes(600 << 10)).await, "No space left on device");
        verify(&first)?;
        // The failed one has given its room back.
        checkpoints.save(&of_bytes(400 << 10)).await?;
        let last = checkpoints.save(&2).await?;

        remount("remount,ro").await?;
        assert_fails(checkpoints.save(&3).await, "Read-only file system");
        let (mut resumed, mut step) = (resuming(&world, &last).await?, 0);
        resumed.restore(&mut step).await?;
        ensure!(step == 2);
        assert_fails(resumed.save(&3).await, "Read-only file system");
        remount("remount,rw").await?;
        Ok(checkpoints.save(&4).await?)
    });
    run("umount", &[], directory.path());
}
