//! Whose snapshots a run may resume from, add to and prune.

use super::{names_in, of_job, save, scratch, step_of, write_parts};
use crate::store::{Author, Recipe, Series, disk, resumable};
use std::fs;

#[test]
fn a_new_job_with_an_old_id_leaves_the_old_snapshots_alone() {
    let root = scratch();
    let old = save(&mut of_job(root.path(), "slurm-1", false).0, 5, 1).unwrap();
    save(&mut of_job(root.path(), "slurm-12", false).0, 6, 1).unwrap();
    // Folders are told apart by their millisecond.
    std::thread::sleep(std::time::Duration::from_millis(2));
    assert!(of_job(root.path(), "slurm-1", false).1.is_empty());

    let (mut series, snapshots) = of_job(root.path(), "slurm-1", true);
    assert!(snapshots.is_empty());
    let newest = [7, 8].map(|step| save(&mut series, step, 1).unwrap());
    assert_eq!(of_job(root.path(), "slurm-1", true).1, newest[1..]);
    assert_eq!(step_of(&old).unwrap(), 5);
    assert!(resumable(root.path()).unwrap_err().to_string().contains("several jobs"));
}

#[test]
fn a_superseded_run_commits_and_prunes_nothing() {
    let root = scratch();
    let mut old = of_job(root.path(), "job", false).0;
    let first = save(&mut old, 0, 1).unwrap();
    let draft = old.draft(1);
    let parts = write_parts(&draft, 1, false);

    let (mut new, snapshots) = of_job(root.path(), "job", true);
    assert_eq!(snapshots, std::slice::from_ref(&first));
    for refused in [old.commit(draft, parts, Recipe::default(), 1), save(&mut old, 2, 1)] {
        assert!(refused.unwrap_err().to_string().contains("another run has taken over"));
    }
    assert_eq!(names_in(first.parent().unwrap()), ["0", "owner", "series"]);
    assert_eq!(step_of(&save(&mut new, 3, 1).unwrap()).unwrap(), 3);
}

#[test]
fn a_snapshot_that_was_copied_among_other_numbered_folders_does_not_take_them_over() {
    let root = scratch();
    let saved = save(&mut of_job(root.path(), "job", false).0, 0, 1).unwrap();
    let copy = root.path().join("2026");
    fs::rename(saved, &copy).unwrap();
    fs::create_dir(root.path().join("2025")).unwrap();
    assert_eq!(resumable(&copy).unwrap(), std::slice::from_ref(&copy));
    assert!(Series::around(&copy, &copy, Author::default()).unwrap().is_none());
}

#[test]
fn the_named_snapshot_is_kept_and_left_over_drafts_are_not() {
    let root = scratch();
    let named = save(&mut of_job(root.path(), "job", false).0, 0, 1).unwrap();
    let mut series = Series::around(&named, &named, Author::default()).unwrap().unwrap().0;
    write_parts(&series.draft(9), 9, false);
    (1..4).for_each(|step| drop(save(&mut series, step, 1).unwrap()));
    assert_eq!(names_in(named.parent().unwrap()), ["0", "3", "owner", "series"]);
}

#[test]
fn a_late_commit_leaves_the_next_draft_alone() {
    let root = scratch();
    let mut late = of_job(root.path(), "job", false).0;
    let mut others = late.clone();
    others.next += 1;
    let draft = others.draft(1);
    let parts = write_parts(&draft, 1, false);
    save(&mut late, 0, 1).unwrap();
    assert_eq!(step_of(&others.commit(draft, parts, Recipe::default(), 1).unwrap()).unwrap(), 1);
}

#[test]
fn ranks_can_make_the_same_folders_at_once() {
    let (root, start) = (scratch(), std::sync::Barrier::new(4));
    let make = |round: usize| {
        start.wait();
        disk::make_folder(&root.path().join(format!("{round}/a/b/c"))).is_err()
    };
    std::thread::scope(|scope| {
        let ranks = [(); 4].map(|()| scope.spawn(|| (0..200).filter(|&round| make(round)).count()));
        assert_eq!(ranks.map(|rank| rank.join().unwrap()), [0; 4]);
    });
    std::os::unix::fs::symlink("nowhere", root.path().join("link")).unwrap();
    assert!(disk::make_folder(&root.path().join("link/a")).is_err());
}
