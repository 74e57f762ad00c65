//! Noticing a lost host while data is in flight.
//!
//! Keepalive probes only an idle connection, and the kernel's limit on unacknowledged data also ends one
//! whose peer is merely stopped with full buffers. But a live host always sends something: an
//! acknowledgement, or a keepalive probe of its own. So a link is ended when no segment at all has come.

use crate::socket::SILENCE;
use crate::sys::segments_received;
use socket2::SockRef;
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

/// Rounds are counted, not time, so that a process that was itself stopped judges nobody.
const ROUND: Duration = Duration::from_secs(2);
const SILENT_ROUNDS: u64 = SILENCE.as_secs() / ROUND.as_secs();

/// Watches all of a transport's links to other hosts, with one task while there are any.
#[derive(Clone, Default)]
pub(crate) struct Watchdog(Arc<Mutex<Vec<Watched>>>);

struct Watched {
    socket: Weak<TcpStream>,
    gave_up: Arc<AtomicBool>,
    segments: u32,
    silent_rounds: u64,
}

impl Watchdog {
    /// Returns a flag that is raised before the socket is shut down for its peer's silence.
    pub fn watch(&self, socket: &Arc<TcpStream>) -> Arc<AtomicBool> {
        let gave_up = Arc::<AtomicBool>::default();
        let _ = SockRef::from(&**socket).set_tcp_user_timeout(None);
        if socket.peer_addr().is_ok_and(|peer| !peer.ip().to_canonical().is_loopback()) {
            let mut all = self.all();
            if all.is_empty() {
                tokio::spawn(self.clone().make_rounds());
            }
            let (socket, gave_up) = (Arc::downgrade(socket), gave_up.clone());
            all.push(Watched { socket, gave_up, segments: 0, silent_rounds: 0 });
        }
        gave_up
    }

    fn all(&self) -> MutexGuard<'_, Vec<Watched>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn make_rounds(self) {
        loop {
            tokio::time::sleep(ROUND).await;
            let mut all = self.all();
            all.retain_mut(Watched::lives);
            if all.is_empty() {
                return;
            }
        }
    }
}

impl Watched {
    fn lives(&mut self) -> bool {
        let Some(socket) = self.socket.upgrade() else { return false };
        let Some(segments) = segments_received(&socket) else { return false };
        // With unread bytes here, the peer may be waiting for room, which it asks for ever more rarely.
        let is_heard = std::mem::replace(&mut self.segments, segments) != segments
            || rustix::io::ioctl_fionread(&socket).is_ok_and(|unread| unread > 0);
        self.silent_rounds = if is_heard { 0 } else { self.silent_rounds + 1 };
        if self.silent_rounds >= SILENT_ROUNDS {
            self.gave_up.store(true, Ordering::Release);
            let _ = SockRef::from(&*socket).set_linger(Some(Duration::ZERO));
            let _ = socket.shutdown(Shutdown::Both);
        }
        self.silent_rounds < SILENT_ROUNDS
    }
}
