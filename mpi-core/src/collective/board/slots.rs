//! A board's memory, and how ranks post and read there.
//!
//! ```text
//! | latest diversion | a mark for each rank | heads, by slot and rank | bodies, by slot and rank |
//! head: | round, askers | sequence, datatype | signature | length, mark | a short post |
//! body: | a longer post | the length of the type's name | the name |
//! ```
//! All but the bodies are a cache line each. A rank uses its slots in turn, and writes to one only once every
//! mark is past its last round. A reader that tires of waiting adds itself to the askers, in the same word
//! that announces the post. So either it finds the post, or the poster finds it and sends it a message.

use super::Round;
use crate::engine::Label;
use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use smallvec::SmallVec;
use std::ops::Range;

/// While a rank posts, the slowest may still be reading its last post, but not the one before.
const SLOTS: u32 = 2;
const WORD: usize = 8;
const LINE_WORDS: usize = 8;
const HEADER_WORDS: usize = 4;
pub const LONGEST_POST: usize = if cfg!(mpi_loom) { 64 } else { 4 << 10 };
const NAME_WORDS: usize = if cfg!(mpi_loom) { 2 } else { 32 };
const BODY_WORDS: usize = LONGEST_POST / WORD + NAME_WORDS;

/// Where a post's bytes are copied to be used.
pub type Scratch = SmallVec<u64, 8>;

#[derive(Clone, Copy)]
pub struct Slots<'a> {
    words: &'a [AtomicU64],
    rank: usize,
    size: usize,
}

/// A post that has been announced.
pub struct Post<'a> {
    head: &'a [AtomicU64],
    body: &'a [AtomicU64],
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

fn joined(low: u32, high: u32) -> u64 {
    u64::from(low) | u64::from(high) << 32
}

fn store(words: &[AtomicU64], bytes: &[u8]) {
    let (whole, rest) = bytes.as_chunks::<WORD>();
    words.iter().zip(whole).for_each(|(word, bytes)| word.store(u64::from_le_bytes(*bytes), Relaxed));
    if !rest.is_empty() {
        words[whole.len()].store(rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)), Relaxed);
    }
}

fn load<'a>(words: &[AtomicU64], bytes: Range<usize>, scratch: &'a mut Scratch) -> Option<&'a [u8]> {
    let words = words.get(bytes.start / WORD..bytes.end.div_ceil(WORD))?;
    scratch.resize(words.len(), 0);
    scratch.iter_mut().zip(words).for_each(|(into, word)| *into = word.load(Relaxed).to_le());
    Some(&bytemuck::cast_slice(scratch)[bytes.start % WORD..][..bytes.len()])
}

impl Round {
    /// Whether a rank with this mark has finished with what the round's slots held.
    fn is_cleared_by(self, mark: u32) -> bool {
        self.number < mark.saturating_add(SLOTS)
    }

    /// If not, every rank's part comes as a message, unasked.
    pub fn may_have_posts(self) -> bool {
        self.is_cleared_by(self.mark)
    }

    pub fn own_mark(self) -> u32 {
        self.mark
    }
}

impl<'a> Slots<'a> {
    pub fn bytes_for(size: usize) -> usize {
        ((1 + size) * LINE_WORDS + SLOTS as usize * size * (LINE_WORDS + BODY_WORDS)) * WORD
    }

    /// `words` are [`bytes_for`](Self::bytes_for) this size, and zero until the first rank uses them.
    pub fn new(words: &'a [AtomicU64], rank: usize, size: usize) -> Self {
        Self { words, rank, size }
    }

    fn mark(&self, rank: usize) -> &AtomicU64 {
        &self.words[(1 + rank) * LINE_WORDS]
    }

