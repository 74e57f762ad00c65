//! Counts of what the long-lived ranks have done.

use async_mpi::{Comm, Result};
use std::collections::BTreeMap;
use std::sync::Mutex;

static COUNTS: Mutex<BTreeMap<&str, usize>> = Mutex::new(BTreeMap::new());

pub fn count(what: &'static str, more: usize) {
    *COUNTS.lock().unwrap().entry(what).or_default() += more;
}

/// For what the ranks of `comm` do together.
pub fn count_once(comm: &Comm, what: &'static str, more: usize) {
    if comm.rank() == 0 {
        count(what, more);
    }
}

pub async fn total(world: &Comm) -> Result<String> {
    let own = Vec::from_iter(COUNTS.lock().unwrap().iter().map(|(what, count)| (what.to_string(), *count)));
    let mut sums = BTreeMap::<_, usize>::new();
    for (what, count) in world.all_gather(own).await?.concat() {
        *sums.entry(what).or_default() += count;
    }
    Ok(Vec::from_iter(sums.iter().map(|(what, sum)| format!("{sum} {what}"))).join(", "))
}
