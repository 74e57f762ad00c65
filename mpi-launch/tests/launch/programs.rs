//! What the ranks do, chosen by an environment variable.

use async_mpi::{Comm, Error, ErrorKind, Result, Universe, block_on, op};
use rustix::process::{DumpableBehavior, Signal, getpid, kill_process, set_dumpable_behavior};
use std::io::Write;
use std::process::{Command, ExitCode};
use std::time::Duration;

pub const VARIABLE: &str = "LAUNCH_TEST_PROGRAM";

fn name() -> String {
    std::env::var(VARIABLE).unwrap()
}

pub fn main() -> ExitCode {
    match &*name() {
        "script" => crate::script::main(),
        "outlives_a_death" => outlives_a_death(),
        "saving" => crate::saving::main(),
        "embedded" => {
            let universe = block_on(Universe::init()).unwrap();
            println!("{} ranks", block_on(universe.world().all_reduce(1, op::sum)).unwrap());
            block_on(universe.finalize()).unwrap();
            ExitCode::SUCCESS
        }
        // The others see its links close well before it exits.
        "slow_failure" => {
            let universe = block_on(Universe::init()).unwrap();
            let world = universe.world();
            block_on(world.barrier()).unwrap();
            if world.rank() != 2 {
                return ExitCode::from(if block_on(world.recv::<u8>(2, 0)).is_err() { 1 } else { 0 });
            }
            drop(universe);
            std::thread::sleep(Duration::from_millis(50));
            ExitCode::from(7)
        }
        other => {
            crate::insight::program(other).or_else(|| crate::families::program(other)).unwrap_or_else(rank)
        }
    }
}

#[async_mpi::main(ranks = 3)]
async fn rank(world: Comm) -> Result<()> {
    let (rank, size) = (world.rank(), world.size());
    match &*name() {
        "count" => println!("{} ranks", world.all_reduce(1, op::sum).await?),
        "short" => {
            assert_eq!(world.all_reduce(rank, op::sum).await?, size * (size - 1) / 2);
            std::thread::sleep(Duration::from_micros(u64::from(std::process::id() % 7) * 500));
        }
        "asleep" => {
            println!("asleep");
            std::thread::sleep(Duration::MAX);
        }
        "spin" => {
            world.barrier().await?;
            println!("spinning");
            loop {
                std::hint::spin_loop();
            }
        }
        "all_to_all" | "untraceable" => {
            if name() == "untraceable" {
                set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            }
            for peer in (1..size).map(|distance| rank ^ distance) {
                let mut buffer = world.buffer(100_000)?;
                buffer.fill(rank as u8);
                let mut into = vec![0; 100_000];
                world.send_recv_into(peer, &buffer, peer, &mut into, 0).await?;
                let ((), (handed, _)) =
                    tokio::try_join!(world.send_buffer(peer, 1, buffer), world.recv_buffer::<u8>(peer, 1))?;
                assert!(into == vec![peer as u8; 100_000] && *handed == into);
            }
        }
        "starts_a_program" => {
            let output = Command::new(std::env::current_exe()?).env(VARIABLE, "embedded").output()?;
            print!("{}", String::from_utf8_lossy(&output.stdout));
        }
        "outlives_the_others" if rank != 1 => {}
        "outlives_the_others" => {
            std::thread::sleep(Duration::from_millis(300));
            for other in [0, 2] {
                println!("{:?}", world.recv::<u8>(other, 0).await.unwrap_err().kind());
            }
        }
        "killed_beside_traffic" => killed_beside_traffic(&world).await?,
        "killed_in_mid_message" => killed_in_mid_message(&world).await?,
        failure => {
            world.barrier().await?;
            if rank == 1 {
                fail(&world, failure)?;
            }
            world.barrier().await?;
        }
    }
    Ok(())
}

#[async_mpi::main(survive_failures = true)]
async fn outlives_a_death(world: Comm) -> Result<()> {
    if world.rank() == 1 {
        fail(&world, "kill")?;
    }
    world.recv::<()>(1, 0).await.unwrap_err();
    std::thread::sleep(Duration::from_secs(1));
    println!("{} ranks", world.shrink().await?.size());
    Ok(())
}

fn fail(world: &Comm, how: &str) -> Result<()> {
    match how.split_once(' ').unwrap_or((how, "")) {
        ("panic", _) => panic!("the mesh is inside out"),
        ("error", _) => Err(Error::new(ErrorKind::Io, "the mesh is inside out")),
        ("kill", _) => Ok(kill_process(getpid(), Signal::KILL).map_err(std::io::Error::from)?),
        ("abort", code) => {
            print!("last words");
            std::io::stderr().write_all(b"last complaint\n")?;
            world.abort(code.parse().unwrap())
        }
        _ => panic!("there is no program {how}"),
    }
}

async fn killed_in_mid_message(world: &Comm) -> Result<()> {
    let mut items = vec![1u8; 256 << 20];
    if world.rank() == 1 {
        world.send(0, 0, "before").await?;
        let mut sending = world.send_slice(0, 1, &items);
        // It is polled only until its receiver says that some bytes have come.
        while world.try_probe(0, 2)?.is_none() {
            tokio::select! { biased; sent = &mut sending => panic!("{sent:?}"), () = async {} => {} }
            std::thread::sleep(Duration::from_millis(5));
        }
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    items[0] = 0;
    while items[0] == 0 {
        assert!(
            tokio::time::timeout(Duration::from_millis(1), world.recv_into(1, 1, &mut items)).await.is_err()
        );
    }
    world.send(1, 2, &()).await?;
    let error = world.recv_into(1, 1, &mut items).await.unwrap_err();
    println!("{:?} {:?} {}", error.kind(), error.rank(), world.recv::<String>(1, 0).await?.0);
    Ok(())
}

/// Rank 0 fills its link to the dead rank 1, and never stops talking to rank 2.
async fn killed_beside_traffic(world: &Comm) -> Result<()> {
    world.all_reduce(0, op::sum).await?;
    match world.rank() {
        0 => {
            world.send(1, 0, &()).await?;
            let chat = async {
                loop {
                    world.send(2, 0, &()).await?;
                    world.recv::<()>(2, 0).await?;
                }
            };
            let (items, flood) = (vec![0u8; 1 << 20], world.clone());
            let flooding = async {
                while flood
                    .send_slice(1, 1, &items)
                    .await
                    .inspect_err(|error| println!("{:?}", error.rank()))
                    .is_ok()
                {}
            };
            tokio::select! { failed = chat => return failed, () = flooding => {} }
        }
        1 => {
            world.recv::<()>(0, 0).await?;
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        _ => while world.recv::<()>(0, 0).await.is_ok() && world.send(0, 0, &()).await.is_ok() {},
    }
    Ok(())
}
