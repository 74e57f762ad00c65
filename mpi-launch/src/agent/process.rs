//! The agent as a process of its own, which adopts the ranks' orphans and ends them too.

use super::{Agent, Reaper, keeper};
use crate::protocol::{AGENT_VARIABLE, ToLauncher, WARNING_SIGNALS};
use crate::remote::{Invitation, Side};
use crate::wire::{self, Mouth};
use crate::{Failure, signals, sys};
use mpi_tcp::Dialer;
use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Stdio;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::task::LocalSet;

/// What a copy of the launcher's program is started for.
#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// Its stdin is the link to the launcher.
    LocalAgent,
    /// Its stdin is what ssh or a scheduler passes on from the launcher.
    Keeper,
    /// Its stdin is a link to its keeper.
    RemoteAgent,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Self::LocalAgent => "local",
            Self::Keeper => "keeper",
            Self::RemoteAgent => "remote",
        }
    }

    /// Starts an agent on this host, and returns the other end of its stdin.
    pub fn start(self, arguments: &[OsString]) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        let mut command = Command::new(sys::OWN_PROGRAM);
        command.arg0("mpi-launch-agent").args(arguments).env(AGENT_VARIABLE, self.name());
        Ok((command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?, wire::asynchronous(ours)?))
    }
}

/// If a launcher has started this process to be its agent, does that work and exits.
pub fn run_agent_if_asked() {
    let Some(name) = std::env::var_os(AGENT_VARIABLE) else { return };
    let role = [Role::Keeper, Role::RemoteAgent].into_iter().find(|role| name == role.name());
    signals::keep_exit_statuses();
    // Ranks are started from this thread, which lives as long as the process.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let served = runtime.and_then(|runtime| {
        let tasks = LocalSet::new();
        let served = match role.unwrap_or(Role::LocalAgent) {
            Role::Keeper => tasks.block_on(&runtime, keeper::keep()),
            Role::LocalAgent => tasks.block_on(&runtime, serve_here()),
            Role::RemoteAgent => tasks.block_on(&runtime, serve_from_afar()),
        };
        // Ranks that saw their connections close would take the agent for dead.
        sys::end_descendants(&[]);
        served
    });
    if let Err(cause) = &served {
        _ = Failure::new(Failure::OF_LAUNCHER, format!("the agent on {} failed: {cause}", sys::host_name()))
            .report();
    }
    std::process::exit(served.is_err().into());
}

/// Returns stdin, which is a socket.
fn settle_in() -> io::Result<UnixStream> {
    // Out of its starter's group and away from its terminal, so that what kills the starter spares the
    // agent, and a rank that opens the terminal gets an error and is not stopped.
    rustix::process::setsid()?;
    sys::adopt_orphans()?;
    sys::set_name(c"mpi-agent");
    wire::asynchronous(io::stdin().as_fd().try_clone_to_owned()?.into())
}

async fn serve_here() -> io::Result<()> {
    let (orders, launcher) = wire::converse(settle_in()?);
    pass_on_signals(&launcher)?;
    serve(sys::host_name(), orders, launcher, std::future::pending()).await
}

async fn serve_from_afar() -> io::Result<()> {
    let (orders, launcher, plain) = wire::converse_in_memory();
    let (mut keeper, mut line) = (BufReader::new(settle_in()?), String::new());
    pass_on_signals(&launcher)?;
    keeper.write_u8(0).await?;
    keeper.read_line(&mut line).await?;
    let invitation = Invitation::from_line(&line)?;
    let (host, name) = invitation.own_host()?.clone();
    let link = async {
        let dialers =
            invitation.callers(host).map(|caller| Dialer::new(invitation.credentials.with_id(caller)));
        let [control, lifeline] =
            dialers.each_ref().map(|it| it.call(invitation.credentials.me, &invitation.address));
        let (control, lifeline) = tokio::try_join!(control, lifeline)
            .map_err(|cause| io::Error::other(format!("it cannot reach the launcher: {cause}")))?;
        // However the link ends, nobody is left to tell.
        let _ = invitation.carry(host, Side::Agent, plain, [control, lifeline]).await;
        Ok(())
    };
    let end = async {
        tokio::select! { ended = link => ended, _ = keeper.read_u8() => Ok(()) }
    };
    serve(name, orders, launcher, end).await
}

async fn serve(
    host: String,
    orders: impl AsyncRead + Unpin,
    launcher: Mouth,
    end: impl Future<Output = io::Result<()>>,
) -> io::Result<()> {
    let agent = Agent::new(host, launcher, Reaper::of_all()?)?;
    let served = tokio::select! { biased; ended = end => ended, () = agent.obey(orders) => Ok(()) };
    agent.kill_all();
    served
}

/// A scheduler signals every process of a job. The launcher decides what that means.
fn pass_on_signals(launcher: &Mouth) -> io::Result<()> {
    let launcher = launcher.clone();
    signals::listen(&WARNING_SIGNALS, move |number| launcher.say(&ToLauncher::Signalled(number)))
}
