//! The point-to-point calls.

use super::Channel;
use super::futures::{
    Incoming, Probing, RecvBuffer, RecvBytes, RecvValue, RecvVec, SendBuffer, SendBytes, SendValue,
};
use crate::buffer::bytes_of;
use crate::codec::encode_for_sharing;
use crate::datatype::Datatype;
use crate::engine::{
    Encoded, Exchange, Label, Operation, Probe, Receive, Sink, SliceSink, Transmit, Wait, Wanted,
};
use crate::request::Outcome;
use crate::{Buffer, MaybeRank, Request, Result, Source, Status, Tag};
use bytemuck::Pod;
use bytes::Bytes;
use futures::FutureExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;

/// One rank's end of a communicator, with the calls that send and receive. A [`Comm`](crate::Comm)
/// and an [`InterComm`](crate::InterComm) deref to it.
///
/// # Order
///
/// Futures are lazy, and operations take their place in MPI's order when they are first polled.
/// Of two messages from one sender that fit a receive, it gets the earlier; of two receives that
/// fit a message, the earlier gets it.
///
/// # Dropping a future
///
/// A send that has been polled is committed: if dropped, it copies what is left and still arrives
/// whole. A dropped receive takes nothing, and its message is the first to be matched again, though
/// its buffer may have been written to. So both are safe in `select!` and under a timeout.
///
/// # Types
///
/// Values match values. Slices, vectors, buffers and `Bytes` (a slice of `u8`) match each other if
/// their items have the same type. A receive of the wrong type, or with too small a buffer, fails
/// and leaves the message for the next.
#[derive(Clone)]
pub struct Endpoint {
    pub(crate) channel: Arc<Channel>,
}

#[inline(always)]
fn slice_label<T>(tag: u32) -> Label {
    Label::user(tag, Datatype::slice_of::<T>())
}

#[inline(always)]
fn slice_receive<T: Pod>(from: Source, tag: Tag, into: &mut [T]) -> Receive<SliceSink<'_, T>> {
    Receive::new(Wanted::user(from, tag, Datatype::slice_of::<T>()), SliceSink::new(into))
}

