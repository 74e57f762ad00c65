//! What the ranks have recorded, as the launcher collects it in bounded memory.

use super::Name;
use mpi_core::insight::{Event, Recording};
use mpi_core::transport::ProcessId;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

/// Of all ranks together. As a trace they take about 300 MB, which Perfetto still opens.
const MOST_EVENTS: usize = 1 << 21;

/// Asks a [`Job`](crate::Job) to record its ranks' time, and holds the result. Its clones are the same.
#[derive(Clone, Debug, Default)]
pub struct Recordings {
    /// Without it, there are only totals.
    pub with_events: bool,
    ranks: Arc<Mutex<BTreeMap<ProcessId, Recorded>>>,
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
}

impl Recorded {
    /// How many older events there was no room for.
    pub fn lost_events(&self) -> u64 {
        self.totals.lost_events + self.dropped_here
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
        let mut ranks = self.ranks.lock().unwrap_or_else(PoisonError::into_inner);
        let (events, recorded) = (std::mem::take(&mut totals.events), ranks.entry(id).or_default());
        recorded
            .events
            .extend(events.chunks_exact(size_of::<Event>()).map(bytemuck::pod_read_unaligned::<Event>));
        (recorded.name, recorded.host, recorded.totals) = (name, host.into(), totals);
        let most = self.events_for_each(ranks.len());
        for recorded in ranks.values_mut().filter(|recorded| recorded.events.len() > most) {
            recorded.dropped_here += recorded.events.drain(..recorded.events.len() - most).len() as u64;
            recorded.events.shrink_to(2 * most);
        }
    }

    /// All that has been recorded, in the order of the ranks' names.
    pub fn take(&self) -> Vec<(ProcessId, Recorded)> {
        let mut all =
            Vec::from_iter(std::mem::take(&mut *self.ranks.lock().unwrap_or_else(PoisonError::into_inner)));
        all.sort_by_key(|(_, recorded)| recorded.name);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
