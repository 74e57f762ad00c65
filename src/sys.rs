//! The calls that only Linux has, and the crate's `unsafe`.
#![allow(unsafe_code)]

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create, timerfd_settime,
};
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::net::unix::pipe;

/// Asks for the shortest time slice, with which Linux 6.12 and later let this thread in at once when
/// it wakes on a busy core. Its share of the core stays the same. Elsewhere nothing changes.
pub(crate) fn ask_for_prompt_wake_ups() {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: all zeros is a valid `sched_attr`, and both calls touch only that one, of the size given.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0
            && attributes.sched_policy == libc::SCHED_OTHER as u32
        {
            attributes.sched_runtime = 100_000;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// A periodic timer that is finer than tokio's millisecond. To tokio it is a pipe that ticks are read from.
pub(crate) struct FineTimer(pipe::Receiver);

impl FineTimer {
    pub fn start(period: Duration) -> io::Result<Self> {
        let timer =
            timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        let period = Timespec::try_from(period).map_err(io::Error::other)?;
        timerfd_settime(
            &timer,
            TimerfdTimerFlags::empty(),
            &Itimerspec { it_interval: period, it_value: period },
        )?;
        pipe::Receiver::from_owned_fd_unchecked(timer).map(Self)
    }

    pub fn poll_tick(&self, cx: &mut Context<'_>) -> Poll<()> {
        while ready!(self.0.poll_read_ready(cx)).is_ok() && self.0.try_read(&mut [0; 8]).is_err() {}
        Poll::Ready(())
    }
}
