//! The background thread: a private tokio runtime for link set-up, the launcher's socket, and the
//! engine while no task drives it.

use crate::{Error, ErrorKind, Result};
use std::io;
use tokio::runtime::Handle;
use tokio::sync::oneshot;

/// The thread ends when this is dropped.
pub(crate) struct Background {
    pub runtime: Handle,
    keep_running: oneshot::Sender<()>,
    ended: oneshot::Receiver<()>,
}

impl Background {
    pub fn start() -> Result<Self> {
        let start = || {
            let (keep_running, stop) = oneshot::channel::<()>();
            let (running, ended) = oneshot::channel::<()>();
            let (report, started) = std::sync::mpsc::channel();
            // Built on the thread, since a runtime may not be dropped inside another.
            std::thread::Builder::new().name("async-mpi".into()).spawn(move || {
                crate::sys::ask_for_prompt_wake_ups();
                match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                    Ok(runtime) if report.send(Ok(runtime.handle().clone())).is_ok() => {
                        drop(runtime.block_on(stop))
                    }
                    Ok(_) => {}
                    Err(cause) => drop(report.send(Err(cause))),
                }
                drop(running);
            })?;
            io::Result::Ok(Self { runtime: started.recv().map_err(io::Error::other)??, keep_running, ended })
        };
        start().map_err(|cause| {
            Error::new(ErrorKind::Launch, format!("cannot start the background thread: {cause}"))
        })
    }

    /// Runs `work` on the thread, starting now. Any executor can await the result.
    pub fn run<T, F>(&self, work: F) -> impl Future<Output = Result<T>> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let task = self.runtime.spawn(work);
        async { task.await.unwrap_or_else(|cause| Err(Error::new(ErrorKind::Launch, cause))) }
    }

    /// Finishes when the thread has dropped all that it held.
    pub async fn stop(self) {
        drop(self.keep_running);
        let _ = self.ended.await;
    }
}
