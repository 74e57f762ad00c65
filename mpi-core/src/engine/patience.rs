//! How long to spin and yield before sleeping, learnt from how recent waits ended.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

/// About what a sleep and a wake-up cost, so never worth undercutting.
const SHORTEST: Duration = Duration::from_micros(30);
/// After this long a wake-up adds only a few percent to the wait.
const LONGEST: Duration = Duration::from_millis(5);
/// Operations that may finish at once before one returns `Pending`, so that other tasks can run.
const STREAK: u32 = 512;
/// On a crowded host a first poll yields the core between looks, for as long as several others take to
/// have a turn.
const YIELDING: Duration = Duration::from_micros(100);
/// A yield that is over sooner has let nobody else run. After several, the other ranks are taken to be asleep.
const LONE_YIELD: Duration = Duration::from_nanos(1500);
/// One that takes longer has let in a thread that computes, to which more yields would only lose more time.
const BUSY_YIELD: Duration = Duration::from_micros(500);
/// About as many as cost what a sleep and a wake-up do.
const YIELDS_PER_SLEEP: u8 = 20;
const LONE_YIELDS: u8 = 8;
/// More in a row than the ticks of background threads would explain.
const SHARED_YIELDS: u8 = 4;
/// There may be no free core, and a move takes some tens of microseconds.
const BETWEEN_MOVES: Duration = Duration::from_millis(2);
const MOST_SKIPPED_SPINS: u32 = 1024;

pub(super) struct Patience {
    /// How long the engine may be quiet before its driver sleeps. It belongs to the engine, not to
    /// a future, so that a receive which a timer restarts does not spin anew each time.
    limit: Duration,
    quiet_since: Instant,
    moved: u64,
    slept: bool,
    streak_left: u32,
    /// First polls that will not spin, and the number to skip after the next spin in vain.
    spins_to_skip: u32,
    penalty: u32,
    lone_yields: u8,
    rounds: u8,
    /// Those on a crowded host since something last moved.
    quiet_yields: u8,
    /// When a yield last found the core shared, and when the thread may next change cores.
    shared_at: Option<Instant>,
    may_move_at: Instant,
    shared_yields: u8,
}

impl Default for Patience {
    fn default() -> Self {
        Self {
            limit: SHORTEST,
            quiet_since: Instant::now(),
            moved: 0,
            slept: false,
            streak_left: STREAK,
            spins_to_skip: 0,
            penalty: 0,
            lone_yields: 0,
            rounds: 0,
            quiet_yields: 0,
            shared_at: None,
            may_move_at: Instant::now(),
            shared_yields: 0,
        }
    }
}

impl Patience {
    /// How long nothing has moved.
    pub fn quiet_for(&mut self, now: Instant, moved: u64) -> Duration {
        if std::mem::replace(&mut self.moved, moved) != moved {
            if std::mem::take(&mut self.slept) {
                let waited = now - self.quiet_since;
                let wiser = if waited < LONGEST { self.limit.max(2 * waited) } else { self.limit / 4 };
                self.limit = wiser.clamp(SHORTEST, LONGEST);
            }
            (self.quiet_since, self.quiet_yields) = (now, 0);
        }
        now - self.quiet_since
    }

    /// On a crowded host the clock mostly shows other ranks' turns, which cost this one nothing.
    pub fn is_spent(&self, quiet: Duration, crowded: bool) -> bool {
        quiet >= self.limit && (!crowded || self.quiet_yields >= YIELDS_PER_SLEEP || quiet >= 4 * LONGEST)
    }

    pub fn note_quiet_yield(&mut self) {
        self.quiet_yields = self.quiet_yields.saturating_add(1);
    }

    /// Whether nothing has moved since the engine went to sleep, so that a new wait will sleep at once.
    #[inline]
    pub fn is_dormant(&self, moved: u64) -> bool {
        self.slept && self.moved == moved
    }

    pub fn note_sleep(&mut self) {
        self.slept = true;
    }

    /// Whether a rank on a crowded host has its core to itself at present, and so may spin.
    #[inline(always)]
    pub fn has_core(&self) -> bool {
        self.lone_yields >= LONE_YIELDS
    }

    /// Returns false, without yielding, once the wait that `began` has gone on for long enough.
    #[inline(never)]
    pub fn yield_core(&mut self, began: &mut Option<Instant>) -> bool {
        let now = Instant::now();
        let has_time = now - *began.get_or_insert(now) < YIELDING;
        if has_time {
            crate::sync::yield_now();
            self.lone_yields =
                if now.elapsed() < LONE_YIELD { self.lone_yields.saturating_add(1) } else { 0 };
        }
        has_time
    }

    /// Whether another thread has lately been waiting for this core, so that spinning would hold it up.
    pub fn shares_core(&self, now: Instant) -> bool {
        self.shared_at.is_some_and(|last| now < last + BETWEEN_MOVES / 10)
    }

    /// Whether a yield may have let another rank run. Its length proves nothing on a slow machine, and a move in
    /// error lands on a core where a rank computes, so the kernel has to confirm it.
    pub fn suggests_sharing(yielded: Duration) -> bool {
        (LONE_YIELD..BUSY_YIELD).contains(&yielded)
    }

    /// Learns from a yield on a host that is not crowded, and says whether to try for another core.
    pub fn should_move(&mut self, is_shared: bool, now: Instant) -> bool {
        if !is_shared {
            self.shared_yields = 0;
            return false;
        }
        self.shared_yields = if self.shares_core(now) { self.shared_yields.saturating_add(1) } else { 1 };
        self.shared_at = Some(now);
        // Both ranks find it shared, and if both moved they would meet again.
        let is_drawn = BuildHasherDefault::<DefaultHasher>::new().hash_one(now).is_multiple_of(8);
        let moves = self.shared_yields >= SHARED_YIELDS && now >= self.may_move_at && is_drawn;
        self.may_move_at = if moves { now + BETWEEN_MOVES } else { self.may_move_at };
        moves
    }

    /// Counts a round of waiting on a slow link, and says whether the other links get a turn in it.
    pub fn looks_around(&mut self) -> bool {
        self.rounds = self.rounds.wrapping_add(1);
        self.rounds.is_multiple_of(16)
    }

    /// Counts an operation, and says whether it has to give its executor a turn.
    #[inline(always)]
    pub fn must_yield(&mut self) -> bool {
        self.streak_left -= 1;
        let over = self.streak_left == 0;
        if over {
            self.note_yield();
        }
        over
    }

    #[inline(always)]
    pub fn note_yield(&mut self) {
        self.streak_left = STREAK;
    }

    #[inline(always)]
    pub fn allows_first_spin(&self) -> bool {
        self.spins_to_skip == 0
    }

    pub fn note_skipped_spin(&mut self) {
        self.spins_to_skip = self.spins_to_skip.saturating_sub(1);
    }

    /// Learns from a first poll that spun without success: it held up a sibling, or it did not.
    pub fn judge_first_spin(&mut self, held_up_sibling: bool) {
        self.penalty =
            if held_up_sibling { (2 * self.penalty + 1).min(MOST_SKIPPED_SPINS) } else { self.penalty / 2 };
        if held_up_sibling {
            self.spins_to_skip = self.penalty;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_yields_that_lose_the_core_leads_to_a_move() {
        let moves = |loses_core: fn(u32) -> bool| {
            let (mut patience, step) = (Patience::default(), 2 * LONE_YIELD);
            let began = Instant::now();
            (0..1000).any(|at| patience.should_move(loses_core(at), began + at * step))
        };
        assert!(!moves(|_| false) && !moves(|at| at % 4 > 0) && moves(|_| true));
    }
}
