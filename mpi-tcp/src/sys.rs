//! The calls that only Linux has, and the crate's `unsafe`.
#![allow(unsafe_code)]

use std::io;
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

pub(crate) fn watch(socket: &Arc<TcpStream>, interest: Interest) -> io::Result<AsyncFd<Arc<TcpStream>>> {
    // SAFETY: the `AsyncFd` shares in owning the stream, whose descriptor never changes.
    Ok(unsafe { AsyncFd::register_with_interest(socket.clone(), interest) }?)
}

/// How many segments have arrived, keepalive probes included, if the kernel counts them.
pub(crate) fn segments_received(socket: &TcpStream) -> Option<u32> {
    /// The place of `tcpi_segs_in` in `struct tcp_info`, in 32-bit words.
    const SEGMENTS_IN: usize = 35;
    let mut info = [0u32; SEGMENTS_IN + 1];
    let (into, mut len) = (info.as_mut_ptr().cast(), size_of_val(&info) as libc::socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, which `info` has.
    unsafe { libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, into, &mut len) };
    Some(info[SEGMENTS_IN]).filter(|&count| count != 0)
}

/// In Mbit/s, or 0 if it does not say.
pub(crate) fn interface_speed(name: &str) -> u32 {
    let speed = std::fs::read_to_string(format!("/sys/class/net/{name}/speed"));
    speed.ok().and_then(|speed| speed.trim().parse().ok()).unwrap_or(0)
}
