//! The agent: the parent of a host's ranks. It passes on what they say and print, and leaves none of
//! them or their descendants behind, whether the job ends or the launcher dies.

mod door;
mod pipes;
mod ranks;

pub(crate) use door::call;

use crate::protocol::{AGENT_VARIABLE, ENDING_SIGNALS, Plan, ToAgent, ToLauncher};
use crate::wire::{self, Mouth};
use crate::{Failure, sys};
use door::Door;
use pipes::Pipes;
use ranks::Ranks;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::net::unix::OwnedReadHalf;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::timeout;

/// How long the ranks' own children may go on printing after the last rank has ended.
const AFTERWORD: Duration = Duration::from_millis(100);

/// The agent has two pipes and a socket for each rank. A rank needs no more for each of its peers.
const FILES_PER_RANK: usize = 3;
const OTHER_FILES: usize = 32;

/// If a launcher has started this process to be its agent, does that work and exits.
pub fn run_agent_if_asked() {
    if std::env::var_os(AGENT_VARIABLE).is_none() {
        return;
    }
    // Ranks are started from this thread, which lives as long as the process.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let served = runtime.and_then(|runtime| {
        let served = runtime.block_on(serve());
        // Ranks that saw their connections close would take the agent for dead.
        sys::end_descendants(&[]);
        served
    });
    if let Err(cause) = &served {
        Failure::new(Failure::OF_LAUNCHER, format!("the agent on {} failed: {cause}", sys::host_name()))
            .report();
    }
    std::process::exit(served.is_err().into());
}

async fn serve() -> io::Result<()> {
    // Out of the launcher's group and away from its terminal, so that what kills the launcher spares the
    // agent, and a rank that opens the terminal gets an error and is not stopped.
    rustix::process::setsid()?;
    sys::adopt_orphans()?;
    let link = std::os::unix::net::UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    link.set_nonblocking(true)?;
    let (orders, writer) = UnixStream::from_std(link)?.into_split();
    let mut orders = BufReader::new(orders);
    let (launcher, writing) = Mouth::new(writer);
    tokio::spawn(writing);
    pass_on_signals(&launcher)?;
    // The launcher may have been killed already.
    let Ok(ToAgent::Start(plan)) = wire::read(&mut orders).await else {
        return Ok(());
    };
    let (door, pipes, ranks) =
        (Door::open(&plan, launcher.clone())?, Pipes::new(launcher.clone()), Ranks::default());
    tokio::select! {
        () = obey(orders, &door, &pipes, &ranks) => Ok(()),
        Err(cause) = tend(&plan, &launcher, &door, &pipes, &ranks) => Err(cause),
    }
}

/// A scheduler signals every process of a job. The launcher decides what that means.
fn pass_on_signals(launcher: &Mouth) -> io::Result<()> {
    let launcher = launcher.clone();
    let heard = move |number| {
        if ENDING_SIGNALS.contains(&number) {
            launcher.say(&ToLauncher::Signalled(number));
        }
    };
    crate::signals::listen(&[libc::SIGUSR1, libc::SIGUSR2], heard)
}

/// Returns when the launcher closes the link.
async fn obey(mut orders: BufReader<OwnedReadHalf>, door: &Door, pipes: &Pipes, ranks: &Ranks) {
    while let Ok(order) = wire::read(&mut orders).await {
        match order {
            ToAgent::Start(_) => break,
            ToAgent::TellAll(message) => door.tell(.., &message),
            ToAgent::Tell(rank, message) => door.tell(rank..=rank, &message),
            ToAgent::Signal(number) => ranks.signal(number),
            ToAgent::Input(bytes) => pipes.feed(bytes),
            ToAgent::OutputTaken(bytes) => pipes.allow(bytes),
        }
    }
    ranks.signal(libc::SIGKILL);
}

async fn tend(plan: &Plan, launcher: &Mouth, door: &Door, pipes: &Pipes, ranks: &Ranks) -> io::Result<()> {
    let mut deaths = signal(SignalKind::child())?;
    let room = sys::allow_open_files(FILES_PER_RANK * plan.ranks + OTHER_FILES).inspect_err(|cause| {
        let text = format!("cannot start {} ranks on {}: {cause}", plan.ranks, sys::host_name());
        launcher.say(&ToLauncher::Failed(Failure::new(Failure::OF_LAUNCHER, text)));
    });
    for rank in 0..room.map_or(0, |()| plan.ranks) {
        match ranks.start(plan, rank, &door.ticket(rank)) {
            Ok(child) => pipes.attach(rank, child)?,
            Err(failure) => {
                launcher.say(&ToLauncher::Failed(failure));
                break;
            }
        }
        // The job may be ended while it starts.
        tokio::task::yield_now().await;
        if ranks.are_doomed() {
            break;
        }
    }
    while ranks.any_running() {
        for (rank, exit) in ranks.reap() {
            door.hear_out(rank).await;
            launcher.say(&ToLauncher::Exited(rank, exit));
        }
        if ranks.any_running() {
            deaths.recv().await;
        }
    }
    // A wrapper may have ended before the program that is still cleaning up behind it.
    while timeout(AFTERWORD, pipes.drained()).await.is_err() && ranks.are_in_grace() {}
    sys::end_descendants(&[]);
    pipes.close();
    pipes.drained().await;
    launcher.say(&ToLauncher::Done);
    Ok(())
}
