//! A launcher's control socket, through which its user can ask about its job. Both ends check that the
//! other is the same user's.

use crate::insight::Survey;
use crate::{sys, wire};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::timeout;

/// How long a launcher has to answer, and a caller to ask.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Inspect,
    Status,
    Checkpoint { stop: bool },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Survey(Survey),
    Status(JobStatus),
    /// The bytes of a snapshot, so far.
    Written(u64),
    Snapshots(Result<Vec<OsString>, String>),
}

/// The way back to a caller, whose connection is closed when every clone has been dropped.
pub(crate) type Answers = UnboundedSender<Reply>;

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
    asked: impl Fn(Request, Answers) + Clone + Send + Sync + 'static,
) -> io::Result<()> {
    let listener = sys::listen(&format!("{}{job:016x}", socket_prefix()))?;
    tokio::spawn(async move {
        loop {
            let (mut caller, _) = wire::next_caller(|| listener.accept()).await;
            let asked = asked.clone();
            tokio::spawn(async move {
                sys::own_users_peer(&caller)?;
                let (answers, mut replies) = unbounded_channel();
                asked(timeout(PATIENCE, wire::read(&mut caller)).await??, answers);
                while let Some(reply) = replies.recv().await {
                    caller.write_all(&wire::encode(&reply)).await?;
                }
                io::Result::Ok(())
            });
        }
    });
    Ok(())
}

/// This user's jobs whose launchers run on this host, the oldest first. It blocks for at most two seconds,
/// and must not be called on a tokio runtime.
pub fn running_jobs() -> io::Result<Vec<RunningJob>> {
    let (prefix, runtime) = (socket_prefix(), runtime()?);
    let ids = sys::listeners()?.into_iter().filter_map(|name| Some(name.strip_prefix(&prefix)?.to_owned()));
    let found = runtime.block_on(async { JoinSet::from_iter(ids.map(describe)).join_all().await });
    // The others have just ended, or are another user's under a false name.
    let mut jobs: Vec<_> = found.into_iter().flatten().collect();
    jobs.sort_by_key(|job| std::cmp::Reverse(job.status.as_ref().map(|status| status.age)));
    Ok(jobs)
}

impl RunningJob {
    /// The one whose id is or begins with `name`, or whose launcher has that process id. It blocks as
    /// [`running_jobs`] does. The error is a message for the user.
    pub fn find(name: &str) -> Result<Self, String> {
        let jobs = running_jobs().map_err(|cause| format!("cannot list jobs: {cause}"))?;
        let word = name.trim().to_ascii_lowercase();
        // A process id that has gone must not be taken for the start of some job's id.
        let is_prefix =
            |job: &&Self| word.parse::<u32>().is_err() && !word.is_empty() && job.id.starts_with(&word);
        let by_pid = jobs.iter().find(|job| job.pid.to_string() == word);
        match (by_pid, &Vec::from_iter(jobs.iter().filter(is_prefix))[..]) {
            (Some(job), _) | (None, &[job]) => Ok(job.clone()),
            (None, []) => Err(format!(
                "you have no job {name:?} on {}; `mpi-launch ps` lists those whose launchers run here",
                sys::host_name()
            )),
            (None, _) => Err(format!("the ids of several jobs begin with {name:?}")),
        }
    }

    /// What its ranks are doing. It blocks for at most a second or two.
    pub fn inspect(&self) -> Result<Survey, String> {
        let heard = |reply| {
            if let Reply::Survey(survey) = reply {
                ControlFlow::Break(survey)
            } else {
                ControlFlow::Continue(())
            }
        };
        self.converse(&Request::Inspect, heard)?.ok_or_else(|| format!("job {} has ended", self.id))
    }

    /// Has the job take a snapshot, and with `stop` end after it. It blocks until that is on disk, and tells
    /// `written` of the bytes so far. There is a path for each of the job's checkpointers.
    pub fn checkpoint(&self, stop: bool, mut written: impl FnMut(u64)) -> Result<Vec<PathBuf>, String> {
        let heard = |reply| {
            match reply {
                Reply::Snapshots(result) => return ControlFlow::Break(result),
                Reply::Written(bytes) => written(bytes),
                _ => {}
            }
            ControlFlow::Continue(())
        };
        let result = self.converse(&Request::Checkpoint { stop }, heard)?;
        let paths = result.unwrap_or_else(|| Err("the job has ended".into()));
        Ok(paths
            .map_err(|why| format!("no snapshot was taken: {why}"))?
            .into_iter()
            .map(Into::into)
            .collect())
    }

    /// Sends a request, and blocks while it passes the replies to `heard`, until that breaks off. Returns
    /// `None` if the launcher has no more to say, as when the job has ended.
    pub(crate) fn converse<T>(
        &self,
        request: &Request,
        mut heard: impl FnMut(Reply) -> ControlFlow<T>,
    ) -> Result<Option<T>, String> {
        if self.status.is_none() {
            return Err(format!("the launcher of job {} is stopped, or does not answer", self.id));
        }
        let converse = async {
            let mut socket = call(&self.id).await?.0;
            let mut next = ask(&mut socket, request).await;
            while let Ok(reply) = next {
                if let ControlFlow::Break(result) = heard(reply) {
                    return Ok(Some(result));
                }
                next = wire::read(&mut socket).await;
            }
            Ok(None)
        };
        (runtime().and_then(|runtime| runtime.block_on(converse)))
            .map_err(|cause| format!("cannot reach the launcher of job {}: {cause}", self.id))
    }
}

fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

/// Also returns the launcher's process id.
async fn call(id: &str) -> io::Result<(UnixStream, u32)> {
    let socket = sys::call_at_once(&format!("{}{id}", socket_prefix())).await?;
    sys::own_users_peer(&socket).map(|pid| (socket, pid.unwrap_or(0) as u32))
}

async fn describe(id: String) -> io::Result<RunningJob> {
    let (mut socket, pid) = call(&id).await?;
    let status = match timeout(PATIENCE, ask(&mut socket, &Request::Status)).await {
        Ok(Ok(Reply::Status(status))) => Some(status),
        Ok(Err(cause)) => return Err(cause),
        _ => None,
    };
    Ok(RunningJob { id, pid, status })
}

async fn ask(socket: &mut UnixStream, request: &Request) -> io::Result<Reply> {
    socket.write_all(&wire::encode(request)).await?;
    wire::read(socket).await
}
