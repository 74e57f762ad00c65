//! Answering the launcher's questions about this rank.

use super::frame::Lane;
use super::message::Message;
use super::waiters::Waiter;
use super::{Engine, State};
use crate::bootstrap::Topic;
use crate::insight::{Answer, Communicator, Operation, Portrait, Question, Traffic, Unreceived};
use std::sync::Arc;
use std::time::Instant;

/// Of operations and of kinds of message, so that an answer stays short.
const MOST_LISTED: usize = 64;
const MOST_COMMUNICATORS: usize = 4096;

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

impl State {
    fn longest_wait(&mut self) -> f64 {
        let now = Instant::now();
        self.waiters.stamp_all(now);
        let since =
            self.waiters.all().filter(|waiter| !waiter.in_request).filter_map(|waiter| waiter.since).min();
        since.map_or(0.0, |since| (now - since).as_secs_f64())
    }

    fn portrait(&mut self) -> Portrait {
        self.post_deferred();
        let now = Instant::now();
        self.waiters.stamp_all(now);
        let mut waiters = Vec::from_iter(self.waiters.all());
        waiters.sort_by_key(|waiter| (waiter.in_request, waiter.since));
        let operations = waiters.iter().take(MOST_LISTED).map(|waiter| self.operation(waiter, now)).collect();
        let operation_count = waiters.len();
        let all =
            Vec::from_iter(self.channels.values().take(MOST_COMMUNICATORS).filter_map(|it| it.upgrade()));
        let collectives = all.iter().map(|on| (self.communicator(on.context), on.history.count())).collect();
        self.waiters.drop_later(Some(all));
        let (mut unreceived, traffic) = (Vec::new(), self.traffic());
        self.list_unreceived(&mut unreceived, None);
        let last_call = self.last_call.map(|source| crate::insight::source(source.file(), source.line()));
        Portrait {
            operations,
            operation_count,
            unreceived,
            traffic,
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

    pub(super) fn traffic(&mut self) -> Vec<Traffic> {
        let met = self.met.clone();
        let traffic = |id| {
            let (peer, accounts) = (self.id_of(id), self.peers.get(id).accounts.each_ref());
            Traffic {
                peer,
                messages_sent: accounts.map(|account| account.messages_sent),
                bytes_sent: accounts.map(|account| account.bytes_sent),
                messages_arrived: accounts.map(|account| account.messages_arrived),
            }
        };

        met.into_iter().map(traffic).collect()
    }

    /// Adds the program's queued messages to `list`: those of one context, or all.
    pub(super) fn list_unreceived(&mut self, list: &mut Vec<Unreceived>, context: Option<u64>) {
        let queue = self.mailbox.unexpected(Lane::User);
        let is_wanted =
            |message: &&Message| context.is_none_or(|context| context == message.envelope.context);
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

    /// Remembers the messages that go with a communicator, for `finalize` to report.
    pub(super) fn note_forsaken(&mut self, context: u64) {
        let pattern = super::matching::Pattern::new(context, None, None);
        if self.forsaken.len() < MOST_LISTED
            && self.mailbox.lane(Lane::User).unexpected.find(&pattern).is_some()
        {
            let mut forsaken = std::mem::take(&mut self.forsaken);
            self.list_unreceived(&mut forsaken, Some(context));
            self.forsaken = forsaken;
        }
    }

    /// What nobody has received, but on revoked communicators.
    pub(super) fn never_received(&mut self) -> Vec<Unreceived> {
        let mut list = std::mem::take(&mut self.forsaken);
        self.list_unreceived(&mut list, None);
        let revoked = Vec::from_iter(self.revocations.keys().map(|&context| self.communicator(context)));
        list.retain(|messages| !revoked.contains(&messages.communicator));
        list
    }
}
