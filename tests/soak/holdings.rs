//! What the long-lived processes hold, and how much more they may hold at the end.

use anyhow::{Context, Result, ensure};
use async_mpi::Comm;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const COLUMNS: [&str; 6] = ["anonymous KiB", "shared KiB", "descriptors", "mappings", "threads", "zombies"];
type Figures = [usize; COLUMNS.len()];

/// No allowance grows with the length of the run, so a long one finds a small leak. The board of a living
/// communicator may keep a retired heap, and its descriptor.
const RANK_ALLOWANCE: Figures = [2048, 8192, 2, 16, 0, 0];
const AGENT_ALLOWANCE: Figures = [512, 0, 0, 4, 0, 0];
/// The launcher is the test harness, in which the other transport's soak may be at any point.
const LAUNCHER_ALLOWANCE: Figures = [2048, 0, 32, 32, 4, 1];

pub struct Holdings {
    name: String,
    pid: usize,
    figures: Figures,
    allowance: Figures,
}

/// glibc keeps more freed memory once it has seen large blocks, unless it is given a threshold. And it trims only the
/// end of its first arena, so there must be no other by the time that threads start.
#[cfg(target_env = "gnu")]
#[allow(unsafe_code)]
#[used]
// SAFETY: the function needs nothing of Rust's runtime.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn steady_the_allocator() {
        // SAFETY: they take no pointer, and lock the allocator.
        unsafe {
            libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
    steady_the_allocator
};

#[allow(unsafe_code)]
fn release_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and locks the allocator.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The shared heap keeps up to 128 MiB of free blocks, which would hide a leak. This has it give them up.
async fn empty_the_heap(world: &Comm) -> Result<()> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    // Small blocks take the place of the few that a rank keeps of other ranks', and links let go of retired heaps.
    let (rank, size) = (world.rank(), world.size());
    for distance in 1..size {
        let (next, previous) = ((rank + distance) % size, (rank + size - distance) % size);
        for buffer in Vec::from_iter((0..16).map(|_| world.buffer::<u8>(4096))) {
            tokio::try_join!(world.send_buffer(next, 0, buffer?), world.recv_buffer::<u8>(previous, 0))?;
        }
    }
    world.barrier().await?;
    // A size that the heap has not seen makes it collect the blocks that others have returned.
    let pieces = 1 << CALLS.fetch_add(1, Relaxed);
    let small = Vec::from_iter((0..16).map(|_| world.buffer::<u8>(4096)));
    if small[0].as_ref().is_ok_and(|buffer| buffer.is_shared()) {
        drop(Vec::from_iter((0..pieces).map(|_| world.buffer::<u8>((129 << 20) / pieces))));
    }
    drop(small);
    Ok(())
}

/// Empty if the process has gone.
fn read(pid: usize, file: &str) -> String {
    std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
}

fn status(pid: usize, name: &str) -> Result<usize> {
    let value = |line: &str| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok();
    read(pid, "status").lines().find_map(value).with_context(|| format!("process {pid} has no {name}"))
}

fn children(pid: usize) -> Result<Vec<usize>> {
    let mut all = Vec::new();
    for task in std::fs::read_dir(format!("/proc/{pid}/task"))? {
        let list = read(pid, &format!("task/{}/children", task?.file_name().display()));
        all.extend(list.split_whitespace().map(|child| child.parse::<usize>().unwrap()));
    }
    Ok(all)
}

fn measure(pid: usize) -> Result<Figures> {
    Ok([
        status(pid, "RssAnon:")?,
        status(pid, "RssShmem:")?,
        std::fs::read_dir(format!("/proc/{pid}/fd"))?.count(),
        read(pid, "maps").lines().count(),
        status(pid, "Threads:")?,
        children(pid)?.into_iter().filter(|&child| read(child, "status").contains("zombie")).count(),
    ])
}

/// Waits until every spawned rank has gone, and frees what is only kept for reuse.
pub async fn settle(world: &Comm) -> Result<()> {
    let (agent, began) = (status(std::process::id() as usize, "PPid:")?, Instant::now());
    while children(agent)?.len() > world.size() {
        ensure!(
            began.elapsed().as_secs() < crate::ROUND_SECONDS,
            "spawned ranks stay: {:?}",
            children(agent)?
        );
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    // For the background thread to close their links.
    tokio::time::sleep(Duration::from_millis(200)).await;
    empty_the_heap(world).await?;
    release_freed_memory();
    Ok(world.barrier().await?)
}

/// Rank 0 gets those of all ranks, their agent and their launcher.
pub async fn of_the_job(world: &Comm) -> Result<Vec<Holdings>> {
    let ranks = world.all_gather(std::process::id() as usize).await?;
    let agent = status(ranks[0], "PPid:")?;
    let ranks =
        ranks.into_iter().enumerate().map(|(rank, pid)| (format!("rank {rank}"), pid, RANK_ALLOWANCE));
    let others = [
        ("agent".into(), agent, AGENT_ALLOWANCE),
        ("launcher".into(), status(agent, "PPid:")?, LAUNCHER_ALLOWANCE),
    ];
    let holdings = |(name, pid, allowance)| Ok(Holdings { name, pid, figures: measure(pid)?, allowance });
    // One rank looks while the others keep still.
    let all = ranks.chain(others).filter(|_| world.rank() == 0).map(holdings).collect();
    world.barrier().await?;
    all
}

impl Holdings {
    fn excess(&self, now: &Figures) -> Vec<String> {
        let grown = (0..COLUMNS.len()).filter(|&at| now[at] > self.figures[at] + self.allowance[at]);
        grown
            .map(|at| format!("{} of {}, {} -> {}", COLUMNS[at], self.name, self.figures[at], now[at]))
            .collect()
    }
}

/// Prints the figures then and now, and fails if any has grown by more than its allowance.
pub async fn compare(warm: &[Holdings]) -> Result<()> {
    println!("{:8}{}", "", COLUMNS.map(|column| format!("{column:>16}")).concat());
    let (mut leaks, began) = (Vec::new(), Instant::now());
    for warm in warm {
        let mut now = measure(warm.pid)?;
        // A link may still be closing.
        while !warm.excess(&now).is_empty() && began.elapsed() < Duration::from_secs(10) {
            tokio::time::sleep(Duration::from_millis(50)).await;
            now = measure(warm.pid)?;
        }
        let changes = warm.figures.iter().zip(now).map(|(then, now)| format!("{then} -> {now}"));
        println!("{:8}{}", warm.name, String::from_iter(changes.map(|change| format!("{change:>16}"))));
        leaks.extend(warm.excess(&now));
    }
    ensure!(leaks.is_empty(), "these have grown: {}", leaks.join("; "));
    Ok(())
}
