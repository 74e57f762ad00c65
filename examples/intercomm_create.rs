//! Three jobs become one communicator, and part again.
//!
//! One process spawns B and then C. It merges with B, builds an intercommunicator between that pair and C,
//! and merges again, so that B and C can talk though they have never met. Then it disconnects from B and
//! from C with no other synchronisation.

use anyhow::{Context, Result, ensure};
use async_mpi::{Comm, Command, InterComm};

const TAG: u32 = 7;

#[async_mpi::main(ranks = 1)]
async fn main(world: Comm) -> Result<()> {
    let Some(parent) = world.parent() else {
        let child = |name| Command::current().env("NAME", name);
        let (with_b, with_c) = (world.spawn(0, child("B"), 1).await?, world.spawn(0, child("C"), 1).await?);
        let pair = with_b.merge(false).await?;
        meet(pair.create_intercomm(0, &with_c, 0, TAG).await?, "A").await?;
        pair.disconnect().await?;
        with_b.disconnect().await?;
        with_c.disconnect().await?;
        println!("rank {} has parted from both", world.rank());
        return Ok(());
    };
    if std::env::var("NAME").context("a child has a name")? == "B" {
        let pair = parent.merge(true).await?;
        // Only the leader's bridge is used.
        meet(pair.create_intercomm(0, &pair, 0, TAG).await?, "B").await?;
        pair.disconnect().await?;
    } else {
        meet(world.create_intercomm(0, &parent, 0, TAG).await?, "C").await?;
    }
    Ok(parent.disconnect().await?)
}

async fn meet(between: InterComm, name: &str) -> Result<()> {
    between.barrier().await?;
    let all = between.merge(name == "C").await?;
    let names = all.all_gather(name.to_owned()).await?.concat();
    ensure!(names.trim_start_matches('A') == "BC", "the merged ranks are {names}");
    all.barrier().await?;
    all.disconnect().await?;
    Ok(between.disconnect().await?)
}
