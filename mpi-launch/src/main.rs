//! The `mpi-launch` command.

use clap::Parser;
use mpi_launch::{Job, TransportChoice};
use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

/// Runs the ranks of an async-mpi job on this host.
#[derive(Parser)]
#[command(version, override_usage = "mpi-launch [OPTIONS] PROGRAM [ARGS]...")]
struct Arguments {
    /// How many ranks to start; more than there are cores is fine [default: one per core]
    #[arg(short = 'n', long, value_name = "N")]
    ranks: Option<usize>,

    /// auto, shm or tcp [default: auto, which is shared memory where it reaches]
    #[arg(long, value_name = "NAME")]
    transport: Option<TransportChoice>,

    /// End the job with status 124 after this long: seconds, or a time such as 5m
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    timeout: Option<Duration>,

    /// Start each line of output with its rank
    #[arg(long)]
    tag_output: bool,

    /// The rank that reads stdin, or none
    #[arg(long, value_name = "RANK", default_value = "0", value_parser = parse_reader)]
    stdin: Reader,

    /// The program, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

#[derive(Clone)]
struct Reader(Option<usize>);

fn parse_reader(text: &str) -> Result<Reader, std::num::ParseIntError> {
    (!text.eq_ignore_ascii_case("none")).then(|| text.parse()).transpose().map(Reader)
}

fn parse_time(text: &str) -> Result<Duration, String> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).map_err(|cause| cause.to_string())?,
        Err(_) => humantime::parse_duration(text).map_err(|cause| cause.to_string())?,
    };
    Some(time).filter(|time| !time.is_zero()).ok_or_else(|| "it must be more than zero".into())
}

fn main() -> ExitCode {
    mpi_launch::run_agent_if_asked();
    let Arguments { ranks, transport, timeout, tag_output, stdin, mut command } = Arguments::parse();
    let mut job = Job::new(command.remove(0), ranks);
    (job.programs[0].arguments, job.transport, job.timeout, job.tag_output) =
        (command, transport, timeout, tag_output);
    job.stdin_rank = stdin.0;
    job.run().map_or_else(|failure| failure.report(), |()| ExitCode::SUCCESS)
}
