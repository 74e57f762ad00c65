//! One process's part of the shared heap, as any process maps it.
//!
//! ```text
//! | segment's header | block's header | its bytes, a power of two | block's header | ...
//! ```

use crate::holders::Holders;
use crate::mapping::Mapping;
use crate::stack::ReturnStack;
use mpi_core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::io;
use std::os::fd::OwnedFd;

/// The size of either header, and the alignment of a block's bytes.
pub(crate) const HEADER_BYTES: usize = 128;

#[cfg(not(mpi_loom))]
const _: () = assert!(size_of::<SegmentHeader>() <= HEADER_BYTES);

#[repr(C)]
struct SegmentHeader {
    id: AtomicU64,
    job: AtomicU64,
    returned: ReturnStack,
    retired: OwnLine,
}

#[repr(align(64))]
struct OwnLine(AtomicU64);

/// Only the block's holders use it.
#[repr(C)]
struct BlockHeader {
    link: AtomicU64,
    capacity: AtomicU64,
    /// How many of its bytes are known to have real memory behind them.
    committed: AtomicU64,
    holders: Holders,
}

pub(crate) struct Segment {
    pub id: u64,
    /// That of the process which carves it.
    pub job: u64,
    /// Kept so that a block can be passed on to a third process.
    pub file: OwnedFd,
    mapping: Mapping,
}

impl Segment {
    pub fn create(len: usize, job: u64) -> io::Result<Self> {
        let (mapping, file) = Mapping::create(len.max(HEADER_BYTES))?;
        mapping.commit(0, HEADER_BYTES)?;
        let segment = Self { id: getrandom::u64()?, job, file, mapping };
        segment.header().id.store(segment.id, Relaxed);
        segment.header().job.store(job, Relaxed);
        Ok(segment)
    }

    pub fn id_and_job_of(file: &OwnedFd) -> io::Result<[u64; 2]> {
        let mut header = [0; HEADER_BYTES];
        if rustix::io::pread(file, &mut header, 0)? < HEADER_BYTES {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a heap with no header"));
        }
        Ok(bytemuck::pod_read_unaligned(&header[..16]))
    }

    pub fn open(file: OwnedFd) -> io::Result<Self> {
        let [id, job] = Self::id_and_job_of(&file)?;
        Ok(Self { id, job, mapping: Mapping::open(&file)?, file })
    }

    fn header(&self) -> &SegmentHeader {
        // SAFETY: both constructors make sure that the mapping holds a header, which is all atomics.
        unsafe { &*self.mapping.start().cast() }
    }

    /// Nobody knows which blocks a dead process held. So their segment is used no further, and its memory
    /// comes back once the living have let go of it. To see this late does no harm.
    pub fn retire(&self) {
        self.header().retired.0.store(1, Relaxed);
    }

    #[inline]
    pub fn is_retired(&self) -> bool {
        self.header().retired.0.load(Relaxed) != 0
    }

    /// Whether a block of `capacity` bytes could have its header at `at`.
    pub fn has_room(&self, at: usize, capacity: usize) -> bool {
        let end = at.checked_add(HEADER_BYTES).and_then(|start| start.checked_add(capacity));
        at >= HEADER_BYTES
            && at.is_multiple_of(HEADER_BYTES)
            && end.is_some_and(|end| end <= self.mapping.len())
    }

    fn block(&self, at: usize) -> &BlockHeader {
        assert!(self.has_room(at, 0));
        // SAFETY: it is aligned and in the mapping, and all atomics.
        unsafe { &*self.mapping.start().add(at).cast() }
    }

    pub fn bytes(&self, at: usize) -> *mut u8 {
        self.mapping.start().wrapping_add(at + HEADER_BYTES)
    }

    /// Makes a block at `at`, where there has been none.
    pub fn carve(&self, at: usize, capacity: usize) -> Option<()> {
        self.has_room(at, capacity).then_some(())?;
        self.mapping.commit(at, HEADER_BYTES).ok()?;
        self.block(at).capacity.store(capacity as u64, Relaxed);
        Some(())
    }

    pub fn holders(&self, at: usize) -> &Holders {
        &self.block(at).holders
    }

    pub fn capacity(&self, at: usize) -> usize {
        self.block(at).capacity.load(Relaxed) as usize
    }

    pub fn committed(&self, at: usize) -> usize {
        self.block(at).committed.load(Relaxed) as usize
    }

    /// Gets real memory for the first `len` bytes of a block.
    pub fn commit(&self, at: usize, len: usize) -> io::Result<()> {
        let committed = self.committed(at);
        if committed < len {
            self.mapping.commit(at + HEADER_BYTES + committed, len - committed)?;
            self.block(at).committed.store(len as u64, Relaxed);
        }
        Ok(())
    }

    /// Gives a block's memory back to the system.
    ///
    /// # Safety
    /// The caller must hold the block, and not be using its bytes.
    pub unsafe fn discard(&self, at: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.mapping.discard(at + HEADER_BYTES, self.capacity(at)) };
        self.block(at).committed.store(0, Relaxed);
    }

    /// Gives a block back to the process that carved it.
    pub fn give_back(&self, at: usize) {
        self.header().returned.push(at as u64, &self.block(at).link);
    }

    pub fn take_returned(&self, mut take: impl FnMut(usize)) {
        self.header().returned.take_all(|at| &self.block(at as usize).link, |at| take(at as usize));
    }
}
