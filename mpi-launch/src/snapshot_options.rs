//! The launcher's options for snapshots. Each sets a variable, so that a program run bare, or under another
//! launcher, is told in the same way.

use mpi_ckpt::variables;

/// The variable that holds how often a job is run again after a crash.
pub const RESTARTS_VARIABLE: &str = "ASYNC_MPI_SNAPSHOT_RESTARTS";
/// The variable that holds the exit status of a job that is stopped after a snapshot.
pub const STOP_STATUS_VARIABLE: &str = "ASYNC_MPI_SNAPSHOT_STOP_STATUS";

/// The long options that a restart repeats, each with its variable.
pub const SNAPSHOT_OPTIONS: [(&str, &str); 9] = [
    ("snapshot-dir", variables::DIRECTORY),
    ("checkpoint-every", variables::EVERY),
    ("snapshot-keep", variables::KEEP),
    ("snapshot-compress", variables::COMPRESS),
    ("snapshot-background", variables::BACKGROUND),
    ("snapshot-patience", variables::PATIENCE),
    ("snapshot-signals", variables::SIGNALS),
    ("stop-status", STOP_STATUS_VARIABLE),
    ("restarts", RESTARTS_VARIABLE),
];
