//! What the environment says about the launcher of this process.

use super::rendezvous::Rendezvous;
use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::os::fd::RawFd;
use std::time::Duration;

const ADDRESS: &str = "ASYNC_MPI_RENDEZVOUS";
const SECRET: &str = "ASYNC_MPI_SECRET";
const SECRET_FILE: &str = "ASYNC_MPI_SECRET_FILE";
const START_TIMEOUT: &str = "ASYNC_MPI_START_TIMEOUT";
const ALONE: &str = "ASYNC_MPI_ALONE";
const RANKS: [&str; 3] = ["ASYNC_MPI_RANK", "RANK", "JOB_COMPLETION_INDEX"];
const SIZES: [&str; 2] = ["ASYNC_MPI_SIZE", "WORLD_SIZE"];

/// Long enough for a pod to pull its image.
const START_SECONDS: usize = 300;
/// A listener's answer lets anyone test guesses, so a short secret would be found.
const SHORTEST_SECRET: usize = 16;
/// From here on, Slurm's step ids stand for the batch script and its like.
const FIRST_PSEUDO_STEP: usize = 0xffff_fff0;

/// This process's place in a job.
#[derive(Debug)]
pub(super) struct Place {
    pub rank: usize,
    pub size: usize,
    pub way: Way,
    /// How long to wait for the other ranks.
    pub patience: Duration,
    /// What a rank marks itself with, so that a program which inherits its variables can tell.
    pub mark: String,
}

#[derive(Debug)]
pub(super) enum Way {
    Rendezvous(Rendezvous),
    Pmi { descriptor: RawFd, on_one_host: bool },
}

/// All that detection looks at.
pub(super) struct Surroundings<'a> {
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub is_inherited_socket: &'a dyn Fn(RawFd) -> bool,
    pub an_ancestor_has_mark: &'a dyn Fn(&str) -> bool,
    pub is_in_batch_step: &'a dyn Fn() -> bool,
    pub has_terminal: &'a dyn Fn() -> bool,
}

/// Looks at the real ones.
pub(super) fn here<T>(look: impl FnOnce(&Surroundings<'_>) -> T) -> T {
    let surroundings = Surroundings {
        variable: &|name| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned()),
        is_inherited_socket: &crate::sys::is_inherited_socket,
        an_ancestor_has_mark: &crate::sys::an_ancestor_has_mark,
        is_in_batch_step: &crate::sys::is_in_batch_step,
        has_terminal: &|| std::io::stdin().is_terminal() || std::fs::File::open("/dev/tty").is_ok(),
    };
    look(&surroundings)
}

