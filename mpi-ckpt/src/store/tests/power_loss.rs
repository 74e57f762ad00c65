//! A loss of power after each change that the shipped code makes to the disk.

use super::journal::{Change, Disk, JOURNAL};
use super::{of_job, repeats, save, scratch, step_of, write_parts};
use crate::store::{Author, Series, catalogue};
use std::path::PathBuf;

struct History {
    root: PathBuf,
    series: PathBuf,
    changes: Vec<Change>,
    /// For each step, how many changes had been made when its snapshot was reported.
    reported: Vec<usize>,
}

/// Keeps one snapshot. With `is_resumed`, a run is killed with a draft written, and another takes over.
fn history(is_resumed: bool) -> History {
    let root = scratch();
    let directory = root.path().join("new/snapshots");
    JOURNAL.take();
    let mut series = match is_resumed {
        true => of_job(&directory, "job", false).0,
        false => Series::new(&directory, "job", Author::default()).unwrap(),
    };
    let (mut reported, mut newest) = (Vec::new(), PathBuf::new());
    for step in 0..3 {
        if is_resumed && step == 2 {
            write_parts(&series.draft(9), 9, false);
            series = of_job(&directory, "job", true).0;
        }
        newest = save(&mut series, step, 1).unwrap();
        reported.push(JOURNAL.with_borrow(Vec::len));
    }
    let series = newest.parent().unwrap().strip_prefix(&root).unwrap().into();
    History { root: root.path().into(), series, changes: JOURNAL.take(), reported }
}

/// Every numbered snapshot has to be sound, and the newest no older than the last that was reported. All
/// subsets of the undecided changes are tried if there are no more than `most`.
fn check(history: &History, most: u64, is_left_out: impl Fn(&Change) -> bool) -> Result<(), String> {
    let (mut disk, mut random) = (Disk::new(&history.root), fastrand::Rng::with_seed(1));
    for (at, change) in history.changes.iter().enumerate() {
        if !is_left_out(change) {
            disk.apply(change);
        }
        let promised = history.reported.iter().rposition(|&made| made <= at + 1).map(|step| step as u64);
        let subsets = 1u64 << disk.undecided().min(63);
        for subset in 0..subsets.min(most) {
            let (kept, left) = (if subsets <= most { subset } else { random.u64(..) }, scratch());
            disk.lose_power(kept, left.path());
            let snapshots = catalogue::numbered(&left.path().join(&history.series)).unwrap_or_default();
            let steps: Result<Vec<_>, _> = snapshots.iter().map(|path| step_of(path)).collect();
            if !steps.as_ref().is_ok_and(|steps| steps.first().copied() >= promised) {
                return Err(format!(
                    "after change {at}, keeping {kept:b}: {steps:?}, and {promised:?} was reported"
                ));
            }
        }
    }
    Ok(())
}

#[test]
fn no_loss_of_power_takes_a_reported_snapshot_or_leaves_a_damaged_one() {
    for is_resumed in [false, true] {
        check(&history(is_resumed), repeats("POWER_SUBSETS", 24), |_| false).unwrap();
    }
}

#[test]
fn leaving_out_any_kind_of_sync_is_noticed() {
    let history = history(false);
    let series = history.series.file_name().unwrap().to_str().unwrap();
    for name in ["rank-1", "manifest", "1.draft-", series, "snapshots", "new"] {
        let is_left_out = |change: &Change| matches!(change, Change::Sync(path) if path.file_name().unwrap().to_str().unwrap().starts_with(name));
        assert!(check(&history, 8, is_left_out).is_err(), "the syncs of {name} are not needed");
    }
}

#[test]
fn leaving_out_the_sync_between_renaming_and_removing_an_old_snapshot_is_noticed() {
    let history = history(false);
    let is_pruning = |change: &Change| matches!(change, Change::Rename(from, _) if from.ends_with("0"));
    let sync = &history.changes[history.changes.iter().position(is_pruning).unwrap() + 1];
    assert!(matches!(sync, Change::Sync(_)));
    assert!(check(&history, 256, |change| std::ptr::eq(change, sync)).is_err());
}
