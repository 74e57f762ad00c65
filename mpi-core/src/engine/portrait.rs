//! Answering the launcher's questions about this rank.

use super::frame::Lane;
use super::message::Message;
use super::peer::Peer;
use super::waiters::Waiter;
use super::{Deed, Engine, State};
use crate::bootstrap::Topic;
use crate::insight::{Answer, Communicator, Operation, Portrait, Question, Traffic, Unreceived};
use crate::transport::ProcessId;
use hashbrown::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

/// Of operations and of kinds of message, so that an answer stays short.
const MOST_LISTED: usize = 64;
const MOST_COMMUNICATORS: usize = 4096;

/// What `finalize` needs to know of communicators, beside the messages that are still queued.
#[derive(Default)]
pub(super) struct Forsaken {
    /// Those of communicators that have been dropped.
    messages: Vec<Unreceived>,
    /// The contexts whose messages are the library's own, until their graves are forgotten.
    pub excused: HashSet<u64>,
}

pub(super) async fn answer_questions(engine: Arc<Engine>) {
    loop {
        match rmp_serde::from_slice(&engine.bootstrap.next_order(Topic::Insight).await) {
            Ok(Question::Portrait(number)) => {
                let portrait = Portrait {
                    busy_seconds: engine.bootstrap.busy_seconds(),
                    ..engine.with(State::portrait)
                };
                engine.answer(&Answer::Portrait(number, portrait));
            }
            Ok(Question::Pulse) => engine.answer(&Answer::Pulse(engine.with(State::longest_wait))),
            Ok(Question::Recording) => engine.hand_in_recording(),
            Err(_) => {}
        }
    }
}

impl Engine {
    pub(super) fn hand_in_recording(&self) {
        if let Some((mut recording, events)) = self.with(State::take_recording) {
            let (older, newer) = events.as_slices();
            recording.events =
                [bytemuck::cast_slice::<_, u8>(older), bytemuck::cast_slice(newer)].concat().into();
            self.answer(&Answer::Recording(recording));
        }
    }

    fn answer(&self, answer: &Answer) {
        self.bootstrap.report(Topic::Insight, rmp_serde::to_vec(answer).expect("plain data encodes").into());
    }
}

impl Peer {
    pub(super) fn traffic(&self, peer: ProcessId) -> Traffic {
        let accounts = self.accounts.each_ref();
        Traffic {
            peer,
            messages_sent: accounts.map(|account| account.messages_sent),
            bytes_sent: accounts.map(|account| account.bytes_sent),
            messages_arrived: accounts.map(|account| account.messages_arrived),
        }
    }
}

/// The few with the least keys, in order. There may be millions, and the engine is locked.
pub(super) fn foremost<'a, K: Ord>(
    waiters: impl Iterator<Item = &'a Waiter>,
    key: impl Fn(&&Waiter) -> K,
) -> Vec<&'a Waiter> {
    let mut waiters = Vec::from_iter(waiters);
    if waiters.len() > MOST_LISTED {
        waiters.select_nth_unstable_by_key(MOST_LISTED, &key);
        waiters.truncate(MOST_LISTED);
    }
    waiters.sort_by_key(key);
    waiters
}

impl State {
    fn longest_wait(&mut self) -> f64 {
        let now = Instant::now();
        self.waiters.stamp_all(now);
        let is_for_ranks = |waiter: &&Waiter| !waiter.in_request && waiter.about.deed != Deed::Settle;
        let since = self.waiters.all().filter(is_for_ranks).filter_map(|waiter| waiter.since).min();
        since.map_or(0.0, |since| (now - since).as_secs_f64())
    }

    fn portrait(&mut self) -> Portrait {
        self.post_deferred();
        let now = Instant::now();
        self.waiters.stamp_all(now);
        // Awaiting a request is no operation of its own, and many such must not crowd out those that are.
        let is_await = |waiter: &&Waiter| waiter.about.deed == Deed::Request;
        let mut awaits = HashMap::new();
        for waiter in self.waiters.all().filter(is_await) {
            let oldest = awaits.entry((waiter.about.source, waiter.in_request)).or_insert(waiter);
            *oldest = std::cmp::min_by_key(*oldest, waiter, |waiter| waiter.since);
        }
        let others = || self.waiters.all().filter(|waiter| !is_await(waiter));
        let is_idle = |it: &Waiter| it.in_request && !awaits.contains_key(&(it.about.source, false));
        let mut listed = foremost(others(), |waiter| (is_idle(waiter), waiter.in_request, waiter.since));
        listed.extend(foremost(awaits.into_values(), |waiter| (waiter.in_request, waiter.since)));
        let operations = listed.into_iter().map(|waiter| self.operation(waiter, now)).collect();
        let operation_count = others().count();
        let (arriving, partial_bytes) = self.transfers_in();
        let all =
            Vec::from_iter(self.channels.values().take(MOST_COMMUNICATORS).filter_map(|it| it.upgrade()));
        let collectives = all.iter().map(|on| (self.communicator(on.context), on.history.count())).collect();
        self.waiters.drop_later(Some(all));
        let (mut unreceived, traffic) = (Vec::new(), self.traffic());
        self.list_unreceived(&mut unreceived, |_| true);
        let last_call = self.last_call.map(|source| crate::insight::source(source.file(), source.line()));
        Portrait {
            operations,
            operation_count,
            unreceived,
            traffic,
            arriving,
            partial_bytes,
            tied_jobs: self.foreigners.tied_jobs(),
            collectives,
            last_call,
            busy_seconds: 0.0,
        }
    }

