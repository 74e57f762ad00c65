//! The shared heap. Each process carves blocks from a segment of its own, and a block then belongs
//! to whoever was handed it last. Several may hold one to read it. Only the last holder frees it; if a
//! holder dies, its segment is retired.

use crate::segment::{HEADER_BYTES, Segment};
use mpi_core::sync::atomic::AtomicU64;
use mpi_core::sync::{Mutex, lock};
use mpi_core::transport::{Block, BlockHandle, Heap};
use rustix::process::{Resource, getrlimit};
use std::collections::{HashMap, VecDeque};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

/// Address space, not memory.
const LARGEST_SEGMENT_BYTES: u64 = 64 << 30;
/// Free blocks keep this much memory, beside the one freed last.
const IDLE_BYTES: usize = 128 << 20;
/// How many blocks of the job's other ranks are kept for reuse. A reply is fastest in the block that was
/// just read, whose lines are in this core's cache.
const GUESTS: usize = 4;
/// A single guest may be larger than `IDLE_BYTES`, since fresh pages cost more than the message itself.
const LARGEST_GUEST_BYTES: usize = 512 << 20;

#[derive(Clone)]
pub(crate) struct SharedHeap(Arc<Mutex<Pool>>);

/// A block that nobody is using.
struct Free {
    segment: Arc<Segment>,
    at: usize,
}

impl Free {
    fn send_home(self) {
        // Its owner may never look again.
        if self.segment.is_retired() || self.segment.committed(self.at) > IDLE_BYTES {
            // SAFETY: the block is free, and in this process's hands.
            unsafe { self.segment.discard(self.at) };
        }
        self.segment.give_back(self.at);
    }
}

#[derive(Default)]
struct Pool {
    job: u64,
    ranks_on_host: usize,
    /// Made on first use.
    own: Option<Arc<Segment>>,
    carved: usize,
    /// Free blocks of `own`, by the logarithm of their capacity.
    free: Vec<Vec<usize>>,
    idle_bytes: usize,
    guests: VecDeque<Free>,
    mapped: HashMap<u64, Weak<Segment>>,
}

/// Some aarch64 and RISC-V kernels give a process only 512 or 256 GiB. Stacks lie near the top.
fn address_space_bytes() -> u64 {
    let on_stack = 0u8;
    let whole = ((&raw const on_stack).addr() as u64).next_power_of_two();
    getrlimit(Resource::As).current.map_or(whole, |limit| limit.min(whole))
}

/// Every rank may map every other's segment, and most address space is the application's. That stays so however
/// many `retired` segments are still in use.
fn segment_bytes(address_space_bytes: u64, ranks_on_host: usize, retired: usize) -> u64 {
    let generation = (1 + retired.div_ceil(ranks_on_host)) as u64;
    let share = address_space_bytes / 8 / ranks_on_host as u64 / generation.pow(2);
    share.min(LARGEST_SEGMENT_BYTES).min(getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX))
}

/// The least keeps the next header aligned.
fn capacity_for(len: usize) -> Option<usize> {
    len.max(HEADER_BYTES).checked_next_power_of_two()
}

impl SharedHeap {
    pub fn new(job: u64, ranks_on_host: usize) -> Self {
        let mut pool = Pool::default();
        (pool.job, pool.ranks_on_host) = (job, ranks_on_host);
        (pool.carved, pool.free) = (HEADER_BYTES, vec![Vec::new(); usize::BITS as usize]);
        Self(Arc::new(Mutex::new(pool)))
    }

    /// Maps a segment that a peer has sent, unless it is mapped already.
    pub fn map(&self, file: OwnedFd) -> io::Result<Arc<Segment>> {
        let ([id, _], mut pool) = (Segment::id_and_job_of(&file)?, lock(&self.0));
        if let Some(segment) = pool.mapped.get(&id).and_then(Weak::upgrade) {
            return Ok(segment);
        }
        Ok(pool.note_mapped(Segment::open(file)?))
    }

    pub fn leave_retired(&self) {
        lock(&self.0).leave_retired();
    }

