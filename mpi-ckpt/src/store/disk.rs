//! Every change that is made to the disk. Errors name their path.

use rustix::fs::{Advice, fadvise};
use std::fs::{self, File};
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};

/// The disk is set to work on each this much, so that the last sync finds little left.
const WRITE_BEHIND_BYTES: u64 = 8 << 20;

fn naming<T>(verb: &str, path: &Path, result: io::Result<T>) -> io::Result<T> {
    result.map_err(|cause| io::Error::new(cause.kind(), format!("cannot {verb} {}: {cause}", path.display())))
}

/// Makes the folder and those above it. The names of those above it are durable afterwards.
pub(super) fn make_folder(path: &Path) -> io::Result<()> {
    match (fs::create_dir(path), path.parent()) {
        (Err(cause), _) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        (Err(cause), Some(parent)) if cause.kind() == io::ErrorKind::NotFound && !parent.is_dir() => {
            make_folder(parent)?;
            parent.parent().map_or(Ok(()), sync_folder)?;
            make_folder(path)
        }
        (made, _) => naming("make", path, made),
    }
}

pub(super) fn sync_folder(path: &Path) -> io::Result<()> {
    naming("sync", path, File::open(path).and_then(|folder| folder.sync_all()))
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
    )
}

/// What stays is tried again after the next commit.
pub(super) fn remove(path: &Path) {
    let _ = fs::remove_dir_all(path).or_else(|_| fs::remove_file(path));
}

pub(super) struct NewFile {
    file: File,
    path: PathBuf,
    pub len: u64,
    handed_on: u64,
}

impl NewFile {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        Ok(Self { file: naming("make", &path, File::create_new(&path))?, path, len: 0, handed_on: 0 })
    }

    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        naming("write", &self.path, self.file.write_all(bytes))?;
        self.len += bytes.len() as u64;
        if self.len - self.handed_on >= WRITE_BEHIND_BYTES {
            // It starts the writing of dirty pages, and is only a hint.
            let _ = fadvise(
                &self.file,
                self.handed_on,
                NonZeroU64::new(self.len - self.handed_on),
                Advice::DontNeed,
            );
            self.handed_on = self.len;
        }
        Ok(())
    }

    /// Makes its contents durable, but not its name.
    pub fn sync(self) -> io::Result<()> {
        naming("sync", &self.path, self.file.sync_all())
    }
}

pub(super) fn write_file(path: PathBuf, bytes: &[u8]) -> io::Result<()> {
    let mut file = NewFile::create(path)?;
    file.write(bytes)?;
    file.sync()
}
