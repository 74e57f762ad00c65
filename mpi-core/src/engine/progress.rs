//! Which links are polled, and when they sleep.

use super::bell::Pace;
use super::inbound::Reading;
use super::waiters::WaiterId;
use super::{PeerId, State};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// How long a link waits for a future that has been woken to come for its buffer. It covers a
/// thread's wake-up; after it, the link goes on without that future.
const GRACE: Duration = Duration::from_micros(if cfg!(test) { 0 } else { 200 });
/// A link that stays silent for this many ticks goes to sleep, which also notices a dead peer.
const IDLE_TICKS: u8 = 8;
/// The background thread keeps a quick pace for this many ticks, so that it is seldom signalled.
const CALM_TICKS: u8 = 16;

/// Starts the grace period, or says whether it is over.
pub(super) fn overdue(called: &mut Option<Instant>) -> bool {
    called.map(|since| since.elapsed() >= GRACE).unwrap_or_else(|| {
        *called = Some(Instant::now());
        false
    })
}

impl State {
    #[inline(always)]
    pub(super) fn activate(&mut self, id: PeerId) {
        if !self.peers.get(id).active {
            self.rouse(id);
        }
    }

    #[cold]
    fn rouse(&mut self, id: PeerId) {
        let peer = self.peers.get(id);
        if peer.is_linked() {
            (peer.active, peer.idle_ticks) = (true, 0);
            peer.link.rouse();
            self.active.push(id);
            self.need(Pace::Slow);
        }
    }

    #[inline]
    pub(super) fn owe_output(&mut self, to: PeerId) {
        self.output_owed = true;
        self.activate(to);
    }

    /// Gives one link a turn. Returns whether it has output left.
    #[inline]
    pub(super) fn serve(&mut self, id: PeerId, me: Option<WaiterId>) -> bool {
        if self.peers.get(id).has_output() {
            self.write_link(id, None);
        }
        self.read_link(id, me);
        self.peers.get(id).has_output()
    }

    /// Gives every active link a turn.
    pub(crate) fn sweep(&mut self, me: Option<WaiterId>) {
        if std::mem::take(&mut self.output_owed) {
            self.bell.holding.store(false, Relaxed);
        }
        // From the back, because a link that ends leaves the list.
        for at in (0..self.active.len()).rev() {
            if let Some(&id) = self.active.get(at) {
                self.output_owed |= self.serve(id, me);
            }
        }
    }

    /// Sends what the links hold, and reads nothing.
    pub(super) fn flush_links(&mut self) {
        self.bell.holding.store(false, Relaxed);
        for &id in &self.active {
            let peer = self.peers.get(id);
            peer.unflushed = peer.unflushed && !peer.link.flush();
        }
    }

    /// What a task does once a tick, so that no link waits on a task that never has to.
    #[cold]
    pub(super) fn keep_house(&mut self, me: Option<WaiterId>) {
        self.bell.set_unattended(false);
        for at in (0..self.active.len()).rev() {
            let Some(&id) = self.active.get(at) else { continue };
            let peer = self.peers.get(id);
            peer.idle_ticks = peer.idle_ticks.saturating_add(1);
            match peer.idle_ticks {
                // Someone reads this link, and would rather find the bytes there than copied aside.
                1 => self.write_link(id, None),
                ..IDLE_TICKS => drop(self.serve(id, me)),
                _ => {
                    let before = self.moved;
                    self.serve(id, me);
                    if self.moved == before {
                        self.park(id);
                    }
                }
            }
        }
        self.relieve_starving(false);
        self.sound_alarm();
        self.calm_ticks = self.calm_ticks.saturating_add(1);
        if self.calm_ticks > CALM_TICKS && self.bell.pace() > Pace::Slow {
            self.calm_ticks = 0;
            let pace = self.pace_while_attended();
            self.bell.slow_down(pace);
        }
    }

    pub(super) fn pace_while_attended(&mut self) -> Pace {
        if self.bell.holding.load(Relaxed) {
            Pace::Holding
        } else if self.waiters.any_in_requests() || self.has_orphaned_output() {
            Pace::Fast
        } else if self.waiters.len() > 1 {
            Pace::Brisk
        } else {
            Pace::Slow
        }
    }

    pub(super) fn sound_alarm(&mut self) {
        if self.alarm.take_if(|at| *at <= Instant::now()).is_some() {
            self.waiters.wake_all();
        }
    }

    /// A link may notice that its peer has died only when it goes to sleep.
    pub(super) fn look_for_end(&mut self, id: PeerId) {
        self.park(id);
        self.read_link(id, None);
    }

    /// Puts a link to sleep, unless it has work.
    fn park(&mut self, id: PeerId) -> bool {
        let peer = self.peers.get(id);
        if !peer.active {
            return true;
        }
        let awaits_receiver = matches!(peer.reading, Reading::Payload { arrival, shown, .. }
            if shown || self.mailbox.arrivals[arrival].owner_called.is_some_and(|at| at.elapsed() < GRACE));
        if awaits_receiver || peer.sender_called.is_some() {
            return false;
        }
        let wants_room = peer.has_output();
        if !peer.link.sleep(&peer.waker, wants_room) {
            peer.link.rouse();
            return false;
        }
        peer.active = false;
        self.retire_link(id);
        true
    }

    pub(super) fn retire_link(&mut self, id: PeerId) {
        if let Some(at) = self.active.iter().rposition(|&active| active == id) {
            self.active.remove(at);
        }
    }

    /// Puts every link to sleep and leaves the engine to the background thread, unless one has work.
    pub(super) fn park_all(&mut self) -> bool {
        while let Some(&id) = self.active.last() {
            if !self.park(id) {
                return false;
            }
        }
        self.output_owed = false;
        self.bell.set_unattended(true);
        true
    }
}
