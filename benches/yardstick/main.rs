//! The yardstick: one set of cases, timed in the same way as its twins in C are on other MPIs.
//!
//! ```text
//! yardstick [--buffers | --values | --requests | --join | --inter | --tasks] [--quick]
//!           [--spawned | --current-thread | --block-on | --local=RANKS] [--with-child] CASE:SIZE...
//! ```
//! Rank 0 prints one line for each case: its name, its size and the nanoseconds of one operation.
//! `docs/performance.md` defines the cases.

mod cases;
mod timing;

use anyhow::{Context, Result, bail};
use async_mpi::{Comm, Command, Universe, block_on};
use cases::{Bench, Style};
use std::process::ExitCode;
use timing::Batches;

#[derive(Clone, Copy, Default)]
enum Host {
    #[default]
    Main,
    SpawnedTask,
    CurrentThread,
    BlockOn,
    Local(usize),
}

#[derive(Clone, Default)]
struct Plan {
    style: Style,
    host: Host,
    batches: Batches,
    with_child: bool,
    cases: Vec<(String, usize)>,
}

impl Plan {
    fn from_arguments() -> Result<Self> {
        let mut plan = Self::default();
        for argument in std::env::args().skip(1) {
            match argument.as_str() {
                "--buffers" => plan.style = Style::Buffers,
                "--values" => plan.style = Style::Values,
                "--requests" => plan.style = Style::Requests,
                "--join" => plan.style = Style::Joined,
                "--inter" => plan.style = Style::Between,
                "--tasks" => plan.style = Style::Tasks,
                "--quick" => plan.batches = Batches::QUICK,
                "--with-child" => plan.with_child = true,
                "--spawned" => plan.host = Host::SpawnedTask,
                "--current-thread" => plan.host = Host::CurrentThread,
                "--block-on" => plan.host = Host::BlockOn,
                flag if let Some(ranks) = flag.strip_prefix("--local=") => {
                    plan.host = Host::Local(ranks.parse()?)
                }
                flag if flag.starts_with('-') => bail!("there is no option {flag}"),
                case => {
                    let (name, size) =
                        case.split_once(':').with_context(|| format!("{case} is not CASE:SIZE"))?;
                    plan.cases.push((
                        name.to_owned(),
                        size.parse().with_context(|| format!("{case} has no size"))?,
                    ));
                }
            }
        }
        Ok(plan)
    }

    async fn run(self, world: Comm) -> Result<()> {
        let world = match world.parent() {
            Some(parent) => parent.merge(true).await?,
            None if self.with_child => {
                let child = Command::current().args(std::env::args().skip(1));
                world.spawn(0, child, 1).await?.merge(false).await?
            }
            None => world,
        };
        world.barrier().await?;
        for (name, size) in self.cases {
            let nanoseconds = Bench::measure(&world, &name, size, self.style, self.batches).await?;
            if world.rank() == 0 {
                println!("{name}\t{size}\t{nanoseconds:.1}");
            }
        }
        Ok(())
    }
}

fn main() -> Result<ExitCode> {
    let plan @ Plan { host: Host::Local(ranks), .. } = Plan::from_arguments()? else { return Ok(launched()) };
    let start = |universe: Universe| {
        let all = plan.clone().run(universe.world());
        std::thread::spawn(|| block_on(all).and_then(|()| Ok(block_on(universe.finalize())?)))
    };
    let threads = Vec::from_iter(Universe::local(ranks)?.into_iter().map(start));
    threads
        .into_iter()
        .try_for_each(|thread| thread.join().expect("no rank panics"))
        .map(|()| ExitCode::SUCCESS)
}

#[async_mpi::main(ranks = 2)]
async fn launched(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent().filter(|_| std::env::args().len() == 1) {
        parent.barrier().await?;
        return Ok(parent.disconnect().await?);
    }
    let plan = Plan::from_arguments()?;
    let (host, all) = (plan.host, plan.run(world));
    match host {
        Host::Main | Host::Local(_) => all.await,
        Host::SpawnedTask => tokio::spawn(all).await?,
        Host::BlockOn => tokio::task::spawn_blocking(|| block_on(all)).await?,
        Host::CurrentThread => {
            let runtime =
                || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(all);
            tokio::task::spawn_blocking(runtime).await?
        }
    }
}
