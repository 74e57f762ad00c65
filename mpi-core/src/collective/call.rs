//! One rank's part in one collective: its number, its messages, and what its failure does to the rest.

use super::signature::{Kind, describe};
use crate::codec::decode;
use crate::comm::Channel;
use crate::datatype::Datatype;
use crate::engine::{Exchange, Label, Lane, Receive, SliceSink, Transmit, ValueSink, Wait, Wanted};
use crate::{Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use std::sync::Arc;

pub(super) struct Call {
    on: Arc<Channel>,
    sequence: u32,
    signature: u64,
    finished: bool,
}

impl Call {
    #[inline]
    pub fn new(on: Arc<Channel>, kind: Kind) -> Self {
        Self { sequence: on.next_collective(), on, signature: kind.signature(), finished: false }
    }

    #[inline]
    pub fn place(&self) -> (usize, usize) {
        (self.on.rank(), self.on.size())
    }

    #[inline(always)]
    fn label(&self, datatype: Datatype) -> Label {
        Label { lane: Lane::Collective, tag: self.sequence, datatype, signature: self.signature }
    }

    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.on.is_crowded()
    }

    /// Sends an empty message, and waits for one.
    #[inline]
    pub async fn signal(&self, to: Option<usize>, from: Option<usize>) -> Result<()> {
        let label = self.label(Datatype::slice_of::<u8>());
        let receive =
            from.map(|from| Receive::new(Wanted::labelled(from, label), SliceSink::<u8>::new(&mut [])));
        Wait::new(&*self.on, Exchange::new(to.map(|to| Transmit::new(to, label, &[][..])), receive)).await
    }

    /// Sends an encoded `T`.
    #[inline]
    pub fn send_value<T>(&self, to: usize, value: &[u8]) -> impl Future<Output = Result<()>> {
        Wait::new(&*self.on, Transmit::new(to, self.label(Datatype::value::<T>()), value))
    }

    /// Sends an encoded `T` if there is a rank to send it to, and receives a `T`.
    #[inline]
    pub async fn swap_value<T: DeserializeOwned>(
        &self,
        to: Option<usize>,
        value: &[u8],
        from: usize,
    ) -> Result<T> {
        let label = self.label(Datatype::value::<T>());
        let receive = Receive::new(Wanted::labelled(from, label), ValueSink::default());
        let send = to.map(|to| Transmit::new(to, label, value));
        let mut wait = Wait::new(&*self.on, Exchange::new(send, Some(receive)));
        (&mut wait).await?;
        let (encoding, receipt) = wait.operation.receive().expect("there is a receive").output();
        decode(&encoding).map_err(|cause| receipt.mismatch(&self.on, label.datatype, &cause))
    }

    /// Ends the call. A failure is passed on to the other ranks, which may be waiting for this one.
    #[inline]
    pub fn finish<T>(&mut self, result: Result<T>) -> Result<T> {
        self.finished = true;
        result.inspect_err(|error| self.poison(error))
    }

    #[cold]
    fn poison(&self, error: &Error) {
        self.on.engine.with(|state| state.poison(&self.on, self.sequence, error));
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if !self.finished {
            let text = format!("rank {} dropped an unfinished {}", self.on.rank(), describe(self.signature));
            self.poison(&Error::about(self.on.rank(), ErrorKind::Poisoned, text));
        }
    }
}
