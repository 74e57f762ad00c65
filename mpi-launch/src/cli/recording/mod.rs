//! `--trace` and `--report`.

mod clocks;
mod page;
mod timeline;

use mpi_core::transport::ProcessId;
use mpi_launch::Job;
use mpi_launch::insight::{Recorded, Recordings};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

type Ranks = [(ProcessId, Recorded)];
type Render = fn(&Ranks, &mut dyn Write) -> io::Result<()>;

/// The files are made before the job starts, so that a bad path costs no run.
pub struct Outputs(Vec<(PathBuf, File, Render)>, Option<Recordings>);

fn unwritable(path: &Path, cause: &io::Error) -> String {
    format!("cannot write {}: {cause}", path.display())
}

impl Outputs {
    pub fn prepare(trace: Option<&Path>, report: Option<&Path>, job: &mut Job) -> Result<Self, String> {
        if trace.is_some() && trace == report {
            return Err("--trace and --report need a file each".into());
        }
        let wanted = [(trace, timeline::write as Render), (report, page::write)];
        let create = |path: &Path, render| {
            Ok((path.into(), File::create(path).map_err(|cause| unwritable(path, &cause))?, render))
        };
        let files = wanted
            .into_iter()
            .filter_map(|(path, render)| Some(create(path?, render)))
            .collect::<Result<Vec<_>, String>>()?;
        job.recordings = (!files.is_empty()).then(|| Recordings::new(trace.is_some()));
        Ok(Self(files, job.recordings.clone()))
    }

    pub fn write(self) -> Result<(), String> {
        let Some(recordings) = self.1 else { return Ok(()) };
        let ranks = recordings.take();
        let lost: u64 = ranks.iter().map(|(_, rank)| rank.lost_events()).sum();
        if lost > 0 {
            super::remark(&format!(
                "the trace keeps each rank's newest events, and leaves out {lost} older ones"
            ));
        }
        self.0.into_iter().try_for_each(|(path, file, render)| {
            let mut file = BufWriter::with_capacity(1 << 16, file);
            render(&ranks, &mut file).and_then(|()| file.flush()).map_err(|cause| unwritable(&path, &cause))
        })
    }
}