    /// Takes over a block that a peer has given away.
    pub fn adopt(&self, segment: Arc<Segment>, [_, at, len]: BlockHandle) -> io::Result<Box<dyn Block>> {
        let (at, len) = (at as usize, len as usize);
        let sound = |capacity| segment.has_room(at, capacity) && segment.capacity(at) == capacity;
        if !capacity_for(len).is_some_and(sound) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a handle of no shared block"));
        }
        Ok(Box::new(SharedBlock { segment, at, len, heap: Some(self.clone()) }))
    }
}

impl Heap for SharedHeap {
    fn allocate(&self, len: usize) -> Option<Box<dyn Block>> {
        let Free { segment, at } = lock(&self.0).take(capacity_for(len)?)?;
        let block = SharedBlock { segment, at, len, heap: Some(self.clone()) };
        block.segment.commit(at, len).ok()?;
        Some(Box::new(block))
    }
}

impl Pool {
    fn note_mapped(&mut self, segment: Segment) -> Arc<Segment> {
        let segment = Arc::new(segment);
        self.mapped.retain(|_, segment| segment.strong_count() > 0);
        self.mapped.insert(segment.id, Arc::downgrade(&segment));
        segment
    }

    fn leave_retired(&mut self) {
        while let Some(place) = self.guests.iter().position(|guest| guest.segment.is_retired()) {
            self.guests.remove(place).into_iter().for_each(Free::send_home);
        }
        if let Some(own) = self.own.take_if(|own| own.is_retired()) {
            own.take_returned(|at| self.shelve(&own, at));
            self.discard_idle(&own);
            self.free.iter_mut().for_each(Vec::clear);
            self.carved = HEADER_BYTES;
        }
    }

    fn take(&mut self, capacity: usize) -> Option<Free> {
        self.leave_retired();
        if let Some(place) =
            self.guests.iter().rposition(|guest| guest.segment.capacity(guest.at) == capacity)
        {
            return self.guests.remove(place);
        }
        if self.own.is_none() {
            let retired = self.mapped.values().filter_map(Weak::upgrade).filter(|it| it.is_retired()).count();
            let bytes = segment_bytes(address_space_bytes(), self.ranks_on_host, retired);
            self.own = Some(self.note_mapped(Segment::create(bytes as usize, self.job).ok()?));
        }
        let (segment, class) = (self.own.clone()?, capacity.ilog2() as usize);
        if self.free[class].is_empty() {
            segment.take_returned(|at| self.shelve(&segment, at));
        }
        if let Some(at) = self.free[class].pop() {
            self.idle_bytes -= segment.committed(at);
            return Some(Free { segment, at });
        }
        let at = self.carved;
        segment.carve(at, capacity)?;
        self.carved += HEADER_BYTES + capacity;
        Some(Free { segment, at })
    }

    fn free(&mut self, Free { segment, at }: Free) {
        if self.own.as_ref().is_some_and(|own| Arc::ptr_eq(own, &segment)) {
            return self.shelve(&segment, at);
        }
        // As a guest it would keep its whole segment after that job has gone, or the segment is retired.
        if segment.job != self.job || segment.is_retired() {
            return Free { segment, at }.send_home();
        }
        self.guests.push_back(Free { segment, at });
        let bytes = |guests: &VecDeque<Free>| {
            guests.iter().map(|guest| guest.segment.committed(guest.at)).sum::<usize>()
        };
        let room = |count| if count == 1 { LARGEST_GUEST_BYTES } else { IDLE_BYTES };
        while (self.guests.len() > GUESTS || bytes(&self.guests) > room(self.guests.len()))
            && let Some(guest) = self.guests.pop_front()
        {
            guest.send_home();
        }
    }

    fn discard_idle(&mut self, own: &Segment) {
        for &idle in self.free.iter().flatten().filter(|&&idle| own.committed(idle) > 0) {
            // SAFETY: the block is free, and in this pool's hands.
            unsafe { own.discard(idle) };
        }
        self.idle_bytes = 0;
    }

    fn shelve(&mut self, own: &Segment, at: usize) {
        if self.idle_bytes > IDLE_BYTES {
            self.discard_idle(own);
        }
        self.idle_bytes += own.committed(at);
        self.free[own.capacity(at).ilog2() as usize].push(at);
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.guests.drain(..).for_each(|guest| guest.segment.give_back(guest.at));
    }
}

