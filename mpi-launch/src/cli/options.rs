//! The options, from which the help, the manual page and the completions are made. An alias is another
//! launcher's name for the same thing.

use super::snapshot_options::SnapshotOptions;
use super::subcommands::Subcommand;
use super::values::{self, Mapping, Method, Perhaps, Setting};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Args, Parser, ValueHint};
use mpi_launch::TransportChoice;
use mpi_launch::hosts::{Binding, Hosts};
use mpi_tcp::{Interfaces, Ports};
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

const USAGE: &str = "mpi-launch [OPTIONS] PROGRAM [ARGS]... [: [OPTIONS] PROGRAM [ARGS]...]...";
const PLACEMENT: &str = "Hosts and placement";
const STREAMS: &str = "Input and output";
const NETWORK: &str = "Starting and connecting";

const NOTES: &str = "\
A long option may have one dash, as in -np 4 and -hostfile FILE. A lone ':' starts another program of the \
same job; after '--' it is an ordinary argument. Inside an allocation of Slurm, Grid Engine, PBS or LSF, \
the hosts and their slots are the allocation's.

The exit status is 0 if every rank succeeded, and otherwise that of the first to fail by itself. 75 means \
a stop after a snapshot, 124 the time limit, \
125 a failure of the launcher or a lost host, and 126 or 127 a program that cannot be run.";

/// Runs the ranks of an async-mpi job, on this host or on many
#[derive(Parser)]
#[command(name = "mpi-launch", version, override_usage = USAGE, after_help = NOTES, long_about = None)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(disable_help_subcommand = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub subcommand: Option<Subcommand>,
    #[command(flatten)]
    pub first: Section,
    #[command(flatten)]
    pub options: Options,
}

/// One program, and the options that each program has for itself.
#[derive(Parser)]
#[command(name = "mpi-launch", override_usage = USAGE)]
pub struct Section {
    /// How many ranks to start [default: one for each slot, or for each core of this host]
    #[arg(short = 'n', long, visible_alias = "np", short_alias = 'c', value_name = "N")]
    pub ranks: Option<usize>,

    /// Hosts, as in a,user@b:4,n[01-16]:8. They narrow a hostfile or an allocation
    #[arg(short = 'H', long, visible_alias = "hosts", aliases = ["hostlist", "machines"])]
    #[arg(value_name = "LIST", value_hint = ValueHint::Hostname)]
    pub host: Vec<Hosts>,

    /// The ranks' working directory [default: this one]
    #[arg(long, alias = "wd", value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub wdir: Option<PathBuf>,

    /// Set a variable for this program alone; also -env NAME VALUE
    #[arg(long, value_name = "NAME=VALUE", value_parser = OsStringValueParser::new().try_map(Setting::read))]
    pub env: Vec<Setting>,

