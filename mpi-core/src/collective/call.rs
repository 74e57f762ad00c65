//! One rank's part in one collective: its number, its messages, and what its failure does to the rest.

use super::Parcel;
use super::board::{Board, Round};
use super::signature::{Kind, name};
use crate::buffer::{bytes_of, bytes_of_mut};
use crate::codec::{Encoding, Stored, decode};
use crate::comm::{Channel, Purpose};
use crate::datatype::Datatype;
use crate::engine::{
    BufferSink, Exchange, Label, Lane, Payload, Receive, SliceSink, StoredSink, Transmit, ValueSink, Wait,
    Wanted,
};
use crate::{Buffer, Comm, Error, ErrorKind, Result};
use bytemuck::Pod;
use serde::de::DeserializeOwned;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

/// Numbers a collective now, and makes the future that runs `$body` on it.
macro_rules! run {
    ($call:ident = $new:expr => $body:expr) => {{
        let mut call = $new;
        async move {
            let $call = &call;
            let result = async move {
                $call.check_root()?;
                $body
            }
            .await;
            call.finish(result)
        }
    }};
}
pub(super) use run;

/// Like `run!`, as a [`Boxed`](super::Boxed) future.
macro_rules! run_boxed {
    ($($all:tt)*) => {
        futures::FutureExt::boxed($crate::collective::run!($($all)*))
    };
}
pub(super) use run_boxed;

pub(super) struct Call {
    pub on: Arc<Channel>,
    /// Of every message of the call, whatever it holds.
    label: Label,
    root: Option<usize>,
    finished: bool,
    pub source: &'static Location<'static>,
    booking: Option<Booking>,
}

/// A call's round on the board. It is atomic only because calls are shared.
struct Booking {
    round: Round,
    is_taken: AtomicBool,
    floor: AtomicU32,
}

impl Call {
    #[inline(always)]
    #[track_caller]
    pub fn new(
        on: &Arc<Channel>,
        kind: Kind,
        datatype: Datatype,
        root: Option<usize>,
        count: Option<usize>,
    ) -> Self {
        let (on, signature) = (on.clone(), kind.signature(root, count));
        let label = Label {
            lane: Lane::Collective,
            tag: on.membership.history.record(signature, datatype.id),
            datatype,
            signature,
        };
        Self { on, label, root, finished: false, source: Location::caller(), booking: None }
    }

    #[inline(always)]
    #[track_caller]
    pub fn plain(comm: &Comm, kind: Kind) -> Self {
        Self::plain_on(&comm.channel, kind)
    }

    #[inline(always)]
    #[track_caller]
    pub fn plain_on(on: &Arc<Channel>, kind: Kind) -> Self {
        Self::new(on, kind, Datatype::slice_of::<u8>(), None, None)
    }

    #[track_caller]
    pub fn rooted(comm: &Comm, kind: Kind, root: usize) -> Self {
        Self::on_slices::<u8>(comm, kind, Some(root), None)
    }

    /// One that has a context and a number apart from the others, and so outlives their failure.
    #[track_caller]
    pub fn for_recovery<T>(on: &Channel, kind: Kind) -> Self {
        let (tag, signature) = (on.membership.agreements.fetch_add(1, Relaxed), kind.signature(None, None));
        let label = Label { lane: Lane::Collective, tag, datatype: Datatype::value::<T>(), signature };
        Self {
            on: on.for_purpose(Purpose::Recovery),
            label,
            root: None,
            finished: false,
            source: Location::caller(),
            booking: None,
        }
    }

    #[inline(always)]
    #[track_caller]
    pub fn on_slices<T>(comm: &Comm, kind: Kind, root: Option<usize>, count: Option<usize>) -> Self {
        Self::new(&comm.channel, kind, Datatype::slice_of::<T>(), root, count)
    }

    #[inline(always)]
    #[track_caller]
    pub fn on_values<T>(comm: &Comm, kind: Kind, root: Option<usize>) -> Self {
        Self::new(&comm.channel, kind, Datatype::value::<T>(), root, None)
    }

    /// The same call, among a part of its ranks.
    pub fn among(&self, on: &Arc<Channel>) -> Self {
        Self {
            on: on.clone(),
            label: self.label,
            root: None,
            finished: true,
            source: self.source,
            booking: None,
        }
    }