pub(crate) struct SharedBlock {
    pub segment: Arc<Segment>,
    /// `len` bytes after the header at `at` are in the segment, and only the block's holders use
    /// them. While there are several, none writes, unless all use `words`.
    at: usize,
    len: usize,
    /// Where it goes when dropped; `None` once it is given away.
    heap: Option<SharedHeap>,
}

impl SharedBlock {
    pub fn handle(&self, reference: u64) -> BlockHandle {
        [reference, self.at as u64, self.len as u64]
    }
}

impl Block for SharedBlock {
    fn bytes(&self) -> &[u8] {
        // SAFETY: see `at`. Shared memory starts as zeros, so it is always initialised.
        unsafe { std::slice::from_raw_parts(self.segment.bytes(self.at), self.len) }
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.segment.holders(self.at).is_one(), "a write to a block that others read");
        // SAFETY: as in `bytes`, and this is the only holder.
        unsafe { std::slice::from_raw_parts_mut(self.segment.bytes(self.at), self.len) }
    }

    fn grow(&mut self, len: usize) -> bool {
        let fits = (self.len..=self.segment.capacity(self.at)).contains(&len);
        let has_grown =
            fits && self.segment.holders(self.at).is_one() && self.segment.commit(self.at, len).is_ok();
        self.len = if has_grown { len } else { self.len };
        has_grown
    }

    fn share(&self) -> Option<Box<dyn Block>> {
        self.segment.holders(self.at).add();
        Some(Box::new(Self {
            segment: self.segment.clone(),
            at: self.at,
            len: self.len,
            heap: self.heap.clone(),
        }))
    }

    unsafe fn words(&self) -> &[AtomicU64] {
        // SAFETY: as in `bytes`. A block is aligned, and the caller rules out any access that is not atomic.
        unsafe {
            std::slice::from_raw_parts(self.segment.bytes(self.at).cast(), self.len / size_of::<AtomicU64>())
        }
    }

    fn give_away(mut self: Box<Self>) {
        self.heap = None;
    }
}

impl Drop for SharedBlock {
    fn drop(&mut self) {
        if let Some(heap) = &self.heap
            && self.segment.holders(self.at).leave()
        {
            lock(&heap.0).free(Free { segment: self.segment.clone(), at: self.at });
        }
    }
}

#[cfg(all(test, not(mpi_loom)))]
mod tests {
    use super::*;
    use std::any::Any;

    #[test]
    fn a_block_of_any_length_can_be_handed_over() {
        let (giver, taker) = (SharedHeap::new(0, 2), SharedHeap::new(0, 2));
        for len in [0, 1, 64, 65, 128, 129, 5000] {
            let mut block = giver.allocate(len).unwrap();
            block.bytes_mut().fill(7);
            let shared = (&*block as &dyn Any).downcast_ref::<SharedBlock>().unwrap();
            let (segment, handle) =
                (taker.map(shared.segment.file.try_clone().unwrap()).unwrap(), shared.handle(0));
            block.give_away();
            assert_eq!(taker.adopt(segment, handle).unwrap().bytes(), vec![7; len]);
        }
    }

    #[test]
    fn all_segments_of_a_host_fit_in_any_address_space() {
        for (bits, ranks) in
            [32, 38, 39, 47].into_iter().flat_map(|bits| [(bits, 1), (bits, 8), (bits, 4096)])
        {
            assert!(segment_bytes(1 << bits, ranks, 0) * ranks as u64 <= 1 << (bits - 3));
            let with_retired = (0..20_000).map(|retired| segment_bytes(1 << bits, ranks, retired));
            assert!(with_retired.sum::<u64>() <= 1 << (bits - 2));
        }
    }

    #[test]
    fn the_address_space_reaches_as_far_as_new_mappings() {
        let segment = Segment::create(HEADER_BYTES, 0).unwrap();
        let reach = (segment.bytes(0).addr() as u64).next_power_of_two();
        assert!(address_space_bytes() >= reach.min(getrlimit(Resource::As).current.unwrap_or(u64::MAX)));
    }
}
