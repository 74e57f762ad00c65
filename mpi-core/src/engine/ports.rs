//! The calls that wait at this rank's open ports.

use super::State;
use crate::transport::ProcessId;
use hashbrown::HashMap;
use std::collections::VecDeque;

/// By the port's number.
pub(super) type Ports = HashMap<u64, VecDeque<ProcessId>>;

impl State {
    pub(crate) fn open_port(&mut self, number: u64) {
        self.ports.insert(number, VecDeque::new());
    }

    pub(crate) fn close_port(&mut self, number: u64) {
        for caller in self.ports.remove(&number).into_iter().flatten() {
            self.peer_of(caller).into_iter().for_each(|peer| self.part_from(peer));
        }
    }

    /// Queues a new link's other end, if it has called a port.
    pub(super) fn note_caller(&mut self, caller: ProcessId) {
        if let Some(callers) = self.ports.get_mut(&caller.job()) {
            callers.push_back(caller);
            self.waiters.wake_all();
        }
    }

    pub(crate) fn next_caller(&mut self, number: u64) -> Option<ProcessId> {
        self.ports.get_mut(&number)?.pop_front()
    }
}
