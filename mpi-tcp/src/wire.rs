//! What precedes each payload.

use mpi_core::transport::Header;
use std::io;

/// Large enough that system calls cost little, and small enough to copy when a socket takes only part.
pub(crate) const MAX_PAYLOAD: usize = 512 << 10;
pub(crate) const PREFIX_BYTES: usize = size_of::<Prefix>();

/// At 48 bytes it keeps a payload out of the range, 1 to 31 bytes past a large allocation's offset in
/// its page, where the kernel's copy is ten times slower on AMD processors.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Prefix {
    header: Header,
    len: u64,
    /// The complement of `len`, by which a stream that is out of step gives itself away.
    check: u64,
}

impl Prefix {
    #[inline]
    pub fn new(header: &Header, len: usize) -> Self {
        Self { header: *header, len: len as u64, check: !(len as u64) }
    }

    /// The header and payload length at the start of `bytes`, if that many have come.
    #[inline]
    pub fn parse(bytes: &[u8]) -> io::Result<Option<(Header, usize)>> {
        let Some(Self { header, len, check }) = bytes.get(..PREFIX_BYTES).map(bytemuck::pod_read_unaligned)
        else {
            return Ok(None);
        };
        if check != !len || len > MAX_PAYLOAD as u64 {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame with a bad length"));
        }
        Ok(Some((header, len as usize)))
    }
}
