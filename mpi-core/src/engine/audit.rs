//! Finding ranks that disagree about a collective, where no receive meets the other's message.
//!
//! If both only send, a message is left over, and the next collective or `finalize` finds it. If both
//! wait, each now and then tells the rank it waits for what it has called.

use super::frame::{Kind, Label, Lane};
use super::matching::Pattern;
use super::{PeerId, State};
use crate::Result;
use crate::collective::{has_count, mismatch};
use crate::comm::{Channel, Membership};
use crate::datatype::Datatype;
use crate::transport::Header;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

impl State {
    /// Fails if the communicator's oldest unreceived message belongs to a call unlike this rank's.
    /// `latest` is the type of the caller's own call, whose name may be known nowhere else.
    #[inline(always)]
    pub(crate) fn audit(&mut self, on: &Membership, latest: Datatype) -> Result<()> {
        if self.mailbox.lane(Lane::Collective).unexpected.is_empty() {
            self.bell.collective_messages.store(false, Relaxed);
            Ok(())
        } else {
            self.audit_oldest(on, latest)
        }
    }

    #[inline(never)]
    fn audit_oldest(&mut self, on: &Membership, latest: Datatype) -> Result<()> {
        let queue = &mut self.mailbox.lane(Lane::Collective).unexpected;
        let Some(message) = queue.find(&Pattern::new(on.context, None, None)).map(|slot| *queue.get(slot))
        else {
            return Ok(());
        };
        let theirs = (self.mailbox.measure(&message).1, message.datatype);
        self.compare(on, message.envelope.tag, message.envelope.peer, theirs, Some(latest))
    }

    pub(super) fn audit_all(&mut self) -> Result<()> {
        let channels: Vec<_> = self.channels.values().filter_map(|channel| channel.upgrade()).collect();
        // A poisoned or revoked communicator has reported its failure already.
        let audit = |on: &Arc<Membership>| {
            if self.poisons.contains_key(&on.context) || on.standing() != 0 {
                Ok(())
            } else {
                self.audit(on, Datatype::value::<()>())
            }
        };
        let audited = channels.iter().try_for_each(audit);
        self.waiters.drop_later(Some(channels));
        audited
    }

    fn compare(
        &mut self,
        on: &Membership,
        sequence: u32,
        peer: PeerId,
        theirs: (u64, u32),
        latest: Option<Datatype>,
    ) -> Result<()> {
        let Some(ours) = on.history.recall(sequence).filter(|&ours| ours != theirs) else { return Ok(()) };
        let our_type = latest
            .filter(|latest| latest.id == ours.1)
            .map_or(self.mailbox.type_named(ours.1), |latest| latest.named());
        let their_type = self.mailbox.type_named(theirs.1);
        let lengths_differ = has_count(ours.0) && their_type.differs_in_size(our_type);
        if ours.0 == theirs.0 && !lengths_differ && (our_type.is_unknown() || their_type.suits(our_type, 1)) {
            return Ok(());
        }
        Err(mismatch((self.who(peer), theirs.0, their_type), (self.who(self.me), ours.0, our_type)))
    }

    /// Called while a collective's receive waits in vain and is about to sleep, or has slept.
    #[cold]
    pub(super) fn claim(&mut self, on: &Channel, to: PeerId, label: &Label, due: &mut Option<Instant>) {
        let now = Instant::now();
        if due.take_if(|due| *due <= now).is_some() {
            self.prepare_link(to, label, 0);
            self.send_control(to, label.header(Kind::Claim, on.context, 0), &[]);
        }
        self.set_alarm(*due.get_or_insert(now + self.limits.claim_every));
    }

    pub(super) fn check_claim(&mut self, from: PeerId, header: &Header) {
        let envelope = header.envelope(from);
        self.repeat_poison(from, envelope.context);
        self.answer_from_grave(from, envelope.context, envelope.tag);
        let Some(on) = self.membership(envelope.context) else { return };
        if let Err(error) =
            self.compare(&on, envelope.tag, from, (header.argument(), header.datatype()), None)
        {
            self.poison(&on, on.context, envelope.tag, &error);
        }
    }
}
