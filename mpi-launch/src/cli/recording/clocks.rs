//! Putting the ranks' events on one clock.
//!
//! Ranks of one host share its clock. Between hosts, the quickest message each way is taken to have been
//! equally quick, as NTP does.

use super::Ranks;
use std::collections::{BTreeMap, HashMap};

/// A message whose two ends were both kept. Each is a rank's place in the list, and a time on its clock.
pub struct Arrow {
    pub sent: (usize, u64),
    pub received: (usize, u64),
}

/// What to add to each rank's times, so that the first rank starts at 0.
pub fn offsets(ranks: &Ranks, arrows: &[Arrow]) -> Vec<i64> {
    let mut hosts = HashMap::new();
    let host_of = Vec::from_iter(ranks.iter().map(|(_, rank)| {
        let next = hosts.len();
        *hosts.entry(&rank.host).or_insert(next)
    }));
    let origin = |at: usize| ranks[at].1.totals.unix_nanoseconds as i64;
    let mut quickest = BTreeMap::new();
    for &Arrow { sent: (from, sent), received: (to, received) } in arrows {
        let took = origin(to) + received as i64 - origin(from) - sent as i64;
        quickest
            .entry((host_of[from], host_of[to]))
            .and_modify(|best: &mut i64| *best = took.min(*best))
            .or_insert(took);
    }
    let shifts = shifts(hosts.len(), &quickest);
    let origins = Vec::from_iter((0..ranks.len()).map(|at| origin(at) + shifts[host_of[at]]));
    let first = origins.iter().copied().min().unwrap_or(0);
    origins.into_iter().map(|origin| origin - first).collect()
}

/// `quickest` is by sending and receiving host.
fn shifts(hosts: usize, quickest: &BTreeMap<(usize, usize), i64>) -> Vec<i64> {
    let mut shifts = vec![None; hosts];
    for root in 0..hosts {
        let mut reached = Vec::from_iter(shifts[root].is_none().then_some((root, 0)));
        while let Some((host, shift)) = reached.pop() {
            shifts[host] = Some(shift);
            for (&(_, other), there) in quickest.range((host, 0)..(host + 1, 0)) {
                if let (None, Some(back)) = (shifts[other], quickest.get(&(other, host))) {
                    reached.push((other, *shifts[other].insert(shift + (back - there) / 2)));
                }
            }
        }
    }
    // Where messages went one way only, all that is known is that none came before it was sent.
    let mut shifts = Vec::from_iter(shifts.into_iter().flatten());
    for _ in 0..hosts.min(16) {
        for (&(from, to), took) in quickest.iter().filter(|((from, to), _)| from != to) {
            shifts[to] = shifts[to].max(shifts[from] - took);
        }
    }
    shifts
}

#[cfg(test)]
mod tests {
    #[test]
    fn hosts_whose_clocks_differ_are_aligned() {
        // Host 1 is 5,000 ahead and host 2 is 900 behind. Messages take 40.
        let quickest = [((0, 1), 5040), ((1, 0), -4960), ((0, 2), -860), ((0, 0), 3)].into();
        assert_eq!(super::shifts(3, &quickest), [0, -5000, 860]);
    }
}
