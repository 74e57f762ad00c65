//! When to take the first look for an answer.
//!
//! A writer claims its next cell ahead of time. If the reader looks before the frame is there, it
//! takes the cache line away, and the line crosses between the cores twice more. So after a send, the
//! first look waits for about the median time that answers have lately taken, if that is short.

/// In turns of an empty loop, so about 250 ns. Answers that take longer gain too little.
const LONGEST: u32 = 768;
/// Steps after a look that succeeds and one that fails. If they were equal, two ranks that wait for
/// each other would drift towards the longest.
const SHORTER: u32 = 4;
const LONGER: u32 = 3;
/// A longer frame is not even read in that time.
const LONGEST_QUESTION_BYTES: usize = 2048;

pub(crate) struct Holdoff {
    turns: u32,
    longest: u32,
    expects_answer: bool,
}

impl Holdoff {
    /// On a crowded host the peer is seldom running, and there is nothing to wait for.
    pub fn new(crowded: bool) -> Self {
        Self { turns: 0, longest: if crowded { 0 } else { LONGEST }, expects_answer: false }
    }

    pub fn set_crowded(&mut self, crowded: bool) {
        self.longest = Self::new(crowded).longest;
        self.turns = self.turns.min(self.longest);
    }

    #[inline(always)]
    pub fn note_send(&mut self, len: usize) {
        self.expects_answer = len <= LONGEST_QUESTION_BYTES;
    }

    #[inline(always)]
    pub fn is_due(&self) -> bool {
        self.expects_answer
    }

    /// Waits, and learns from whether `look` then finds a frame.
    #[inline(always)]
    pub fn first_look(&mut self, look: impl FnOnce() -> bool) {
        self.expects_answer = false;
        for _ in 0..self.turns {
            std::hint::black_box(());
        }
        self.turns =
            if look() { self.turns.saturating_sub(SHORTER) } else { (self.turns + LONGER).min(self.longest) };
    }
}