    /// Forward these variables to this program alone
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = OsStringValueParser::new().try_map(Setting::read))]
    pub envlist: Vec<Setting>,

    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    #[arg(value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Options {
    /// Set a variable on every host; also -genv NAME VALUE. Only -x NAME forwards it
    #[arg(short = 'x', long = "genv", value_name = "NAME[=VALUE]")]
    #[arg(value_parser = OsStringValueParser::new().try_map(Setting::read))]
    pub variables: Vec<Setting>,

    /// Forward these variables to every host
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    #[arg(value_parser = OsStringValueParser::new().try_map(Setting::read))]
    pub genvlist: Vec<Setting>,

    /// End the job with status 124 after this long: seconds, or a time such as 5m
    #[arg(long, value_name = "TIME", env = "MPIEXEC_TIMEOUT", value_parser = values::time_limit)]
    pub timeout: Option<Perhaps<Duration>>,

    /// Let the other ranks go on when one dies
    #[arg(long, aliases = ["enable-recovery", "disable-auto-cleanup"])]
    pub survive_failures: bool,

    /// Write a timeline of all ranks, for ui.perfetto.dev
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,

    /// Write a page that shows the job's traffic and waiting times
    #[arg(long, value_name = "FILE.html")]
    pub report: Option<PathBuf>,

    /// Print where each rank would run, and start nothing
    #[arg(long)]
    pub dry_run: bool,

    /// It asks for what is so anyway.
    #[arg(long = "allow-run-as-root", hide = true)]
    _as_root: bool,

    /// A file with a host on each line, as NAME slots=4 or NAME:4
    #[arg(short = 'f', long, visible_alias = "machinefile", value_name = "FILE", help_heading = PLACEMENT)]
    pub hostfile: Option<PathBuf>,

    /// Put this many ranks on each host
    #[arg(short = 'N', long, visible_alias = "ppn", aliases = ["npernode", "perhost"], value_name = "N")]
    #[arg(help_heading = PLACEMENT)]
    pub ranks_per_host: Option<usize>,

    /// slot fills one host after the other, and node deals ranks in turn; also ppr:N:node, :PE=N and
    /// :OVERSUBSCRIBE [default: slot]
    #[arg(long, value_name = "ORDER", help_heading = PLACEMENT)]
    pub map_by: Option<Mapping>,

    /// Bind each rank to a hwthread, core, l3cache, numa or package; core:2 gives it two [default: none]
    #[arg(long, value_name = "UNIT", help_heading = PLACEMENT)]
    pub bind_to: Option<Perhaps<Binding>>,

    /// Allow more ranks on a host than the slots that it was given
    #[arg(long, help_heading = PLACEMENT)]
    pub oversubscribe: bool,

    /// Start each line of output with its rank
    #[arg(short = 'l', long, alias = "prepend-rank", help_heading = STREAMS)]
    pub tag_output: bool,

    /// The rank that reads stdin, or none
    #[arg(long, value_name = "RANK", default_value = "0", help_heading = STREAMS)]
    pub stdin: Perhaps<usize>,

    /// Write stdout to this file; %r stands for the rank, and %h for its host
    #[arg(long, alias = "outfile-pattern", value_name = "PATTERN", help_heading = STREAMS)]
    pub stdout_file: Option<PathBuf>,

    /// The same for stderr
    #[arg(long, alias = "errfile-pattern", value_name = "PATTERN", help_heading = STREAMS)]
    pub stderr_file: Option<PathBuf>,

    /// Write each rank's output to PREFIX.RANK.out and PREFIX.RANK.err
    #[arg(long, value_name = "PREFIX", conflicts_with_all = ["stdout_file", "stderr_file"])]
    #[arg(help_heading = STREAMS)]
    pub output_filename: Option<PathBuf>,

    /// How to start agents on other hosts [default: the scheduler's way, or ssh]
    #[arg(long, value_name = "NAME", ignore_case = true, help_heading = NETWORK)]
    pub launcher: Option<Method>,

    /// Start them with this in place of ssh, as in 'ssh -i KEY'. It is given a host and a command
    #[arg(long, alias = "launcher-exec", value_name = "COMMAND", env = "ASYNC_MPI_RSH", help_heading = NETWORK)]
    pub rsh: Option<OsString>,

    /// The path of mpi-launch on the other hosts [default: the same as here]
    #[arg(long, value_name = "PATH", help_heading = NETWORK)]
    pub agent: Option<PathBuf>,

    /// auto, shm or tcp [default: auto, which is shared memory where it reaches]
    #[arg(long, value_name = "NAME", help_heading = NETWORK)]
    pub transport: Option<TransportChoice>,

    /// Use only these interfaces or subnets, as in ib0,10.1.0.0/16
    #[arg(long, visible_alias = "iface", value_name = "LIST", help_heading = NETWORK)]
    pub interface: Option<Interfaces>,

    /// Listen for other hosts on these ports, as in 50000-50100
    #[arg(long, alias = "port-range", value_name = "RANGE", help_heading = NETWORK)]
    pub ports: Option<Ports>,

    #[command(flatten)]
    pub snapshots: SnapshotOptions,
}

impl Options {
    /// Whether they say how many ranks each host gets.
    pub fn counts_ranks(&self) -> bool {
        self.ranks_per_host.or(self.map_by.and_then(|it| it.ranks_per_host)).is_some()
    }

    pub fn sets(&self, variable: &str) -> bool {
        self.variables.iter().chain(&self.genvlist).any(|setting| setting.name == variable)
    }
}
