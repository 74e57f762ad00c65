//! One direction of a link: a single-writer, single-reader queue of frames.
//!
//! Each frame takes one cell, a cache line that holds the stamp which publishes it, its header and a
//! small payload. A longer payload goes in the data ring, at a place that both sides work out alike.
//! The reader tells the writer how far it has got only now and then.

use crate::sleeper::Sleeper;
use mpi_core::raw::copy;
use mpi_core::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use mpi_core::transport::{Frame, Header};
use std::io;

pub(crate) const INLINE_BYTES: usize = 24;
pub(crate) const LINE_BYTES: u32 = 64;
/// How far ahead the writer claims cache lines, so that its fence does not wait for them.
const FRAMES_AHEAD: u32 = 2;
const LONGEST_CLAIMED: u32 = 2048;

/// A cell but its stamp.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Contents {
    pub header: Header,
    pub inline: [u8; INLINE_BYTES],
}

/// The words that both sides write. Those that change often have a line to themselves.
#[derive(Default)]
#[repr(C, align(128))]
pub(crate) struct Control {
    reader: Sleeper,
    writer: Sleeper,
    closed: AtomicU32,
    released: Released,
}

/// The reader's [`Position`], up to which the writer may reuse the ring.
#[derive(Default)]
#[repr(C, align(128))]
struct Released(AtomicU64);

/// Sizes of a ring. `cells` and `data_bytes` are powers of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub cells: u32,
    pub data_bytes: u32,
}

impl Shape {
    /// A quarter of the data ring at most, so that a reader which has caught up has always told a
    /// writer that found no room.
    pub fn max_payload(&self) -> u32 {
        (self.data_bytes / 4).min(64 << 10)
    }

    /// Where a payload that follows `position` lies, and the position after its frame.
    #[inline(always)]
    fn place(&self, position: Position, len: u32) -> (u32, Position) {
        let cell = position.cell.wrapping_add(1);
        if len as usize <= INLINE_BYTES {
            return (0, Position { cell, ..position });
        }
        let (span, offset) = (len.next_multiple_of(LINE_BYTES), position.byte & (self.data_bytes - 1));
        let (offset, skipped) =
            if offset + span > self.data_bytes { (0, self.data_bytes - offset) } else { (offset, 0) };
        (offset, Position { cell, byte: position.byte.wrapping_add(skipped + span) })
    }
}

/// A ring's memory. The shipped one is a mapping, and loom has its own.
///
/// Given indexes within its shape, its pointers are valid for a cell, or for the payload that lies there.
pub(crate) trait Storage {
    fn shape(&self) -> Shape;
    fn control(&self) -> &Control;
    /// The count of frames up to this one, and above it the payload's length.
    fn stamp(&self, cell: u32) -> &AtomicU64;
    fn contents(&self, cell: u32) -> *const Contents;
    fn contents_mut(&self, cell: u32) -> *mut Contents;
    fn data(&self, offset: u32) -> *const u8;
    fn data_mut(&self, offset: u32) -> *mut u8;

    /// Hints that the writer is about to use this cell, or this byte's line. Both counts wrap.
    fn prepare_cell(&self, _cell: u32) {}
    fn prepare_data(&self, _byte: u32) {}
}

/// Counts of cells and data bytes, which wrap.
#[derive(Clone, Copy, Default)]
struct Position {
    cell: u32,
    byte: u32,
}

impl Position {
    #[inline(always)]
    fn since(self, earlier: Self) -> (u32, u32) {
        (self.cell.wrapping_sub(earlier.cell), self.byte.wrapping_sub(earlier.byte))
    }
}

pub(crate) struct Writer<S> {
    pub storage: S,
    written: Position,
    /// The reader's position when last looked at.
    released: Position,
    last_len: u32,
}

impl<S: Storage> Writer<S> {
    /// # Safety
    /// There must be no other writer of this storage, and it must be new.
    pub unsafe fn new(storage: S) -> Self {
        Self { storage, written: Position::default(), released: Position::default(), last_len: 0 }
    }

    /// Returns `None` if there is no room, and otherwise whether to ring the reader's doorbell.
    /// `fill` copies a payload that is not inline.
    #[inline(always)]
    pub fn push(
        &mut self,
        header: &Header,
        payload: &[u8],
        fill: impl FnOnce(&mut [u8], &[u8]),
    ) -> Option<bool> {
        let shape = self.storage.shape();
        assert!(payload.len() <= shape.max_payload() as usize);
        let len = payload.len() as u32;
        let (offset, next) = shape.place(self.written, len);
        if !self.can_reach(next) {
            return None;
        }
        let cell = self.written.cell & (shape.cells - 1);
        if payload.len() > INLINE_BYTES {
            // SAFETY: `can_reach` has shown that the reader is done with these bytes.
            let into =
                unsafe { std::slice::from_raw_parts_mut(self.storage.data_mut(offset), payload.len()) };
            fill(into, payload);
        }
        // SAFETY: likewise for the cell, whose contents the reader leaves alone until it sees the stamp.
        let contents = unsafe { &mut *self.storage.contents_mut(cell) };
        for (into, word) in contents.header.0.iter_mut().zip(&header.0) {
            // SAFETY: it is a reference. Wider loads would stall on the stores that have just made the header.
            *into = unsafe { std::ptr::read_volatile(word) };
        }
        if let Some(inline) = contents.inline.get_mut(..payload.len()) {
            copy(inline, payload);
        }
        self.storage.stamp(cell).store(u64::from(len) << 32 | u64::from(next.cell), Ordering::Release); // [publish]
        self.written = next;
        self.last_len = len;
        self.claim(FRAMES_AHEAD);
        Some(self.storage.control().reader.needs_ringing())
    }

