//! How the rest of the engine calls on the background thread, without the engine's lock.

use super::PeerId;
use super::tasks::Ready;
use crate::sync::{Mutex, lock};
use futures::future::BoxFuture;
use futures::task::AtomicWaker;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

/// How often the background thread checks that some task still drives the engine. It takes over at
/// the second check after the last task left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pace {
    /// Every link sleeps, and will wake it.
    Asleep,
    /// Nothing here depends on it.
    Slow,
    /// Some futures rely on others to drive.
    Brisk,
    /// Requests are running, or output has no task to push it.
    Fast,
    /// A link holds the end of a burst. It is the only pace that is quick on a crowded host too.
    Holding,
}

impl Pace {
    pub fn period(self) -> Option<Duration> {
        match self {
            Self::Asleep => None,
            // A tick takes about 10 us of a core, so these cost a busy rank 0.25%, 1% and 3%.
            Self::Slow => Some(Duration::from_millis(4)),
            Self::Brisk => Some(Duration::from_millis(1)),
            // A period and a wake-up stay well within the millisecond promised for a burst's last message.
            Self::Fast | Self::Holding => Some(Duration::from_micros(300)),
        }
    }
}

#[derive(Default)]
pub(super) struct Errands {
    pub woken_links: Vec<PeerId>,
    pub links_to_make: Vec<PeerId>,
    pub chores: Vec<BoxFuture<'static, ()>>,
}

#[derive(Default)]
pub(super) struct Bell {
    /// A wake queues its request and then reads this; `slow_down` writes this and then looks at the queue.
    /// All four are `SeqCst`, so a queued request always ends in the fast pace. The flags below may then be
    /// read stale, at the cost of a tick.
    pace: AtomicU8,
    /// Set by each tick and by going to sleep; cleared by any task that uses the engine.
    unattended: AtomicBool,
    /// A link holds the end of a burst, which the next tick sends.
    pub holding: AtomicBool,
    /// The background thread has set its timer to the holding pace. A busy core may delay that.
    pub ticks_fast: AtomicBool,
    /// Set when a collective's message is queued, and cleared by an audit that finds none.
    pub collective_messages: AtomicBool,
    errands: Mutex<Errands>,
    waker: AtomicWaker,
    pub requests: Ready,
}

impl Bell {
    #[inline]
    pub fn pace(&self) -> Pace {
        [Pace::Asleep, Pace::Slow, Pace::Brisk, Pace::Fast, Pace::Holding]
            [usize::from(self.pace.load(SeqCst).min(4))]
    }

    /// Raises the pace to `pace`. Returns false if it was higher.
    #[inline]
    pub fn quicken(&self, pace: Pace) -> bool {
        let before = self.pace();
        if before < pace {
            self.pace.fetch_max(pace as u8, SeqCst);
            self.ring();
        }
        before <= pace
    }

    /// Only under the engine's lock, which covers every reason for a pace but a ready request.
    pub fn slow_down(&self, pace: Pace) {
        self.ticks_fast.fetch_and(pace == Pace::Holding, SeqCst);
        self.pace.store(pace as u8, SeqCst);
        if self.requests.any() {
            self.quicken(Pace::Fast);
        }
    }

    #[inline(always)]
    pub fn is_unattended(&self) -> bool {
        self.unattended.load(Relaxed)
    }

    pub fn set_unattended(&self, unattended: bool) {
        self.unattended.store(unattended, Relaxed);
    }

    pub fn ring(&self) {
        self.waker.wake();
    }

    pub fn order_link(&self, peer: PeerId) {
        lock(&self.errands).links_to_make.push(peer);
        self.ring();
    }

    pub fn order(&self, chore: BoxFuture<'static, ()>) {
        lock(&self.errands).chores.push(chore);
        self.ring();
    }

    /// Takes the errands, and has the caller woken for the next.
    pub fn listen(&self, cx: &Context<'_>) -> Errands {
        self.waker.register(cx.waker());
        std::mem::take(&mut lock(&self.errands))
    }

    pub fn link_waker(self: &Arc<Self>, peer: PeerId) -> Waker {
        struct LinkWaker(Arc<Bell>, PeerId);
        impl Wake for LinkWaker {
            fn wake(self: Arc<Self>) {
                lock(&self.0.errands).woken_links.push(self.1);
                self.0.ring();
            }
        }
        Arc::new(LinkWaker(self.clone(), peer)).into()
    }
}