    #[inline]
    fn slot(&self, round: Round, rank: usize) -> Post<'a> {
        let (heads, at) = (1 + self.size, (round.number % SLOTS) as usize * self.size + rank);
        let bodies = (heads + SLOTS as usize * self.size) * LINE_WORDS;
        Post {
            head: &self.words[(heads + at) * LINE_WORDS..][..LINE_WORDS],
            body: &self.words[bodies + at * BODY_WORDS..][..BODY_WORDS],
        }
    }

    pub fn publish_mark(&self, mark: u32) {
        self.mark(self.rank).store(mark.into(), Release); // [reuse]
    }

    /// Returns a bit for each rank that has to be sent a message in place of the post.
    pub fn post(&self, round: Round, label: &Label, bytes: &[u8]) -> u32 {
        let has_cleared = |rank| round.is_cleared_by(self.mark(rank).load(Acquire) as u32); // [reuse]
        let is_free = round.is_cleared_by(round.floor) || (0..self.size).all(has_cleared);
        let (slot, name) = (self.slot(round, self.rank), label.datatype.name.as_bytes());
        if !is_free || name.len() > (NAME_WORDS - 1) * WORD {
            self.words[0].fetch_max(round.number.into(), Relaxed);
            return !0;
        }
        if slot.datatype() != label.datatype.id {
            slot.name_words()[0].store(name.len() as u64, Relaxed);
            store(&slot.name_words()[1..], name);
        }
        store(slot.payload(bytes.len()), bytes);
        slot.head[1].store(joined(label.tag, label.datatype.id), Relaxed);
        slot.head[2].store(label.signature, Relaxed);
        slot.head[3].store(joined(bytes.len() as u32, round.mark), Relaxed);
        halves(slot.head[0].swap(round.number.into(), AcqRel)).1 // [announce]
    }

    /// Whether some rank has lately sent messages in place of a post, so that waiting may be in vain.
    pub fn has_diversion(&self, round: Round) -> bool {
        self.words[0].load(Relaxed) >= round.number.into()
    }

    #[inline]
    pub fn is_posted(&self, round: Round, from: usize) -> bool {
        self.slot(round, from).head[0].load(Relaxed) as u32 == round.number
    }

    /// With `None`, that rank's part comes as a message, after which [`unask`](Self::unask) has to follow.
    /// It is only for a round that [may have posts](Round::may_have_posts).
    #[inline]
    pub fn read_or_ask(&self, round: Round, from: usize) -> Option<Post<'a>> {
        let slot = self.slot(round, from);
        let ask = |word: u64| (word as u32 != round.number).then_some(word | joined(0, 1 << self.rank));
        slot.head[0].try_update(Relaxed, Acquire, ask).is_err().then_some(slot) // [announce]
    }

    /// A rank that sent to all has not taken the question down.
    pub fn unask(&self, round: Round, from: usize) {
        self.slot(round, from).head[0].fetch_and(!joined(0, 1 << self.rank), Relaxed);
    }
}

impl<'a> Post<'a> {
    fn payload(&self, len: usize) -> &'a [AtomicU64] {
        let is_short = len <= (LINE_WORDS - HEADER_WORDS) * WORD;
        if is_short { &self.head[HEADER_WORDS..] } else { &self.body[..LONGEST_POST / WORD] }
    }

    fn name_words(&self) -> &'a [AtomicU64] {
        &self.body[LONGEST_POST / WORD..]
    }

    pub fn sequence(&self) -> u32 {
        halves(self.head[1].load(Relaxed)).0
    }

    pub fn datatype(&self) -> u32 {
        halves(self.head[1].load(Relaxed)).1
    }

    pub fn type_name(&self) -> String {
        let (len, mut scratch) = (self.name_words()[0].load(Relaxed) as usize, Scratch::new());
        String::from_utf8_lossy(load(&self.name_words()[1..], 0..len, &mut scratch).unwrap_or_default())
            .into()
    }

    pub fn signature(&self) -> u64 {
        self.head[2].load(Relaxed)
    }

    pub fn len(&self) -> usize {
        halves(self.head[3].load(Relaxed)).0 as usize
    }

    /// Its poster's, when that made the call.
    pub fn mark(&self) -> u32 {
        halves(self.head[3].load(Relaxed)).1
    }

    /// Empty if the post has no such part.
    #[inline]
    pub fn read<'b>(&self, part: Range<usize>, scratch: &'b mut Scratch) -> &'b [u8] {
        load(self.payload(self.len()), part, scratch).unwrap_or_default()
    }
}
