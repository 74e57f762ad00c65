//! The engine's part in a snapshot: waking the ranks, and copying out and putting back unreceived messages.

use super::frame::{Kind, Lane};
use super::matching::Envelope;
use super::message::{Body, Message};
use super::{PeerId, State};
use crate::comm::{Channel, Group, Membership};
use bytes::Bytes;
use hashbrown::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

/// A message that has been sent and not received. Snapshots hold it in this form.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Letter {
    /// The sender's rank in its communicator.
    pub source: usize,
    tag: u32,
    type_id: u32,
    type_name: String,
    bytes: Bytes,
}

#[derive(Default)]
pub(super) struct Cuts {
    /// By context: the last vote that another rank has called, and who waits for that.
    calls: HashMap<u64, (Option<u32>, Option<Waker>)>,
    /// By context: who waits for this rank's end.
    mourners: HashMap<u64, Waker>,
    /// By context: the ranks whose messages are taken in whatever their credit.
    hoards: Vec<(u64, Group)>,
    /// The contexts of all checkpointers, whose traffic is no part of the program's.
    circles: HashSet<u64>,
    checkpointers_made: u32,
}

impl State {
    /// Tells a rank of a vote, which it may not be waiting for.
    pub(crate) fn call_to_vote(&mut self, to: PeerId, context: u64, vote: u32) {
        if !self.closed {
            self.meet(to);
            self.send_control(to, Kind::Summons.about(context, vote), &[]);
        }
    }

    pub(super) fn hear_call_to_vote(&mut self, context: u64, vote: u32) {
        let (latest, waker) = self.cuts.calls.entry(context).or_default();
        *latest = (*latest).max(Some(vote));
        self.waiters.wake_later(waker.take());
    }

    /// Unlike an operation, it neither drives the engine nor slows the others down.
    pub(crate) fn poll_call_to_vote(&mut self, context: u64, vote: u32, cx: &Context<'_>) -> Poll<()> {
        let (latest, waker) = self.cuts.calls.entry(context).or_default();
        self.waiters.drop_later(waker.replace(cx.waker().clone()));
        if *latest >= Some(vote) { Poll::Ready(()) } else { Poll::Pending }
    }

    pub(crate) fn poll_closed(&mut self, context: u64, cx: &Context<'_>) -> Poll<()> {
        if self.closed {
            return Poll::Ready(());
        }
        self.waiters.drop_later(self.cuts.mourners.insert(context, cx.waker().clone()));
        Poll::Pending
    }

    pub(super) fn wake_mourners(&mut self) {
        self.cuts.mourners.drain().for_each(|(_, waker)| self.waiters.wake_later(Some(waker)));
    }

    pub(crate) fn count_checkpointer(&mut self) -> u32 {
        self.cuts.checkpointers_made += 1;
        self.cuts.checkpointers_made - 1
    }

    pub(crate) fn note_circle(&mut self, context: u64) {
        self.cuts.circles.insert(context);
    }

    pub(crate) fn forget_circle(&mut self, context: u64) {
        self.cuts.circles.remove(&context);
        let wakers = (self.cuts.calls.remove(&context), self.cuts.mourners.remove(&context));
        self.waiters.drop_later(Some(wakers));
        self.hoard(context, None);
    }

    /// Starts or ends taking in all that `from` send.
    pub(crate) fn hoard(&mut self, context: u64, from: Option<Group>) {
        self.cuts.hoards.retain(|&(other, _)| other != context);
        self.cuts.hoards.extend(from.map(|from| (context, from)));
        for message in self.unreceived(Lane::User) {
            if let Body::Arrival(id) = message.body()
                && self.mailbox.arrivals[id].offered
                && self.is_hoarding(message.envelope.peer)
            {
                self.absorb(message.envelope.peer, id);
            }
        }
    }

    pub(super) fn is_hoarding(&self, from: PeerId) -> bool {
        self.cuts.hoards.iter().any(|(_, group)| group.rank_of_peer(from).is_some())
    }

    fn unreceived(&mut self, lane: Lane) -> Vec<Message> {
        let queue = &self.mailbox.lane(lane).unexpected;
        queue.slots().map(|slot| *queue.get(slot)).collect()
    }

