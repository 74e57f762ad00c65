//! The ranks' program in the cluster tests. Its first argument says what to do.

use anyhow::{Result, bail, ensure};
use async_mpi::{Comm, Command, ErrorKind, op};
use std::path::Path;
use std::time::Duration;

const PAUSE: Duration = Duration::from_millis(20);

#[async_mpi::main]
async fn main(world: Comm) -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (rank, size) = (world.rank(), world.size());
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["hosts"] => {
            let hosts = world.gather(0, host()?).await?;
            hosts.inspect(|hosts| println!("{}", hosts.join(" ")));
        }
        ["spin"] => {
            ready(&world).await?;
            loop {
                std::hint::spin_loop();
            }
        }
        ["cycle"] => {
            ready(&world).await?;
            world.recv::<u8>((rank + 1) % size, 0).await?;
        }
        ["chat", until] => chat(&world, until.as_ref()).await?,
        ["call", when] => call(&world, when.as_ref()).await?,
        ["flood", until] => flood(&world, until.as_ref()).await?,
        ["accept"] => {
            let port = (rank == 0).then(|| world.open_port()).transpose()?;
            port.as_ref().inspect(|port| println!("{port} is open"));
            let others = world.accept(0, port.as_ref()).await?;
            others.all_gather(host()?).await?;
            others.disconnect().await?;
        }
        ["connect", port] => {
            let others = world.connect(0, port).await?;
            println!("{}", others.all_gather(host()?).await?.join(" "));
            others.disconnect().await?;
        }
        ["survive"] => survive(&world).await?,
        ["all_reduce"] => {
            ensure!(world.all_reduce(rank, op::sum).await? == size * (size - 1) / 2);
            report_memory(&world).await?;
        }
        ["all_to_all"] => {
            let mut heard = vec![0; size * 128];
            world.all_to_all_into(&vec![rank; size * 128], &mut heard).await?;
            ensure!(heard.iter().enumerate().all(|(at, &from)| from == at / 128));
            // The collective may relay, and every pair is to have a link.
            for distance in 1..size {
                let (to, from) = ((rank + distance) % size, (rank + size - distance) % size);
                world.send_recv_into(to, &[rank], from, &mut heard[..1], 0).await?;
                ensure!(heard[0] == from);
            }
            report_memory(&world).await?;
        }
        ["spawn", ref attempts @ ..] => spawn(&world, attempts).await?,
        ["child"] => {
            let Some(parent) = world.parent() else { bail!("this is no child") };
            parent.send(0, 0, &host()?).await?;
            parent.disconnect().await?;
        }
        _ => bail!("there is no probe {arguments:?}"),
    }
    Ok(())
}

fn host() -> Result<String> {
    Ok(std::fs::read_to_string("/proc/sys/kernel/hostname")?.trim().into())
}

async fn ready(world: &Comm) -> Result<()> {
    world.barrier().await?;
    if world.rank() == 0 {
        println!("ready");
    }
    Ok(())
}

/// Keeps all links busy until the file exists.
async fn chat(world: &Comm, until: &Path) -> Result<()> {
    ready(world).await?;
    while world.all_reduce(u8::from(until.exists()), op::max).await? == 0 {
        tokio::time::sleep(PAUSE).await;
    }
    Ok(())
}

/// Once the file exists, rank 0 makes the first call to rank 1.
async fn call(world: &Comm, when: &Path) -> Result<()> {
    println!("ready {}", world.rank());
    while !when.exists() {
        tokio::time::sleep(PAUSE).await;
    }
    if world.rank() == 0 {
        world.send(1, 0, &()).await?;
        world.recv::<()>(1, 0).await?;
    } else {
        // A receive would call too.
        while world.try_probe(async_mpi::Any, 0)?.is_none() {
            tokio::time::sleep(PAUSE).await;
        }
        world.recv::<()>(0, 0).await?;
        world.send(0, 0, &()).await?;
    }
    Ok(())
}

/// Rank 0 always has more for rank 1 than a socket holds, until the file exists.
async fn flood(world: &Comm, until: &Path) -> Result<()> {
    ready(world).await?;
    let mut block = vec![1u8; 1 << 20];
    while block[0] == 1 {
        if world.rank() == 0 {
            block[0] = u8::from(!until.exists());
            world.send_slice(1, 0, &block).await?;
            tokio::time::sleep(PAUSE).await;
        } else {
            world.recv_into(0, 0, &mut block).await?;
        }
    }
    Ok(())
}

/// Goes on until ranks have died, and then says who is left.
async fn survive(world: &Comm) -> Result<()> {
    let Err(error) = chat(world, "".as_ref()).await else { bail!("nobody died") };
    ensure!(error.downcast_ref::<async_mpi::Error>().is_some_and(|it| it.kind() != ErrorKind::Launch));
    let left = world.shrink().await?;
    left.gather(0, host()?).await?.inspect(|hosts| println!("{}", hosts.join(" ")));
    Ok(())
}

/// Each attempt is `any`, or a host, and then perhaps `,program=PATH` or `,directory=PATH`.
async fn spawn(world: &Comm, attempts: &[&str]) -> Result<()> {
    for attempt in attempts {
        let option = |name| attempt.split(',').find_map(|part| part.strip_prefix(name));
        let mut command = option("program=").map_or_else(Command::current, Command::new).arg("child");
        if let Some(directory) = option("directory=") {
            command = command.current_dir(directory);
        }
        if let Some(host) = attempt.split(',').next().filter(|&host| host != "any") {
            command = command.host(host);
        }
        match world.spawn(0, command, 2).await {
            Ok(children) => {
                if world.rank() == 0 {
                    let hosts = [children.recv::<String>(0, 0).await?.0, children.recv(1, 0).await?.0];
                    println!("{}", hosts.join(" "));
                }
                children.disconnect().await?;
            }
            Err(error) => println!("{error}"),
        }
    }
    Ok(())
}

/// Shared pages count in equal parts.
async fn report_memory(world: &Comm) -> Result<()> {
    let sizes = std::fs::read_to_string("/proc/self/smaps_rollup")?;
    let own = sizes.lines().find_map(|line| line.strip_prefix("Pss:")?.split_whitespace().next());
    let kibibytes = world.all_reduce(own.unwrap_or_default().parse::<usize>()?, op::sum).await?;
    if world.rank() == 0 {
        println!("{} ranks, {} KiB each", world.size(), kibibytes / world.size());
    }
    Ok(())
}
