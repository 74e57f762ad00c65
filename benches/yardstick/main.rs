//! The yardstick: one set of cases, timed in the same way as its twin in C is on other MPIs.
//!
//! ```text
//! yardstick [--buffers | --values | --requests] [--join] [--spawned | --current-thread] [--with-child] CASE:SIZE...
//! ```
//! Rank 0 prints one line for each case: its name, its size and the nanoseconds of one operation.
//! `docs/performance.md` defines the cases.

mod cases;
mod timing;

use anyhow::{Context, Result, bail};
use async_mpi::{Comm, Command};
use cases::{Bench, Style};

#[derive(Clone, Copy, Default)]
enum Host {
    #[default]
    Main,
    SpawnedTask,
    CurrentThread,
}

#[async_mpi::main(ranks = 2)]
async fn main(world: Comm) -> Result<()> {
    if let Some(parent) = world.parent().filter(|_| std::env::args().len() == 1) {
        parent.barrier().await?;
        return Ok(parent.disconnect().await?);
    }
    let (mut style, mut host, mut cases) = (Style::Slices, Host::default(), Vec::new());
    let mut with_child = false;
    for argument in std::env::args().skip(1) {
        match argument.as_str() {
            "--buffers" => style = Style::Buffers,
            "--values" => style = Style::Values,
            "--requests" => style = Style::Requests,
            "--join" => style = Style::Joined,
            "--with-child" => with_child = true,
            "--spawned" => host = Host::SpawnedTask,
            "--current-thread" => host = Host::CurrentThread,
            flag if flag.starts_with('-') => bail!("there is no option {flag}"),
            case => {
                let (name, size) =
                    case.split_once(':').with_context(|| format!("{case} is not CASE:SIZE"))?;
                cases.push((name.to_owned(), size.parse().with_context(|| format!("{case} has no size"))?));
            }
        }
    }
    let all = async move {
        let world = match world.parent() {
            Some(parent) => parent.merge(true).await?,
            None if with_child => {
                world
                    .spawn(0, Command::current().args(std::env::args().skip(1)), 1)
                    .await?
                    .merge(false)
                    .await?
            }
            None => world,
        };
        world.barrier().await?;
        for (name, size) in cases {
            let nanoseconds = Bench::measure(&world, &name, size, style).await?;
            if world.rank() == 0 {
                println!("{name}\t{size}\t{nanoseconds:.1}");
            }
        }
        Ok(())
    };
    match host {
        Host::Main => all.await,
        Host::SpawnedTask => tokio::spawn(all).await?,
        Host::CurrentThread => {
            let runtime =
                || tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(all);
            tokio::task::spawn_blocking(runtime).await?
        }
    }
}
