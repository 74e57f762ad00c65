//! The process that ssh or a scheduler starts. It stays in the foreground and in their process group,
//! and is to the agent what the launcher is on its own host: if either is killed, the other ends the rest.

use super::process::Role;
use crate::protocol::WARNING_SIGNALS;
use crate::remote::Invitation;
use crate::sys;
use rustix::process::{Pid, Signal, kill_process};
use std::io;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

/// An agent that takes longer is stopped or stuck.
const CLEAN_UP_TIME: Duration = Duration::from_secs(1);

/// Returns when the agent has ended, or whatever started this process has.
pub(super) async fn keep() -> io::Result<()> {
    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    Invitation::from_line(&line)?.own_host()?;
    sys::adopt_orphans()?;
    let (mut agent, mut link) = Role::RemoteAgent.start(&[])?;
    let pid = agent.id().and_then(|id| Pid::from_raw(id as i32)).ok_or(io::ErrorKind::NotFound)?;
    let pass_on = move |number| _ = Signal::from_named_raw(number).map(|signal| kill_process(pid, signal));
    // The agent has its handlers by the time it asks for the line.
    link.readable().await?;
    crate::signals::listen(&WARNING_SIGNALS, pass_on)?;
    link.write_all(line.as_bytes()).await?;
    let (open, closed) = oneshot::channel::<()>();
    // A read of stdin cannot be cancelled, so its thread is never waited for.
    std::thread::Builder::new().name("stdin".into()).spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        drop(open);
    })?;
    tokio::select! { _ = agent.wait() => {}, _ = closed => {} }
    // The agent ends the ranks itself, since a scheduler may kill this process at any moment now.
    drop(link);
    let _ = timeout(CLEAN_UP_TIME, agent.wait()).await;
    Ok(())
}
