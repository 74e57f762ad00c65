//! A send and a receive as one operation, so that their bytes move in step.

use super::{Operation, PeerId, Spin, State, WaiterId};
use crate::Result;
use crate::comm::Channel;

/// A half that is `None` has finished, or was never there.
pub(crate) struct Exchange<S, R: Operation> {
    send: Option<S>,
    receive: Option<R>,
    received: Option<R::Output>,
}

impl<S, R: Operation> Exchange<S, R> {
    #[inline(always)]
    pub fn new(send: Option<S>, receive: Option<R>) -> Self {
        Self { send, receive, received: None }
    }
}

impl<S: Operation<Output = ()>, R: Operation> Operation for Exchange<S, R> {
    type Output = Option<R::Output>;

    #[inline(always)]
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> Option<Result<Self::Output>> {
        if let Some(send) = &mut self.send {
            if let Err(error) = send.at_once(on, state, spin)? {
                return Some(Err(error));
            }
            self.send = None;
        }
        match &mut self.receive {
            Some(receive) => Some(receive.at_once(on, state, spin)?.map(Some)),
            None => Some(Ok(None)),
        }
    }

    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>> {
        let from = self.receive.as_mut().map(|receive| receive.begin(on, state, me)).transpose()?;
        let to = self.send.as_mut().map(|send| send.begin(on, state, me)).transpose()?;
        Ok(match (from, to) {
            (Some(from), Some(to)) if from != to => None,
            _ => from.or(to).flatten(),
        })
    }

    fn advance(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Option<Result<Self::Output>> {
        let step = |exchange: &mut Self, state: &mut State| {
            finish(&mut exchange.send, on, state, me)?;
            if let Some(received) = finish(&mut exchange.receive, on, state, me)? {
                exchange.received = Some(received);
            }
            Ok(())
        };
        match step(self, state) {
            Ok(()) => (self.send.is_none() && self.receive.is_none()).then(|| Ok(self.received.take())),
            Err(error) => Some(Err(error)),
        }
    }

    fn leave(&mut self, state: &mut State) {
        self.send.iter_mut().for_each(|send| send.leave(state));
        self.receive.iter_mut().for_each(|receive| receive.leave(state));
    }
}

/// Advances one half, and removes it once it has succeeded.
fn finish<O: Operation>(half: &mut Option<O>, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<O::Output>> {
    let output = half.as_mut().and_then(|operation| operation.advance(on, state, me)).transpose()?;
    if let Some(mut operation) = half.take_if(|_| output.is_some()) {
        operation.leave(state);
    }
    Ok(output)
}
