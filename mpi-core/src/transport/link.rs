//! The hot path of a transport: plain calls that never block.

use super::{Block, BlockHandle};
use std::io;
use std::task::Waker;

/// A frame with a payload of at most this many bytes must be shown whole by [`Link::peek`], and
/// every link must be able to carry one.
pub const WHOLE_PAYLOAD: usize = 1024;

/// The engine's part of a frame. A transport carries it unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Header(pub [u64; 4]);

/// The oldest frame that has not been released.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    /// As it was sent.
    pub header: &'a Header,
    /// The payload, or as much of its start as has arrived.
    pub payload: &'a [u8],
    /// How many more bytes [`Link::read_tail`] will give after the release.
    pub missing: usize,
}

/// How soon a frame has to leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Haste {
    /// Someone is waiting for it.
    Now,
    /// It may be held if it seems to be part of a burst.
    Soon,
    /// Another frame follows at once.
    WithNext,
}

/// What became of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    /// It is on its way, as are all before it.
    Gone,
    /// The link has taken it, but needs a [`flush`](Link::flush).
    Held,
    /// There is no room, and nothing was taken.
    Full,
}

/// An ordered, reliable, two-way stream of frames between two ranks.
///
/// Dropping a link closes it: the peer reads the frames that were [`Sent::Gone`], and then an error.
/// Only reading reports errors, so that what a dead peer had sent is never lost. A link that cannot
/// write any more discards what it is given.
pub trait Link: Send + 'static {
    /// The longest payload that the engine may send: at least [`WHOLE_PAYLOAD`].
    fn max_payload(&self) -> usize;

    /// Whether looking for a frame costs a system call or the like, rather than a load from memory.
    fn is_slow_to_poll(&self) -> bool {
        true
    }

    /// Takes the whole frame or none of it.
    fn send(&mut self, header: &Header, payload: &[u8], haste: Haste) -> Sent;

    /// Sends what is held. Returns true if nothing is held any more and any frame would find room.
    fn flush(&mut self) -> bool;

    /// Shows the oldest frame, and the same one until it is released. Once the peer has closed and
    /// all its frames are released, it fails, at the latest after a call of [`sleep`](Self::sleep).
    fn peek(&mut self) -> io::Result<Option<Frame<'_>>>;

    /// Discards what the last `peek` showed.
    fn release(&mut self);

    /// Reads some of the released frame's missing bytes; 0 if none have arrived. `into` is never
    /// longer than what is missing. A link that shows only whole frames need not implement it.
    fn read_tail(&mut self, _into: &mut [u8]) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Asks for `waker` to be woken when there is something to read, when the peer closes, and, with
    /// `wants_room`, when a `flush` could get further. Returns false if one of them is so already.
    /// The link may still be used while it sleeps.
    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool;

    /// Hints, on a crowded host, whether the peer is likely to be running when it is sent a frame.
    fn expect_prompt_answers(&mut self, _prompt: bool) {}

    /// Says that the engine polls the link again, and needs no waking.
    fn rouse(&mut self) {}

    /// Describes `block` so that the peer can [`import`](Self::import) it, if this link can do that.
    /// Once the handle is sent, the caller must [`give_away`](Block::give_away) the block and not touch it.
    fn export(&mut self, _block: &dyn Block) -> Option<BlockHandle> {
        None
    }

    /// Takes over a block that the peer has exported and given away. The peer is trusted in that, and
    /// a handle must be imported only once: otherwise two holders would write to the same memory.
    fn import(&mut self, _handle: BlockHandle) -> io::Result<Box<dyn Block>> {
        Err(io::Error::new(io::ErrorKind::InvalidData, "a shared block on a link that shares no memory"))
    }
}
