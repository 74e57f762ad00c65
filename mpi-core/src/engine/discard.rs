//! Dropping messages that nobody can receive any more, which would hold their senders' credit for ever.

use super::credit::cost_of_whole;
use super::frame::Lane;
use super::matching::Pattern;
use super::message::{Arrival, ArrivalId, Body};
use super::{PeerId, State};

impl State {
    /// Drops those of failed collectives.
    #[inline(always)]
    pub(super) fn purge(&mut self, context: u64) {
        while !self.poisons.is_empty() && self.purge_oldest(context).is_some() {}
    }

    #[cold]
    fn purge_oldest(&mut self, context: u64) -> Option<()> {
        let queue = &mut self.mailbox.lane(Lane::Collective).unexpected;
        let slot = queue.find(&Pattern::new(context, None, None))?;
        let sequence = queue.get(slot).envelope.tag;
        self.check_poison(context, sequence).err().map(|_| self.discard(Lane::Collective, slot))
    }

    pub(super) fn discard_messages_in(&mut self, lane: Lane, context: u64) {
        while let Some(slot) = self.mailbox.lane(lane).unexpected.find(&Pattern::new(context, None, None)) {
            self.discard(lane, slot);
        }
    }

    /// `peers` are sorted.
    pub(super) fn discard_messages_of(&mut self, peers: &[PeerId]) {
        for lane in Lane::ALL {
            let queue = &self.mailbox.lane(lane).unexpected;
            let theirs =
                queue.slots().filter(|&slot| peers.binary_search(&queue.get(slot).envelope.peer).is_ok());
            Vec::from_iter(theirs).into_iter().for_each(|slot| self.discard(lane, slot));
        }
    }

    fn discard(&mut self, lane: Lane, slot: u32) {
        let message = self.mailbox.lane(lane).unexpected.remove(slot);
        let from = message.envelope.peer;
        match message.body() {
            Body::Inline(bytes) => self.refund(from, lane, cost_of_whole(lane, bytes.len()), true),
            Body::Arrival(id)
                if self.mailbox.arrivals[id].complete || self.peers.get(from).ended().is_some() =>
            {
                self.drop_arrival(from, id);
            }
            Body::Arrival(id) => {
                self.mailbox.arrivals[id].unwanted = true;
                self.pull(from, id);
            }
        }
    }

    pub(super) fn drop_arrival(&mut self, from: PeerId, id: ArrivalId) {
        let Arrival { lane, charge, .. } = self.mailbox.arrivals[id];
        self.mailbox.arrivals.discard(id);
        self.refund(from, lane, charge, true);
    }
}
