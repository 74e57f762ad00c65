//! Measures snapshots against the plainest way to do the same, in turns within one run.
//!
//! `mpi-launch -n N snapshot_costs idle|small|large|background [DIRECTORY [MIB_PER_RANK]]`

use anyhow::{Result, bail, ensure};
use async_mpi::checkpoint::Settings;
use async_mpi::{Checkpoint, Checkpointer, Comm, Reader, Writer, op};
use rustix::fs::{Advice, fadvise};
use std::fs::{self, File};
use std::hint::black_box;
use std::io::{Read, Write};
use std::path::Path;
use std::time::{Duration, Instant};

const ROUNDS: usize = 5;

struct Field(Vec<u64>);

impl Field {
    fn items(rank: usize, len: usize) -> impl Iterator<Item = u64> {
        (0..len).map(move |at| ((at + rank) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
    }
}

impl Checkpoint for Field {
    async fn save(&self, writer: &mut Writer) -> async_mpi::Result<()> {
        writer.slice("field", &self.0)
    }

    async fn load(&mut self, reader: &mut Reader) -> async_mpi::Result<()> {
        reader.slice_into("field", &mut self.0)
    }
}

#[async_mpi::main(ranks = 2)]
async fn main(world: Comm) -> Result<()> {
    let argument = |at| std::env::args().nth(at);
    let scratch = tempfile::tempdir_in(argument(2).unwrap_or(".".into()))?;
    let mut settings = Settings::default();
    (settings.directory, settings.keep) = (world.broadcast(0, Some(scratch.path().into())).await?, ROUNDS);
    let len = argument(3).map_or(Ok(1024), |mib| mib.parse::<usize>())? << 17;
    let field = || Field(Field::items(world.rank(), len).collect());
    match argument(1).as_deref() {
        Some("idle") => idle(&world, settings).await?,
        Some("small") => small(&world, settings).await?,
        Some("large") => large(&world, settings, field()).await?,
        Some("background") => background(&world, settings, field()).await?,
        _ => bail!("choose idle, small, large or background"),
    }
    Ok(world.barrier().await?)
}

fn say(world: &Comm, line: String) {
    (world.rank() == 0).then(|| println!("{line}"));
}

/// Of the slowest rank.
async fn time(world: &Comm, work: impl AsyncFnOnce() -> Result<()>) -> Result<Duration> {
    world.barrier().await?;
    let began = Instant::now();
    work().await?;
    Ok(world.all_reduce(began.elapsed(), op::max).await?)
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

fn peak_kib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
    Ok(peak.trim_end_matches("kB").trim().parse()?)
}

async fn idle(world: &Comm, settings: Settings) -> Result<()> {
    const CALLS: u32 = 100_000_000;
    let mut checkpoints = Checkpointer::with_settings(world, settings).await?;
    let took = time(world, async || {
        for step in 0..CALLS {
            checkpoints.safe_point(black_box(&step)).await?;
        }
        Ok(())
    });
    say(
        world,
        format!("an idle safe point takes {:.2} ns", took.await?.as_secs_f64() * 1e9 / f64::from(CALLS)),
    );
    Ok(())
}

async fn small(world: &Comm, settings: Settings) -> Result<()> {
    let (mut checkpoints, mut times) = (Checkpointer::with_settings(world, settings).await?, Vec::new());
    for step in 0..100 {
        times.push(
            time(world, async || Ok(checkpoints.save(&(step, vec![0.5; 1000])).await.map(drop)?)).await?,
        );
    }
    let (first, worst) = (times[0], times.iter().copied().fold(Duration::ZERO, Duration::max));
    say(
        world,
        format!("saving takes {:.1?}; the first time {first:.1?}, at worst {worst:.1?}", median(times)),
    );
    Ok(())
}

fn evict(file: &Path) -> Result<()> {
    Ok(fadvise(File::open(file)?, 0, None, Advice::DontNeed)?)
}

async fn large(world: &Comm, mut settings: Settings, mut field: Field) -> Result<()> {
    let (name, before) = (format!("rank-{}", world.rank()), peak_kib()?);
    let plain = settings.directory.join(&name);
    let mut times = [(); 6].map(|()| Vec::new());
    for _ in 0..ROUNDS {
        let write = async || {
            let mut file = File::create_new(&plain)?;
            file.write_all(bytemuck::cast_slice(&field.0))?;
            Ok(file.sync_all()?)
        };
        times[0].push(time(world, write).await?);
        evict(&plain)?;
        for at in [2, 4] {
            let read = async || Ok(File::open(&plain)?.read_exact(bytemuck::cast_slice_mut(&mut field.0))?);
            times[at].push(time(world, read).await?);
        }
        fs::remove_file(&plain)?;
        rustix::fs::syncfs(File::open(&settings.directory)?)?;

        let (mut checkpoints, mut path) = (Checkpointer::with_settings(world, settings.clone()).await?, None);
        times[1]
            .push(time(world, async || Ok(checkpoints.save(&field).await.map(|it| path = Some(it))?)).await?);
        let part = path.clone().unwrap_or_default().join(&name);
        evict(&part)?;
        settings.resume = path;
        for at in [3, 5] {
            field.0.fill(0);
            let restore = async || {
                let mut checkpoints = Checkpointer::with_settings(world, settings.clone()).await?;
                Ok(checkpoints.restore(&mut field).await.map(drop)?)
            };
            times[at].push(time(world, restore).await?);
        }
        ensure!(field.0.iter().copied().eq(Field::items(world.rank(), field.0.len())));
        settings.resume = None;
        fs::remove_file(part)?;
        rustix::fs::syncfs(File::open(&settings.directory)?)?;
    }
    let times = times.map(median);
    let whats = ["saving", "restoring from the disk", "restoring from the page cache"];
    for (what, &[plain, ours]) in whats.into_iter().zip(times.as_chunks().0) {
        let share = 100.0 * plain.div_duration_f64(ours);
        say(world, format!("{what} takes {ours:.1?}, and plainly {plain:.1?}: {share:.0}% of its speed"));
    }
    let extra = world.all_reduce(peak_kib()? - before, op::max).await?;
    say(world, format!("the extra memory of a rank is {:.1} MiB", extra as f64 / 1024.0));
    Ok(())
}

async fn background(world: &Comm, mut settings: Settings, field: Field) -> Result<()> {
    settings.background = true;
    let (mut copies, mut pauses) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let mut copy = Vec::new();
        let make_copy = async || {
            copy = black_box(field.0.clone());
            Ok(())
        };
        copies.push(time(world, make_copy).await?);
        drop(copy);

        let mut checkpoints = Checkpointer::with_settings(world, settings.clone()).await?;
        let pause = async || {
            checkpoints.request();
            // It is taken at one of the two.
            checkpoints.safe_point(&field).await?;
            Ok(checkpoints.safe_point(&field).await?)
        };
        pauses.push(time(world, pause).await?);
        while checkpoints.latest().is_none() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let path = checkpoints.latest().transpose()?.unwrap_or_default();
        fs::remove_file(path.join(format!("rank-{}", world.rank())))?;
    }
    let (copy, pause) = (median(copies), median(pauses));
    say(
        world,
        format!("the pause is {pause:.1?}, and a copy {copy:.1?}: {:.2} times", pause.div_duration_f64(copy)),
    );
    Ok(())
}