    /// Gets it a round on the communicator's board, if there is one and `fits` holds, as it has to on all
    /// ranks alike. The call's first step then has to [take](Self::take_round) it.
    #[inline(always)]
    pub fn booked_if(mut self, fits: impl FnOnce(&Self) -> bool) -> Self {
        if let Some(board) = self.on.board.as_ref().filter(|_| fits(&self)) {
            self.booking = board.enter(self.label.tag).map(|round| Booking {
                round,
                is_taken: false.into(),
                floor: 0.into(),
            });
        }
        self
    }

    #[inline(always)]
    pub fn booked(self) -> Self {
        self.booked_if(|_| true)
    }

    #[inline(always)]
    pub fn take_round(&self) -> Option<Round> {
        let booking = self.booking.as_ref().filter(|booking| !booking.is_taken.load(Relaxed))?;
        booking.is_taken.store(true, Relaxed);
        Some(booking.round)
    }

    pub fn board(&self) -> &Board {
        self.on.board.as_ref().expect("a call with a round has a board")
    }

    /// Notes that no rank's mark on the board is lower.
    pub fn note_floor(&self, floor: u32) {
        self.booking.iter().for_each(|booking| booking.floor.store(floor, Relaxed));
    }

    #[inline(always)]
    fn leave_board(&mut self) {
        if let Some(booking) = self.booking.take() {
            self.board().leave(self.place(), booking.floor.into_inner());
        }
    }

    #[inline(always)]
    pub fn label(&self) -> &Label {
        &self.label
    }

    #[inline(always)]
    pub fn has_one_other(&self) -> bool {
        self.on.others() <= 1
    }

    /// This rank, and the number of ranks.
    #[inline(always)]
    pub fn place(&self) -> (usize, usize) {
        (self.on.rank(), self.on.size())
    }

    pub fn sequence(&self) -> u32 {
        self.label.tag
    }

    #[inline(always)]
    pub fn check_root(&self) -> Result<()> {
        self.root.map_or(Ok(()), |root| self.on.peer(root).map(drop))
    }

    /// Fails unless `holds`, saying that this rank's call `flaw`.
    #[inline(always)]
    pub fn require(&self, holds: bool, flaw: impl FnOnce() -> String) -> Result<()> {
        if holds { Ok(()) } else { Err(self.error(ErrorKind::InvalidArgument, &flaw())) }
    }

    /// Equally many items can differ in length, if their types differ only in nesting.
    #[inline(always)]
    pub fn check_piece(&self, theirs: usize, ours: usize) -> Result<()> {
        if theirs == ours {
            return Ok(());
        }
        let flaw =
            format!("on {} has {ours} bytes, and another rank's {theirs}", self.label.datatype.named());
        Err(self.error(ErrorKind::CollectiveMismatch, &flaw))
    }

    #[inline(always)]
    pub fn same_length<T>(&self, into: &[T], own: &[T]) -> Result<()> {
        self.require(into.len() == own.len(), || {
            format!("has {} items, and room for {}", own.len(), into.len())
        })
    }

    /// Copies what this rank has for itself.
    #[inline(always)]
    pub fn keep_own<T: Pod>(&self, into: &mut [T], own: &[T]) -> Result<()> {
        self.same_length(into, own).map(|()| crate::raw::copy(bytes_of_mut(into), bytes_of(own)))
    }

    #[cold]
    pub fn error(&self, kind: ErrorKind, flaw: &str) -> Error {
        let me = self.on.engine.bootstrap.seat().rank();
        Error::about(me, kind, format!("rank {me}'s {} {flaw}", name(self.label.signature)))
    }

    #[inline(always)]
    pub fn send(&self, to: usize, bytes: &[u8]) -> impl Future<Output = Result<()>> + Send + Unpin {
        Wait::new(&*self.on, Transmit::new(to, self.label, bytes)).at(self.source)
    }

    #[inline(always)]
    pub fn send_parcel(
        &self,
        to: usize,
        parcel: Parcel<'_>,
    ) -> impl Future<Output = Result<()>> + Send + Unpin {
        Wait::new(&*self.on, Transmit::new(to, self.label, parcel)).at(self.source)
    }

