//! Every change that is made to the disk. Errors name their path.

use rustix::fs::{Advice, fadvise};
use rustix::process::{Resource, getrlimit};
use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

/// The disk is set to work on each this much, so that the last sync finds little left.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;

/// Notes a change that has succeeded, for the simulated loss of power.
macro_rules! journal {
    ($($change:tt)*) => {
        #[cfg(test)]
        super::tests::journal::note(super::tests::journal::Change::$($change)*);
    };
}

fn naming<T>(verb: &str, path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|cause| io::Error::new(cause.kind(), format!("cannot {verb} {}: {cause}", path.display())))
}

/// Makes the folder and those above it. The names of those above it are durable afterwards.
pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    let make = || match fs::create_dir(path) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => naming("make", path, made).inspect(|()| {
            journal!(MakeFolder(path.into()));
        }),
    };
    match (make(), path.parent()) {
        // Other ranks are making the same folders.
        (Err(cause), Some(parent)) if cause.kind() == io::ErrorKind::NotFound => {
            make_folder(parent)?;
            parent.parent().map_or(Ok(()), sync_folder)?;
            make()
        }
        (made, _) => made,
    }
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    let synced = File::open(path).and_then(|folder| match folder.sync_all() {
        // Some network file systems cannot sync a folder, and need not.
        Err(cause) if matches!(cause.kind(), io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported) => {
            Ok(())
        }
        synced => synced,
    });
    naming("sync", path, synced)?;
    journal!(Sync(path.into()));
    Ok(())
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    let was_there = from.exists();
    // On NFS a rename that is sent twice reports that the second has failed.
    let has_happened =
        |cause: &io::Error| cause.kind() == io::ErrorKind::NotFound && was_there && to.exists();
    naming(
        "rename",
        from,
        fs::rename(from, to).or_else(|cause| if has_happened(&cause) { Ok(()) } else { Err(cause) }),
    )?;
    journal!(Rename(from.into(), to.into()));
    Ok(())
}

/// What stays is tried again after the next commit.
pub(super) fn remove(path: &Path) {
    let _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
    journal!(Remove(path.into()));
}

pub(super) fn expect_sequential(file: &File) -> io::Result<()> {
    Ok(fadvise(file, 0, None, Advice::Sequential)?)
}

pub(super) struct NewFile {
    file: File,
    path: PathBuf,
    pub len: u64,
    handed_on: u64,
    longest: Option<u64>,
}

impl NewFile {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let file = naming("make", &path, File::create_new(&path))?;
        journal!(MakeFile(path.clone()));
        Ok(Self { file, path, len: 0, handed_on: 0, longest: getrlimit(Resource::Fsize).current })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        // The kernel's answer would be a signal that ends the job.
        if self.longest.is_some_and(|longest| self.len + bytes.len() as u64 > longest) {
            return naming(
                "write",
                &self.path,
                Err(io::Error::other("it would be larger than `ulimit -f` allows")),
            );
        }
        naming("write", &self.path, self.file.write_all(bytes))?;
        journal!(Write(self.path.clone(), bytes.into()));
        self.len += bytes.len() as u64;
        if self.len - self.handed_on >= WRITE_BEHIND_BYTES {
            // It starts the writing of dirty pages and frees written ones for the next. It is only a hint.
            let from = self.handed_on.saturating_sub(8 * WRITE_BEHIND_BYTES);
            let _ = fadvise(&self.file, from, NonZeroU64::new(self.len - from), Advice::DontNeed);
            self.handed_on = self.len;
        }
        Ok(())
    }

    /// Makes its contents durable, but not its name.
    pub fn sync(self) -> io::Result<()> {
        naming("sync", &self.path, self.file.sync_all())?;
        journal!(Sync(self.path));
        Ok(())
    }
}

pub(super) fn write_file(path: PathBuf, bytes: &[u8]) -> io::Result<()> {
    let mut file = NewFile::create(path)?;
    file.write(bytes)?;
    file.sync()
}