    #[inline(always)]
    fn can_reach(&mut self, position: Position) -> bool {
        let shape = self.storage.shape();
        let within = |released| {
            let (cells, bytes) = position.since(released);
            cells <= shape.cells && bytes <= shape.data_bytes
        };
        within(self.released) || within(self.look_at_reader())
    }

    #[inline(always)]
    fn look_at_reader(&mut self) -> Position {
        let word = self.storage.control().released.0.load(Ordering::Acquire); // [reuse]
        self.released = Position { cell: word as u32, byte: (word >> 32) as u32 };
        self.released
    }

    pub fn next_frame(&self) -> u32 {
        self.written.cell
    }

    /// Whether this frame has been written, and the reader has not said that it is past it.
    pub fn is_unread(&mut self, frame: u32) -> bool {
        let read = self.look_at_reader().cell;
        frame.wrapping_sub(read) < self.written.cell.wrapping_sub(read)
    }

    /// Gets the next frame's lines, which the reader's processor may have prefetched.
    #[inline(always)]
    pub fn claim_next(&self) {
        self.claim(0);
    }

    /// Gets the lines of a later frame, supposing that frames stay as long as the last.
    #[inline(always)]
    fn claim(&self, frames_ahead: u32) {
        self.storage.prepare_cell(self.written.cell.wrapping_add(frames_ahead));
        if (INLINE_BYTES as u32 + 1..=LONGEST_CLAIMED).contains(&self.last_len) {
            let span = self.last_len.next_multiple_of(LINE_BYTES);
            let start = self.written.byte.wrapping_add(frames_ahead * span);
            (0..span / LINE_BYTES)
                .for_each(|line| self.storage.prepare_data(start.wrapping_add(line * LINE_BYTES)));
        }
    }

    /// Whether a frame of any length would fit.
    pub fn has_room(&mut self) -> bool {
        let shape = self.storage.shape();
        self.can_reach(shape.place(self.written, shape.max_payload()).1)
    }

    /// How far into the data ring a next frame of this length would reach, in its first lap.
    #[inline(always)]
    pub fn reach(&self, len: usize) -> u32 {
        self.written.byte.saturating_add(len as u32)
    }

    /// Asks to be rung when there is room. Returns false if there is already.
    pub fn sleep(&mut self) -> bool {
        self.storage.control().writer.lie_down();
        !self.has_room()
    }

    pub fn get_up(&self) {
        self.storage.control().writer.get_up();
    }

    pub fn close(&self) {
        self.storage.control().closed.store(1, Ordering::Release); // [close]
    }
}

pub(crate) struct Reader<S> {
    storage: S,
    read: Position,
    /// The position after the frame that `peek` last showed.
    shown: Position,
    released: Position,
}

impl<S: Storage> Reader<S> {
    /// # Safety
    /// There must be no other reader of this storage, and none before.
    pub unsafe fn new(storage: S) -> Self {
        let start = Position::default();
        Self { storage, read: start, shown: start, released: start }
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.next_len().is_some()
    }

    #[inline(always)]
    fn next_len(&self) -> Option<u32> {
        let cell = self.read.cell & (self.storage.shape().cells - 1);
        let stamp = self.storage.stamp(cell).load(Ordering::Acquire); // [publish]
        (stamp as u32 == self.read.cell.wrapping_add(1)).then_some((stamp >> 32) as u32)
    }

    /// Whether the writer has closed. Its last frames are visible afterwards.
    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.storage.control().closed.load(Ordering::Acquire) != 0 // [close]
    }

    #[inline(always)]
    pub fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        let Some(len) = self.next_len() else { return Ok(None) };
        let shape = self.storage.shape();
        // SAFETY: the stamp says that the writer has finished with the cell. It does not come back
        // before `release`, which ends this borrow.
        let contents = unsafe { &*self.storage.contents(self.read.cell & (shape.cells - 1)) };
        if len > shape.max_payload() {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame longer than its ring allows"));
        }
        let offset;
        (offset, self.shown) = shape.place(self.read, len);
        let payload = contents.inline.get(..len as usize).unwrap_or_else(|| {
            // SAFETY: the same holds for the frame's bytes, which `place` keeps inside the ring.
            unsafe { std::slice::from_raw_parts(self.storage.data(offset), len as usize) }
        });
        Ok(Some(Frame { header: &contents.header, payload, missing: 0 }))
    }

    /// Returns whether to ring the writer's doorbell.
    #[inline(always)]
    pub fn release(&mut self) -> bool {
        self.read = self.shown;
        let (shape, (cells, bytes)) = (self.storage.shape(), self.read.since(self.released));
        if cells < shape.cells.div_ceil(4) && bytes < shape.data_bytes / 4 {
            return false;
        }
        self.publish();
        self.storage.control().writer.needs_ringing()
    }

    /// Tells the writer how far it has got.
    #[inline(always)]
    pub fn publish(&mut self) {
        self.released = self.read;
        let word = u64::from(self.read.byte) << 32 | u64::from(self.read.cell);
        self.storage.control().released.0.store(word, Ordering::Release); // [reuse]
    }

    /// Asks to be rung when there is a frame. Returns false if there is already.
    pub fn sleep(&self) -> bool {
        self.storage.control().reader.lie_down();
        !self.has_frame()
    }

    pub fn get_up(&self) {
        self.storage.control().reader.get_up();
    }
}
