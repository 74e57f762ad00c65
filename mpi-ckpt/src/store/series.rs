//! One job's folder of snapshots: who may add to it, committing, and pruning.
//!
//! A snapshot is written as a draft, and the rename that gives it its number commits it. A run that resumes
//! first names itself the owner and then removes all drafts, so no earlier run can commit after that.

use super::catalogue::{MARK, entries, number_of, numbered, series_of};
use super::{Author, Manifest, Meter, PartRecord, PartWriter, Recipe, disk, manifest, part_path};
use crate::refusal;
use mpi_core::{Error, Result};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const OWNER: &str = "owner";
/// In the names of all that is no snapshot, or none any more.
const DRAFT: &str = ".draft-";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Series {
    folder: PathBuf,
    author: Author,
    run: u64,
    /// The number of the next snapshot.
    pub next: u64,
    /// Whether an earlier run has used the folder, or may have.
    is_inherited: bool,
    /// The snapshot that the user has named, which this run never prunes.
    pinned: Option<PathBuf>,
}

/// A snapshot that is being written.
pub(crate) struct Draft(PathBuf);

impl Draft {
    pub fn part(&self, rank: usize, compress: bool, meter: Meter) -> PartWriter {
        PartWriter::new(self.0.clone(), rank, compress, meter)
    }

    #[cfg(test)]
    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn discard(self, reason: Error) -> Error {
        disk::remove(&self.0);
        reason
    }
}

impl Series {
    /// A folder in `directory` that is made with the first snapshot. Its name sorts by age.
    pub fn new(directory: &Path, name: &str, author: Author) -> Result<Self> {
        let (run, now) = (
            getrandom::u64().map_err(std::io::Error::from)?,
            SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
        );
        let folder =
            std::path::absolute(directory)?.join(format!("{name}-{:011x}{:06x}", now.as_millis(), run >> 40));
        Ok(Self { folder, author, run, next: 0, is_inherited: false, pinned: None })
    }

    /// The series of a job that may be run again, and its snapshots if it is.
    pub fn of_job(
        directory: &Path,
        key: &str,
        author: Author,
        is_rerun: bool,
    ) -> Result<(Self, Vec<PathBuf>)> {
        let new = Self::new(directory, key, author)?;
        let earlier = if is_rerun && directory.try_exists()? {
            entries(&std::path::absolute(directory)?)?
        } else {
            Vec::new()
        };
        let is_own = |name: &str| name.strip_prefix(key).is_some_and(|rest| rest.starts_with('-'));
        let Some((_, folder)) = earlier.into_iter().rfind(|(name, _)| is_own(name)) else {
            // Schedulers use their ids again, and this hides an older job's folder from this one's later runs.
            let _ = disk::make_folder(&new.folder).and_then(|()| disk::sync_folder(directory));
            return Ok((new, Vec::new()));
        };
        Self { folder, ..new }.take_over()
    }

    /// The series of `newest`, to which the user's `path` has led, and all its snapshots. `None` if it has been
    /// copied out.
    pub fn around(path: &Path, newest: &Path, author: Author) -> Result<Option<(Self, Vec<PathBuf>)>> {
        let Some(folder) = series_of(newest) else { return Ok(None) };
        let pinned = path.canonicalize().ok().filter(|named| named == newest);
        Self { folder: folder.into(), pinned, ..Self::new(folder, "", author)? }.take_over().map(Some)
    }

    /// Snapshots can be restored from a folder that cannot be written to, so that is no error here.
    fn take_over(self) -> Result<(Self, Vec<PathBuf>)> {
        let claim = self.folder.join(format!("{OWNER}{DRAFT}{:016x}", self.run));
        let claimed = disk::write_file(claim.clone(), self.signature().as_bytes());
        if claimed.and_then(|()| disk::rename(&claim, &self.folder.join(OWNER))).is_ok() {
            self.remove_drafts(|_| true);
        }
        let snapshots = numbered(&self.folder)?;
        let next = snapshots
            .first()
            .and_then(|newest| number_of(newest))
            .map_or(0, |newest| newest.saturating_add(1));
        Ok((Self { next, is_inherited: true, ..self }, snapshots))
    }

    fn signature(&self) -> String {
        format!("{:016x}\n", self.run)
    }

