//! The Unix socket of a link. Each byte on it is a ring of the doorbell, and may bring a descriptor.

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use tokio::net::UnixStream;

const AT_ONCE: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// A full socket has rung already, and a closed one shows when it is read.
#[cold]
pub(crate) fn ring(socket: &UnixStream) {
    while send(socket, &[0], AT_ONCE) == Err(rustix::io::Errno::INTR) {}
}

pub(crate) fn send_file(socket: &UnixStream, file: &OwnedFd) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut extras, files) = (SendAncillaryBuffer::new(&mut space), [file.as_fd()]);
    extras.push(SendAncillaryMessage::ScmRights(&files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut extras, AT_ONCE)?;
    Ok(())
}

/// Reads some rings, and at most one descriptor. It fails with `WouldBlock` if there are none.
pub(crate) fn receive(socket: &UnixStream) -> io::Result<Option<OwnedFd>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let received = match recvmsg(socket, &mut [IoSliceMut::new(&mut [0; 64])], &mut extras, flags) {
        // A reset only says that the peer left some rings unread.
        Ok(rustix::net::RecvMsg { bytes: 0, .. }) | Err(rustix::io::Errno::CONNRESET) => {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        received => received?,
    };
    if received.flags.contains(ReturnFlags::CTRUNC) {
        return Err(io::Error::other("too many open files here to receive shared memory (see `ulimit -n`)"));
    }
    Ok(extras.drain().find_map(|extra| match extra {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    }))
}
