//! The frames that engines exchange.
//!
//! ```text
//! word 0   kind: 8 bits | lane: 8 | synchronous: 1 | unused: 15 | datatype: 32
//! word 1   context (the communicator's id)
//! word 2   tag: 32 | transfer: 32
//! word 3   a collective's signature, or a control frame's argument
//! ```

use super::PeerId;
use super::matching::Envelope;
use crate::datatype::Datatype;
use crate::transport::{Haste, Header};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Kind {
    /// A message with all its bytes. It has a transfer only if it is synchronous.
    Whole = 1,
    /// A message's envelope, with its length and [`Mode`] as payload. `Data` or `Block` follows.
    Begin,
    /// The next bytes of a transfer. Even an empty message has one.
    Data,
    /// All bytes of a transfer, as the handle of a shared block.
    Block,
    /// Asks for the bytes of an offered transfer.
    Pull,
    /// Says that a synchronous transfer has been received.
    Taken,
    /// Grants `argument` more bytes of credit in a lane.
    Credit,
    /// The name of a datatype, before its first use on a link.
    TypeName,
    /// Fails a context's collectives from number `tag` on. The payload says why.
    Poison,
    /// What a rank that waits in a collective has called.
    Claim,
    /// The listener's first frame: this link is the pair's one link.
    Welcome,
    /// The sender's last frame. The receiver answers by closing the link.
    Goodbye,
    /// Revokes a context.
    Revoke,
    /// Asks for `Confirmed`, which says that all frames before it have arrived.
    Confirm,
    Confirmed,
    /// The sender has no communicator with the receiver any more. The answer is `Keep`, or the link's end.
    Release,
    Keep,
    /// Calls a rank to the vote of a context that has number `tag`.
    Summons,
}

impl Kind {
    #[inline(always)]
    pub fn of(header: &Header) -> Option<Self> {
        use Kind::*;
        const ALL: [Kind; 18] = [
            Whole, Begin, Data, Block, Pull, Taken, Credit, TypeName, Poison, Claim, Welcome, Goodbye,
            Revoke, Confirm, Confirmed, Release, Keep, Summons,
        ];
        ALL.get(usize::from(header.0[0] as u8).wrapping_sub(1)).copied()
    }

    /// The header of a frame that has no envelope.
    #[inline(always)]
    pub fn control(self, transfer: u32) -> Header {
        Header([self as u64, 0, u64::from(transfer) << 32, 0])
    }

    /// The header of a frame about a context.
    pub fn about(self, context: u64, tag: u32) -> Header {
        Header([self as u64, context, tag.into(), 0])
    }
}

/// Collectives have their own queues and credit, so that a flood of user messages cannot stall them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lane {
    User,
    Collective,
}

impl Lane {
    pub(super) const ALL: [Self; 2] = [Self::User, Self::Collective];
}

/// Flags in a `Begin` frame.
pub(super) struct Mode;

impl Mode {
    /// No credit was spent, and the bytes wait for a `Pull`.
    pub const OFFERED: u64 = 1;
    /// The sender waits for `Taken`.
    pub const SYNCHRONOUS: u64 = 2;
}

/// All that a sender says about a message, but its communicator.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub lane: Lane,
    /// For a collective, its sequence number.
    pub tag: u32,
    pub datatype: Datatype,
    pub signature: u64,
}

impl Label {
    #[inline(always)]
    pub fn user(tag: u32, datatype: Datatype) -> Self {
        Self { lane: Lane::User, tag, datatype, signature: 0 }
    }

    #[inline(always)]
    pub(super) fn header(&self, kind: Kind, context: u64, transfer: u32) -> Header {
        let place = u64::from(self.tag) | u64::from(transfer) << 32;
        Header([first_word(kind, self.lane, self.datatype.id), context, place, self.signature])
    }

    #[inline(always)]
    pub(super) fn whole(&self, context: u64, awaited_receipt: Option<u32>) -> Header {
        let mut header = self.header(Kind::Whole, context, awaited_receipt.unwrap_or(0));
        header.0[0] |= awaited_receipt.map_or(0, |_| SYNCHRONOUS_WHOLE);
        header
    }

    #[inline(always)]
    pub(super) fn haste(&self) -> Haste {
        if self.lane == Lane::User { Haste::Soon } else { Haste::Now }
    }
}

#[inline(always)]
fn first_word(kind: Kind, lane: Lane, datatype: u32) -> u64 {
    kind as u64 | (lane as u64) << 8 | u64::from(datatype) << 32
}

pub(super) fn credit(lane: Lane, bytes: usize) -> Header {
    Header([first_word(Kind::Credit, lane, 0), 0, 0, bytes as u64])
}

const SYNCHRONOUS_WHOLE: u64 = 1 << 16;

impl Header {
    #[inline(always)]
    pub(super) fn is_whole_in(&self, lane: Lane) -> bool {
        self.0[0] as u16 == first_word(Kind::Whole, lane, 0) as u16
    }

    /// The transfer for which the sender of a whole message waits for `Taken`.
    #[inline(always)]
    pub(super) fn awaited_receipt(&self) -> Option<u32> {
        (self.0[0] & SYNCHRONOUS_WHOLE != 0).then(|| self.transfer())
    }

    #[inline(always)]
    pub(super) fn lane(&self) -> Lane {
        if self.0[0] & 1 << 8 == 0 { Lane::User } else { Lane::Collective }
    }

    #[inline(always)]
    pub(super) fn datatype(&self) -> u32 {
        (self.0[0] >> 32) as u32
    }

    #[inline(always)]
    pub(super) fn envelope(&self, peer: PeerId) -> Envelope {
        Envelope { context: self.0[1], peer, tag: self.0[2] as u32 }
    }

    #[inline(always)]
    pub(super) fn transfer(&self) -> u32 {
        (self.0[2] >> 32) as u32
    }

    #[inline(always)]
    pub(super) fn argument(&self) -> u64 {
        self.0[3]
    }
}