impl Endpoint {
    /// This process's rank, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.channel.rank()
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.channel.own_size.unwrap_or(self.channel.size())
    }

    /// Ends every rank of the job at once. The launcher exits with `code`.
    pub fn abort(&self, code: i32) -> ! {
        self.channel.engine.bootstrap.abort(code)
    }

    #[inline(always)]
    #[track_caller]
    fn owning<O: Operation>(&self, operation: O) -> Wait<Arc<Channel>, O> {
        Wait::new(self.channel.clone(), operation)
    }

    #[inline(always)]
    #[track_caller]
    fn allocating<S: Sink + Default>(
        &self,
        from: Source,
        tag: Tag,
        datatype: Datatype,
    ) -> Wait<Arc<Channel>, Receive<S>> {
        self.owning(Receive::new(Wanted::user(from, tag, datatype), S::default()))
    }

    #[inline(always)]
    fn value_send<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Transmit<Encoded> {
        let encoded = Encoded(encode_for_sharing(value, self.channel.engine.heap_for_copies()));
        Transmit::new(to, Label::user(tag, Datatype::value::<T>()), encoded)
    }

    /// Sends a serde value, which is encoded at the call and not borrowed.
    ///
    /// Like every send, it finishes once the message no longer needs the caller, which may be before
    /// it is received. It waits while the receiver holds too much unreceived data.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[inline]
    #[track_caller]
    pub fn send<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> SendValue {
        SendValue(self.owning(self.value_send(to, tag, value)))
    }

    /// Like [`send`](Self::send), but finishes only once the value has been received.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn ssend<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> SendValue {
        SendValue(self.owning(self.value_send(to, tag, value).synchronous()))
    }

    /// Receives a serde value. `from` and `tag` each take a number or [`Any`](crate::Any).
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[inline]
    #[track_caller]
    pub fn recv<T: DeserializeOwned>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> RecvValue<T> {
        RecvValue(self.allocating(from.into(), tag.into(), Datatype::value::<T>()), PhantomData)
    }

    /// The values that fit `from` and `tag`, one after the other.
    ///
    /// The stream ends when every rank that could send has finished, and after any error.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn incoming<T: DeserializeOwned>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Incoming<T> {
        Incoming {
            from: Some((self.clone(), from.into(), tag.into())),
            next: None,
            source: Location::caller(),
        }
    }

    /// Sends plain data.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[inline(always)]
    #[track_caller]
    pub fn send_slice<T: Pod>(
        &self,
        to: usize,
        tag: u32,
        items: &[T],
    ) -> impl Future<Output = Result<()>> + Send + Unpin {
        Wait::new(&*self.channel, Transmit::new(to, slice_label::<T>(tag), bytes_of(items)))
    }

    /// Like [`send_slice`](Self::send_slice), but finishes only once the data has been received.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn ssend_slice<T: Pod>(
        &self,
        to: usize,
        tag: u32,
        items: &[T],
    ) -> impl Future<Output = Result<()>> + Send + Unpin {
        Wait::new(&*self.channel, Transmit::new(to, slice_label::<T>(tag), bytes_of(items)).synchronous())
    }

    /// Receives plain data into the start of `into`. [`Status::count`] says how much came.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[inline(always)]
    #[track_caller]
    pub fn recv_into<T: Pod>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
        into: &mut [T],
    ) -> impl Future<Output = Result<Status>> + Send + Unpin {
        self.recv_at(from.into(), tag.into(), into, Location::caller())
    }

    #[inline(always)]
    pub(super) fn recv_at<T: Pod>(
        &self,
        from: Source,
        tag: Tag,
        into: &mut [T],
        source: &'static Location<'static>,
    ) -> impl Future<Output = Result<Status>> + Send + Unpin {
        Wait::new(&*self.channel, slice_receive(from, tag, into))
            .at(source)
            .then(|on, receive| receive.output().1.status(on))
    }

    /// Receives plain data of any length.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[inline]
    #[track_caller]
    pub fn recv_vec<T: Pod + Send>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> RecvVec<T> {
        RecvVec(self.allocating(from.into(), tag.into(), Datatype::slice_of::<T>()))
    }

    /// Sends `items` and receives into `into` at once, with one tag. `to` and `from` may be `None`,
    /// which skips that half; the status is `None` if `from` is.
    ///
    /// If dropped after a poll, the send still arrives whole and the receive takes nothing.
    #[inline(always)]
    #[track_caller]
    pub fn send_recv_into<T: Pod>(
        &self,
        to: impl Into<MaybeRank>,
        items: &[T],
        from: impl Into<MaybeRank>,
        into: &mut [T],
        tag: u32,
    ) -> impl Future<Output = Result<Option<Status>>> + Send + Unpin {
        self.send_recv_at(to.into().0, items, from.into().0, into, tag, Location::caller())
    }

    #[inline(always)]
    pub(super) fn send_recv_at<T: Pod>(
        &self,
        to: Option<usize>,
        items: &[T],
        from: Option<usize>,
        into: &mut [T],
        tag: u32,
        source: &'static Location<'static>,
    ) -> impl Future<Output = Result<Option<Status>>> + Send + Unpin {
        let send = to.map(|to| Transmit::new(to, slice_label::<T>(tag), bytes_of(items)));
        let receive = from.map(|from| slice_receive(from.into(), tag.into(), into));
        Wait::new(&*self.channel, Exchange::new(send, receive))
            .at(source)
            .then(|on, both| Some(both.receive()?.output().1.status(on)))
    }

    /// A buffer of `len` items, in shared memory if there is any. Its contents are initialised but
    /// unspecified.
    pub fn buffer<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        Buffer::allocate(self.channel.engine.heap.as_deref(), len)
    }

    /// Sends a buffer. To a rank on this host a [shared](Buffer::is_shared) one goes without a copy.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[inline]
    #[track_caller]
    pub fn send_buffer<T: Pod + Send>(&self, to: usize, tag: u32, buffer: Buffer<T>) -> SendBuffer<T> {
        SendBuffer(self.owning(Transmit::new(to, slice_label::<T>(tag), buffer)))
    }

    /// Receives plain data of any length: the very buffer that was sent, where that is possible.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[inline]
    #[track_caller]
    pub fn recv_buffer<T: Pod + Send>(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> RecvBuffer<T> {
        RecvBuffer(self.allocating(from.into(), tag.into(), Datatype::slice_of::<T>()))
    }

    /// Sends `Bytes` as a slice of `u8`.
    ///
    /// If dropped after a poll, [it still arrives whole](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn send_bytes(&self, to: usize, tag: u32, bytes: Bytes) -> SendBytes {
        SendBytes(self.owning(Transmit::new(to, slice_label::<u8>(tag), bytes)))
    }

    /// Receives a slice of `u8` as `Bytes`, without a copy if it was sent as a shared buffer.
    ///
    /// If dropped, [it takes nothing](crate::Endpoint#dropping-a-future).
    #[track_caller]
    pub fn recv_bytes(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> RecvBytes {
        RecvBytes(self.allocating(from.into(), tag.into(), Datatype::slice_of::<u8>()))
    }

    /// Waits for a message that fits, and describes it without receiving it. Dropping it has no effect.
    #[track_caller]
    pub fn probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Probing {
        Probing(self.owning(Probe::new(from.into(), tag.into())))
    }

    /// Describes a message that fits, if one has arrived.
    #[track_caller]
    pub fn try_probe(&self, from: impl Into<Source>, tag: impl Into<Tag>) -> Result<Option<Status>> {
        Probe::new(from.into(), tag.into()).look(&self.channel)
    }

    /// Polls `future` now, and goes on with it in the background.
    ///
    /// It runs on this rank's background thread or inside other waiting operations, so it should not
    /// block or compute for long. A panic in it is passed on to whoever awaits the request.
    ///
    /// Dropping the request drops `future`.
    #[track_caller]
    pub fn start<T: Send + 'static>(
        &self,
        future: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Request<T> {
        // Otherwise the background thread would take the future from a caller who awaits it at once.
        self.channel.engine.attend();
        Request::start(self, future.map(Outcome::from))
    }

    /// [`send`](Self::send) as a request.
    ///
    /// If the request is dropped, the message still arrives whole.
    #[inline]
    #[track_caller]
    pub fn isend<T: Serialize + ?Sized>(&self, to: usize, tag: u32, value: &T) -> Request<()> {
        Request::try_inline(self, self.send(to, tag, value).map(Outcome::from))
    }

    /// [`send_slice`](Self::send_slice) as a request, which owns the items.
    ///
    /// If the request is dropped, the message still arrives whole.
    #[inline]
    #[track_caller]
    pub fn isend_vec<T: Pod + Send>(&self, to: usize, tag: u32, items: Vec<T>) -> Request<()> {
        Request::try_inline(self, self.send_buffer(to, tag, items.into()).map(Outcome::from))
    }

    /// [`recv`](Self::recv) as a request.
    ///
    /// If the request is dropped, it takes nothing.
    #[inline]
    #[track_caller]
    pub fn irecv<T: DeserializeOwned + Send + 'static>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Request<(T, Status)> {
        let mut receive = self.recv(from, tag);
        Request::try_inline(self, poll_fn(move |cx| receive.poll_outcome(cx)))
    }

    /// [`recv_vec`](Self::recv_vec) as a request.
    ///
    /// If the request is dropped, it takes nothing.
    #[inline]
    #[track_caller]
    pub fn irecv_vec<T: Pod + Send>(
        &self,
        from: impl Into<Source>,
        tag: impl Into<Tag>,
    ) -> Request<(Vec<T>, Status)> {
        let mut receive = self.recv_vec(from, tag);
        Request::try_inline(self, poll_fn(move |cx| receive.poll_outcome(cx)))
    }
}
