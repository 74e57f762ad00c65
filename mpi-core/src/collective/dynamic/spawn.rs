//! Starting more processes.

use super::meeting::{Deal, Manner, Offer, meet};
use super::roster::Roster;
use crate::bootstrap::{Program, SpawnOrder, Spawned};
use crate::codec::encode;
use crate::collective::{Call, Kind, run_boxed};
use crate::transport::ProcessId;
use crate::{Bootstrap, Comm, ErrorKind, InterComm, Result};
use futures::FutureExt;
use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

/// A program to [spawn](Comm::spawn).
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    program: Program,
    survive_failures: bool,
}

impl Command {
    /// A path, or a name to look for on the `PATH`.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            program: Program { path: Some(program.as_ref().into()), ..Program::default() },
            survive_failures: false,
        }
    }

    /// The running program, without its arguments. Inside `#[async_mpi::test]` it is the running test.
    /// [`Comm::parent`] tells a child that it is one.
    pub fn current() -> Self {
        Self { program: Program::default(), survive_failures: false }
    }

    /// Adds an argument.
    pub fn arg(self, argument: impl AsRef<OsStr>) -> Self {
        self.args([argument])
    }

    /// Adds arguments.
    pub fn args(mut self, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.program.arguments.extend(arguments.into_iter().map(|argument| argument.as_ref().into()));
        self
    }

    /// Sets a variable, beside those that the spawning rank was started with.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.program.variables.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the working directory. By default it is the spawning rank's.
    pub fn current_dir(mut self, directory: impl AsRef<Path>) -> Self {
        self.program.directory = Some(directory.as_ref().into());
        self
    }

    /// Chooses one of the job's hosts. By default children go where there is room.
    pub fn host(mut self, name: impl Into<String>) -> Self {
        self.program.host = Some(name.into());
        self
    }

    /// With `true`, a child's death ends neither its siblings nor its parents. They get errors.
    pub fn survive_failures(self, survive_failures: bool) -> Self {
        Self { survive_failures, ..self }
    }
}

/// Kills a job that its parents will never get to know.
pub(super) struct Unclaimed(Arc<dyn Bootstrap>, Option<u64>);

impl Unclaimed {
    pub fn new(bootstrap: &Arc<dyn Bootstrap>, job: u64) -> Self {
        Self(bootstrap.clone(), Some(job))
    }

    pub fn claim(mut self) {
        self.1 = None;
    }
}

impl Drop for Unclaimed {
    fn drop(&mut self) {
        self.1.into_iter().for_each(|job| self.0.kill(job, None));
    }
}

/// # More processes
impl Comm {
    /// Starts `count` processes with a world of their own, and connects this group to them. It is a
    /// collective, and only the root's `command` and `count` are used.
    ///
    /// It is all or nothing: if one child cannot be started or ends before it has joined, none is left,
    /// every parent gets the same error, and this communicator stays usable. Dropping the future, on any
    /// parent, kills the children too and poisons this communicator's collectives.
    #[track_caller]
    pub fn spawn(
        &self,
        root: usize,
        command: Command,
        count: usize,
    ) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        self.spawn_multiple(root, vec![(command, count)])
    }

    /// Like [`spawn`](Self::spawn), for several programs in one world, numbered in this order. They survive
    /// failures if any of the commands says so.
    #[track_caller]
    pub fn spawn_multiple(
        &self,
        root: usize,
        commands: Vec<(Command, usize)>,
    ) -> impl Future<Output = Result<InterComm>> + Send + use<> {
        run_boxed!(call = Call::rooted(self, Kind::Spawn, root) => {
            let mut children = None;
            let deal = if call.place().0 == root { Some(start(call, commands, &mut children).await) } else { None };
            let met = meet(call, root, deal, Manner::Parent).await?;
            children.into_iter().filter(|_| met.is_ok()).for_each(Unclaimed::claim);
            Ok(met)
        })
        .map(Result::flatten)
    }

    /// The ranks that spawned this process, unless it was not spawned or has disconnected from them.
    pub fn parent(&self) -> Option<InterComm> {
        self.channel.engine.parent().clone()
    }
}

async fn start(
    call: &Call,
    commands: Vec<(Command, usize)>,
    children: &mut Option<Unclaimed>,
) -> Result<Deal> {
    let survive_failures = commands.iter().any(|(command, _)| command.survive_failures);
    let wanted = commands.into_iter().filter(|&(_, count)| count > 0);
    let programs = Vec::from_iter(wanted.map(|(command, count)| Program { count, ..command.program }));
    call.require(!programs.is_empty(), || "is of no process".into())?;

    let (engine, bootstrap) = (&call.on.engine, call.on.engine.bootstrap.clone());
    let by = engine.credentials().me.job();
    let (offer, their_lot) = (Offer::of(call, by)?, getrandom::u64().map_err(std::io::Error::from)?);
    let (our_lot, letter) = (offer.lot, encode::<Deal>(&(offer, their_lot))?.into_vec().into());
    let spawn = async move {
        let Spawned { job, cards } =
            bootstrap.spawn(SpawnOrder { programs, survive_failures, letter }).await?;
        Ok((job, cards, Some(Unclaimed::new(&bootstrap, job))))
    };
    let (job, cards);
    (job, cards, *children) = engine.in_background(spawn).await?;
    let members =
        cards.into_iter().enumerate().map(|(rank, card)| (ProcessId::new(job, rank), card)).collect();
    Ok((Offer { roster: Roster::new(engine, members, by)?, leader: 0, lot: their_lot }, our_lot))
}

/// The children's side of a spawn.
pub(crate) async fn meet_parent(world: &Comm, letter: &[u8]) -> Result<InterComm> {
    run_boxed!(call = Call::rooted(world, Kind::Spawn, 0) => {
        let damaged = |cause| call.error(ErrorKind::Launch, &format!("has a damaged word from its parent: {cause}"));
        let deal = (call.place().0 == 0).then(|| crate::codec::decode(letter).map_err(damaged));
        meet(call, 0, deal, Manner::Child).await
    })
    .await?
}
