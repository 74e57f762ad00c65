//! The CPUs that each rank of a host is bound to.

use super::{count, quoted};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::str::FromStr;

/// A part of a machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    /// What the kernel calls a CPU.
    HardwareThread,
    /// A core, with all its hardware threads.
    Core,
    /// The cores that share a last-level cache.
    L3Cache,
    /// A NUMA node.
    Numa,
    /// A socket.
    Package,
}

/// Binds each rank to `width` units. [`FromStr`] reads `core`, `core:2` and the like.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    /// What a rank is bound to.
    pub unit: Unit,
    /// How many of them.
    pub width: usize,
}

impl FromStr for Binding {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (unit, width) = text.split_once(':').unwrap_or((text, "1"));
        let unit = match unit.to_ascii_lowercase().as_str() {
            "hwthread" => Unit::HardwareThread,
            "core" => Unit::Core,
            "l3cache" => Unit::L3Cache,
            "numa" => Unit::Numa,
            "package" | "socket" => Unit::Package,
            _ => {
                return Err(format!(
                    "{} is not none, hwthread, core, l3cache, numa or package",
                    quoted(unit)
                ));
            }
        };
        Ok(Self { unit, width: count(width)? })
    }
}

impl Binding {
    /// The CPUs of each of this host's `ranks` ranks, out of those that this process may use.
    /// Where there are too few units, neighbouring ranks share them.
    pub fn cpu_sets(self, ranks: usize) -> Result<Vec<Vec<usize>>, String> {
        self.cpu_sets_in(Path::new("/sys/devices/system/cpu"), &allowed_cpus()?, ranks)
    }

    pub(super) fn cpu_sets_in(
        self,
        sysfs: &Path,
        allowed: &[usize],
        ranks: usize,
    ) -> Result<Vec<Vec<usize>>, String> {
        let mut units = BTreeMap::<_, Vec<usize>>::new();
        for &cpu in allowed {
            let folder = sysfs.join(format!("cpu{cpu}"));
            // In this order, neighbouring ranks are near each other, however the CPUs are numbered.
            let package = Unit::Package.identity(&folder).unwrap_or_default();
            let key = match self.unit {
                Unit::HardwareThread => (package, Unit::Core.identity(&folder).unwrap_or(cpu), cpu),
                Unit::Numa => (0, self.unit.identity(&folder)?, 0),
                unit => (package, unit.identity(&folder)?, 0),
            };
            units.entry(key).or_default().push(cpu);
        }
        let units: Vec<_> = units.into_values().collect();
        let groups: Vec<_> = units.chunks_exact(self.width.max(1)).map(<[_]>::concat).collect();
        if groups.is_empty() {
            return Err(format!("cannot bind a rank to {} units, of {} in all", self.width, units.len()));
        }
        Ok((0..ranks).map(|rank| groups[rank * groups.len().min(ranks) / ranks].clone()).collect())
    }
}

impl Unit {
    /// A number that the CPUs of one unit have in common, for the CPU that `folder` describes.
    fn identity(self, folder: &Path) -> Result<usize, String> {
        let siblings = match self {
            Self::HardwareThread | Self::Core => "topology/thread_siblings_list",
            Self::L3Cache => "cache/index3/shared_cpu_list",
            Self::Package => "topology/core_siblings_list",
            // A kernel without NUMA lists no node.
            Self::Numa => {
                let node =
                    |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix("node")?.parse().ok();
                return Ok(fs::read_dir(folder).into_iter().flatten().flatten().find_map(node).unwrap_or(0));
            }
        };
        let path = folder.join(siblings);
        let first = cpu_list(&read(&path)?).and_then(|cpus| cpus.first().copied());
        first.ok_or_else(|| format!("{} lists no CPUs", path.display()))
    }
}

/// The CPUs that this process may use.
pub(crate) fn allowed_cpus() -> Result<Vec<usize>, String> {
    let status = read(Path::new("/proc/self/status"))?;
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:"));
    allowed.and_then(cpu_list).ok_or_else(|| "cannot tell which CPUs this process may use".into())
}

fn read(path: &Path) -> Result<String, String> {
    fs::read_to_string(path).map_err(|cause| format!("cannot read {}: {cause}", path.display()))
}

/// Reads the kernel's `0-3,8`.
fn cpu_list(text: &str) -> Option<Vec<usize>> {
    let mut cpus = Vec::new();
    for range in text.trim().split(',') {
        let (low, high) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(low.parse::<usize>().ok()?..=high.parse().ok()?);
    }
    Some(cpus)
}
