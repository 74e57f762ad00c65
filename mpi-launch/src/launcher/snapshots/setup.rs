//! What the user has asked for, and what that means for each run of the job.

use super::{Desk, recipe};
use crate::launcher::starting::Placed;
use crate::protocol::Variables;
use crate::{Client, Job, RESTARTS_VARIABLE, SNAPSHOT_OPTIONS, STOP_STATUS_VARIABLE, sys};
use mpi_ckpt::SignalAction;
use mpi_ckpt::store::Recipe;
use mpi_ckpt::variables::{JOB, RERUN, RESUME, SCHEDULERS, SIGNALS};
use std::ffi::OsStr;
use std::fmt::Display;
use std::str::FromStr;

const USUAL_SIGNALS: &str = "USR1,USR2:stop";
/// `EX_TEMPFAIL`: try again later.
const USUAL_STOP_STATUS: u8 = 75;

#[derive(Clone, Default)]
pub(in crate::launcher) struct Setup {
    pub(super) recipe: Recipe,
    pub(super) actions: Vec<SignalAction>,
    /// The user has said something about snapshots, and so expects a checkpointer.
    pub(super) is_asked_for: bool,
    /// `None` in a test, whose ranks decide how it ends.
    pub(super) stop_status: Option<u8>,
    pub restarts: u32,
    /// What the ranks get, over all else. An empty one counts as unset.
    variables: Variables,
}

impl Setup {
    /// The error is a message for the user.
    pub fn of(job: &Job, programs: &[Placed]) -> Result<Self, String> {
        let names = || SNAPSHOT_OPTIONS.iter().map(|&(_, name)| name).chain([RESUME, JOB, RERUN]);
        // In a program that a rank has started, the environment speaks of that rank's job.
        let inherited = |name| std::env::var_os(name).filter(|_| !Client::has_ticket());
        let given = |name| job.variables.iter().rfind(|(it, _)| it == name).map(|(_, value)| value.clone());
        let value = |name| given(name).or_else(|| inherited(name)).unwrap_or_default();
        let variables = names().map(|name| (name.into(), value(name))).collect();
        let mut setup = Self { variables, ..Self::default() };

        setup.is_asked_for = names().any(|name| setup.get(name).is_some());
        setup.recipe = recipe::of(job, programs, |name| Some(setup.get(name)?.to_str()?.into()));
        setup.restarts = setup.parsed(RESTARTS_VARIABLE)?.unwrap_or(0);
        if !job.in_test {
            setup.stop_status = setup.parsed(STOP_STATUS_VARIABLE)?.or(Some(USUAL_STOP_STATUS));
            let signals: String = setup.parsed(SIGNALS)?.unwrap_or_else(|| USUAL_SIGNALS.into());
            setup.actions = SignalAction::list(&signals).map_err(|why| format!("{SIGNALS}: {why}"))?;
            setup.set(SIGNALS, signals);
        }
        if setup.restarts > 0 && setup.get(JOB).is_none() {
            setup.set(JOB, &sys::random_word().map_err(|cause| cause.to_string())?[..16]);
        }
        // The rank that looks for the job's snapshots may be on a host that the scheduler has not told.
        for (_, ids, restarts) in SCHEDULERS.into_iter().filter(|&(_, ids, _)| ids != [JOB]) {
            if let Some(values) = ids.iter().map(std::env::var_os).collect::<Option<Vec<_>>>() {
                ids.iter().zip(values).for_each(|(id, value)| setup.set(id, value));
                std::env::var_os(restarts).into_iter().for_each(|count| setup.set(restarts, count));
            }
        }
        setup.variables.retain(|name, value| !value.is_empty() || std::env::var_os(name).is_some());
        Ok(setup)
    }

    fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables.get(OsStr::new(name)).map(|value| &**value).filter(|value| !value.is_empty())
    }

    fn set(&mut self, name: &str, value: impl AsRef<OsStr>) {
        self.variables.insert(name.into(), value.as_ref().into());
    }

    fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>, String> {
        let parse = |text: &OsStr| {
            text.to_string_lossy().trim().parse().map_err(|cause| format!("{name} is {text:?}: {cause}"))
        };
        self.get(name).map(parse).transpose()
    }

    pub fn with_variables(&self, mut programs: Vec<Placed>) -> Vec<Placed> {
        programs.iter_mut().for_each(|(batch, _)| batch.variables.extend(self.variables.clone()));
        programs
    }

    pub fn signals(&self) -> impl Iterator<Item = i32> {
        self.actions.iter().map(|action| action.signal)
    }

    /// Those that must not kill a wrapper, or a rank that has no checkpointer or none yet.
    pub fn ignored_signals(&self) -> Vec<i32> {
        self.signals().filter(|_| self.is_asked_for).collect()
    }

    /// Has the next run resume from the newest snapshot of the one that `crashed`.
    pub fn prepare_rerun(&mut self, crashed: &Desk) {
        // The series of a snapshot that the user has named may hold later ones, which were passed over.
        let is_named = self.get(RESUME).is_some();
        if crashed.latest.is_some() || crashed.has_had_checkpointer && !is_named {
            self.set(RERUN, "true");
        }
    }
}
