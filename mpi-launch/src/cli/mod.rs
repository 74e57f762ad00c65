//! From the command line to a [`Job`](mpi_launch::Job), or to a subcommand.

mod dry_run;
mod inspect;
mod job;
mod options;
mod recording;
mod restart;
mod snapshot_options;
mod snapshots;
mod spelling;
mod subcommands;
mod values;

use clap::{CommandFactory, Parser};
use options::{Arguments, Options, Section};
use std::io::{self, Write};
use std::process::ExitCode;

/// As for the launcher's own failures while a job runs.
const FAILED: u8 = 125;

pub fn main() -> ExitCode {
    let mut sections = spelling::sections(std::env::args_os().skip(1)).unwrap_or_else(|why| {
        Arguments::command().error(clap::error::ErrorKind::UnknownArgument, why).exit()
    });
    let Arguments { subcommand, first, options } = Arguments::parse_from(sections.remove(0));
    let outcome = match subcommand {
        Some(subcommand) => subcommand.run(),
        None => {
            let sections = [first].into_iter().chain(sections.into_iter().map(Section::parse_from));
            launch(&options, sections.collect())
        }
    };
    outcome.unwrap_or_else(|why| {
        remark(&why);
        FAILED.into()
    })
}

fn launch(options: &Options, sections: Vec<Section>) -> Result<ExitCode, String> {
    let mut job = job::assemble(options, sections)?;
    if options.dry_run {
        return print(dry_run::describe(&job)?.as_bytes());
    }
    let outputs = recording::Outputs::prepare(options.trace.as_deref(), options.report.as_deref(), &mut job)?;
    let (ran, written) = (job.run(), outputs.write().inspect_err(|why| remark(why)));
    Ok(ran.map_or_else(
        |failure| failure.report(),
        |()| if written.is_ok() { ExitCode::SUCCESS } else { FAILED.into() },
    ))
}

fn remark(text: &str) {
    // Nobody is left to tell if stderr is closed.
    let _ = writeln!(io::stderr(), "mpi-launch: {text}");
}

/// A reader such as `head` may leave early.
fn print(text: &[u8]) -> Result<ExitCode, String> {
    match io::stdout().write_all(text) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => Err(format!("cannot print: {cause}")),
        _ => Ok(ExitCode::SUCCESS),
    }
}

/// Lines of aligned columns.
fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let padded =
            |(cell, width): (&String, usize)| cell.clone() + &" ".repeat(width + 2 - cell.chars().count());
        row.iter().zip(widths).map(padded).collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

/// Words as a shell would take them, on one line.
fn shown<'a>(words: impl IntoIterator<Item = &'a std::ffi::OsString>) -> String {
    let word = |word: &std::ffi::OsString| {
        let word = word.to_string_lossy();
        let quoted = shlex::try_quote(&word).ok().filter(|_| !word.contains(char::is_control));
        quoted.map_or_else(|| format!("{word:?}"), Into::into)
    };
    Vec::from_iter(words.into_iter().map(word)).join(" ")
}
