//! What a rank publishes about itself: its [`Place`], and then its address on each transport.

use super::recorder::Recorder;
use bytes::Bytes;
use sha2::{Digest, Sha256};

const CROWDED: u64 = 1;
const HAS_HEAP: u64 = 2;
const RECORDED: u64 = 4;

/// It has a fixed size, since every new communicator reads that of each member.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Place {
    /// The same for ranks that share a host.
    pub host: u64,
    flags: u64,
}

/// A rank's transports by name, in its order of preference, with its address on each.
pub(super) type Addresses = Vec<(String, Bytes)>;

impl Place {
    pub(super) fn new(host: &[u8], crowded: bool, has_heap: bool) -> Self {
        let host = bytemuck::pod_read_unaligned(&Sha256::digest(host)[..8]);
        let flags = [(crowded, CROWDED), (has_heap, HAS_HEAP), (Recorder::capacity().is_some(), RECORDED)];
        Self { host, flags: flags.into_iter().map(|(holds, flag)| u64::from(holds) * flag).sum() }
    }

    #[inline]
    pub fn on_card(card: &[u8]) -> Self {
        card.get(..size_of::<Self>()).map(bytemuck::pod_read_unaligned).unwrap_or_default()
    }

    pub(super) fn card_with(self, addresses: &Addresses) -> Bytes {
        [bytemuck::bytes_of(&self), &rmp_serde::to_vec(addresses).expect("plain data encodes")]
            .concat()
            .into()
    }

    pub fn is_crowded(self) -> bool {
        self.flags & CROWDED != 0
    }

    pub fn is_recorded(self) -> bool {
        self.flags & RECORDED != 0
    }

    pub fn has_heap(self) -> bool {
        self.flags & HAS_HEAP != 0
    }
}

pub(super) fn addresses(card: &[u8]) -> Result<Addresses, rmp_serde::decode::Error> {
    rmp_serde::from_slice(card.get(size_of::<Place>()..).unwrap_or_default())
}
