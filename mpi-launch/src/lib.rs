//! Starts, watches and ends the ranks of an `async-mpi` job.
//!
//! Three kinds of process take part. The *launcher* ([`Job::run`]) decides and prints. The *agent*
//! ([`run_agent_if_asked`]) is the parent of the ranks, and ends them and all their descendants when
//! its link to the launcher closes. A *rank* checks in with its agent through a [`Client`].

mod agent;
mod client;
mod control;
mod foreign;
pub mod hosts;
pub mod insight;
mod job;
mod launcher;
mod protocol;
mod remote;
#[cfg(test)]
mod seeded;
mod signals;
mod snapshot_options;
mod sys;
mod wire;

pub use agent::run_agent_if_asked;
pub use client::{Client, harness_arguments};
pub use control::{JobStatus, RunningJob, running_jobs};
pub use foreign::Membership;
pub use job::{Failure, Job, Program, TRANSPORT_VARIABLE, TransportChoice};
pub use launcher::Embedded;
pub use snapshot_options::{RESTARTS_VARIABLE, SNAPSHOT_OPTIONS, STOP_STATUS_VARIABLE};
