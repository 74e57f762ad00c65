//! Programs that take checkpoints, chosen by their first argument. They go slowly until the working directory
//! has a file `hurry`, and rank 1 dies, once, when it has a file `crash`.

use async_mpi::{Checkpoint, Checkpointer, Comm, Reader, Result, Start, Universe, Writer, block_on, op};
use std::ops::Range;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;

const STEPS: u64 = 3000;
const CELLS: usize = 24;

fn name() -> String {
    std::env::args().nth(1).unwrap_or_default()
}

pub fn main() -> ExitCode {
    if name() != "embedded" {
        return rank();
    }
    let universe = block_on(Universe::init()).unwrap();
    block_on(tell_of_start(&universe.world())).unwrap();
    block_on(universe.finalize()).unwrap();
    ExitCode::SUCCESS
}

#[async_mpi::main(ranks = 3)]
async fn rank(world: Comm) -> Result<()> {
    match &*name() {
        "ring" => ring(&world).await,
        "late" => {
            println!("waiting");
            while !Path::new("open").exists() {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            ring(&world).await
        }
        "rod" => rod(&world).await,
        "farm" => farm(&world).await,
        "start" => tell_of_start(&world).await,
        "parent" => parent(&world).await,
        "unsafe" => {
            let _checkpoints = Checkpointer::new(&world).await?;
            println!("running");
            std::future::pending().await
        }
        other => panic!("there is no program {other}"),
    }
}

async fn dawdle(world: &Comm) {
    if world.rank() == 1 && std::fs::remove_file("crash").is_ok() {
        std::process::exit(9);
    } else if !Path::new("hurry").exists() {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

async fn tell_of_start(world: &Comm) -> Result<()> {
    println!("{:?}", Checkpointer::new(world).await?.restore(&mut 0).await?);
    Ok(())
}

/// Every safe point has a token in flight to each rank.
async fn ring(world: &Comm) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    let (mut checkpoints, mut state) = (Checkpointer::new(world).await?, (0, rank as u64));
    if checkpoints.restore(&mut state).await? == Start::Fresh {
        world.send((rank + 1) % size, 0, &1u64).await?;
    }
    world.barrier().await?;
    if rank == 0 {
        println!("running");
    }
    while state.0 < STEPS {
        checkpoints.safe_point(&state).await?;
        let (token, _) = world.recv::<u64>((rank + size - 1) % size, 0).await?;
        state = (state.0 + 1, state.1.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(token));
        if state.0 < STEPS {
            world.send((rank + 1) % size, 0, &state.1).await?;
        }
        dawdle(world).await;
    }
    checkpoints.finish(&state).await?;
    world.gather(0, state.1).await?.inspect(|all| println!("{all:?}"));
    Ok(())
}

struct Rod {
    steps: u64,
    extent: Range<usize>,
    cells: Vec<u64>,
}

impl Checkpoint for Rod {
    async fn save(&self, writer: &mut Writer) -> Result<()> {
        writer.common("steps", &self.steps)?;
        writer.block_from("cells", [CELLS], [self.extent.clone()], [&self.cells[..]])
    }

    async fn load(&mut self, reader: &mut Reader) -> Result<()> {
        self.steps = reader.value("steps")?;
        reader.block_into("cells", [self.extent.clone()], &mut self.cells)
    }
}

/// Its result does not depend on the number of ranks.
async fn rod(world: &Comm) -> Result<()> {
    let extent = CELLS * world.rank() / world.size()..CELLS * (world.rank() + 1) / world.size();
    let mut rod = Rod { steps: 0, cells: extent.clone().map(|cell| cell as u64).collect(), extent };
    let mut checkpoints = Checkpointer::new(world).await?;
    checkpoints.restore(&mut rod).await?;
    if world.rank() == 0 {
        println!("running on {}", world.size());
    }
    while rod.steps < STEPS {
        checkpoints.safe_point(&rod).await?;
        let sum = world.all_reduce(rod.cells.iter().sum::<u64>(), op::sum).await?;
        rod.cells.iter_mut().for_each(|cell| *cell = (*cell * 31 + sum) % 1_000_003);
        rod.steps += 1;
        dawdle(world).await;
    }
    checkpoints.finish(&rod).await?;
    world.gather(0, rod.cells).await?.inspect(|all| println!("{:?}", all.concat()));
    Ok(())
}

/// Rank 0 saves alone. The others, and a spawned one, would never end.
async fn farm(world: &Comm) -> Result<()> {
    let alone = world.split(world.rank(), 0).await?;
    if world.rank() > 0 || world.parent().is_some() {
        return std::future::pending().await;
    }
    let _worker = alone.spawn(0, async_mpi::Command::current().arg("farm"), 1).await?;
    let mut checkpoints = Checkpointer::new(&alone).await?;
    println!("running");
    loop {
        checkpoints.safe_point(&0).await?;
        dawdle(world).await;
    }
}

/// It stops at once, and when it has resumed runs other jobs.
async fn parent(world: &Comm) -> Result<()> {
    let mut checkpoints = Checkpointer::new(world).await?;
    if checkpoints.restore(&mut 0).await? == Start::Fresh {
        checkpoints.request_and_stop();
        loop {
            checkpoints.safe_point(&0).await?;
            dawdle(world).await;
        }
    }
    for child in ["start", "embedded"] {
        assert!(Command::new(std::env::current_exe()?).arg(child).status()?.success());
    }
    Ok(())
}
