//! A checkpointer's settings, from the program and from the environment.

use crate::store::checksum;
use mpi_core::{Error, ErrorKind, Result};
use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

/// The environment variables that override a program's [`Settings`]. The launcher's flags set them.
pub mod variables {
    /// A path.
    pub const DIRECTORY: &str = "ASYNC_MPI_SNAPSHOT_DIR";
    /// A path.
    pub const RESUME: &str = "ASYNC_MPI_SNAPSHOT_RESUME";
    /// A number.
    pub const KEEP: &str = "ASYNC_MPI_SNAPSHOT_KEEP";
    /// Seconds.
    pub const EVERY: &str = "ASYNC_MPI_SNAPSHOT_EVERY";
    /// Seconds.
    pub const PATIENCE: &str = "ASYNC_MPI_SNAPSHOT_PATIENCE";
    /// `true` or `false`.
    pub const COMPRESS: &str = "ASYNC_MPI_SNAPSHOT_COMPRESS";
    /// `true` or `false`.
    pub const BACKGROUND: &str = "ASYNC_MPI_SNAPSHOT_BACKGROUND";
    /// [`SignalAction`](crate::SignalAction)s with commas between them.
    pub const SIGNALS: &str = "ASYNC_MPI_SNAPSHOT_SIGNALS";
    /// A word that is the same in every run of one job and in no other job, where no scheduler gives one.
    pub const JOB: &str = "ASYNC_MPI_SNAPSHOT_JOB";
    /// `true` if the job has run before, whatever a scheduler says.
    pub const RERUN: &str = "ASYNC_MPI_SNAPSHOT_RERUN";
    /// For each scheduler a name, the variables that hold a job's id, and the one that counts its restarts.
    pub const SCHEDULERS: [(&str, &[&str], &str); 4] = [
        ("slurm", &["SLURM_JOB_ID"], "SLURM_RESTART_COUNT"),
        ("sge", &["JOB_ID", "SGE_TASK_ID"], "RESTARTED"),
        ("torchrun", &["TORCHELASTIC_RUN_ID"], "TORCHELASTIC_RESTART_COUNT"),
        ("job", &[JOB], RERUN),
    ];
}

/// Where, when and how a [`Checkpointer`](crate::Checkpointer) saves. All its ranks need the same.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// The folder in which each job gets one for its snapshots. All hosts have to share it. It is
    /// `snapshots` by default.
    pub directory: PathBuf,
    /// A snapshot or a folder of them to restore. Later snapshots go beside it.
    pub resume: Option<PathBuf>,
    /// How many of the newest snapshots are kept: 3 by default, and at least 1.
    pub keep: usize,
    /// The time from the end of one snapshot to the next.
    pub every: Option<Duration>,
    /// How long a snapshot waits for a rank to reach its safe point: 5 minutes by default.
    pub patience: Duration,
    /// Compresses with LZ4.
    pub compress: bool,
    /// Pauses only for a copy of the state in memory, and writes that while the job goes on.
    pub background: bool,
    /// The signals that ask for a snapshot. Their handlers stay for the life of the process.
    pub signals: Vec<SignalAction>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            directory: "snapshots".into(),
            resume: None,
            keep: 3,
            every: None,
            patience: Duration::from_secs(300),
            compress: false,
            background: false,
            signals: Vec::new(),
        }
    }
}

/// A signal that asks for a snapshot. As text it is a name such as `USR1`, or `USR2:stop`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SignalAction {
    /// The signal's number.
    pub signal: i32,
    /// Whether the job ends after the snapshot.
    pub stop: bool,
}

impl SignalAction {
    /// Reads some with commas between them, or `none`.
    pub fn list(text: &str) -> Result<Vec<Self>, String> {
        text.split(',').filter(|name| !name.trim().eq_ignore_ascii_case("none")).map(str::parse).collect()
    }
}

impl FromStr for SignalAction {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let upper = text.trim().to_ascii_uppercase();
        let name = upper.strip_suffix(":STOP");
        let signal = match name.unwrap_or(&upper).trim_start_matches("SIG") {
            "USR1" => libc::SIGUSR1,
            "USR2" => libc::SIGUSR2,
            "TERM" => libc::SIGTERM,
            "HUP" => libc::SIGHUP,
            "INT" => libc::SIGINT,
            "XCPU" => libc::SIGXCPU,
            "URG" => libc::SIGURG,
            _ => {
                return Err(format!(
                    "{text:?} is none of USR1, USR2, TERM, HUP, INT, XCPU and URG, with or without :stop"
                ));
            }
        };
        Ok(Self { signal, stop: name.is_some() })
    }
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}

fn parsed<T, E: std::fmt::Display>(name: &str, parse: impl Fn(&str) -> Result<T, E>) -> Result<Option<T>> {
    let parse = |text: OsString| {
        parse(&text.to_string_lossy().trim().to_ascii_lowercase())
            .map_err(|cause| Error::new(ErrorKind::InvalidArgument, format!("{name} is {text:?}: {cause}")))
    };
    variable(name).map(parse).transpose()
}

fn seconds(text: &str) -> Result<Duration, Box<dyn std::error::Error>> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Settings {
    /// A spawned job does not take over its parent's snapshot.
    pub(crate) fn with_environment(self, is_spawned: bool) -> Result<Self> {
        Ok(Self {
            directory: variable(variables::DIRECTORY).map_or(self.directory, Into::into),
            resume: variable(variables::RESUME).filter(|_| !is_spawned).map(Into::into).or(self.resume),
            keep: parsed(variables::KEEP, str::parse)?.unwrap_or(self.keep).max(1),
            every: parsed(variables::EVERY, seconds)?.or(self.every),
            patience: parsed(variables::PATIENCE, seconds)?.unwrap_or(self.patience),
            compress: parsed(variables::COMPRESS, str::parse)?.unwrap_or(self.compress),
            background: parsed(variables::BACKGROUND, str::parse)?.unwrap_or(self.background),
            signals: parsed(variables::SIGNALS, SignalAction::list)?.unwrap_or(self.signals),
        })
    }
}

/// How a job that is run again knows its own snapshots.
pub(crate) struct Identity {
    pub key: String,
    pub is_rerun: bool,
}

impl Identity {
    /// `particulars` tell it from other programs that the same batch job runs.
    pub fn of_this_job(particulars: &[u8]) -> Result<Option<Self>> {
        let told = parsed(variables::RERUN, str::parse)?.unwrap_or(false);
        let identify = |&(name, ids, restarts): &(&str, &[&str], &str)| {
            let id = ids
                .iter()
                .map(|&id| Some(variable(id)?.to_string_lossy().into_owned()))
                .collect::<Option<Vec<_>>>()?;
            let id = id.join(".").replace(".undefined", "");
            // Of the whole id, since two may look alike in a folder's name.
            let digest = checksum(&[id.as_bytes(), particulars].concat()) as u32;
            let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "_");
            let count = variable(restarts).and_then(|count| count.to_str()?.trim().parse::<u32>().ok());
            let key = format!("{name}-{id:.64}-{digest:08x}");
            Some(Self { key, is_rerun: told || count.is_some_and(|count| count > 0) })
        };
        Ok(variables::SCHEDULERS.iter().find_map(identify))
    }
}