    pub fn draft(&self, attempt: u64) -> Draft {
        Draft(self.folder.join(format!("{}{DRAFT}{:016x}-{attempt}", self.next, self.run)))
    }

    /// Every part has been synced. Returns the snapshot's path once it would outlast a loss of power.
    pub fn commit(
        &self,
        draft: Draft,
        parts: Vec<Option<PartRecord>>,
        recipe: Recipe,
        keep: usize,
    ) -> Result<PathBuf> {
        let path = self.folder.join(self.next.to_string());
        self.publish(&draft.0, &path, parts, recipe).map_err(|reason| draft.discard(reason))?;
        // It is committed, whatever becomes of the old ones.
        let _ = self.prune(keep);
        // If this rank has ended meanwhile, the others may be writing the next.
        let own = format!("{DRAFT}{:016x}", self.run);
        let is_past = |number: &str| number.parse().is_ok_and(|number: u64| number <= self.next);
        self.remove_drafts(|name| name.split_once(&own).is_some_and(|(number, _)| is_past(number)));
        Ok(path)
    }

    fn publish(
        &self,
        draft: &Path,
        path: &Path,
        parts: Vec<Option<PartRecord>>,
        recipe: Recipe,
    ) -> Result<()> {
        for (rank, part) in parts.iter().enumerate() {
            let file = part_path(draft, rank);
            if part.as_ref().is_some_and(|part| !file.metadata().is_ok_and(|seen| seen.len() == part.bytes)) {
                self.check_owner()?;
                return Err(refusal(format!(
                    "{} is not here as rank {rank} wrote it; do all hosts share that folder?",
                    file.display()
                )));
            }
        }
        disk::write_file(manifest::path_in(draft), &Manifest::new(recipe, self.author, parts)?.encode()?)?;
        disk::sync_folder(draft)?;
        if !self.folder.join(MARK).exists() {
            disk::write_file(self.folder.join(MARK), &[])?;
            // An earlier run may have been killed before it had made the folder's name durable. One that
            // may not be listed cannot be synced, and was not made here.
            let _ = self.folder.parent().map(disk::sync_folder);
            disk::sync_folder(&self.folder)?;
        }
        self.check_owner()?;
        disk::rename(draft, path)?;
        disk::sync_folder(&self.folder).map_err(|cause| Draft(path.into()).discard(cause.into()))
    }

    /// A first run needs no claim, since nobody else knows its folder.
    fn check_owner(&self) -> Result<()> {
        match std::fs::read_to_string(self.folder.join(OWNER)) {
            Ok(owner) if owner == self.signature() => Ok(()),
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound && !self.is_inherited => Ok(()),
            Ok(_) => Err(refusal(format!("another run has taken over {}", self.folder.display()))),
            Err(cause) => {
                Err(refusal(format!("this run could not claim {}: {cause}", self.folder.display())))
            }
        }
    }

    fn prune(&self, keep: usize) -> Result<()> {
        // Not those of a run that has just taken over.
        let own = numbered(&self.folder)?.into_iter().filter(|path| number_of(path) <= Some(self.next));
        let old = Vec::from_iter(own.skip(keep).filter(|path| Some(path) != self.pinned.as_ref()));
        for snapshot in &old {
            self.check_owner()?;
            disk::rename(
                snapshot,
                &snapshot.with_extension(format!("{}{:016x}-pruned", &DRAFT[1..], self.run)),
            )?;
        }
        Ok(())
    }

    fn remove_drafts(&self, is_chosen: impl Fn(&str) -> bool) {
        let drafts = entries(&self.folder)
            .into_iter()
            .flatten()
            .filter(|(name, _)| name.contains(DRAFT) && is_chosen(name));
        let drafts = Vec::from_iter(drafts);
        // So that no loss of power leaves a half-removed snapshot under its number.
        let may_remove = !drafts.is_empty() && disk::sync_folder(&self.folder).is_ok();
        for (name, path) in drafts {
            // Renamed first, so that its run cannot commit what is left of it.
            let away = self.folder.join(format!("{}-", name.trim_end_matches('-')));
            let left = if disk::rename(&path, &away).is_ok() { &away } else { &path };
            if may_remove {
                disk::remove(left);
            }
        }
    }
}