    /// Receives exactly `len` bytes: in their sender's block, if they come in one.
    pub async fn receive_buffer(&self, from: usize, len: usize) -> Result<Buffer<u8>> {
        let receive = Receive::new(Wanted::labelled(Some(from), self.label), BufferSink::exactly(len));
        Wait::new(&*self.on, receive).at(self.source).then(|_, receive| receive.output().0).await
    }

    /// The same for bytes of any length.
    #[inline(always)]
    pub fn receive_stored(&self, from: usize) -> impl Future<Output = Result<Stored>> + Send {
        let receive = Receive::new(Wanted::labelled(Some(from), self.label), StoredSink::default());
        Wait::new(&*self.on, receive).at(self.source).then(|_, receive| receive.output().0)
    }

    /// Receives exactly `into`.
    #[inline(always)]
    pub fn receive(&self, from: usize, into: &mut [u8]) -> impl Future<Output = Result<()>> + Send {
        self.swap(None, &[], Some(from), into)
    }

    /// Sends `bytes` and receives exactly `into`.
    #[inline(always)]
    pub fn swap(
        &self,
        to: Option<usize>,
        bytes: &[u8],
        from: Option<usize>,
        into: &mut [u8],
    ) -> impl Future<Output = Result<()>> + Send {
        self.swap_parcel(to.map(|to| (to, bytes)), from.map(|from| (from, into)))
    }

    /// The same for any payload. Each half has its rank beside it.
    #[inline(always)]
    pub fn swap_parcel(
        &self,
        piece: Option<(usize, impl Payload + Send)>,
        place: Option<(usize, &mut [u8])>,
    ) -> impl Future<Output = Result<()>> + Send {
        let receive = place.map(|(from, into)| {
            Receive::new(Wanted::labelled(Some(from), self.label), SliceSink::exactly(into))
        });
        let send = piece.map(|(to, payload)| Transmit::new(to, self.label, payload));
        Wait::new(&*self.on, Exchange::new(send, receive)).at(self.source)
    }

    /// Sends `bytes`, and receives a message of any length from `from`, or from anyone. Also returns its sender.
    #[inline(always)]
    pub fn swap_any(
        &self,
        to: Option<usize>,
        bytes: &[u8],
        from: Option<usize>,
    ) -> impl Future<Output = Result<(Encoding, usize)>> + Send {
        let receive = Receive::new(Wanted::labelled(from, self.label), ValueSink::default());
        Wait::new(&*self.on, Exchange::new(to.map(|to| Transmit::new(to, self.label, bytes)), Some(receive)))
            .at(self.source)
            .then(|on, both| {
                let (encoding, receipt) = both.receive().expect("there is a receive").output();
                (encoding, receipt.status(on).source())
            })
    }

    #[inline(always)]
    pub async fn receive_any(&self, from: usize) -> Result<Encoding> {
        Ok(self.swap_any(None, &[], Some(from)).await?.0)
    }

    #[inline(always)]
    pub fn decode<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        decode(bytes).map_err(|cause| {
            let flaw = format!("on {} got another type from some rank: {cause}", self.label.datatype.named());
            self.error(ErrorKind::CollectiveMismatch, &flaw)
        })
    }

    /// Ends the call. A failure is passed on to the other ranks, which may be waiting for this one.
    #[inline(always)]
    pub fn finish<T>(&mut self, result: Result<T>) -> Result<T> {
        self.finished = true;
        self.leave_board();
        let audited = if result.is_ok()
            && self.on.engine.may_hold_collective_messages()
            && self.on.context == self.on.membership.context
        {
            self.on.engine.with(|state| state.audit(&self.on.membership, self.label.datatype))
        } else {
            Ok(())
        };
        audited.and(result).inspect_err(|error| self.poison(error))
    }

    #[cold]
    fn poison(&self, error: &Error) {
        // The others hear of a revocation or a disconnect by themselves.
        if self.on.standing() == 0 {
            self.on
                .engine
                .with(|state| state.poison(&self.on.membership, self.on.context, self.label.tag, error));
        }
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if !self.finished {
            self.poison(&self.error(ErrorKind::Poisoned, "was dropped unfinished"));
            self.leave_board();
        }
    }
}
