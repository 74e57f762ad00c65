//! Work on communicators that come and go: derived ones, and those with children, some of whom are killed.

use crate::tally::count_once;
use crate::{collectives, traffic};
use anyhow::{Result, ensure};
use async_mpi::{Comm, Command, ErrorKind, InterComm};
use fastrand::Rng;
use std::time::Duration;

/// What the children are told.
#[derive(serde::Serialize, serde::Deserialize)]
struct Plan {
    seed: u64,
    /// Ranks of the merged communicator.
    doomed: Vec<usize>,
}

async fn work(comm: &Comm, dice: &mut Rng) -> async_mpi::Result<()> {
    match dice.u8(..5) {
        0 => traffic::pass_buffers_round(comm, dice.fork()).await,
        1 | 2 => traffic::exchange(comm, dice.fork()).await,
        _ => collectives::several(comm, dice.fork()).await,
    }
}

/// Works on a duplicate and on the halves of a split at the same time.
pub async fn derive(comm: &Comm, mut dice: Rng) -> Result<()> {
    let choices = Vec::from_iter((0..comm.size()).map(|_| (dice.u8(..2), dice.u8(..3))));
    let (color, key) = choices[comm.rank()];
    let (twin, half) = (comm.duplicate().await?, comm.split(color, key).await?);
    let mut members = Vec::from_iter((0..comm.size()).filter(|&rank| choices[rank].0 == color));
    members.sort_by_key(|&rank| choices[rank].1);
    assert_eq!(half.all_gather(comm.rank()).await?, members);
    let mut other_dice = dice.fork();
    tokio::try_join!(work(&twin, &mut dice), work(&half, &mut other_dice))?;
    count_once(comm, "splits and duplicates", 2);
    Ok(())
}

/// The parents' side, who come first after the merge. With `kills`, some children are killed.
pub async fn spawn(world: &Comm, mut dice: Rng, kills: bool) -> Result<()> {
    let (root, mut victims) = (dice.usize(..world.size()), Vec::from_iter(0..dice.usize(1..=3)));
    let children = world.spawn(root, Command::current().survive_failures(kills), victims.len()).await?;
    count_once(world, "spawned ranks", victims.len());
    dice.shuffle(&mut victims);
    victims.truncate(if kills { dice.usize(1..=victims.len()) } else { 0 });
    let all = children.merge(false).await?;
    let doomed = Vec::from_iter(victims.iter().map(|child| world.size() + child));
    let plan = all.broadcast(0, Some(Plan { seed: dice.u64(..), doomed })).await?;
    // Nobody leaves this before all have the plan, and unlike a barrier it outlasts a death.
    all.agree(true).await?;
    let kill = async {
        for &victim in victims.iter().filter(|_| world.rank() == root) {
            tokio::time::sleep(Duration::from_micros(dice.u64(..60_000) >> dice.u8(..6))).await;
            children.kill(victim)?;
        }
        Ok(())
    };
    tokio::try_join!(live_together(all, &children, plan), kill)?;
    count_once(world, "killed ranks", victims.len());
    Ok(())
}

pub async fn be_child(parent: InterComm) -> Result<()> {
    let all = parent.merge(true).await?;
    let plan = all.broadcast(0, None).await?;
    all.agree(true).await?;
    live_together(all, &parent, plan).await
}

async fn live_together(mut all: Comm, inter: &InterComm, plan: Plan) -> Result<()> {
    let Plan { seed, doomed } = plan;
    let (mut dice, first_rank) = (Rng::with_seed(seed), all.rank());
    let survivors = Vec::from_iter((0..all.size()).filter(|rank| !doomed.contains(rank)));
    while all.size() > survivors.len() {
        let outcome = work(&all, &mut dice.fork()).await;
        if let Err(error) = &outcome {
            let kinds = [ErrorKind::PeerFailed, ErrorKind::Revoked, ErrorKind::Poisoned];
            ensure!(kinds.contains(&error.kind()), "a death has caused {error:?}");
            all.revoke();
        }
        if !all.agree(outcome.is_ok()).await?.flag {
            all = all.shrink().await?;
            count_once(&all, "recoveries", 1);
        }
    }
    assert_eq!(all.all_gather(first_rank).await?, survivors);
    work(&all, &mut dice).await?;
    if dice.bool() {
        derive(&all, dice.fork()).await?;
    }
    all.disconnect().await?;
    // One with a dead rank in it can only be dropped.
    if doomed.is_empty() {
        inter.clone().disconnect().await?;
    }
    Ok(())
}
