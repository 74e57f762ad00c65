//! Snapshots that have changed on disk.

use crate::common::repeats;
use crate::{assert_fails, job, resuming, scratch, settings};
use anyhow::ensure;
use async_mpi::checkpoint::verify;
use async_mpi::{Checkpoint, Checkpointer, ErrorKind, Reader, Result, Writer};
use std::fs;
use std::path::{Path, PathBuf};

struct State {
    rank: usize,
    step: u8,
}

impl Checkpoint for State {
    async fn save(&self, writer: &mut Writer) -> Result<()> {
        writer.common("step", &self.step)?;
        writer.value("value", &self.step)?;
        writer.slice("slice", &[self.step; 60])?;
        writer.block("block", [2, 40], [self.rank..self.rank + 1, 0..40], &[self.step; 40])
    }

    /// It swallows errors, which must not hide the damage.
    async fn load(&mut self, reader: &mut Reader) -> Result<()> {
        self.step = reader.value("step")?;
        let pieces = [
            reader.value("value").map(|value| vec![value]),
            reader.vec("slice"),
            reader.block("block", [self.rank..self.rank + 1, 0..40]),
        ];
        assert!(pieces.into_iter().flatten().flatten().all(|item: u8| item == self.step));
        Ok(())
    }
}

/// Files with new contents, or with none. The error has to name one of them.
type Damage = Vec<(PathBuf, Option<Vec<u8>>)>;

fn damages(snapshot: &Path, older: &Path) -> (Vec<Damage>, Vec<Damage>) {
    let (mut of_files, mut of_bytes) = (Vec::new(), Vec::new());
    let read = |folder: &Path, name| Some(fs::read(folder.join(name)).unwrap());
    for name in ["manifest", "rank-0", "rank-1"] {
        let bytes = read(snapshot, name).unwrap();
        let with = |bytes| vec![(snapshot.join(name), bytes)];
        of_files.extend([with(None), with(Some(Vec::new())), with(Some([&bytes[..], b"\0"].concat()))]);
        of_files.extend((name != "manifest").then(|| with(read(older, name))));
        for at in 0..bytes.len() {
            let mut changed = bytes.clone();
            changed[at] ^= 1 << (at % 8);
            of_bytes.extend([with(Some(changed)), with(Some(bytes[..at].into()))]);
        }
    }
    let swap = [("rank-0", "rank-1"), ("rank-1", "rank-0")];
    of_files.push(swap.map(|(name, other)| (snapshot.join(name), read(snapshot, other))).into());
    (of_files, of_bytes)
}

fn apply(damage: &Damage) -> Damage {
    let swap = |(file, bytes): &(PathBuf, Option<Vec<u8>>)| {
        let before = fs::read(file).ok();
        bytes.as_ref().map_or_else(|| fs::remove_file(file), |bytes| fs::write(file, bytes)).unwrap();
        (file.clone(), before)
    };
    damage.iter().map(swap).collect()
}

/// `verify` sees every damage, and a job restores after every `DAMAGE_STRIDE`th.
fn every_damage_is_noticed(compress: bool) {
    let directory = scratch();
    let mut settings = settings(&directory);
    settings.compress = compress;
    let [older, newer] = job(2, async |world| {
        let (rank, mut checkpoints) =
            (world.rank(), Checkpointer::with_settings(&world, settings.clone()).await?);
        let older = checkpoints.save(&State { rank, step: 1 }).await?;
        world.send(1 - rank, 0, "under way").await?;
        Ok([older, checkpoints.save(&State { rank, step: 2 }).await?])
    })
    .remove(0);
    let restore = |path: &Path| {
        job(2, async |world| {
            let mut state = State { rank: world.rank(), step: 0 };
            let start = resuming(&world, path).await?.restore(&mut state).await;
            ensure!(
                matches!(world.try_probe(1 - state.rank, 0), Ok(Some(_)))
                    == (start.is_ok() && state.step == 2)
            );
            Ok(start.map(|_| state.step))
        })
    };
    let steps = |path: &Path| Vec::from_iter(restore(path).into_iter().map(Result::unwrap));
    assert_eq!(steps(&newer), [2, 2]);

    let ((of_files, of_bytes), stride) = (damages(&newer, &older), repeats("DAMAGE_STRIDE", 101));
    for (at, damage) in of_files.iter().chain(&of_bytes).enumerate() {
        let repair = apply(damage);
        let error = verify(&newer).unwrap_err();
        let is_named = damage.iter().any(|(file, _)| error.to_string().contains(file.to_str().unwrap()));
        assert!(error.kind() == ErrorKind::Damaged && is_named, "{error:?}");
        if at < of_files.len() || at % stride == 0 {
            assert_eq!(steps(&newer), [1, 1], "{error}");
        }
        apply(&repair);
    }

    // With none left it is an error, by whichever path they are named.
    fs::remove_file(older.join("rank-1")).unwrap();
    newer.read_dir().unwrap().for_each(|file| fs::remove_file(file.unwrap().path()).unwrap());
    for result in [&newer, newer.parent().unwrap(), directory.path()].into_iter().flat_map(restore) {
        assert_fails(result.clone(), &format!("{} is missing", newer.join("manifest").display()));
        assert_fails(result, &format!("{} is missing", older.join("rank-1").display()));
    }
}

#[test]
fn every_damage_to_a_plain_snapshot_is_noticed() {
    every_damage_is_noticed(false);
}

#[test]
fn every_damage_to_a_compressed_snapshot_is_noticed() {
    every_damage_is_noticed(true);
}