impl Surroundings<'_> {
    pub fn detect(&self) -> Result<Option<Place>, String> {
        if self.text(ALONE).is_some_and(|value| value != "0") {
            Ok(None)
        } else if self.has(ADDRESS) || self.is_under_torchrun()? {
            self.rendezvous()
        } else if self.is_interactive() {
            Ok(None)
        } else if self.has("PMI_FD") {
            self.pmi()
        } else {
            self.advice()?.map_or(Ok(None), |advice| {
                Err(format!("{advice}. To run each copy on its own, set {ALONE}=1"))
            })
        }
    }

    /// Whether another launcher has chosen this process's host, or its ancestor's.
    pub fn has_been_placed(&self) -> bool {
        let is_task = self.is_in_step() == Ok(true) || self.has("PMI_FD");
        is_task && !self.is_interactive()
            || [ADDRESS, "TORCHELASTIC_RUN_ID", "PMIX_RANK"].iter().any(|name| self.has(name))
    }

    /// The launcher that has started this process, or its ancestor, as one of several, and their number.
    pub fn copies(&self) -> Option<(&'static str, usize)> {
        let counters = [
            ("torchrun", "WORLD_SIZE", self.has("TORCHELASTIC_RUN_ID")),
            ("mpirun", "OMPI_COMM_WORLD_SIZE", true),
            ("mpiexec", "PMI_SIZE", self.has("MPI_LOCALNRANKS")),
            ("srun", "SLURM_STEP_NUM_TASKS", self.is_in_step() == Ok(true)),
        ];
        let mut counters = counters.into_iter().filter(|&(.., applies)| applies);
        let innermost =
            counters.find_map(|(launcher, name, _)| Some((launcher, self.number(&[name]).ok()??)));
        innermost.filter(|&(_, copies)| copies > 1 && !self.is_interactive())
    }

    /// What to do instead, if this is `mpi-launch` and was started as if it were a rank.
    pub fn advice_for_launcher(&self) -> Option<String> {
        let (launcher, copies) = self.copies().filter(|_| !matches!(self.detect(), Ok(None)))?;
        Some(format!(
            "{launcher} has started {copies} copies of mpi-launch, and each would start a job; leave out \
             {launcher}. To run each copy on its own, set {ALONE}=1"
        ))
    }

    /// The shell of `srun --pty` is one task of several, but what is typed there runs once.
    fn is_interactive(&self) -> bool {
        self.has("SLURM_PTY_PORT") && (self.has_terminal)()
    }

    /// A batch script that was submitted from a step inherits that step's variables.
    fn is_in_step(&self) -> Result<bool, String> {
        let step = self.number(&["SLURM_STEP_ID", "SLURM_STEPID"])?;
        Ok(step.is_some_and(|id| id < FIRST_PSEUDO_STEP) && !(self.is_in_batch_step)())
    }

    fn text(&self, name: &str) -> Option<String> {
        (self.variable)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn has(&self, name: &str) -> bool {
        self.text(name).is_some()
    }

    /// The first of `names` that is set.
    fn number(&self, names: &[&str]) -> Result<Option<usize>, String> {
        let found = names.iter().find_map(|name| Some((name, self.text(name)?)));
        found
            .map(|(name, text)| text.parse().map_err(|_| format!("{name} is {text:?}, not a number")))
            .transpose()
    }

    fn needed(&self, names: &[&str]) -> Result<usize, String> {
        self.number(names)?.ok_or_else(|| format!("{} is not set", names[0]))
    }

    fn place(&self, rank: usize, size: usize, way: Way, mark: String) -> Result<Option<Place>, String> {
        if rank >= size || size > crate::hosts::MOST_SLOTS {
            return Err(format!("there can be no rank {rank} in a job of {size}"));
        }
        let seconds = self.number(&[START_TIMEOUT])?.unwrap_or(START_SECONDS).min(u32::MAX as usize);
        Ok(Some(Place { rank, size, way, patience: Duration::from_secs(seconds as u64), mark }))
    }

    /// A script under `srun` often sets torchrun's variables too, and then PMI needs no secret.
    fn is_under_torchrun(&self) -> Result<bool, String> {
        let has_secret = self.has(SECRET) || self.has(SECRET_FILE);
        let is_real = self.has("TORCHELASTIC_RUN_ID");
        Ok(["MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"].iter().all(|name| self.has(name))
            && (is_real || !self.has("PMI_FD"))
            && (has_secret || is_real || self.needed(&["WORLD_SIZE"])? > 1))
    }

    fn rendezvous(&self) -> Result<Option<Place>, String> {
        let (rank, size) = (self.needed(&RANKS)?, self.needed(&SIZES)?);
        let (host, port) = match self.text(ADDRESS) {
            Some(address) => {
                let parts = address.rsplit_once(':').and_then(|(host, port)| {
                    let inside = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
                    let host = inside.or(Some(host).filter(|host| !host.contains(':')))?;
                    Some((crate::hosts::Host::new(host).ok()?.name().to_owned(), port.parse().ok()?))
                });
                let parts = parts.filter(|&(_, port)| port != 0);
                parts.ok_or_else(|| format!("{ADDRESS} is {address:?}, not HOST:PORT or [IPV6]:PORT"))?
            }
            None => {
                // torchrun itself listens on MASTER_PORT.
                let port = u16::try_from(self.needed(&["MASTER_PORT"])?.saturating_add(1));
                let port = port.map_err(|_| format!("no port follows MASTER_PORT; set {ADDRESS}"))?;
                let is_all_here = self.number(&["LOCAL_WORLD_SIZE"])? == Some(size);
                let host = self.text("MASTER_ADDR").filter(|_| !is_all_here);
                (host.unwrap_or_else(|| Ipv4Addr::LOCALHOST.to_string()), port)
            }
        };
        let mark = format!("{rank} at {:.200}:{port}", host);
        if (self.an_ancestor_has_mark)(&mark) {
            return Ok(None);
        }
        let attempt = self.number(&["TORCHELASTIC_RESTART_COUNT"])?.unwrap_or(0) as u64;
        let rendezvous = Rendezvous { host, port, secret: self.secret()?, attempt };
        self.place(rank, size, Way::Rendezvous(rendezvous), mark)
    }

    fn secret(&self) -> Result<Vec<u8>, String> {
        let secret = match (self.text(SECRET), self.text(SECRET_FILE)) {
            (Some(_), Some(_)) => return Err(format!("both {SECRET} and {SECRET_FILE} are set")),
            (Some(secret), None) => secret.into_bytes(),
            (None, Some(path)) => std::fs::read(&path)
                .map_err(|cause| format!("cannot read {SECRET_FILE}, {path}: {cause}"))?
                .trim_ascii()
                .into(),
            (None, None) => Vec::new(),
        };
        if secret.len() < SHORTEST_SECRET {
            return Err(format!(
                "every rank needs the same secret of at least {SHORTEST_SECRET} characters, such as \
                 `openssl rand -hex 32` makes, in {SECRET} or in the file that {SECRET_FILE} names"
            ));
        }
        Ok(secret)
    }

    fn pmi(&self) -> Result<Option<Place>, String> {
        let descriptor = RawFd::try_from(self.needed(&["PMI_FD"])?).unwrap_or(RawFd::MAX);
        let (rank, size) = (self.needed(&["PMI_RANK"])?, self.needed(&["PMI_SIZE"])?);
        let mark = format!("{rank} on PMI_FD {descriptor}");
        if (self.is_inherited_socket)(descriptor) {
            // Hydra's ranks may inherit the variables of the Slurm step that started its proxies.
            let on_one_host = match self.number(&["MPI_LOCALNRANKS"])? {
                Some(local) => local == size,
                None => size == 1 || self.number(&["SLURM_STEP_NUM_NODES"])? == Some(1),
            };
            self.place(rank, size, Way::Pmi { descriptor, on_one_host }, mark)
        } else if size == 1 || (self.an_ancestor_has_mark)(&mark) {
            Ok(None)
        } else {
            Err(format!("PMI_FD is {descriptor}, which is not open; a wrapper script must leave it open"))
        }
    }

    /// What to do instead, if this is one of several copies.
    fn advice(&self) -> Result<Option<String>, String> {
        let is_step = self.is_in_step()?;
        let tasks = self.number(&["SLURM_STEP_NUM_TASKS"])?.filter(|_| is_step);
        let several = |copies: usize, advice: &str| (copies > 1).then(|| format!("{copies} copies {advice}"));
        Ok(if let Some(copies) = self.number(&["OMPI_COMM_WORLD_SIZE"])? {
            several(copies, "were started by Open MPI's mpirun; use mpi-launch, which takes the same options")
        } else if self.has("PMI_PORT") {
            Some("this launcher offers PMI_PORT, not PMI_FD; leave out -pmi-port, or use mpi-launch".into())
        } else if let Some(copies) = self.number(&["PMI_SIZE"])? {
            several(copies, "were started with no PMI_FD; use mpi-launch, or MPICH's mpiexec")
        } else if let Some(copies) = tasks {
            several(
                copies,
                "were started by srun without PMI-2; use `srun --mpi=pmi2`, or mpi-launch in place of srun",
            )
        } else if self.has("PMIX_RANK") {
            Some("this launcher offers only PMIx; use mpi-launch, or `srun --mpi=pmi2`".into())
        } else if let Some(copies) = self.number(&SIZES[..1])? {
            several(copies, &format!("are expected, but {ADDRESS} does not give rank 0's HOST:PORT"))
        } else {
            None
        })
    }
}
