//! Recording where a rank's time goes, in bounded memory. It is off unless the launcher asks for it.

use super::frame::Lane;
use super::portrait::foremost;
use super::waiters::{About, Waiter};
use super::{PeerId, State};
use crate::insight::{Event, RECORD_VARIABLE, Recording, Site, Traffic};
use hashbrown::HashMap;
use std::collections::VecDeque;
use std::time::{Instant, SystemTime};

const MOST_EVENTS: usize = 1 << 19;
/// A message that this many others have passed in the queue gets no arrow.
const REMEMBERED_ARRIVALS: usize = 1 << 16;

pub(super) struct Recorder {
    origin: Instant,
    /// The time when the operation that holds the lock was polled.
    polled: u64,
    /// When it was over, if that is known.
    ended: Option<u64>,
    waited_until: u64,
    /// By the addresses of a name and a file, and a line.
    site_numbers: HashMap<(usize, usize, u32), u32>,
    events: VecDeque<Event>,
    capacity: usize,
    /// The order and the serial of recent arrivals, at their order's remainder.
    arrivals: Vec<(u64, u64)>,
    totals: Recording,
}

impl Recorder {
    pub fn capacity() -> Option<usize> {
        Some(std::env::var(RECORD_VARIABLE).ok()?.parse::<usize>().ok()?.min(MOST_EVENTS))
    }

    pub fn if_asked() -> Option<Box<Self>> {
        let capacity = Self::capacity()?;
        let (origin, since_1970) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        Some(Box::new(Self {
            origin,
            polled: 0,
            ended: None,
            waited_until: 0,
            site_numbers: HashMap::new(),
            events: VecDeque::with_capacity(capacity),
            capacity,
            arrivals: vec![(0, 0); if capacity > 0 { REMEMBERED_ARRIVALS } else { 1 }],
            totals: Recording { unix_nanoseconds: since_1970.as_nanos() as u64, ..Recording::default() },
        }))
    }

    #[inline]
    fn now(&self) -> u64 {
        self.origin.elapsed().as_nanos() as u64
    }

    /// Returns the time.
    #[cold]
    pub fn begin_call(&mut self) -> u64 {
        (self.polled, self.ended) = (self.now(), None);
        self.polled
    }

    /// `at_once` says that nothing else has happened since it began.
    #[cold]
    pub fn end_call(&mut self, about: &About, began: u64, in_request: bool, at_once: bool) {
        let now = self.ended.filter(|_| at_once).unwrap_or_else(|| self.now());
        if !in_request {
            self.totals.waiting_nanoseconds += now.saturating_sub(began.max(self.waited_until));
            self.waited_until = now;
        }
        self.stretch(about.name(), (about.source.file(), about.source.line()), false, began, now);
    }

    /// For a peer that is being forgotten.
    pub fn keep_traffic(&mut self, traffic: Traffic) {
        self.totals.former_traffic.push(traffic);
    }

    #[inline]
    fn stretch(
        &mut self,
        name: &'static str,
        (file, line): (&'static str, u32),
        is_span: bool,
        began: u64,
        now: u64,
    ) {
        let (sites, amount) = (&mut self.totals.sites, now.saturating_sub(began));
        let number = *self
            .site_numbers
            .entry((name.as_ptr().addr(), file.as_ptr().addr(), line))
            .or_insert_with(|| {
                let (name, source) = (name.into(), crate::insight::source(file, line));
                sites.push(Site { name, source, is_span, calls: 0, nanoseconds: 0, longest_nanoseconds: 0 });
                sites.len() as u32 - 1
            });
        let site = &mut sites[number as usize];
        (site.calls, site.nanoseconds) = (site.calls + 1, site.nanoseconds + amount);
        site.longest_nanoseconds = site.longest_nanoseconds.max(amount);
        self.push(Event { time: began, amount, site: number, ..Event::default() });
    }

    #[inline]
    fn push(&mut self, event: Event) {
        if self.capacity > 0 {
            if self.events.len() == self.capacity {
                self.events.pop_front();
                self.totals.lost_events += 1;
            }
            self.events.push_back(event);
        }
    }
}

impl State {
    /// Counts a message whose envelope has been sent or queued.
    pub(super) fn count_sent(&mut self, to: PeerId, lane: Lane, tag: u32, bytes: usize) {
        self.peers.get(to).accounts[lane as usize].count_sent(bytes);
        if self.recorder.is_some() {
            self.record_sent(to, lane, tag, bytes);
        }
    }

