//! The background thread's timer.

use crate::sys::FineTimer;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::time::{Instant, Sleep, sleep};

/// tokio's timer rounds up to this.
const COARSE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct Ticker(Option<(Duration, Timer)>);

enum Timer {
    /// It takes a descriptor, so it exists only while it is needed.
    Fine(FineTimer),
    Coarse(Pin<Box<Sleep>>),
}

impl mpi_core::Ticker for Ticker {
    fn poll_tick(&mut self, period: Option<Duration>, cx: &mut Context<'_>) -> Poll<()> {
        self.0.take_if(|(running, _)| Some(*running) != period);
        let Some(period) = period else { return Poll::Pending };
        let (_, timer) = self.0.get_or_insert_with(|| {
            let fine = if period < COARSE { FineTimer::start(period).ok() } else { None };
            (period, fine.map_or_else(|| Timer::Coarse(Box::pin(sleep(period))), Timer::Fine))
        });
        match timer {
            Timer::Fine(timer) => timer.poll_tick(cx),
            Timer::Coarse(timer) => {
                ready!(timer.as_mut().poll(cx));
                timer.as_mut().reset(Instant::now() + period);
                Poll::Ready(())
            }
        }
    }
}
