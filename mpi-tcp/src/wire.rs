//! What precedes each payload.

use mpi_core::transport::Header;
use std::io;

/// Large enough that system calls cost little, and small enough to copy when a socket takes only part.
pub(crate) const MAX_PAYLOAD: usize = 256 << 10;
pub(crate) const PREFIX_BYTES: usize = size_of::<Prefix>();

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(crate) struct Prefix {
    header: Header,
    len: u32,
    /// The complement of `len`, by which a stream that is out of step gives itself away.
    check: u32,
}

impl Prefix {
    #[inline]
    pub fn new(header: &Header, len: usize) -> Self {
        Self { header: *header, len: len as u32, check: !(len as u32) }
    }

    /// The header and payload length at the start of `bytes`, if that many have come.
    #[inline]
    pub fn parse(bytes: &[u8]) -> io::Result<Option<(Header, usize)>> {
        let Some(Self { header, len, check }) = bytes.get(..PREFIX_BYTES).map(bytemuck::pod_read_unaligned)
        else {
            return Ok(None);
        };
        if check != !len || len as usize > MAX_PAYLOAD {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a frame with a bad length"));
        }
        Ok(Some((header, len as usize)))
    }
}
