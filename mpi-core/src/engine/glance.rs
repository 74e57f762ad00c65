//! Looking at the next frame of a link, or spinning briefly for one, before anything is posted.

use super::inbound::Reading;
use super::patience::Patience;
use super::peer::Peer;
use super::{PeerId, Spin, State};
use crate::transport::{Frame, Header};

/// Looks that last for about one round trip: a microsecond in shared memory, and 30 on TCP.
const SPINS: u32 = if cfg!(test) { 1 } else { 400 };
const SPINS_IF_SLOW: u32 = if cfg!(test) { 1 } else { 80 };
/// With more links a round takes longer than posting the receive.
const MOST_WATCHED: usize = 16;

impl Peer {
    #[inline(always)]
    fn is_between_frames(&self) -> bool {
        self.active && matches!(self.reading, Reading::Header)
    }

    /// Shows `judge` the link's next frame, if that is all there. With no `spin` it looks only once.
    #[inline(always)]
    pub(super) fn glance<R>(
        &mut self,
        patience: &mut Patience,
        spin: Option<Spin<'_>>,
        judge: impl FnOnce(&Header, &[u8]) -> Option<R>,
    ) -> Option<R> {
        self.is_between_frames().then_some(())?;
        let has_core = spin.is_some_and(|spin| spin.has_core(patience));
        let (mut spins, mut began) = (
            if !has_core {
                0
            } else if self.slow_to_poll {
                SPINS_IF_SLOW
            } else {
                SPINS
            },
            None,
        );
        loop {
            match self.link.peek() {
                Ok(Some(Frame { header, payload, missing: 0 })) => return judge(header, payload),
                Ok(None) if spin.is_none_or(|spin| spin.is_in_the_way()) => return None,
                Ok(None) if spins > 0 => spins -= 1,
                Ok(None) if spin?.is_crowded() && patience.yield_core(&mut began) => {
                    self.link.expect_prompt_answers(patience.has_core());
                }
                _ => return None,
            }
        }
    }
}

impl State {
    /// For a receive from anyone: the peer to glance at. The links take turns, so that none is starved.
    #[inline(never)]
    pub(super) fn next_speaker(&mut self, spin: Spin<'_>) -> Option<PeerId> {
        let count = self.active.len();
        if !(2..=MOST_WATCHED).contains(&count) {
            return self.active.first().copied().filter(|_| count == 1);
        }
        let may_spin = spin.on_one_link(self) && spin.has_core(&self.patience);
        for _ in 0..count.max(if may_spin { SPINS as usize } else { 0 }) {
            self.speaker = if self.speaker + 1 < count { self.speaker + 1 } else { 0 };
            let peer = self.peers.get(self.active[self.speaker]);
            if peer.slow_to_poll || !peer.is_between_frames() || spin.is_in_the_way() {
                break;
            } else if !matches!(peer.link.peek(), Ok(None)) {
                return Some(self.active[self.speaker]);
            }
        }
        None
    }
}