    fn operation(
        &self,
        Waiter { about, communicator, since, in_request, .. }: &Waiter,
        now: Instant,
    ) -> Operation {
        // `agree` and `shrink` have numbers of their own.
        let is_collective = about.signature.is_some() && about.is_ordinary;
        Operation {
            kind: about.name().into(),
            peer: about.peer.map(|peer| self.id_of(peer)),
            tag: about.tag.filter(|_| about.signature.is_none()),
            collective: about.tag.filter(|_| is_collective),
            communicator: self.communicator(*communicator),
            seconds: since.map_or(0.0, |since| (now - since).as_secs_f64()),
            source: crate::insight::source(about.source.file(), about.source.line()),
            is_request: *in_request,
        }
    }

    fn communicator(&self, context: u64) -> Communicator {
        match (context == self.id_of(self.me).job(), self.bootstrap.letter()) {
            (true, None) => "world".into(),
            (true, Some(_)) => format!("world {:08x}", context >> 32),
            (false, _) => format!("communicator {:08x}", context >> 32),
        }
    }

    /// The senders of the unfinished messages that have met their receives, and what has come of all.
    fn transfers_in(&mut self) -> (Vec<ProcessId>, u64) {
        let (mut senders, mut bytes) = (Vec::new(), 0);
        for &from in &self.met {
            let arrivals = self.peers.get(from).incoming.values().map(|&id| &self.mailbox.arrivals[id]);
            bytes += arrivals.clone().map(|arrival| arrival.arrived as u64).sum::<u64>();
            senders.extend(arrivals.clone().any(|arrival| arrival.owner.is_some()).then_some(from));
        }
        (senders.into_iter().map(|from| self.id_of(from)).collect(), bytes)
    }

    pub(super) fn traffic(&mut self) -> Vec<Traffic> {
        let met = Vec::from_iter(self.met.iter().map(|&peer| (peer, self.id_of(peer))));
        met.into_iter().map(|(peer, id)| self.peers.get(peer).traffic(id)).collect()
    }

    /// Adds the program's queued messages to `list`, from the contexts that are wanted.
    fn list_unreceived(&mut self, list: &mut Vec<Unreceived>, wants: impl Fn(u64) -> bool) {
        let queue = self.mailbox.unexpected(Lane::User);
        let is_wanted = |message: &&Message| wants(message.envelope.context);
        let mut kinds = Vec::<(&Message, u64, u64)>::new();
        for message in queue.slots().map(|slot| queue.get(slot)).filter(is_wanted) {
            let at = kinds.iter().position(|(kind, ..)| {
                (kind.envelope, kind.datatype) == (message.envelope, message.datatype)
            });
            let bytes = self.mailbox.measure(message).0 as u64;
            match at {
                Some(at) => kinds[at] = (message, kinds[at].1 + 1, kinds[at].2 + bytes),
                None if kinds.len() + list.len() < MOST_LISTED => kinds.push((message, 1, bytes)),
                None => {}
            }
        }
        list.extend(kinds.into_iter().map(|(Message { envelope, datatype, .. }, messages, bytes)| {
            Unreceived {
                from: self.id_of(envelope.peer),
                tag: envelope.tag,
                communicator: self.communicator(envelope.context),
                datatype: self.mailbox.type_named(*datatype).to_string(),
                messages,
                bytes,
            }
        }));
    }

    pub(crate) fn excuse_unreceived(&mut self, context: u64) {
        self.forsaken.excused.insert(context);
    }

    /// Remembers the messages that go with a communicator, for `finalize` to report.
    pub(super) fn note_forsaken(&mut self, context: u64) {
        let pattern = super::matching::Pattern::new(context, None, None);
        if !self.forsaken.excused.contains(&context)
            && self.forsaken.messages.len() < MOST_LISTED
            && self.mailbox.lane(Lane::User).unexpected.find(&pattern).is_some()
        {
            let mut found = Vec::new();
            self.list_unreceived(&mut found, |other| other == context);
            // Those that arrive after the drop come one by one.
            for new in found {
                let uncounted = |it: &Unreceived| Unreceived { messages: 0, bytes: 0, ..it.clone() };
                match self.forsaken.messages.iter_mut().find(|old| uncounted(old) == uncounted(&new)) {
                    Some(old) => {
                        (old.messages, old.bytes) = (old.messages + new.messages, old.bytes + new.bytes)
                    }
                    None => self.forsaken.messages.push(new),
                }
            }
        }
    }

    /// What nobody has received, but on communicators that are revoked or the library's own.
    pub(super) fn never_received(&mut self) -> Vec<Unreceived> {
        let Forsaken { mut messages, mut excused } = std::mem::take(&mut self.forsaken);
        excused.extend(self.revocations.keys().copied());
        self.list_unreceived(&mut messages, |context| !excused.contains(&context));
        messages
    }
}
