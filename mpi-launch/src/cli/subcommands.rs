//! What the command does other than start a job.

use super::options::Arguments;
use super::{print, shown, table};
use clap::CommandFactory;
use mpi_launch::RunningJob;
use std::process::ExitCode;
use std::time::Duration;

#[derive(clap::Subcommand)]
pub enum Subcommand {
    /// List your jobs whose launchers run on this host
    Ps,
    /// Show what each rank of a running job waits for, and why it may be stuck
    Inspect {
        /// Its id or its launcher's process id, as `ps` lists them
        job: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Have a running job take a snapshot, and print its path
    Checkpoint {
        /// The job's id or its launcher's process id, as `ps` shows them
        job: String,
        /// End the job after the snapshot
        #[arg(long, visible_alias = "stop")]
        term: bool,
    },
    /// Start a job again from a snapshot
    Restart(Box<super::restart::Restart>),
    /// List the snapshots in a folder and check every byte; the status is 1 if one is damaged
    Snapshots {
        #[arg(default_value = "snapshots", value_name = "DIR", value_hint = clap::ValueHint::DirPath)]
        folder: std::path::PathBuf,
        /// Read only their manifests
        #[arg(long)]
        quick: bool,
    },
    /// Print a shell's completions for this command
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, for `man -l -`
    Manual,
}

impl Subcommand {
    pub fn run(self) -> Result<ExitCode, String> {
        let (mut command, mut text) = (Arguments::command(), Vec::new());
        match self {
            Self::Ps => {
                let jobs =
                    mpi_launch::running_jobs().map_err(|cause| format!("cannot list jobs: {cause}"))?;
                let heading = ["JOB", "PID", "TIME", "RANKS", "HOSTS", "COMMAND"].map(String::from);
                text = table(&Vec::from_iter([heading].into_iter().chain(jobs.into_iter().map(row)))).into();
            }
            Self::Inspect { job, json } => text = super::inspect::describe(&job, json)?.into(),
            Self::Checkpoint { job, term } => return super::snapshots::checkpoint(&job, term),
            Self::Restart(restart) => return restart.run(),
            Self::Snapshots { folder, quick } => return super::snapshots::list(&folder, quick),
            Self::Completions { shell } => {
                clap_complete::generate(shell, &mut command, "mpi-launch", &mut text)
            }
            Self::Manual => clap_mangen::Man::new(command).render(&mut text).map_err(|it| it.to_string())?,
        }
        print(&text)
    }
}

fn row(RunningJob { id, pid, status, .. }: RunningJob) -> [String; 6] {
    const SHOWN_HOSTS: usize = 3;
    let Some(status) = status else {
        return [&*id, &pid.to_string(), "-", "-", "-", "(stopped, or not answering)"].map(String::from);
    };
    let age =
        humantime::format_duration(Duration::from_secs(status.age.as_secs())).to_string().replace(' ', "");
    let mut hosts =
        Vec::from_iter(status.hosts.iter().take(SHOWN_HOSTS).map(|(host, ranks)| format!("{host}:{ranks}")));
    if status.hosts.len() > SHOWN_HOSTS {
        hosts.push(format!("+{}", status.hosts.len() - SHOWN_HOSTS));
    }
    let commands = Vec::from_iter(status.commands.iter().map(shown)).join(" : ");
    [id, pid.to_string(), age, status.size.to_string(), hosts.join(","), commands]
}
