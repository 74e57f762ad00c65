//! Learning that a child has ended, and how.

use crate::protocol::Exit;
use crate::sys;
use rustix::process::{Pid, WaitOptions, WaitStatus, wait, waitpid};
use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::rc::Rc;
use tokio::net::unix::pipe;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;
use tokio::task::spawn_local;

type Awaited = Rc<RefCell<HashMap<Pid, oneshot::Sender<Exit>>>>;

pub(crate) enum Reaper {
    /// For a process of the agent's own, which also has orphans to reap. It costs no descriptors.
    OfAll(Awaited),
    /// For somebody else's process, whose signals and other children must be left alone.
    OfEach,
}

impl Reaper {
    pub fn of_all() -> io::Result<Self> {
        let (mut deaths, awaited) = (signal(SignalKind::child())?, Awaited::default());
        let reaper = Self::OfAll(awaited.clone());
        spawn_local(async move {
            while deaths.recv().await.is_some() {
                while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                    awaited.borrow_mut().remove(&pid).map(|waiter| waiter.send(exit(status)));
                }
            }
        });
        Ok(reaper)
    }

    pub fn files_per_child(&self) -> usize {
        matches!(self, Self::OfEach).into()
    }

    /// It must be called before the task that started the child yields.
    pub fn watch(&self, child: Pid) -> io::Result<oneshot::Receiver<Exit>> {
        let (waiter, ended) = oneshot::channel();
        match self {
            Self::OfAll(awaited) => drop(awaited.borrow_mut().insert(child, waiter)),
            Self::OfEach => {
                // To tokio it is a pipe, which is never read.
                let handle = pipe::Receiver::from_owned_fd_unchecked(sys::process_handle(child)?)?;
                spawn_local(async move {
                    let _ = handle.readable().await;
                    // The process around the agent may reap all its children, and then the status is lost.
                    let status = waitpid(Some(child), WaitOptions::empty()).ok().flatten();
                    waiter.send(status.map_or(Exit::Code(0), |(_, status)| exit(status)))
                });
            }
        }
        Ok(ended)
    }
}

fn exit(status: WaitStatus) -> Exit {
    status.terminating_signal().map_or(Exit::Code(status.exit_status().unwrap_or(1) as u8), Exit::Signal)
}
