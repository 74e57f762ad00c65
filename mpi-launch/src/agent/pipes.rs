//! The ranks' stdin, stdout and stderr. A launcher that prints slowly slows the ranks down, and
//! nothing piles up in between.

use crate::protocol::{Stream, ToLauncher};
use crate::wire::Mouth;
use bytes::Bytes;
use mpi_core::transport::ProcessId;
use std::cell::RefCell;
use std::io;
use std::process::Child;
use std::sync::Arc;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;
use tokio::time::{Duration, Instant, sleep_until};

const PIECE_BYTES: usize = 64 << 10;
/// Output that the launcher has been sent and has not dealt with.
const WINDOW_BYTES: usize = 16 * PIECE_BYTES;
/// How long the start of a line waits for its end.
const HOLD: Duration = Duration::from_millis(20);

pub(super) struct Pipes {
    launcher: Mouth,
    /// By stream.
    windows: [Arc<Semaphore>; 2],
    input: UnboundedSender<Bytes>,
    /// Until its rank has been started.
    unclaimed_input: RefCell<Option<UnboundedReceiver<Bytes>>>,
}

/// The tasks that read one job's output.
#[derive(Default)]
pub(super) struct Readers {
    tasks: JoinSet<()>,
    /// No process of the job is left to write.
    closing: watch::Sender<bool>,
}

impl Pipes {
    pub fn new(launcher: Mouth) -> Self {
        let (input, unclaimed) = unbounded_channel();
        let windows = [(); 2].map(|()| Arc::new(Semaphore::new(WINDOW_BYTES)));
        Self { launcher, windows, input, unclaimed_input: Some(unclaimed).into() }
    }

    pub fn attach(&self, process: ProcessId, child: Child, readers: &mut Readers) -> io::Result<()> {
        for (stream, pipe) in
            [(Stream::Out, child.stdout.map(Into::into)), (Stream::Err, child.stderr.map(Into::into))]
        {
            // Without one, the stream goes to a file.
            let Some(pipe) = pipe.map(pipe::Receiver::from_owned_fd).transpose()? else { continue };
            readers.tasks.spawn(relay(
                pipe,
                process,
                stream,
                self.launcher.clone(),
                self.windows[stream as usize].clone(),
                readers.closing.subscribe(),
            ));
        }
        if let Some(stdin) = child.stdin
            && let Some(input) = self.unclaimed_input.take()
        {
            tokio::spawn(feed(pipe::Sender::from_owned_fd(stdin.into())?, input, self.launcher.clone()));
        }
        Ok(())
    }

    pub fn feed(&self, bytes: Bytes) {
        // The rank may have closed its stdin.
        let _ = self.input.send(bytes);
    }

    pub fn allow(&self, stream: Stream, bytes: usize) {
        self.windows[stream as usize].add_permits(bytes);
    }
}

impl Readers {
    /// Lets an empty pipe count as ended, in case a process outside the job holds it open.
    pub fn close(&self) {
        self.closing.send_replace(true);
    }

    /// Finishes when every pipe has been read to its end.
    pub async fn drained(&mut self) {
        while self.tasks.join_next().await.is_some() {}
    }
}

async fn relay(
    pipe: pipe::Receiver,
    process: ProcessId,
    stream: Stream,
    launcher: Mouth,
    window: Arc<Semaphore>,
    mut closing: watch::Receiver<bool>,
) {
    let (mut has_spoken, mut held, mut due) = (false, Vec::new(), None);
    let mut is_open = true;
    while is_open {
        let (is_last_call, is_ready) = tokio::select! {
            ready = pipe.readable() => (ready.is_err(), ready.is_ok()),
            _ = closing.wait_for(|&closing| closing) => (true, false),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => (false, false),
        };
        let Ok(mut room) = window.acquire_many(PIECE_BYTES as u32).await else { break };
        let mut piece = Vec::with_capacity(PIECE_BYTES);
        piece.append(&mut held);
        let mut read = || Ok(rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut piece))?);
        is_open = match if is_ready { pipe.try_io(read) } else { read() } {
            Err(cause) => cause.kind() == io::ErrorKind::WouldBlock && !is_last_call,
            Ok(read) => read > 0,
        };
        // The launcher could not tell a line that is cut here, and then delayed, from a prompt.
        match piece.iter().rposition(|&byte| byte == b'\n') {
            _ if !is_open => {}
            Some(last) => (held, due) = (piece.split_off(last + 1), None),
            None if piece.len() == PIECE_BYTES || due.is_some_and(|due| due <= Instant::now()) => {}
            None => held = piece.split_off(0),
        }
        held.shrink_to_fit();
        due = (!held.is_empty()).then(|| due.unwrap_or_else(|| Instant::now() + HOLD));
        if !piece.is_empty() {
            room.split(piece.len()).into_iter().for_each(|used| used.forget());
            has_spoken = true;
            launcher.say(&ToLauncher::Output(process, stream, piece.into()));
        }
    }
    if has_spoken {
        launcher.say(&ToLauncher::Output(process, stream, Bytes::new()));
    }
}

async fn feed(mut stdin: pipe::Sender, mut input: UnboundedReceiver<Bytes>, launcher: Mouth) {
    while let Some(bytes) = input.recv().await
        && !bytes.is_empty()
        && stdin.write_all(&bytes).await.is_ok()
    {
        launcher.say(&ToLauncher::InputTaken);
    }
}
