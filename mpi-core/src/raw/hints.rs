//! Hints to the kernel, in calls that only Linux has.

use std::cell::Cell;

const HUGE_PAGE_BYTES: usize = 2 << 20;
const LARGEST_SMALL_PAGE_BYTES: usize = 64 << 10;
/// Asking whether pages are new takes a microsecond, or 4% of a copy of this length.
const FEWEST_POPULATED_BYTES: usize = 256 << 10;
/// The engine's lock may be held meanwhile.
const MOST_POPULATED_BYTES: usize = 16 << 20;

thread_local!(static FEW_LEFT: Cell<u8> = const { Cell::new(4) });

/// Asks Linux for huge pages behind a vector that may be filled, and says whether it did. Faults on small ones would
/// take several times as long as the copy. The first few go without: a virtual machine's host may have to back a
/// huge page that nobody has used lately, which takes longer still.
#[inline]
pub(crate) fn expect_growth<T>(start: *const T, capacity: usize) -> bool {
    let (start, bytes) = (start.cast::<u8>(), capacity * size_of::<T>());
    let asks = bytes >= 2 * HUGE_PAGE_BYTES && FEW_LEFT.replace(FEW_LEFT.get().saturating_sub(1)) == 0;
    #[cfg(target_os = "linux")]
    if asks {
        let (first, len) = whole_pages(start, bytes, HUGE_PAGE_BYTES);
        // SAFETY: the advice changes no contents, whatever the range.
        unsafe { libc::madvise(first, len, libc::MADV_HUGEPAGE) };
    }
    asks
}

/// The same for one that is about to be filled. Small pages that are new it gets all at once, in half the time of
/// their faults.
#[inline]
pub(crate) fn expect_filling<T>(start: *const T, capacity: usize) {
    let bytes = capacity * size_of::<T>();
    if bytes >= FEWEST_POPULATED_BYTES && !expect_growth(start, capacity) {
        let (first, len) =
            whole_pages(start.cast(), bytes.min(MOST_POPULATED_BYTES), LARGEST_SMALL_PAGE_BYTES);
        let (last, mut residence) = (first.wrapping_byte_add(len - LARGEST_SMALL_PAGE_BYTES), 0);
        // SAFETY: `mincore` writes one byte for its one page. The advice changes no contents.
        #[cfg(target_os = "linux")]
        unsafe {
            if libc::mincore(last, 1, &mut residence) == 0 && residence & 1 == 0 {
                libc::madvise(first, len, libc::MADV_POPULATE_WRITE);
            }
        }
    }
}

#[inline]
fn whole_pages(start: *const u8, bytes: usize, page: usize) -> (*mut libc::c_void, usize) {
    let skipped = start.addr().wrapping_neg() % page;
    (start.wrapping_add(skipped).cast_mut().cast(), (bytes - skipped) / page * page)
}

/// Whether another thread has been given this one's core since it last asked.
pub(crate) fn has_lost_core() -> bool {
    thread_local!(static SWITCHES: Cell<libc::c_long> = const { Cell::new(0) });
    // SAFETY: all zeros is a valid `rusage`, which the call only fills in.
    let switches = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        #[cfg(target_os = "linux")]
        libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
        usage.ru_nivcsw
    };
    SWITCHES.replace(switches) != switches
}

/// Moves this thread to another of the cores that it may use, and leaves it free to use them all.
pub(crate) fn change_core() {
    // SAFETY: all zeros is a valid set, the calls are given its size, and the core's number is within it.
    #[cfg(target_os = "linux")]
    unsafe {
        let (mut allowed, size) = (std::mem::zeroed::<libc::cpu_set_t>(), size_of::<libc::cpu_set_t>());
        if let core @ 0..libc::CPU_SETSIZE = libc::sched_getcpu()
            && libc::sched_getaffinity(0, size, &mut allowed) == 0
        {
            let mut others = allowed;
            libc::CPU_CLR(core as usize, &mut others);
            if libc::sched_setaffinity(0, size, &others) == 0 {
                libc::sched_setaffinity(0, size, &allowed);
            }
        }
    }
}
