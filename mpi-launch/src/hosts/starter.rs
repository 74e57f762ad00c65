//! The commands that start a process on another host.

use super::Host;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::process::Command;

/// Variables of an allocation or step that `srun` would take for options of the agents' step.
const SRUN_OPTIONS: &[&str] = &[
    // They are about the job's tasks, and the step has one on each node.
    "SLURM_NTASKS",
    "SLURM_NPROCS",
    "SLURM_NTASKS_PER_NODE",
    "SLURM_NTASKS_PER_CORE",
    "SLURM_NTASKS_PER_SOCKET",
    "SLURM_NTASKS_PER_GPU",
    "SLURM_DISTRIBUTION",
    "SLURM_HOSTFILE",
    // They would leave all ranks of a node with the share of one task.
    "SLURM_CPUS_PER_TASK",
    "SRUN_CPUS_PER_TASK",
    "SLURM_GPUS_PER_TASK",
    "SLURM_GPU_BIND",
    "SLURM_TRES_PER_TASK",
    "SLURM_TRES_BIND",
    // It counts those of all nodes, and the step lacks the launcher's.
    "SLURM_GPUS",
    // They clash with the step's options.
    "SLURM_EXACT",
    "SLURM_EXCLUSIVE",
    "SLURM_DEBUG",
    // The launcher reads the output.
    "SLURM_LABELIO",
    "SLURM_STDOUTMODE",
    "SLURM_STDERRMODE",
];

/// A way to start a process on another host. The default is `ssh`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Starter {
    /// `ssh`, with these options of the user's before ours.
    Ssh {
        /// Its path.
        program: OsString,
        /// Where two options disagree, ssh follows the first.
        options: Vec<OsString>,
    },
    /// A program and its first arguments. It is then given a host and a line for that host's shell.
    Shell(Vec<OsString>),
    /// Slurm's `srun`.
    Srun,
    /// Grid Engine's `qrsh -inherit`, at this path.
    Qrsh(PathBuf),
    /// LSF's `blaunch`.
    Blaunch,
}

impl Default for Starter {
    fn default() -> Self {
        Self::Ssh { program: "ssh".into(), options: Vec::new() }
    }
}

impl Starter {
    /// The starter that a user's line such as `ssh -i key` describes. It is split as a shell would.
    pub fn from_shell_line(line: &OsStr) -> Result<Self, String> {
        let words = shlex::bytes::split(line.as_bytes()).filter(|words| !words.is_empty());
        let words = words.ok_or_else(|| format!("{line:?} is not a command"))?;
        let mut words: Vec<_> = words.into_iter().map(OsString::from_vec).collect();
        if PathBuf::from(&words[0]).ends_with("ssh") {
            return Ok(Self::Ssh { program: words.remove(0), options: words });
        }
        Ok(Self::Shell(words))
    }

    /// The program that it runs here, for messages.
    pub fn program(&self) -> &OsStr {
        match self {
            Self::Ssh { program, .. } => program,
            Self::Shell(words) => words.first().map_or("".as_ref(), |program| program),
            Self::Srun => "srun".as_ref(),
            Self::Qrsh(path) => path.as_ref(),
            Self::Blaunch => "blaunch".as_ref(),
        }
    }

    /// The command that runs `words`, a program and its arguments, unchanged on `host`.
    ///
    /// It stays in the foreground and passes stdin on. `srun` passes output on a line at a time.
    /// Only a scheduler's starter passes the environment on.
    pub fn command(&self, host: &Host, words: &[OsString]) -> Result<Command, String> {
        if !matches!(self, Self::Ssh { .. }) && (host.user().is_some() || host.port().is_some()) {
            return Err(format!("{host} has a user or a port, which {:?} cannot use", self.program()));
        }
        let mut command = Command::new(self.program());
        match self {
            Self::Ssh { options, .. } => {
                // Nobody could answer the prompts of many hosts at once.
                command.args(options).args(["-T", "-x", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20"]);
                command.args(host.user().into_iter().flat_map(|user| ["-l", user]));
                command.args(host.port().map(|port| format!("-p{port}")));
                command.args(["--", host.name()]).arg(shell_line(words)?)
            }
            Self::Shell(own) => command.args(own.iter().skip(1)).arg(host.name()).arg(shell_line(words)?),
            Self::Srun => return Ok(srun(&[host], words)),
            Self::Qrsh(_) => command.args(["-inherit", "-V", host.name()]).arg(shell_line(words)?),
            Self::Blaunch => command.arg(host.name()).arg(shell_line(words)?),
        };
        Ok(command)
    }

    /// The variables that are kept from it, and so have to reach the ranks by another way.
    pub(crate) fn withheld_variables(&self) -> &[&str] {
        if *self == Self::Srun { SRUN_OPTIONS } else { &[] }
    }

    /// One command that runs `words` once on each of `hosts`, if this starter has one, as `srun` does.
    /// Each copy gets all of stdin, and finds its host's name in `SLURMD_NODENAME`.
    pub fn command_for_all(&self, hosts: &[&Host], words: &[OsString]) -> Option<Command> {
        (*self == Self::Srun).then(|| srun(hosts, words))
    }
}

fn srun(hosts: &[&Host], words: &[OsString]) -> Command {
    let mut command = Command::new("srun");
    let names: Vec<_> = hosts.iter().map(|host| host.name()).collect();
    command.args([format!("--nodes={}", names.len()), format!("--ntasks={}", names.len())]);
    command.arg(format!("--nodelist={}", names.join(",")));
    // The step takes all that the job has on the host, and does not wait for other steps. The end of
    // one agent is for the launcher to judge.
    command.args(["--ntasks-per-node=1", "--whole", "--overlap", "--cpu-bind=none", "--mpi=none"]);
    command.args(["--kill-on-bad-exit=0", "--wait=0", "--no-kill", "--input=all", "--export=ALL", "--quiet"]);
    command.env("SLURM_EXTERNAL_LAUNCHER", "1").arg("--").args(words);
    for name in SRUN_OPTIONS {
        command.env_remove(name);
    }
    command
}

fn shell_line(words: &[OsString]) -> Result<OsString, String> {
    let line = shlex::bytes::try_join(words.iter().map(|word| word.as_bytes()));
    line.map(OsString::from_vec).map_err(|cause| format!("cannot pass {words:?} to a shell: {cause}"))
}
