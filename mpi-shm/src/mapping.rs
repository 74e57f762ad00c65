//! Memory with no name, whose size nobody can change.

use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, ftruncate, memfd_create};
use rustix::process::{Resource, getrlimit};
use std::io;
use std::os::fd::OwnedFd;

const SEALS: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW).union(SealFlags::SEAL);
/// A multiple of the page size on every Linux.
const LARGEST_PAGE: usize = 64 << 10;

pub(crate) struct Mapping(MmapRaw);

impl Mapping {
    /// Zeroed memory, which takes up room only where it is used.
    pub fn create(len: usize) -> io::Result<(Self, OwnedFd)> {
        // Past this limit the kernel would send a fatal signal.
        if getrlimit(Resource::Fsize).current.is_some_and(|limit| limit < len as u64) {
            return Err(io::Error::other(format!("{len} bytes of shared memory are above `ulimit -f`")));
        }
        let file = memfd_create("async-mpi", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        ftruncate(&file, len as u64)?;
        fcntl_add_seals(&file, SEALS)?;
        Ok((Self::open(&file)?, file))
    }

    pub fn open(file: &OwnedFd) -> io::Result<Self> {
        if !fcntl_get_seals(file)?.contains(SEALS) {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "shared memory that could shrink"));
        }
        let len = usize::try_from(fstat(file)?.st_size).map_err(io::Error::other)?;
        let mapping = MmapOptions::new().len(len).map_raw(file)?;
        // A core dump would touch every page of a sparse heap.
        mapping.advise(Advice::DontDump)?;
        Ok(Self(mapping))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    #[inline(always)]
    pub fn start(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// Gets real memory for a range, so that a lack of it is an error here and not a SIGBUS later.
    pub fn commit(&self, offset: usize, len: usize) -> io::Result<()> {
        match self.0.advise_range(Advice::PopulateWrite, offset, len) {
            // Before Linux 5.14, pages can only be had by touching them.
            Err(cause) if cause.kind() != io::ErrorKind::InvalidInput => {
                let text =
                    format!("no room for {len} more of {} bytes of shared memory: {cause}", self.len());
                Err(io::Error::new(io::ErrorKind::OutOfMemory, text))
            }
            _ => Ok(()),
        }
    }

    /// Gives the whole pages of a range back to the system, in every process. They then read as zeros.
    ///
    /// # Safety
    /// Nobody may be using the range.
    pub unsafe fn discard(&self, offset: usize, len: usize) {
        let (start, end) =
            (offset.next_multiple_of(LARGEST_PAGE), (offset + len) / LARGEST_PAGE * LARGEST_PAGE);
        if start < end {
            // SAFETY: the caller's promise. If it fails, the memory only stays in use.
            let _ = unsafe { self.0.unchecked_advise_range(UncheckedAdvice::Remove, start, end - start) };
        }
    }
}
