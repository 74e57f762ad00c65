//! Files that ranks write their output to, in place of pipes to the launcher.

use crate::protocol::Plan;
use std::cell::RefCell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::Stdio;

/// Those that this run has emptied. Several ranks, or both streams, may share one.
#[derive(Default)]
pub(super) struct Files(RefCell<HashSet<PathBuf>>);

impl Files {
    pub fn outputs(&self, plan: &Plan, rank: usize, host: &str) -> io::Result<[Stdio; 2]> {
        let [out, err] = plan.output_files.each_ref().map(|pattern| {
            let Some(pattern) = pattern else { return Ok(Stdio::piped()) };
            let path = fill_in(pattern, &crate::protocol::label(plan.number, rank), host);
            let is_new = self.0.borrow_mut().insert(path.clone());
            open_output(&path, is_new && !plan.is_rerun).map(Stdio::from)
        });
        Ok([out?, err?])
    }
}

/// Whether the pattern names a file of each rank or host, and not one for all.
pub(crate) fn varies(pattern: &Path) -> bool {
    fill_in(pattern, "a", "a") != fill_in(pattern, "b", "b")
}

pub(crate) fn fill_in(pattern: &Path, rank: &str, host: &str) -> PathBuf {
    let (mut rest, mut path) = (pattern.as_os_str().as_bytes(), Vec::new());
    while let [first, after @ ..] = rest {
        let (text, skipped) = match (first, after.first()) {
            (b'%', Some(b'r')) => (rank.as_bytes(), 2),
            (b'%', Some(b'h')) => (host.as_bytes(), 2),
            (b'%', Some(b'%')) => (&rest[..1], 2),
            _ => (&rest[..1], 1),
        };
        path.extend_from_slice(text);
        rest = &rest[skipped..];
    }
    OsString::from_vec(path).into()
}

pub(crate) fn open_output(path: &Path, emptied: bool) -> io::Result<File> {
    let open = || {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::options().create(true).append(true).open(path)?;
        if emptied && file.metadata()?.is_file() {
            file.set_len(0)?;
        }
        Ok(file)
    };
    open().map_err(|cause: io::Error| io::Error::other(format!("cannot write to {path:?}: {cause}")))
}
