//! A snapshot of format 1, which every later version has to restore. Three ranks saved it, compressed, and
//! the last had ended. Its files must never change.

use crate::arrays::Loads;
use crate::{job, scratch, settings};
use anyhow::ensure;
use async_mpi::checkpoint::verify;
use async_mpi::{Any, Checkpointer, ErrorKind, Reader};
use serde::{Deserialize, Serialize};
use std::path::Path;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Particle {
    name: String,
    position: [f64; 2],
}

#[test]
#[cfg(target_endian = "little")]
fn a_snapshot_of_format_1_is_restored() {
    let (fixture, directory) =
        (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/snapshots/format-1"), scratch());
    let manifest = verify(&fixture).unwrap();
    assert_eq!((manifest.ranks(), manifest.messages()), (3, 6));
    assert_eq!(manifest.recipe.programs[0].path, "/opt/example");

    let mut settings = settings(&directory);
    settings.resume = Some(fixture);
    job(3, async |world| {
        let (rank, side) = (world.rank(), world.duplicate().await?);
        let mut state = Loads(|reader: &mut Reader| {
            assert_eq!(reader.value::<u64>("step")?, 42);
            let particle = Particle { name: format!("p{rank}"), position: [0.5, rank as f64] };
            assert_eq!(reader.value::<Particle>("particle")?, particle);
            assert_eq!(reader.vec::<f64>("short")?, [1.5, -2.0]);
            assert!(reader.vec::<u32>("long")? == vec![rank as u32 + 7; 70_000]);
            assert_eq!(reader.block::<i16, 2>("grid", [0..2, 1..3])?, [1, 10, 3, 12]);
            Ok(())
        });
        let mut checkpoints = Checkpointer::with_settings(&world, settings.clone()).await?;
        checkpoints.track("side", &side)?;
        let start = checkpoints.restore(&mut state).await;
        if rank == 2 {
            ensure!(start.unwrap_err().kind() == ErrorKind::Finished);
            return Ok(());
        }
        start?;
        ensure!(world.recv::<String>(2, 1).await?.0 == "farewell");
        ensure!(world.recv_vec::<f32>(1 - rank, Any).await?.0 == [0.25; 3]);
        ensure!(side.recv::<u64>(rank, 3).await?.0 == 9);
        Ok(())
    });
}
