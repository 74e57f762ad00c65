//! What the ranks have recorded, as the launcher collects it in bounded memory.

use super::Name;
use mpi_core::insight::{Event, Recording, Traffic};
use mpi_core::transport::ProcessId;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

/// Of all ranks together. As a trace they take about 300 MB, which Perfetto still opens.
const MOST_EVENTS: usize = 1 << 21;
/// Trimming visits every rank that there has been, so it waits for this many more.
const SLACK: usize = MOST_EVENTS / 8;

/// Asks a [`Job`](crate::Job) to record its ranks' time, and holds the result. Its clones are the same.
#[derive(Clone, Debug, Default)]
pub struct Recordings {
    /// Without it, there are only totals.
    pub with_events: bool,
    store: Arc<Mutex<Store>>,
}

#[derive(Debug, Default)]
struct Store {
    ranks: BTreeMap<ProcessId, Recorded>,
    /// Of all ranks.
    events: usize,
}

impl Store {
    /// Drops the oldest events of the ranks that have most. What the quiet ones leave goes to those.
    fn trim(&mut self) {
        let mut ranks = Vec::from_iter(self.ranks.values_mut());
        ranks.sort_by_key(|recorded| recorded.events.len());
        let count = ranks.len();
        self.events = 0;
        for (at, recorded) in ranks.into_iter().enumerate() {
            let kept = recorded.events.len().min((MOST_EVENTS - self.events) / (count - at));
            recorded.dropped_here += recorded.events.drain(..recorded.events.len() - kept).len() as u64;
            recorded.events.shrink_to(2 * kept);
            self.events += kept;
        }
    }
}

/// One rank's part.
#[derive(Clone, Debug, Default)]
pub struct Recorded {
    /// What the user knows it as.
    pub name: Name,
    /// Where it ran.
    pub host: String,
    /// Its latest, without the events.
    pub totals: Recording,
    /// The newest.
    pub events: VecDeque<Event>,
    dropped_here: u64,
    former_traffic: Vec<Traffic>,
}

impl Recorded {
    /// How many older events there was no room for.
    pub fn lost_events(&self) -> u64 {
        self.totals.lost_events + self.dropped_here
    }

    /// Counts in the peers that it has forgotten, and the calls that never returned.
    fn conclude(&mut self, with_events: bool) {
        let totals = &mut self.totals;
        totals.traffic.append(&mut self.former_traffic);
        for site in totals.unfinished.drain(..) {
            let (time, amount) = (totals.nanoseconds.saturating_sub(site.nanoseconds), site.nanoseconds);
            let event = Event { time, amount, site: totals.sites.len() as u32, ..Event::default() };
            self.events.extend(with_events.then_some(event));
            totals.sites.push(site);
        }
    }
}

impl Recordings {
    /// With `with_events`, for a timeline too.
    pub fn new(with_events: bool) -> Self {
        Self { with_events, ..Self::default() }
    }

    /// How many events a rank keeps in a job of that size.
    pub(crate) fn events_for_each(&self, ranks: usize) -> usize {
        if self.with_events { (MOST_EVENTS / ranks.max(1)).max(1) } else { 0 }
    }

    pub(crate) fn add(&self, id: ProcessId, name: Name, host: &str, mut totals: Recording) {
        let store = &mut *self.store.lock().unwrap_or_else(PoisonError::into_inner);
        let (events, recorded) = (std::mem::take(&mut totals.events), store.ranks.entry(id).or_default());
        let events = events
            .as_chunks::<{ size_of::<Event>() }>()
            .0
            .iter()
            .map(|&event| bytemuck::cast::<_, Event>(event));
        store.events += events.len();
        recorded.events.extend(events);
        recorded.former_traffic.append(&mut totals.former_traffic);
        (recorded.name, recorded.host, recorded.totals) = (name, host.into(), totals);
        if store.events > MOST_EVENTS + SLACK {
            store.trim();
        }
    }

    /// All that has been recorded, in the order of the ranks' names.
    pub fn take(&self) -> Vec<(ProcessId, Recorded)> {
        let mut store = std::mem::take(&mut *self.store.lock().unwrap_or_else(PoisonError::into_inner));
        store.trim();
        let mut all = Vec::from_iter(store.ranks);
        all.iter_mut().for_each(|(_, recorded)| recorded.conclude(self.with_events));
        all.sort_by_key(|(_, recorded)| recorded.name);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_quiet_ranks_take_nothing_from_a_busy_one() {
        let recordings = Recordings::new(true);
        for job in 0..20_000 {
            let events = vec![0; size_of::<Event>() * if job == 0 { 100_000 } else { 5 }].into();
            let batch = Recording { events, ..Recording::default() };
            recordings.add(ProcessId::new(job as u64, 0), Name { job, rank: 0 }, "here", batch);
        }
        assert!(recordings.take().iter().all(|(_, recorded)| recorded.lost_events() == 0));
    }

    #[test]
    fn only_the_newest_events_are_kept() {
        let recordings = Recordings::new(true);
        let events =
            Vec::from_iter((0..MOST_EVENTS as u64 / 2).map(|time| Event { time, ..Event::default() }));
        let batch =
            Recording { events: bytemuck::cast_slice(&events).to_vec().into(), ..Recording::default() };
        for rank in 0..4 {
            recordings.add(ProcessId::new(1, rank), Name { job: 0, rank }, "here", batch.clone());
        }
        for (_, recorded) in recordings.take() {
            let quarter = MOST_EVENTS as u64 / 4;
            assert_eq!(
                (recorded.events.len() as u64, recorded.events[0].time, recorded.lost_events()),
                (quarter, quarter, quarter)
            );
        }
    }
}
