//! Everything at once for a long time: each answer has to be right, and the ranks must not grow.
//!
//! `SOAK_SECONDS=600 SOAK_SEED=7 cargo test --test soak -- --nocapture` is the full form. The seed fixes
//! what each round does, but not how the processes interleave.

mod collectives;
mod dice;
mod families;
mod holdings;
mod snapshots;
mod tally;
mod traffic;

use anyhow::{Context, Result, anyhow};
use async_mpi::{Comm, op};
use fastrand::Rng;
use futures::FutureExt;
use snapshots::Snapshots;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

/// A round that takes this long hangs.
const ROUND_SECONDS: u64 = 60;

#[async_mpi::test(ranks = 3, transport = "shm", timeout = seconds() + 3 * ROUND_SECONDS)]
async fn shm(world: Comm) -> Result<()> {
    soak(world, "shm").await
}

#[async_mpi::test(ranks = 3, transport = "tcp", timeout = seconds() + 3 * ROUND_SECONDS)]
async fn tcp(world: Comm) -> Result<()> {
    soak(world, "tcp").await
}

fn setting(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |number| number.parse().expect(variable))
}

fn seconds() -> u64 {
    setting("SOAK_SECONDS", 4)
}

#[derive(Clone, Copy, Debug)]
enum Activity {
    Traffic,
    Collectives,
    DroppedCollective,
    Derived,
    Spawn,
    Kill,
    Snapshot,
    Restore,
}

/// One pass of the soak, which is shuffled each time.
const MIX: [(Activity, usize); 8] = [
    (Activity::Traffic, 4),
    (Activity::Collectives, 2),
    (Activity::DroppedCollective, 1),
    (Activity::Derived, 2),
    (Activity::Spawn, 1),
    (Activity::Kill, 1),
    (Activity::Snapshot, 1),
    (Activity::Restore, 1),
];

struct Soak {
    world: Comm,
    /// The same on all ranks.
    dice: Rng,
    snapshots: Snapshots,
    rounds: u64,
}

impl Soak {
    /// At least one pass, however slow the machine.
    async fn run_for(&mut self, time: Duration) -> Result<()> {
        let began = Instant::now();
        loop {
            let mut pass = MIX.map(|(activity, times)| vec![activity; times]).concat();
            self.dice.shuffle(&mut pass);
            for activity in pass {
                let round = AssertUnwindSafe(self.round(activity)).catch_unwind();
                match tokio::time::timeout(Duration::from_secs(ROUND_SECONDS), round).await {
                    Ok(Ok(result)) => result,
                    Ok(Err(_)) => Err(anyhow!("a check has failed")),
                    Err(_) => Err(anyhow!("it hangs")),
                }
                .with_context(|| format!("round {}, {activity:?}", self.rounds))?;
                self.rounds += 1;
            }
            if self.world.broadcast(0, Some(began.elapsed() >= time)).await? {
                return Ok(());
            }
        }
    }

    async fn round(&mut self, activity: Activity) -> Result<()> {
        let (world, dice) = (&self.world, self.dice.fork());
        match activity {
            Activity::Traffic => traffic::exchange(world, dice).await?,
            Activity::Collectives => collectives::several(world, dice).await?,
            Activity::DroppedCollective => collectives::drop_one(world, dice).await?,
            Activity::Derived => families::derive(world, dice).await?,
            Activity::Spawn => families::spawn(world, dice, false).await?,
            Activity::Kill => families::spawn(world, dice, true).await?,
            Activity::Snapshot => drop(self.snapshots.take(dice).await?),
            Activity::Restore => self.snapshots.take_and_restore(dice).await?,
        }
        // Keeps one round's messages from the next one's wildcards.
        let rounds = world.all_reduce(self.rounds, op::sum).await?;
        assert_eq!(rounds, self.rounds * world.size() as u64);
        Ok(())
    }
}

async fn soak(world: Comm, transport: &str) -> Result<()> {
    let seed = setting("SOAK_SEED", 1);
    let name = format!("{transport} with SOAK_SEED={seed}");
    if let Some(parent) = world.parent() {
        return families::be_child(parent).await.context(name);
    }
    if world.rank() == 0 {
        println!("{name}, for {} s", seconds());
    }
    warm_up_and_measure(world, seed).await.context(name)
}

async fn warm_up_and_measure(world: Comm, seed: u64) -> Result<()> {
    let time = Duration::from_secs(seconds());
    let snapshots = Snapshots::new(&world).await?;
    let mut soak = Soak { world: world.clone(), dice: Rng::with_seed(seed), snapshots, rounds: 0 };
    traffic::fill_the_links(&world).await?;
    soak.run_for(time / 4).await?;
    holdings::settle(&world).await?;
    let (warm, warm_rounds) = (holdings::of_the_job(&world).await?, soak.rounds);
    soak.run_for(time * 3 / 4).await?;
    let done = tally::total(&world).await?;
    holdings::settle(&world).await?;
    if world.rank() == 0 {
        println!("{} rounds, of which {warm_rounds} to warm up: {done}", soak.rounds);
        holdings::compare(&warm).await?;
    }
    world.barrier().await?;
    soak.snapshots.finish().await
}
