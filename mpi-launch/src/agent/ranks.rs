//! The processes of one job. Each rank leads a process group, so that a signal also reaches what a
//! wrapper started.

use crate::protocol::{AGENT_VARIABLE, Batch, ENDING_SIGNALS, Plan, TICKET_VARIABLE};
use crate::{Failure, sys};
use rustix::process::{
    Pid, Signal, kill_process, kill_process_group, test_kill_process, test_kill_process_group,
};
use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};

#[derive(Clone, Copy)]
struct Group {
    leader: Pid,
    leader_reaped: bool,
}

#[derive(Default)]
pub(super) struct Ranks {
    /// By rank, those that may have a process left.
    groups: RefCell<HashMap<usize, Group>>,
    doomed: Cell<bool>,
    killed: Cell<bool>,
}

/// What sets a rank apart from the others of its batch.
pub(super) struct Particulars {
    pub rank: usize,
    /// Its place among its job's ranks on this host.
    pub local_rank: usize,
    pub ticket: String,
    pub cpus: Option<Vec<usize>>,
}

impl Ranks {
    pub fn start(
        &self,
        plan: &Plan,
        batch: &Batch,
        own: &Particulars,
        outputs: [Stdio; 2],
    ) -> io::Result<Child> {
        let (rank, [stdout, stderr]) = (own.rank, outputs);
        let mut command = Command::new(&batch.program);
        if let Some(environment) = &batch.environment {
            command.env_clear().envs(environment);
        }
        if let Some(directory) = &batch.directory {
            command.current_dir(directory).env("PWD", directory);
        }
        command
            .args(&batch.arguments)
            .envs(&batch.variables)
            .env_remove(AGENT_VARIABLE)
            .env(TICKET_VARIABLE, &own.ticket)
            .env("ASYNC_MPI_RANK", rank.to_string())
            .env("ASYNC_MPI_SIZE", plan.size.to_string())
            .env("ASYNC_MPI_LOCAL_RANK", own.local_rank.to_string())
            .env("ASYNC_MPI_LOCAL_SIZE", plan.ranks_on_host().to_string())
            .stdin(if plan.stdin_rank == Some(rank) { Stdio::piped() } else { Stdio::null() })
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0);
        sys::die_with_this_thread(&mut command);
        sys::ignore_signals(&mut command, plan.ignored_signals.clone());
        if let Some(cpus) = &own.cpus {
            sys::bind(&mut command, cpus)?;
        }
        // It panics over a failed `exec` in a process that ignores SIGCHLD, as an embedding one may.
        let child = catch_unwind(AssertUnwindSafe(|| command.spawn()))
            .unwrap_or_else(|_| Err(io::Error::other("it is missing or cannot be run")))?;
        self.groups
            .borrow_mut()
            .insert(rank, Group { leader: Pid::from_child(&child), leader_reaped: false });
        Ok(child)
    }

    pub fn note_reaped(&self, rank: usize) {
        let mut groups = self.groups.borrow_mut();
        if let Some(group) =
            groups.remove(&rank).filter(|group| test_kill_process_group(group.leader).is_ok())
        {
            groups.insert(rank, Group { leader_reaped: true, ..group });
        }
    }

    /// Signals one rank, or all.
    pub fn signal(&self, rank: Option<usize>, number: i32) {
        let Some(signal) = Signal::from_named_raw(number) else { return };
        let groups = self.groups.borrow();
        if let Some(rank) = rank {
            return groups.get(&rank).into_iter().for_each(|group| group.signal(signal));
        }
        self.doomed.set(self.doomed.get() || signal == Signal::KILL || ENDING_SIGNALS.contains(&number));
        self.killed.set(self.killed.get() || signal == Signal::KILL);
        groups.values().for_each(|group| group.signal(signal));
    }

    /// Whether the launcher has begun to end the job.
    pub fn are_doomed(&self) -> bool {
        self.doomed.get()
    }

    /// Whether the job's processes have been asked to end, and still have time for it.
    pub fn are_in_grace(&self) -> bool {
        self.doomed.get() && !self.killed.get()
    }
}

impl Group {
    fn signal(self, signal: Signal) {
        if self.leader_reaped {
            // If the leader's id is in use again, the group ended long ago.
            if test_kill_process(self.leader).is_err() {
                let _ = kill_process_group(self.leader, signal);
            }
        } else if kill_process_group(self.leader, signal).is_err() || signal == Signal::KILL {
            // A rank may have left its group.
            let _ = kill_process(self.leader, signal);
        }
    }
}

/// Says why `rank` did not start. The error alone does not tell a missing program from a missing directory.
pub(super) fn cannot_start(batch: &Batch, rank: usize, host: &str, cause: &io::Error) -> Failure {
    let what = format!("cannot start {:?} as rank {rank} on {host}", batch.program);
    match &batch.directory {
        Some(directory) if !directory.join(".").exists() => {
            Failure::new(Failure::CANNOT_RUN, format!("{what}: the directory {directory:?}: {cause}"))
        }
        _ if cause.kind() == io::ErrorKind::NotFound => {
            Failure::new(Failure::NOT_FOUND, format!("{what}: {cause}"))
        }
        _ => Failure::new(Failure::CANNOT_RUN, format!("{what}: {cause}")),
    }
}
