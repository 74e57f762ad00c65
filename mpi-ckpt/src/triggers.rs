//! What asks for a snapshot from outside the program: the launcher, a signal, the timer.

use crate::desk::{Desk, Order};
use crate::{Settings, SignalAction};
use futures::stream::{self, BoxStream, StreamExt};
use mpi_core::Result;
use mpi_core::circle::Circle;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::signal::unix::{SignalKind, signal};

/// A scheduler's one warning may reach launcher, agents and ranks within this time.
const SIGNAL_ECHO: Duration = Duration::from_secs(1);

/// Why a snapshot is taken.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Cause {
    /// Of the launcher's latest order, or 0.
    pub serial: u64,
    pub by_signal: bool,
    pub stop: bool,
}

impl Cause {
    pub fn and(self, other: Self) -> Self {
        Self {
            serial: self.serial.max(other.serial),
            by_signal: self.by_signal | other.by_signal,
            stop: self.stop | other.stop,
        }
    }
}

pub(crate) struct Triggers {
    circle: Arc<Circle>,
    /// Each with the time at which it came.
    outside: BoxStream<'static, (Cause, Instant)>,
    every: Option<Duration>,
    served_serial: u64,
    /// When the last snapshot for a signal began, and whether it was to stop the job.
    served_signal: Option<(Instant, bool)>,
}

impl Triggers {
    pub async fn start(circle: &Arc<Circle>, settings: &Settings) -> Result<Self> {
        let (desk, actions) = (Desk(circle.bootstrap()), settings.signals.clone());
        let listen = async move {
            let orders = stream::repeat(desk).then(Desk::next_order).filter_map(async |order| match order {
                Ok(Order::Snapshot { serial, stop }) => Some(Cause { serial, by_signal: serial == 0, stop }),
                _ => None,
            });
            let mut sources = vec![orders.boxed()];
            for SignalAction { signal: number, stop } in actions {
                let (mut arrivals, cause) =
                    (signal(SignalKind::from_raw(number))?, Cause { serial: 0, by_signal: true, stop });
                sources.push(stream::poll_fn(move |cx| arrivals.poll_recv(cx)).map(move |()| cause).boxed());
            }
            // A task of its own, so that each is stamped as it comes.
            let ((sender, mut causes), mut sources) =
                (tokio::sync::mpsc::unbounded_channel(), stream::select_all(sources));
            tokio::spawn(async move {
                while let Some(cause) =
                    tokio::select! { cause = sources.next() => cause, () = sender.closed() => None }
                {
                    let _ = sender.send((cause, Instant::now()));
                }
            });
            Ok(stream::poll_fn(move |cx| causes.poll_recv(cx)).chain(stream::pending()).boxed())
        };
        let outside = circle.on_runtime(listen).await?;
        Ok(Self {
            circle: circle.clone(),
            outside,
            every: settings.every,
            served_serial: 0,
            served_signal: None,
        })
    }

    /// The timer starts at the call.
    pub async fn next(&mut self) -> Cause {
        let mut timer = std::pin::pin!(sleep(&self.circle, self.every.unwrap_or(Duration::MAX)));
        loop {
            let (cause, came) = tokio::select! {
                Some(next) = self.outside.next() => next,
                () = &mut timer => return Cause::default(),
            };
            let is_echo = |(began, stop): (Instant, bool)| came < began + SIGNAL_ECHO && stop >= cause.stop;
            if cause.serial > self.served_serial
                || cause.by_signal && !self.served_signal.is_some_and(is_echo)
            {
                return cause;
            }
        }
    }

    /// Notes the causes that all ranks have agreed to take a snapshot for.
    pub fn serve(&mut self, cause: Cause) {
        self.served_serial = self.served_serial.max(cause.serial);
        self.served_signal = cause.by_signal.then(|| (Instant::now(), cause.stop)).or(self.served_signal);
    }
}

pub(crate) async fn sleep(circle: &Circle, time: Duration) {
    let sleep = async move {
        tokio::time::sleep(time).await;
        Ok(())
    };
    if time == Duration::MAX || circle.on_runtime(sleep).await.is_err() {
        std::future::pending().await
    }
}
