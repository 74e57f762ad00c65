//! Finding snapshots, and checking them.

use super::{Manifest, PartReader, manifest};
use crate::refusal;
use mpi_core::Result;
use std::io;
use std::path::{Path, PathBuf};

pub(super) fn entries(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let list = || {
        let named = |entry: io::Result<std::fs::DirEntry>| {
            entry.map(|it| (it.file_name().to_string_lossy().into_owned(), it.path()))
        };
        folder.read_dir()?.map(named).collect::<io::Result<Vec<_>>>()
    };
    let mut entries =
        list().map_err(|cause| refusal(format!("cannot read {}: {cause}", folder.display())))?;
    entries.sort();
    Ok(entries)
}

pub(super) fn number_of(snapshot: &Path) -> Option<u64> {
    let name = snapshot.file_name()?.to_str()?;
    name.parse().ok().filter(|number: &u64| number.to_string() == name)
}

/// One job's snapshots, newest first. A folder gets its number only once it is whole.
pub(super) fn numbered(series: &Path) -> Result<Vec<PathBuf>> {
    let paths = entries(series)?.into_iter().map(|(_, path)| path);
    let mut snapshots = Vec::from_iter(paths.filter(|path| number_of(path).is_some() && path.is_dir()));
    snapshots.sort_by_key(|path| std::cmp::Reverse(number_of(path)));
    Ok(snapshots)
}

/// It may be damaged, so any one of its files will do.
pub(super) fn is_snapshot(path: &Path) -> bool {
    let has_part = || {
        entries(path).is_ok_and(|entries| {
            entries.iter().any(|(name, path)| name.starts_with("rank-") && path.is_file())
        })
    };
    manifest::path_in(path).is_file() || has_part()
}

/// An empty file in each job's folder. Numbered folders elsewhere may be anybody's, and are left alone.
pub(super) const MARK: &str = "series";

/// The job's folder that a snapshot is in, unless it has been copied out.
pub(super) fn series_of(snapshot: &Path) -> Option<&Path> {
    snapshot.parent().filter(|folder| number_of(snapshot).is_some() && folder.join(MARK).is_file())
}

/// The snapshots of each job at `path`, newest first. `path` is a snapshot, a job's folder, or a folder of
/// those.
pub fn all_snapshots(path: &Path) -> Result<Vec<Vec<PathBuf>>> {
    if is_snapshot(path) {
        return Ok(vec![vec![path.into()]]);
    }
    let own = numbered(path)?;
    if !own.is_empty() {
        return Ok(vec![own]);
    }
    let jobs = entries(path)?.into_iter().filter_map(|(_, job)| numbered(&job).ok());
    Ok(jobs.filter(|snapshots| snapshots.iter().any(|snapshot| is_snapshot(snapshot))).collect())
}

/// The snapshots that a restart from `path` tries, in that order: the one that it names or the newest in it,
/// and then the same job's older ones. There is at least one.
pub fn resumable(path: &Path) -> Result<Vec<PathBuf>> {
    let path =
        path.canonicalize().map_err(|cause| refusal(format!("cannot read {}: {cause}", path.display())))?;
    if let Some(series) = series_of(&path) {
        return Ok(numbered(series)?
            .into_iter()
            .filter(|other| number_of(other) <= number_of(&path))
            .collect());
    }
    match &all_snapshots(&path)?[..] {
        [] => Err(refusal(format!("there is no snapshot in {}", path.display()))),
        [only] => Ok(only.clone()),
        several => {
            let newest = Vec::from_iter(several.iter().map(|snapshots| snapshots[0].display().to_string()));
            Err(refusal(format!(
                "{} has the snapshots of several jobs; choose one of {}",
                path.display(),
                newest.join(", ")
            )))
        }
    }
}

/// Reads every byte of a snapshot. An error names the file.
pub fn verify(snapshot: &Path) -> Result<Manifest> {
    let manifest = Manifest::read(snapshot)?;
    for rank in (0..manifest.ranks()).filter(|&rank| manifest.parts[rank].is_some()) {
        PartReader::open(snapshot, &manifest, rank)?.verify()?;
    }
    Ok(manifest)
}
