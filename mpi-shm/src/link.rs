//! A link: two rings, and a socket for all that is not hot.

use crate::heap::{SharedBlock, SharedHeap};
use crate::holdoff::Holdoff;
use crate::layout::Mapped;
use crate::mapping::Mapping;
use crate::ring::{INLINE_BYTES, Reader, Shape, Storage, Writer};
use crate::shown::{Incoming, Outgoing};
use crate::socket;
use crate::stores::Stores;
use mpi_core::transport::{Block, BlockHandle, Frame, Haste, Header, Link, ProcessId, Seat, Sent};
use std::any::Any;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use tokio::io::Interest;
use tokio::net::UnixStream;

/// The data ring gets its memory as it is first used, in steps that grow from a page to this.
const COMMIT_STEP_BYTES: u32 = 32 << 10;
const PAGE_BYTES: u32 = 4 << 10;

pub(crate) struct ShmLink {
    writer: Writer<Mapped>,
    reader: Reader<Mapped>,
    stores: Stores,
    holdoff: Holdoff,
    /// How much of the outgoing data ring has memory; `u32::MAX` once all has.
    committed: u32,
    /// Why the link is over, once the frames that are there have been read.
    broken: Option<(io::ErrorKind, String)>,
    socket: UnixStream,
    heap: SharedHeap,
    /// The jobs of the two ends.
    jobs: [u64; 2],
    outgoing: Outgoing,
    incoming: Incoming,
    /// The number of the last frame that held a block.
    last_block: Option<u32>,
}

impl ShmLink {
    /// # Safety
    /// The mapping must be new, and each `side` of it must be taken only once.
    pub unsafe fn new(
        mapping: Mapping,
        side: usize,
        socket: UnixStream,
        heap: SharedHeap,
        seat: &Seat,
        peer: ProcessId,
    ) -> io::Result<Self> {
        let (shape, mapping) = (Shape::of_mapping(&mapping)?, Arc::new(mapping));
        mapping.commit(0, shape.data_at(0))?;
        let ring = |side| Mapped::new(mapping.clone(), shape, side);
        // SAFETY: the other side writes the ring that this one reads, and reads the one that it writes.
        let (writer, reader) = unsafe { (Writer::new(ring(side)), Reader::new(ring(1 - side))) };
        Ok(Self {
            writer,
            reader,
            stores: Stores::default(),
            holdoff: Holdoff::new(seat.crowded),
            committed: 0,
            broken: None,
            socket,
            heap,
            jobs: [seat.credentials.me.job(), peer.job()],
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            last_block: None,
        })
    }

    #[cold]
    fn commit_more(&mut self, len: usize) -> bool {
        let whole = self.writer.storage.shape().data_bytes;
        let upto = self
            .writer
            .reach(len)
            .next_multiple_of(self.committed.clamp(PAGE_BYTES, COMMIT_STEP_BYTES))
            .min(whole);
        match self.writer.storage.commit(self.committed, upto - self.committed) {
            Ok(()) => self.committed = if upto == whole { u32::MAX } else { upto },
            Err(cause) => self.break_off(&cause),
        }
        self.broken.is_none()
    }

    fn break_off(&mut self, cause: &io::Error) {
        self.broken.get_or_insert((cause.kind(), cause.to_string()));
    }

    #[cold]
    fn peek_after_the_end(&mut self) -> io::Result<Option<Frame<'_>>> {
        let ending = || {
            self.broken
                .clone()
                .map_or(io::ErrorKind::UnexpectedEof.into(), |(kind, text)| io::Error::new(kind, text))
        };
        self.reader.peek()?.map(Some).ok_or_else(ending)
    }

    fn keep_segment(&mut self, file: Option<std::os::fd::OwnedFd>) -> io::Result<()> {
        if let Some(file) = file {
            self.incoming.add(self.heap.map(file)?);
        }
        Ok(())
    }

    /// Empties the socket, and has `waker` woken when more comes.
    fn watch_socket(&mut self, waker: &Waker) -> io::Result<()> {
        while let Poll::Ready(ready) = self.socket.poll_read_ready(&mut Context::from_waker(waker)) {
            ready?;
            match self.socket.try_io(Interest::READABLE, || socket::receive(&self.socket)) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                file => self.keep_segment(file?)?,
            }
        }
        Ok(())
    }
}

impl Link for ShmLink {
    fn max_payload(&self) -> usize {
        self.writer.storage.shape().max_payload() as usize
    }

    fn is_slow_to_poll(&self) -> bool {
        false
    }

