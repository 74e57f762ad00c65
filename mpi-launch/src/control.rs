//! A launcher's control socket, through which its user can ask about its job. Both ends check that the
//! other is the same user's.

use crate::{sys, wire};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// How long a launcher has to answer, and a caller to ask.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause after a failed `accept`, such as for lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Status(JobStatus),
}

/// A job whose launcher runs on this host.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RunningJob {
    /// Sixteen hexadecimal digits.
    pub id: String,
    /// The launcher's process.
    pub pid: u32,
    /// `None` if the launcher does not answer, as when it is stopped.
    pub status: Option<JobStatus>,
}

/// What a launcher says about its job.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct JobStatus {
    /// Its programs, each with its arguments.
    pub commands: Vec<Vec<OsString>>,
    /// The number of ranks that it started with.
    pub size: usize,
    /// The hosts that run any of its ranks now, each with their number. Spawned ranks count too.
    pub hosts: Vec<(String, usize)>,
    /// How long it has been running.
    pub age: Duration,
}

fn socket_prefix() -> String {
    format!("async-mpi-launcher-{}-", rustix::process::geteuid().as_raw())
}

/// Listens for as long as the runtime runs, and passes each request on to `asked`.
pub(crate) fn serve(
    job: u64,
    asked: impl Fn(Request, oneshot::Sender<Reply>) + Clone + Send + Sync + 'static,
) -> io::Result<()> {
    let listener = sys::listen(&format!("{}{job:016x}", socket_prefix()))?;
    tokio::spawn(async move {
        loop {
            let Ok((mut caller, _)) = listener.accept().await else {
                sleep(ACCEPT_PAUSE).await;
                continue;
            };
            let asked = asked.clone();
            tokio::spawn(async move {
                sys::own_users_peer(&caller)?;
                let (answer, reply) = oneshot::channel();
                asked(timeout(PATIENCE, wire::read(&mut caller)).await??, answer);
                caller.write_all(&wire::encode(&reply.await.map_err(io::Error::other)?)).await
            });
        }
    });
    Ok(())
}

/// This user's jobs whose launchers run on this host, the oldest first. It blocks for at most two seconds,
/// and must not be called on a tokio runtime.
pub fn running_jobs() -> io::Result<Vec<RunningJob>> {
    let (prefix, runtime) =
        (socket_prefix(), tokio::runtime::Builder::new_current_thread().enable_all().build()?);
    let ids = sys::listeners()?.into_iter().filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned()));
    let found = runtime.block_on(async { JoinSet::from_iter(ids.map(describe)).join_all().await });
    // The others have just ended, or are another user's under a false name.
    let mut jobs: Vec<_> = found.into_iter().flatten().collect();
    jobs.sort_by_key(|job| std::cmp::Reverse(job.status.as_ref().map(|status| status.age)));
    Ok(jobs)
}

async fn describe(id: String) -> io::Result<RunningJob> {
    let mut socket = sys::call_at_once(&format!("{}{id}", socket_prefix())).await?;
    let pid = sys::own_users_peer(&socket)?.unwrap_or(0) as u32;
    let status = match timeout(PATIENCE, ask(&mut socket, &Request::Status)).await {
        Ok(reply) => reply.map(|Reply::Status(status)| Some(status))?,
        Err(_) => None,
    };
    Ok(RunningJob { id, pid, status })
}

async fn ask(socket: &mut UnixStream, request: &Request) -> io::Result<Reply> {
    socket.write_all(&wire::encode(request)).await?;
    wire::read(socket).await
}
