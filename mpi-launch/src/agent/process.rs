//! The agent as a process of its own, which adopts the ranks' orphans and ends them too.

use super::{Agent, Reaper};
use crate::protocol::{AGENT_VARIABLE, ENDING_SIGNALS, ToLauncher};
use crate::wire::{self, Mouth};
use crate::{Failure, sys};
use std::io;
use std::os::fd::AsFd;
use tokio::task::LocalSet;

/// If a launcher has started this process to be its agent, does that work and exits.
pub fn run_agent_if_asked() {
    if std::env::var_os(AGENT_VARIABLE).is_none() {
        return;
    }
    // Ranks are started from this thread, which lives as long as the process.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let served = runtime.and_then(|runtime| {
        let tasks = LocalSet::new();
        let served = tasks.block_on(&runtime, serve());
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
    let (orders, launcher) =
        wire::converse(wire::asynchronous(io::stdin().as_fd().try_clone_to_owned()?.into())?);
    pass_on_signals(&launcher)?;
    let agent = Agent::new(sys::host_name(), launcher, Reaper::of_all()?)?;
    agent.obey(orders).await;
    agent.kill_all();
    Ok(())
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