    fn send(&mut self, header: &Header, payload: &[u8], _: Haste) -> Sent {
        if payload.len() > INLINE_BYTES
            && self.writer.reach(payload.len()) > self.committed
            && !self.commit_more(payload.len())
        {
            return Sent::Full;
        }
        let Some(asleep) = self.writer.push(header, payload, |into, from| self.stores.fill(into, from))
        else {
            return Sent::Full;
        };
        self.holdoff.note_send(payload.len());
        if asleep {
            socket::ring(&self.socket);
        }
        Sent::Gone
    }

    fn flush(&mut self) -> bool {
        self.writer.has_room()
    }

    fn peek(&mut self) -> io::Result<Option<Frame<'_>>> {
        if self.holdoff.is_due() {
            self.holdoff.first_look(|| {
                self.writer.claim_next();
                self.reader.has_frame()
            });
        }
        if self.broken.is_some() || self.reader.is_closed() {
            self.peek_after_the_end()
        } else {
            self.reader.peek()
        }
    }

    fn release(&mut self) {
        if self.reader.release() {
            socket::ring(&self.socket);
        }
    }

    fn sleep(&mut self, waker: &Waker, wants_room: bool) -> bool {
        // First, so that no ring is thrown away that answers the flags raised below.
        if let Err(cause) = self.watch_socket(waker) {
            self.incoming.seal();
            self.break_off(&cause);
        }
        self.broken.is_none() && self.reader.sleep() && (!wants_room || self.writer.sleep())
    }

    fn expect_prompt_answers(&mut self, prompt: bool) {
        self.holdoff.set_crowded(!prompt);
    }

    fn rouse(&mut self) {
        self.reader.get_up();
        self.writer.get_up();
    }

    fn export(&mut self, block: &dyn Block) -> Option<BlockHandle> {
        let block = (block as &dyn Any).downcast_ref::<SharedBlock>()?;
        // Those of third jobs would pile up as they come and go.
        let may_show = self.jobs.contains(&block.segment.job);
        let show = || may_show.then(|| socket::send_file(&self.socket, &block.segment.file).ok())?;
        let reference = self.outgoing.reference(&block.segment, show)?;
        self.last_block = Some(self.writer.next_frame());
        Some(block.handle(reference))
    }

    fn import(&mut self, handle: BlockHandle) -> io::Result<Box<dyn Block>> {
        // A segment is sent before the first handle into it.
        loop {
            if let Some(segment) = self.incoming.find(handle[0]) {
                return self.heap.adopt(segment.clone(), handle);
            }
            match socket::receive(&self.socket) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return Err(io::Error::new(io::ErrorKind::InvalidData, "a handle into an unknown heap"));
                }
                file => self.keep_segment(file?)?,
            }
        }
    }
}

impl Drop for ShmLink {
    fn drop(&mut self) {
        self.reader.publish();
        self.writer.close();
        // A peer that is still running closes the ring before the socket.
        let has_closed = self.reader.is_closed();
        let has_died = self.broken.is_some() && !has_closed;
        if has_died {
            self.incoming.retire_all();
        }
        if has_died || has_closed && self.last_block.is_some_and(|frame| self.writer.is_unread(frame)) {
            self.outgoing.retire_all();
            self.heap.leave_retired();
        }
    }
}

#[cfg(all(test, not(mpi_loom)))]
mod tests {
    use super::*;
    use mpi_core::transport::{Credentials, Heap};

    /// Whether the giver's segment is retired, once the taker has closed.
    fn is_retired_after_closing(is_read: bool) -> bool {
        let seat = Seat::on_one_host(Credentials::of_new_job().unwrap(), 2, 2);
        let (mapping, file) = Mapping::create(Shape::for_host_of(2).mapping_bytes()).unwrap();
        let link = |mapping, side, socket| {
            let (me, heap) = (seat.credentials.me, SharedHeap::new(seat.credentials.me.job(), 2));
            // SAFETY: the mapping is new, and each side is taken once.
            unsafe { ShmLink::new(mapping, side, socket, heap, &seat, me) }.unwrap()
        };
        let (near, far) = UnixStream::pair().unwrap();
        let (mut giver, mut taker) = (link(mapping, 0, near), link(Mapping::open(&file).unwrap(), 1, far));
        let block = giver.heap.allocate(1).unwrap();
        let handle = giver.export(&*block).unwrap();
        assert!(giver.send(&Header::default(), bytemuck::bytes_of(&handle), Haste::Now) == Sent::Gone);
        if is_read {
            assert!(taker.peek().unwrap().is_some());
            taker.release();
        }
        drop((taker, giver));
        (&*block as &dyn Any).downcast_ref::<SharedBlock>().unwrap().segment.is_retired()
    }

    #[tokio::test]
    async fn a_block_that_a_closing_peer_has_not_read_retires_its_segment() {
        assert!(is_retired_after_closing(false) && !is_retired_after_closing(true));
    }
}