    /// Whether all that `group` has sent is here, and its `finished` members' links have ended.
    pub(crate) fn has_gathered(&mut self, group: &Group, finished: &[usize]) -> bool {
        let mut gathered = true;
        for peer in finished.iter().filter_map(|&rank| group.peer(rank)) {
            gathered &= self.meet(peer).ended().is_some();
        }
        for from in group.peers() {
            for &id in self.peers.find(from).into_iter().flat_map(|peer| peer.incoming.values()) {
                let arrival = &mut self.mailbox.arrivals[id];
                // The others make the snapshot fail.
                if arrival.lane == Lane::User && arrival.owner.is_none() {
                    (arrival.awaited, gathered) = (true, false);
                }
            }
        }
        gathered
    }

    /// Why this rank's part of the first of `tracked` could not be restored, apart from its messages. Other
    /// communicators with members outside it are the program's affair.
    pub(crate) fn obstacle(&mut self, tracked: &[&Channel]) -> Option<&'static str> {
        let (on, is_world) = (tracked[0], tracked[0].context == self.id_of(self.me).job());
        if is_world && self.foreigners.any_job_is_tied() {
            return Some("is connected to another job");
        }
        self.post_deferred();
        let waiting = self.waiters.communicators();
        // What a rank that saves alone waits for on other communicators, such as a spawn, is from outside.
        let saves_alone = !is_world && on.others() == 0;
        let is_inside = |it: &Arc<Membership>| {
            tracked.iter().any(|on| on.context == it.context)
                || !saves_alone && it.members.peers().all(|peer| on.group.rank_of_peer(peer).is_some())
        };
        let all = Vec::from_iter(self.channels.values().filter_map(|it| it.upgrade()));
        let is_busy =
            |it: &&Arc<Membership>| Arc::strong_count(&it.requests) > 1 || waiting.contains(&it.context);
        let busy =
            all.iter().filter(is_busy).any(|it| !self.cuts.circles.contains(&it.context) && is_inside(it));
        self.waiters.drop_later(Some(all));
        busy.then_some("has a request or another operation under way")
    }

    /// Copies of the messages from `group` on each of `tracked`, or what else there is.
    pub(crate) fn letters(
        &mut self,
        group: &Group,
        tracked: &[&Channel],
    ) -> Result<Vec<Vec<Letter>>, String> {
        let is_inside = |message: &Message| group.rank_of_peer(message.envelope.peer).is_some();
        let early = self
            .unreceived(Lane::Collective)
            .into_iter()
            .filter(is_inside)
            .find(|it| !self.cuts.circles.contains(&it.envelope.context));
        if let Some(message) = early {
            return Err(format!(
                "has not entered a collective that {} has left",
                self.who(message.envelope.peer)
            ));
        }
        let mut letters = vec![Vec::new(); tracked.len()];
        for message in self.unreceived(Lane::User).into_iter().filter(is_inside) {
            let (Envelope { context, peer, tag }, type_id) = (message.envelope, message.datatype);
            let Some(at) = tracked.iter().position(|on| on.context == context) else {
                return Err(format!(
                    "has a message from {} with tag {tag} on a communicator that is not tracked",
                    self.who(peer)
                ));
            };
            let bytes = match message.body() {
                Body::Inline(bytes) => bytes,
                Body::Arrival(id) if self.mailbox.arrivals[id].complete => {
                    self.mailbox.arrivals[id].store.bytes()
                }
                Body::Arrival(_) => {
                    return Err(format!("has only a part of a message from {}", self.who(peer)));
                }
            };
            let (bytes, type_name) =
                (Bytes::copy_from_slice(bytes), self.mailbox.type_named(type_id).name.into());
            letters[at].push(Letter { source: tracked[at].rank_of(peer), tag, type_id, type_name, bytes });
        }
        Ok(letters)
    }

    /// Places in the order of arrival for `count` messages, ahead of all that come from now on.
    pub(crate) fn reserve_places(&mut self, count: usize) -> u64 {
        self.mailbox.reserve_orders(count as u64)
    }

    /// The sources are ranks of `on`.
    pub(crate) fn put_back(&mut self, on: &Channel, letters: Vec<Letter>, first_place: u64) {
        for (order, Letter { source, tag, type_id, type_name, bytes }) in (first_place..).zip(letters) {
            let Some(peer) = on.find_peer(source) else { continue };
            self.meet(peer);
            self.mailbox.type_names.entry(type_id).or_insert(type_name.into());
            self.admit_copy(Envelope { context: on.context, peer, tag }, order, type_id, bytes.into());
        }
    }
}
