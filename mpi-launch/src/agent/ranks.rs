//! The rank processes. Each leads a process group, so that a signal also reaches what a wrapper started.

use crate::protocol::{AGENT_VARIABLE, ENDING_SIGNALS, Exit, Plan, TICKET_VARIABLE};
use crate::{Failure, sys};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

#[derive(Default)]
pub(super) struct Ranks {
    /// Those not yet reaped, whose ids therefore cannot have been reused.
    running: RefCell<HashMap<Pid, usize>>,
    doomed: Cell<bool>,
    killed: Cell<bool>,
}

impl Ranks {
    pub fn start(&self, plan: &Plan, rank: usize, ticket: &str) -> Result<Child, Failure> {
        let mut command = Command::new(&plan.program);
        command
            .args(&plan.arguments)
            .envs(plan.variables.iter().cloned())
            .env_remove(AGENT_VARIABLE)
            .env(TICKET_VARIABLE, ticket)
            .env("ASYNC_MPI_RANK", rank.to_string())
            .env("ASYNC_MPI_SIZE", plan.ranks.to_string())
            .stdin(if plan.stdin_rank == Some(rank) { Stdio::piped() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0);
        sys::die_with_this_thread(&mut command);
        let child = command.spawn().map_err(|cause| {
            let status = if cause.kind() == io::ErrorKind::NotFound {
                Failure::NOT_FOUND
            } else {
                Failure::CANNOT_RUN
            };
            Failure::new(
                status,
                format!("cannot start {:?} as rank {rank} on {}: {cause}", plan.program, sys::host_name()),
            )
        })?;
        self.running.borrow_mut().insert(Pid::from_child(&child), rank);
        Ok(child)
    }

    pub fn signal(&self, number: i32) {
        let Some(signal) = Signal::from_named_raw(number) else { return };
        self.doomed.set(self.doomed.get() || signal == Signal::KILL || ENDING_SIGNALS.contains(&number));
        self.killed.set(self.killed.get() || signal == Signal::KILL);
        for &pid in self.running.borrow().keys() {
            // A rank may have left its group.
            if kill_process_group(pid, signal).is_err() || signal == Signal::KILL {
                let _ = kill_process(pid, signal);
            }
        }
    }

    /// Whether the launcher has begun to end the job.
    pub fn are_doomed(&self) -> bool {
        self.doomed.get()
    }

    /// Whether the job's processes have been asked to end, and still have time for it.
    pub fn are_in_grace(&self) -> bool {
        self.doomed.get() && !self.killed.get()
    }

    pub fn any_running(&self) -> bool {
        !self.running.borrow().is_empty()
    }

    /// Reaps every child that has ended, and returns the ranks among them.
    pub fn reap(&self) -> Vec<(usize, Exit)> {
        let ended = std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok().flatten());
        let exits = ended.filter_map(|(pid, status)| {
            let exit = status
                .terminating_signal()
                .map_or(Exit::Code(status.exit_status().unwrap_or(1) as u8), Exit::Signal);
            Some((self.running.borrow_mut().remove(&pid)?, exit))
        });
        exits.collect()
    }
}
