//! The options for snapshots, and the variables that they set.

use super::values;
use clap::{Args, ValueHint};
use mpi_ckpt::{SignalAction, variables};
use mpi_launch::{RESTARTS_VARIABLE, STOP_STATUS_VARIABLE};
use std::ffi::OsString;
use std::num::NonZero;
use std::path::{PathBuf, absolute};
use std::time::Duration;

#[derive(Args)]
#[command(next_help_heading = "Checkpoints")]
pub struct SnapshotOptions {
    /// The folder for snapshots, which all hosts must share [default: snapshots]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    snapshot_dir: Option<PathBuf>,

    /// Take a snapshot this long after the last: seconds, or a time such as 10m
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    checkpoint_every: Option<Duration>,

    /// Keep this many of the job's newest snapshots [default: 3]
    #[arg(long, value_name = "N")]
    snapshot_keep: Option<NonZero<usize>>,

    /// Compress snapshots
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    snapshot_compress: Option<bool>,

    /// Pause only for a copy of the state in memory, and write that while the job goes on
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    snapshot_background: Option<bool>,

    /// Give a snapshot up if a rank takes this long to reach its safe point [default: 5m]
    #[arg(long, value_name = "TIME", value_parser = values::time)]
    snapshot_patience: Option<Duration>,

    /// The signals that ask for a snapshot, as in USR1,TERM:stop, or none [default: USR1,USR2:stop]
    #[arg(long, value_name = "LIST", value_parser = |text: &str| SignalAction::list(text).map(|_| text.to_owned()))]
    snapshot_signals: Option<String>,

    /// The exit status of a job that stops after a snapshot; 99 requeues under Grid Engine [default: 75]
    #[arg(long, value_name = "STATUS")]
    stop_status: Option<u8>,

    /// After a crash, run the job again from its newest snapshot, at most this often
    #[arg(long, value_name = "N")]
    restarts: Option<u32>,
}

impl SnapshotOptions {
    pub fn variables(&self) -> Result<Vec<(OsString, OsString)>, String> {
        fn text(value: Option<impl ToString>) -> Option<OsString> {
            value.map(|value| value.to_string().into())
        }
        let seconds = |time: Option<Duration>| text(time.map(|time| time.as_secs_f64()));
        let directory = self.snapshot_dir.as_ref().map(absolute).transpose();
        let directory = directory.map_err(|cause| format!("cannot tell where --snapshot-dir is: {cause}"))?;
        let all = [
            (variables::DIRECTORY, directory.map(Into::into)),
            (variables::EVERY, seconds(self.checkpoint_every)),
            (variables::KEEP, text(self.snapshot_keep)),
            (variables::COMPRESS, text(self.snapshot_compress)),
            (variables::BACKGROUND, text(self.snapshot_background)),
            (variables::PATIENCE, seconds(self.snapshot_patience)),
            (variables::SIGNALS, text(self.snapshot_signals.as_ref())),
            (STOP_STATUS_VARIABLE, text(self.stop_status)),
            (RESTARTS_VARIABLE, text(self.restarts)),
        ];
        Ok(all.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }
}
