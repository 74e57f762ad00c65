//! Measures what is not a speed: idle processor time, memory under a flood, a very large message,
//! progress in the background, and how long the last message of a burst stays behind.
//!
//! `mpi-launch -n 2 [--transport tcp] limits idle|timer|flood|dropped|huge|overlap|burst`

use anyhow::{Result, bail, ensure};
use async_mpi::{Comm, op};
use futures::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;
use tokio::time::{interval, sleep};

#[async_mpi::main(ranks = 2)]
async fn main(world: Comm) -> Result<()> {
    world.barrier().await?;
    match std::env::args().nth(1).as_deref() {
        Some("idle") => idle(&world).await?,
        Some("timer") => timer(&world).await?,
        Some("flood") => flood(&world).await?,
        Some("dropped") => dropped(&world)?,
        Some("huge") => huge(&world).await?,
        Some("overlap") => overlap(&world).await?,
        Some("burst") => burst(&world).await?,
        _ => bail!("choose idle, timer, flood, dropped, huge, overlap or burst"),
    }
    Ok(world.barrier().await?)
}

fn clock(id: ClockId) -> Duration {
    clock_gettime(id).try_into().expect("a clock is not negative")
}

/// The same in every process of a host.
fn now() -> Duration {
    clock(ClockId::Monotonic)
}

fn compute(time: Duration) {
    let end = now() + time;
    while now() < end {}
}

fn peak_memory() -> Result<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    Ok(status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default().trim().to_owned())
}

/// All but rank 0 wait ten seconds for a message.
async fn idle(world: &Comm) -> Result<()> {
    const WAIT: Duration = Duration::from_secs(10);
    if world.rank() == 0 {
        sleep(WAIT).await;
        for rank in 1..world.size() {
            world.send(rank, 0, &()).await?;
        }
    } else {
        let before = clock(ClockId::ProcessCPUTime);
        world.recv::<()>(0, 0).await?;
        let share = (clock(ClockId::ProcessCPUTime) - before).div_duration_f64(WAIT);
        println!("rank {} used {:.3}% of a core while it waited", world.rank(), 100.0 * share);
    }
    Ok(())
}

/// Every rank restarts a receive at each tick of a 10 ms timer.
async fn timer(world: &Comm) -> Result<()> {
    let (before, began, mut timer) =
        (clock(ClockId::ProcessCPUTime), now(), interval(Duration::from_millis(10)));
    for _ in 0..=500 {
        tokio::select! {
            received = world.recv::<()>((world.rank() + 1) % world.size(), 0) => bail!("{received:?}"),
            _ = timer.tick() => {}
        }
    }
    let (took, used) = (now() - began, clock(ClockId::ProcessCPUTime) - before);
    let (took, used) = (world.all_reduce(took, op::max).await?, world.all_reduce(used, op::max).await?);
    if world.rank() == 0 {
        println!(
            "500 ticks took {took:.3?}, and at most {:.2}% of a core",
            100.0 * used.div_duration_f64(took)
        );
    }
    Ok(())
}

/// The other ranks send ten million messages between them to rank 0, which sleeps first.
async fn flood(world: &Comm) -> Result<()> {
    let each = 10_000_000 / (world.size() as u64 - 1);
    if world.rank() == 0 {
        sleep(Duration::from_secs(2)).await;
        for sender in 1..world.size() {
            for number in 0..each {
                ensure!(world.recv::<u64>(sender, 0).await?.0 == number, "out of order");
            }
        }
        println!("the flooded rank's peak memory was {}", peak_memory()?);
    } else {
        for number in 0..each {
            world.send(0, 0, &number).await?;
        }
    }
    Ok(())
}

fn dropped(world: &Comm) -> Result<()> {
    for tag in 0..1_000_000 {
        ensure!(world.irecv::<u8>(1 - world.rank(), tag).now_or_never().is_none());
    }
    println!("after a million dropped receives, peak memory was {}", peak_memory()?);
    Ok(())
}

async fn huge(world: &Comm) -> Result<()> {
    const LEN: u64 = (5 << 30) / 8;
    if world.rank() == 0 {
        return Ok(world.send_slice(1, 0, &Vec::from_iter(0..LEN)).await?);
    }
    world.probe(0, 0).await?;
    let began = now();
    let (items, _) = world.recv_vec::<u64>(0, 0).await?;
    let took = now() - began;
    ensure!(items.into_iter().eq(0..LEN), "the message is damaged");
    println!("5 GiB arrived whole in {took:.1?}");
    Ok(())
}

/// Both ranks compute, and look only at a flag of their request.
async fn overlap(world: &Comm) -> Result<()> {
    let items = vec![7u8; 64 << 20];
    world.barrier().await?;
    let began = now();
    let report = |is_finished: &dyn Fn() -> bool| {
        while !is_finished() {}
        println!("rank {}'s 64 MiB request finished after {:.1?} of computing", world.rank(), now() - began);
    };
    if world.rank() == 0 {
        let request = world.isend_vec(1, 0, items);
        report(&|| request.is_finished());
        request.await?;
    } else {
        let request = world.irecv_vec::<u8>(0, 0);
        report(&|| request.is_finished());
        ensure!(request.await?.0 == items, "the message is damaged");
    }
    Ok(())
}

/// After each burst the sender computes without calling the library.
async fn burst(world: &Comm) -> Result<()> {
    let mut delays = Vec::new();
    for round in 0..400 {
        world.barrier().await?;
        // Both a busy sender and one whose background thread has gone to sleep.
        compute(Duration::from_millis(if round % 2 == 0 { 0 } else { 20 }));
        let mut sent_at = [0];
        for _ in 0..20 {
            if world.rank() == 0 {
                world.send_slice(1, 0, &[now().as_nanos() as u64]).await?;
            } else {
                world.recv_into(0, 0, &mut sent_at).await?;
            }
        }
        delays.push(now() - Duration::from_nanos(sent_at[0]));
        compute(Duration::from_millis(5));
    }
    delays.sort_unstable();
    if world.rank() == 1 {
        let at = |percent: usize| delays[(delays.len() - 1) * percent / 100];
        println!(
            "a burst's last message arrived after {:.0?} (median), {:.0?} (99%), {:.0?} (worst)",
            at(50),
            at(99),
            at(100)
        );
    }
    Ok(())
}
