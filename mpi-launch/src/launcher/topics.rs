//! Where what ranks report, and what commands ask, is handed to the module that deals with it.

use super::supervisor::Supervisor;
use crate::control::{Answers, Reply, Request};
use bytes::Bytes;
use mpi_core::bootstrap::Topic;
use mpi_core::transport::ProcessId;

impl Supervisor {
    /// [`Roster::order`](super::roster::Roster::order) is the way back.
    pub fn on_report(&mut self, process: ProcessId, topic: Topic, report: &Bytes) {
        match topic {
            Topic::Recipe => {}
            Topic::Insight => self.on_insight(process, report),
            Topic::Snapshots => self.on_snapshot_report(process, report),
        }
    }

    pub fn on_request(&mut self, request: Request, answers: Answers) {
        match request {
            Request::Inspect => self.begin_survey(super::watch::Purpose::Inspect(answers)),
            Request::Status => _ = answers.send(Reply::Status(self.status())),
            Request::Checkpoint { stop } => self.on_checkpoint_request(stop, answers),
        }
    }
}
