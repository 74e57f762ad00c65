//! `mpi-launch checkpoint` and `mpi-launch snapshots`.

use super::{print, remark, shown, table};
use mpi_ckpt::store::{Manifest, all_snapshots, verify};
use mpi_launch::RunningJob;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;

/// Shows what goes on, on a terminal, in one line that is wiped at the end.
#[derive(Default)]
struct Progress {
    is_shown: bool,
}

impl Progress {
    fn show(&mut self, text: &str) {
        if io::stderr().is_terminal() {
            self.is_shown = write!(io::stderr(), "\r{text}\x1b[K").is_ok();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.is_shown {
            self.show("");
        }
    }
}

pub fn checkpoint(job: &str, stop: bool) -> Result<ExitCode, String> {
    let (job, mut progress) = (RunningJob::find(job)?, Progress::default());
    progress.show("waiting for the ranks to reach a safe point");
    let paths = job.checkpoint(stop, move |bytes| progress.show(&format!("saving: {}", size(bytes))))?;
    print(&Vec::from_iter(paths.iter().map(|path| [path.as_os_str().as_bytes(), b"\n"].concat())).concat())
}

pub fn list(folder: &Path, is_quick: bool) -> Result<ExitCode, String> {
    let jobs = all_snapshots(folder).map_err(|error| error.to_string())?;
    let snapshots = Vec::from_iter(jobs.iter().flat_map(|snapshots| snapshots.iter().rev()));
    if snapshots.is_empty() {
        return Err(format!("there is no snapshot in {}", folder.display()));
    }
    let mut rows =
        vec![["SNAPSHOT", "STATE", "TIME", "RANKS", "MESSAGES", "SIZE", "COMMAND"].map(String::from)];
    let (mut flaws, mut progress) = (Vec::new(), Progress::default());
    for (index, snapshot) in snapshots.iter().enumerate() {
        progress.show(&format!("checking snapshot {} of {}", index + 1, snapshots.len()));
        let (state, manifest) = match if is_quick { Manifest::read(snapshot) } else { verify(snapshot) } {
            Ok(manifest) => (if is_quick { "unchecked" } else { "sound" }, Some(manifest)),
            // Its job has pruned it meanwhile.
            Err(_) if !snapshot.exists() => continue,
            Err(error) => {
                flaws.push(error.to_string());
                let is_damaged = error.kind() == mpi_core::ErrorKind::Damaged;
                (if is_damaged { "damaged" } else { "unreadable" }, Manifest::read(snapshot).ok())
            }
        };
        let [time, ranks, messages, size, command] = manifest.map_or(["-"; 5].map(String::from), describe);
        rows.push([snapshot.display().to_string(), state.into(), time, ranks, messages, size, command]);
    }
    drop(progress);
    let success = print(table(&rows).as_bytes())?;
    flaws.iter().for_each(|flaw| remark(flaw));
    Ok(if flaws.is_empty() { success } else { ExitCode::FAILURE })
}

fn describe(manifest: Manifest) -> [String; 5] {
    let commands =
        manifest.recipe.programs.iter().map(|it| shown([&it.path].into_iter().chain(&it.arguments)));
    let mut time = String::new();
    // It fails for a year of five digits.
    let _ =
        std::fmt::write(&mut time, format_args!("{}", humantime::format_rfc3339_seconds(manifest.time())));
    [
        time,
        manifest.ranks().to_string(),
        manifest.messages().to_string(),
        size(manifest.bytes()),
        Vec::from_iter(commands).join(" : "),
    ]
}

fn size(bytes: u64) -> String {
    match bytes.max(1).ilog2() as usize / 10 {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power - 1];
            format!("{:.1} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}
