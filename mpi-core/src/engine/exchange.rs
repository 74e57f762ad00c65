//! A send and a receive as one operation, so that their bytes move in step.

use super::{About, Deed, Operation, PeerId, Spin, State, WaiterId};
use crate::Result;
use crate::comm::Channel;

pub(crate) struct Exchange<S, R> {
    send: Half<S>,
    receive: Half<R>,
}

struct Half<O> {
    operation: Option<O>,
    /// It is there, and has not succeeded yet.
    open: bool,
}

impl<O: Operation> Half<O> {
    #[inline(always)]
    fn new(operation: Option<O>) -> Self {
        Self { open: operation.is_some(), operation }
    }

    #[inline(always)]
    fn open(&mut self) -> Option<&mut O> {
        self.operation.as_mut().filter(|_| self.open)
    }

    #[inline(always)]
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        self.open = match self.open() {
            Some(operation) => !operation.at_once(on, state, spin),
            None => false,
        };
        !self.open
    }

    fn advance(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<()> {
        if let Some(operation) = self.open()
            && operation.advance(on, state, me).transpose()?.is_some()
        {
            operation.leave(on, state);
            self.open = false;
        }
        Ok(())
    }
}

impl<S: Operation, R: Operation> Exchange<S, R> {
    #[inline(always)]
    pub fn new(send: Option<S>, receive: Option<R>) -> Self {
        Self { send: Half::new(send), receive: Half::new(receive) }
    }

    #[inline(always)]
    pub fn receive(&mut self) -> Option<&mut R> {
        self.receive.operation.as_mut()
    }
}

impl<S: Operation, R: Operation> Operation for Exchange<S, R> {
    #[inline(always)]
    fn about(&self, on: &Channel) -> About {
        match (&self.send.operation, &self.receive.operation) {
            (_, Some(receive)) if self.receive.open || !self.send.open => receive.about(on),
            (Some(send), _) => send.about(on),
            _ => About::just(Deed::Send),
        }
    }

    #[inline(always)]
    fn at_once(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        self.send.at_once(on, state, spin) && self.receive.at_once(on, state, spin)
    }

    fn at_once_again(&mut self, on: &Channel, state: &mut State, spin: Spin<'_>) -> bool {
        !self.send.open && self.receive.open().is_some_and(|receive| receive.at_once_again(on, state, spin))
    }

    fn begin(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Result<Option<PeerId>> {
        // The send first, so that a receive which is refused leaves no peer waiting for it.
        let to = self.send.open().map(|send| send.begin(on, state, me)).transpose()?;
        let from = self.receive.open().map(|receive| receive.begin(on, state, me)).transpose()?;
        Ok(match (from, to) {
            (Some(from), Some(to)) if from != to => None,
            _ => from.or(to).flatten(),
        })
    }

    fn advance(&mut self, on: &Channel, state: &mut State, me: WaiterId) -> Option<Result<()>> {
        let advanced = self.send.advance(on, state, me).and_then(|()| self.receive.advance(on, state, me));
        (advanced.is_err() || !self.send.open && !self.receive.open).then_some(advanced)
    }

    fn before_resting(&mut self, on: &Channel, state: &mut State) {
        self.send.open().into_iter().for_each(|send| send.before_resting(on, state));
        self.receive.open().into_iter().for_each(|receive| receive.before_resting(on, state));
    }

    fn leave(&mut self, on: &Channel, state: &mut State) {
        self.send.open().into_iter().for_each(|send| send.leave(on, state));
        match &mut self.receive {
            Half { operation: Some(receive), open: true } => receive.leave(on, state),
            Half { operation: Some(receive), open: false } if self.send.open => receive.undo(on, state),
            _ => {}
        }
    }
}
