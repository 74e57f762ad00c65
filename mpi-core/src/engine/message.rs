//! A message on the receiving side, from its envelope's arrival until a receive has it all.

use super::frame::Lane;
use super::matching::Envelope;
use super::waiters::WaiterId;
use crate::transport::Block;
use std::time::Instant;

/// Enough for any one number, also as a serde value.
const INLINE_BYTES: usize = 11;
const NOT_INLINE: u8 = u8::MAX;

pub(super) type ArrivalId = u32;

/// Kept this small so that a million fit in the memory that a rank may hold.
#[derive(Clone, Copy, Debug)]
pub(super) struct Message {
    pub envelope: Envelope,
    /// Rises with each arrival.
    pub order: u64,
    pub datatype: u32,
    /// The payload and, in the last byte, its length; or an [`ArrivalId`] and `NOT_INLINE`.
    packed: [u32; 3],
}

const _: () = assert!(size_of::<Message>() == 40);

pub(super) enum Body<'a> {
    Inline(&'a [u8]),
    Arrival(ArrivalId),
}

impl Message {
    /// Whether a whole frame's payload needs no [`Arrival`].
    #[inline(always)]
    pub fn fits_inline(lane: Lane, len: usize) -> bool {
        lane == Lane::User && len <= INLINE_BYTES
    }

    #[inline(always)]
    pub fn new(envelope: Envelope, order: u64, datatype: u32, body: Body<'_>) -> Self {
        // Put together in registers: narrow stores would stall the copy that follows.
        let number = |bytes: &[u8]| bytes.iter().rfold(0, |number, &byte| number << 8 | u64::from(byte));
        let (low, high, len) = match body {
            Body::Arrival(id) => (id.into(), 0, NOT_INLINE),
            Body::Inline(payload) => match payload.split_first_chunk() {
                Some((low, high)) => (u64::from_le_bytes(*low), number(high), payload.len() as u8),
                None => (number(payload), 0, payload.len() as u8),
            },
        };
        let packed = [low as u32, (low >> 32) as u32, high as u32 | u32::from(len) << 24].map(u32::to_le);
        Self { envelope, order, datatype, packed }
    }

    #[inline(always)]
    pub fn body(&self) -> Body<'_> {
        let bytes = bytemuck::bytes_of(&self.packed);
        match bytes[INLINE_BYTES] {
            NOT_INLINE => Body::Arrival(u32::from_le(self.packed[0])),
            len => Body::Inline(&bytes[..usize::from(len)]),
        }
    }
}

/// The bytes of a message that are in the engine's hands.
pub(super) enum Store {
    /// The last of the bytes that have arrived. Those before them are in the owner's buffer.
    Spilled(Vec<u8>),
    Shared(Box<dyn Block>),
}

impl Store {
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Spilled(bytes) => bytes,
            Self::Shared(block) => block.bytes(),
        }
    }
}

/// The rest of a message that is not inline.
pub(super) struct Arrival {
    pub lane: Lane,
    pub order: u64,
    pub signature: u64,
    pub len: usize,
    /// How many bytes have come off the link.
    pub arrived: usize,
    /// How many bytes are in the owner's buffer.
    pub delivered: usize,
    pub complete: bool,
    pub store: Store,
    /// The sender's number for a message that came with a `Begin`, or is synchronous.
    pub transfer: Option<u32>,
    /// Its bytes wait for a `Pull`.
    pub offered: bool,
    pub synchronous: bool,
    /// Nobody can receive it any more, so it is dropped as soon as it is complete.
    pub unwanted: bool,
    /// A disconnect waits for it to be complete.
    pub awaited: bool,
    /// Of a message that came with a `Begin`.
    pub context: u64,
    /// The credit that is given back when it has been received.
    pub charge: usize,
    /// The receive that has matched it.
    pub owner: Option<WaiterId>,
    /// Since when bytes on the link have waited for the owner.
    pub owner_called: Option<Instant>,
}

impl Arrival {
    #[inline(always)]
    pub fn new(lane: Lane, order: u64, signature: u64, len: usize, charge: usize) -> Self {
        Self {
            lane,
            order,
            signature,
            len,
            arrived: 0,
            delivered: 0,
            complete: false,
            store: Store::Spilled(Vec::new()),
            transfer: None,
            offered: false,
            synchronous: false,
            unwanted: false,
            awaited: false,
            context: 0,
            charge,
            owner: None,
            owner_called: None,
        }
    }

    /// The offset in the message of the store's first byte.
    #[inline(always)]
    pub fn stored_from(&self) -> usize {
        self.arrived - self.store.bytes().len()
    }

    /// Takes back what a dropped receive had been given.
    pub fn disown(&mut self, owners_bytes: &[u8]) {
        let only_there = self.stored_from();
        if only_there > 0 {
            self.store = Store::Spilled([&owners_bytes[..only_there], self.store.bytes()].concat());
        }
        (self.delivered, self.owner, self.owner_called) = (0, None, None);
    }
}