    /// It has the time at which its call began, since its receiver may have it before the call returns.
    #[cold]
    pub(super) fn record_sent(&mut self, to: PeerId, lane: Lane, tag: u32, bytes: usize) {
        /// Putting this much into memory is over sooner than the clock is read.
        const INSTANT_BYTES: usize = 256;
        let (peer, link) = (self.id_of(to), self.peers.get(to));
        let Some(recorder) = &mut self.recorder else { return };
        recorder.ended = (bytes <= INSTANT_BYTES && !link.slow_to_poll).then_some(recorder.polled);
        let serial = 2 * link.accounts[lane as usize].messages_sent + lane as u64;
        recorder.push(Event {
            time: recorder.polled,
            amount: bytes as u64,
            peer,
            site: Event::SENT,
            tag,
            serial,
        });
    }

    #[inline(always)]
    pub(super) fn count_arrival(&mut self, from: PeerId, lane: Lane, order: u64) {
        self.peers.get(from).accounts[lane as usize].messages_arrived += 1;
        if self.recorder.is_some() {
            self.record_arrival(from, lane, order);
        }
    }

    #[cold]
    pub(super) fn record_arrival(&mut self, from: PeerId, lane: Lane, order: u64) {
        let Some(recorder) = &mut self.recorder else { return };
        let at = order as usize & (recorder.arrivals.len() - 1);
        recorder.arrivals[at] =
            (order, 2 * self.peers.get(from).accounts[lane as usize].messages_arrived + lane as u64);
    }

    #[cold]
    pub(super) fn record_received(&mut self, from: PeerId, order: u64, tag: u32, bytes: usize) {
        let peer = self.id_of(from);
        let Some(recorder) = &mut self.recorder else { return };
        let (known, serial) = recorder.arrivals[order as usize & (recorder.arrivals.len() - 1)];
        let (time, serial) =
            (*recorder.ended.insert(recorder.now()), if known == order { serial } else { 0 });
        recorder.push(Event { time, amount: bytes as u64, peer, site: Event::RECEIVED, tag, serial });
    }

    pub(crate) fn is_tracing(&self) -> bool {
        self.recorder.as_ref().is_some_and(|recorder| recorder.capacity > 0)
    }

    pub(crate) fn record_span(&mut self, name: &'static str, source: (&'static str, u32), began: Instant) {
        if let Some(recorder) = &mut self.recorder {
            let began = began.saturating_duration_since(recorder.origin).as_nanos() as u64;
            recorder.stretch(name, source, true, began, recorder.now());
        }
    }

    /// The events are returned apart, to be copied outside the lock.
    pub(super) fn take_recording(&mut self) -> Option<(Recording, VecDeque<Event>)> {
        let traffic = self.recorder.is_some().then(|| self.traffic())?;
        let waiting_since = self
            .waiters
            .all()
            .filter(|waiter| !waiter.in_request && waiter.began > 0)
            .map(|waiter| waiter.began)
            .min();
        let recorder = self.recorder.as_mut()?;
        let nanoseconds = recorder.now();
        let site = |Waiter { about, began, .. }: &Waiter| Site {
            name: about.name().into(),
            source: crate::insight::source(about.source.file(), about.source.line()),
            is_span: false,
            calls: 1,
            nanoseconds: nanoseconds - began,
            longest_nanoseconds: nanoseconds - began,
        };
        // A receive that was posted in its absence has no time yet.
        let begun = self.waiters.all().filter(|waiter| waiter.began > 0);
        let unfinished = foremost(begun, |waiter| waiter.began).into_iter().map(site).collect();
        let former_traffic = std::mem::take(&mut recorder.totals.former_traffic);
        let mut recording =
            Recording { nanoseconds, traffic, former_traffic, unfinished, ..recorder.totals.clone() };
        recording.waiting_nanoseconds +=
            waiting_since.map_or(0, |since| nanoseconds - since.max(recorder.waited_until));
        Some((recording, std::mem::replace(&mut recorder.events, VecDeque::with_capacity(recorder.capacity))))
    }
}
