//! The futures and the stream that point-to-point calls return. None of them borrows its
//! communicator, and all are `Send` and `Unpin`.

use super::{Channel, Endpoint};
use crate::buffer::bytes_of;
use crate::codec::Stored;
use crate::datatype::Datatype;
use crate::engine::{
    BufferSink, Encoded, Probe, Receipt, Receive, Sink, StoredSink, Transmit, VecSink, Wait,
};
use crate::insight::Located;
use crate::request::{Outcome, Undo};
use crate::{Buffer, ErrorKind, Result, Source, Status, Tag};
use bytemuck::Pod;
use bytes::Bytes;
use futures::Stream;
use serde::de::DeserializeOwned;
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

/// Declares a future that runs `$operation` and turns its output into `$output`.
macro_rules! named_future {
    ($(#[$doc:meta])* $name:ident $(<$item:ident>)?, $operation:ty => $output:ty, $finish:expr) => {
        $(#[$doc])*
        #[must_use = "a future does nothing unless it is awaited"]
        pub struct $name $(<$item: Pod + Send>)? (pub(super) Wait<Arc<Channel>, $operation>);

        impl $(<$item: Pod + Send>)? Future for $name $(<$item>)? {
            type Output = Result<$output>;

            #[inline]
            fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
                Pin::new(&mut self.0).poll(cx).map_ok(|()| $finish(&mut self.0))
            }
        }
    };
}

fn nothing<T>(_: &mut T) {}

#[inline]
fn with_status<S: Sink, T: From<S::Filled>>(wait: &mut Wait<Arc<Channel>, Receive<S>>) -> (T, Status) {
    let (received, receipt) = wait.operation.output();
    (received.into(), receipt.status(&wait.on))
}

fn found(wait: &mut Wait<Arc<Channel>, Probe>) -> Status {
    wait.operation.found.expect("the probe has succeeded")
}

named_future!(
    /// See [`Endpoint::send`].
    SendValue, Transmit<Encoded> => (), nothing
);
named_future!(
    /// See [`Endpoint::send_buffer`].
    SendBuffer<T>, Transmit<Buffer<T>> => (), nothing
);
named_future!(
    /// See [`Endpoint::send_bytes`].
    SendBytes, Transmit<Bytes> => (), nothing
);
named_future!(
    /// See [`Endpoint::recv_vec`].
    RecvVec<T>, Receive<VecSink<T>> => (Vec<T>, Status), with_status
);
named_future!(
    /// See [`Endpoint::recv_buffer`].
    RecvBuffer<T>, Receive<BufferSink<T>> => (Buffer<T>, Status), with_status
);
named_future!(
    /// See [`Endpoint::recv_bytes`].
    RecvBytes, Receive<BufferSink<u8>> => (Bytes, Status), with_status
);
named_future!(
    /// See [`Endpoint::probe`].
    Probing, Probe => Status, found
);

impl<T: Pod + Send> RecvVec<T> {
    #[inline]
    pub(super) fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<(Vec<T>, Status)>> {
        let received = ready!(Pin::new(&mut self.0).poll(cx));
        Poll::Ready(Outcome::received(received.map(|()| {
            let (items, receipt) = self.0.operation.output();
            let bytes = |(items, _): (Vec<T>, Status), _| bytes_of(&items).to_vec();
            let undo = Undo {
                on: self.0.on.clone(),
                _counted: self.0.on.membership.requests.clone(),
                receipt,
                encoding: None,
                bytes,
            };
            ((items, receipt.status(&self.0.on)), undo)
        })))
    }
}

/// See [`Endpoint::recv`].
#[must_use = "a future does nothing unless it is awaited"]
pub struct RecvValue<T>(
    pub(super) Wait<Arc<Channel>, Receive<StoredSink>>,
    pub(super) PhantomData<fn() -> T>,
);

impl<T: DeserializeOwned> RecvValue<T> {
    /// Decodes outside the engine's lock, and puts back a message that is no `T`.
    #[inline]
    fn poll_decoded(&mut self, cx: &mut Context<'_>) -> Poll<Result<(T, Stored, Receipt)>> {
        ready!(Pin::new(&mut self.0).poll(cx))?;
        let (encoding, receipt) = self.0.operation.output();
        Poll::Ready(match crate::codec::decode(&encoding) {
            Ok(value) => Ok((value, encoding, receipt)),
            Err(cause) => {
                receipt.put_back(&self.0.on, encoding.into_private().into_vec());
                Err(receipt.mismatch(&self.0.on, Datatype::value::<T>(), &cause))
            }
        })
    }

    #[inline]
    pub(super) fn poll_outcome(&mut self, cx: &mut Context<'_>) -> Poll<Outcome<(T, Status)>> {
        let received = ready!(self.poll_decoded(cx));
        Poll::Ready(Outcome::received(received.map(|(value, encoding, receipt)| {
            let undo = Undo {
                on: self.0.on.clone(),
                _counted: self.0.on.membership.requests.clone(),
                receipt,
                encoding: Some(Box::new(encoding)),
                bytes: |_, encoding| encoding.into_private().into_vec(),
            };
            ((value, receipt.status(&self.0.on)), undo)
        })))
    }
}

impl<T: DeserializeOwned> Future for RecvValue<T> {
    type Output = Result<(T, Status)>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.poll_decoded(cx).map_ok(|(value, _, receipt)| (value, receipt.status(&self.0.on)))
    }
}

impl Located for SendValue {
    fn at(self, source: &'static Location<'static>) -> Self {
        Self(self.0.at(source))
    }
}

impl Located for Probing {
    fn at(self, source: &'static Location<'static>) -> Self {
        Self(self.0.at(source))
    }
}

impl<T> Located for RecvValue<T> {
    fn at(self, source: &'static Location<'static>) -> Self {
        Self(self.0.at(source), PhantomData)
    }
}

/// See [`Endpoint::incoming`].
#[must_use = "a stream does nothing unless it is polled"]
pub struct Incoming<T> {
    /// `None` once the stream has ended.
    pub(super) from: Option<(Endpoint, Source, Tag)>,
    pub(super) next: Option<RecvValue<T>>,
    pub(super) source: &'static Location<'static>,
}

impl<T: DeserializeOwned> Stream for Incoming<T> {
    type Item = Result<(T, Status)>;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let Some((endpoint, from, tag)) = &this.from else { return Poll::Ready(None) };
        let receive = || endpoint.recv::<T>(*from, *tag).at(this.source);
        let received = ready!(Pin::new(this.next.get_or_insert_with(receive)).poll(cx));
        this.next = None;
        if received.is_err() {
            this.from = None;
        }
        let finished = received.as_ref().is_err_and(|error| error.kind() == ErrorKind::PeerFinished);
        Poll::Ready((!finished).then_some(received))
    }
}
