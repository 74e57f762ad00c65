//! What `disk.rs` has done on this thread, and what a disk may hold of it after a loss of power.
//!
//! A file's bytes are durable once it is synced, and a change to a folder once that folder is. Of the other
//! changes to folders any may be lost, and of the other bytes any tail.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Debug)]
pub enum Change {
    MakeFolder(PathBuf),
    MakeFile(PathBuf),
    Write(PathBuf, Vec<u8>),
    Sync(PathBuf),
    /// Within one folder.
    Rename(PathBuf, PathBuf),
    Remove(PathBuf),
}

thread_local!(pub static JOURNAL: RefCell<Vec<Change>> = const { RefCell::new(Vec::new()) });

pub fn note(change: Change) {
    JOURNAL.with_borrow_mut(|journal| journal.push(change));
}

type Names = BTreeMap<OsString, usize>;

/// Takes a name from a node, gives it one, or both at once.
struct Edit {
    node: usize,
    from: Option<OsString>,
    to: Option<OsString>,
}

impl Edit {
    fn apply(&self, names: &mut Names) {
        names.retain(|name, node| (Some(name), *node) != (self.from.as_ref(), self.node));
        names.extend(self.to.clone().map(|name| (name, self.node)));
    }
}

#[derive(Default)]
struct Node {
    /// `None` for a folder.
    bytes: Option<Vec<u8>>,
    names: Names,
    edits: Vec<Edit>,
    /// How many of its bytes or edits.
    durable: usize,
}

pub struct Disk {
    root: PathBuf,
    nodes: Vec<Node>,
}

impl Disk {
    /// `root` is empty and durable.
    pub fn new(root: &Path) -> Self {
        Self { root: root.into(), nodes: vec![Node::default()] }
    }

    fn find(&self, path: &Path) -> usize {
        path.strip_prefix(&self.root).unwrap().iter().fold(0, |at, name| self.nodes[at].names[name])
    }

    fn edit(&mut self, node: usize, from: Option<&PathBuf>, to: Option<&PathBuf>) {
        let folder = self.find(from.or(to).unwrap().parent().unwrap());
        let name = |path: &PathBuf| path.file_name().unwrap().into();
        let (edit, folder) = (Edit { node, from: from.map(name), to: to.map(name) }, &mut self.nodes[folder]);
        edit.apply(&mut folder.names);
        folder.edits.push(edit);
    }

    pub fn apply(&mut self, change: &Change) {
        match change {
            Change::MakeFolder(path) | Change::MakeFile(path) => {
                let bytes = matches!(change, Change::MakeFile(_)).then(Vec::new);
                self.nodes.push(Node { bytes, ..Node::default() });
                self.edit(self.nodes.len() - 1, None, Some(path));
            }
            Change::Write(path, bytes) => {
                let file = self.find(path);
                self.nodes[file].bytes.as_mut().unwrap().extend(bytes);
            }
            Change::Sync(path) => {
                let at = self.find(path);
                let node = &mut self.nodes[at];
                node.durable = node.bytes.as_ref().map_or(node.edits.len(), Vec::len);
            }
            Change::Rename(from, to) => self.edit(self.find(from), Some(from), Some(to)),
            Change::Remove(path) => {
                let node = self.find(path);
                for name in self.nodes[node].names.clone().into_keys() {
                    self.apply(&Change::Remove(path.join(name)));
                }
                self.edit(node, Some(path), None);
            }
        }
    }

    /// How many changes to folders may be lost.
    pub fn undecided(&self) -> usize {
        self.nodes
            .iter()
            .filter(|node| node.bytes.is_none())
            .map(|node| node.edits.len() - node.durable)
            .sum()
    }

    /// Writes into `folder` what is left if only the undecided changes with a bit in `kept` were made.
    pub fn lose_power(&self, kept: u64, folder: &Path) {
        let mut bits = (0..).map(|bit: u32| kept.rotate_right(bit) & 1 == 1);
        let replay = |node: &Node| {
            let mut names = Names::new();
            let edits = node
                .edits
                .iter()
                .enumerate()
                .filter(|&(at, _)| at < node.durable || bits.next() == Some(true));
            edits.for_each(|(_, edit)| edit.apply(&mut names));
            names
        };
        self.write_out(0, &Vec::from_iter(self.nodes.iter().map(replay)), folder);
    }

    fn write_out(&self, at: usize, names: &[Names], path: &Path) {
        if let Node { bytes: Some(bytes), durable, .. } = &self.nodes[at] {
            return std::fs::write(path, &bytes[..durable.midpoint(bytes.len())]).unwrap();
        }
        std::fs::create_dir_all(path).unwrap();
        names[at].iter().for_each(|(name, &node)| self.write_out(node, names, &path.join(name)));
    }
}
