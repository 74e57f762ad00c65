//! What `--dry-run` prints.

use super::{shown, table};
use mpi_launch::Job;

pub fn describe(job: &Job) -> Result<String, String> {
    let placement = job.placement()?;
    let mut hosts = vec![["HOST", "SLOTS", "STARTED", "RANKS"].map(String::from)];
    for (host, ranks) in job.hosts.iter().zip(placement.ranks_by_host(job.hosts.len())) {
        let mut started = "here".to_owned();
        if !host.is_local() {
            // It refuses a user or a port that it cannot use.
            job.starter.command(host, &[])?;
            started = format!("by {}", job.starter.program().display());
            started.extend(host.user().map(|user| format!(" as {user}")));
            started.extend(host.port().map(|port| format!(" on port {port}")));
        }
        hosts.push([host.to_string(), host.slots().to_string(), started, runs(&ranks)]);
    }
    let (mut programs, mut next) = (vec![["RANKS", "COMMAND"].map(String::from)], 0);
    for (program, count) in job.programs.iter().zip(placement.ranks_of_program) {
        let command = shown([&program.path].into_iter().chain(&program.arguments));
        programs.push([runs(&Vec::from_iter(next..next + count)), command]);
        next += count;
    }
    Ok(table(&hosts) + "\n" + &table(&programs))
}

/// As in `0-3,8`.
fn runs(ranks: &[usize]) -> String {
    let run = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let runs = Vec::from_iter(ranks.chunk_by(|before, after| before + 1 == *after).map(run));
    if runs.is_empty() { "none".into() } else { runs.join(",") }
}
