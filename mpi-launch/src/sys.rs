//! The calls that only Linux has, and the crate's `unsafe`.
#![allow(unsafe_code)]

use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions, getpid, getppid, getrlimit,
    kill_process, set_child_subreaper, set_parent_process_death_signal, setrlimit, waitid, waitpid,
};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

/// It leads to the running program even after a build has replaced its file.
pub(crate) const OWN_PROGRAM: &str = "/proc/self/exe";

/// The cores that this process may run on.
pub(crate) fn cores() -> usize {
    // The set holds 1,024, and a machine with more refuses it.
    let all = |_| std::thread::available_parallelism().map_or(1, usize::from);
    rustix::thread::sched_getaffinity(None).map_or_else(all, |cores| cores.count() as usize)
}

/// Sets what `ps` and `top` show.
pub(crate) fn set_name(name: &std::ffi::CStr) {
    // It is only a courtesy.
    let _ = rustix::thread::set_name(name);
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(crate) fn random_word() -> io::Result<String> {
    Ok(format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?))
}

/// Listens on a socket that has a name but no file. Anybody may call it: see [`own_users_peer`].
pub(crate) fn listen(name: &str) -> io::Result<tokio::net::UnixListener> {
    tokio::net::UnixListener::bind(format!("\0{name}"))
}

pub(crate) fn call(name: &str) -> io::Result<UnixStream> {
    UnixStream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

/// It fails where [`call`] would wait for a listener that accepts nobody.
pub(crate) async fn call_at_once(name: &str) -> io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(format!("\0{name}")).await
}

/// The names that anybody on this host has given to [`listen`].
pub(crate) fn listeners() -> io::Result<BTreeSet<String>> {
    let table = fs::read("/proc/net/unix")?;
    Ok(String::from_utf8_lossy(&table)
        .lines()
        .filter_map(|line| Some(line.split_once(" @")?.1.into()))
        .collect())
}

/// Keeps the kernel from giving up a connection whose other end does not read.
pub(crate) fn wait_for_slow_reader(socket: &tokio::net::TcpStream) {
    // Where the option is unknown it was never set.
    let _ = rustix::net::sockopt::set_tcp_user_timeout(socket, 0);
}

/// The process at the other end. It is an error if that is another user's.
pub(crate) fn own_users_peer(socket: &tokio::net::UnixStream) -> io::Result<Option<i32>> {
    let peer = socket.peer_cred()?;
    let is_ours = peer.uid() == rustix::process::geteuid().as_raw();
    if is_ours { Ok(peer.pid()) } else { Err(io::ErrorKind::PermissionDenied.into()) }
}

/// A descriptor that becomes readable when the process ends.
pub(crate) fn process_handle(pid: Pid) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty())?)
}

/// Has the kernel kill the command's process when the calling thread ends.
pub(crate) fn die_with_this_thread(command: &mut Command) {
    let parent = getpid();
    let bind = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // No signal comes for a parent that has died already.
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(bind) };
}

/// Has the command's process start with these signals ignored.
pub(crate) fn ignore_signals(command: &mut Command, signals: Vec<i32>) {
    // SAFETY: the closure only makes system calls, and an ignored signal runs no code.
    unsafe {
        command.pre_exec(move || {
            signals.iter().for_each(|&signal| _ = libc::signal(signal, libc::SIG_IGN));
            Ok(())
        })
    };
}

/// Has the command's process run on these CPUs alone.
pub(crate) fn bind(command: &mut Command, cpus: &[usize]) -> io::Result<()> {
    if cpus.iter().any(|&cpu| cpu >= CpuSet::MAX_CPU) {
        return Err(io::Error::other(format!("cannot bind to a CPU beyond the first {}", CpuSet::MAX_CPU)));
    }
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(move || Ok(sched_setaffinity(None, &set)?)) };
    Ok(())
}

/// Raises the soft limit on open files to `needed`, for this process and those that it starts.
pub(crate) fn allow_open_files(needed: usize) -> io::Result<()> {
    let limit = getrlimit(Resource::Nofile);
    if limit.current.is_some_and(|allowed| allowed < needed as u64) {
        let refusal =
            |_| io::Error::other(format!("they need {needed} open files, which is above `ulimit -Hn`"));
        setrlimit(Resource::Nofile, Rlimit { current: Some(needed as u64), ..limit }).map_err(refusal)?;
    }
    Ok(())
}

/// Raises the soft limit as far as is allowed and of any use.
pub(crate) fn allow_many_open_files() {
    let most = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX).min(1 << 16);
    // What needs more fails with an error of its own.
    let _ = allow_open_files(most as usize);
}

/// Whether `descriptor` is a socket from before this program, whose own all close on exec.
pub(crate) fn is_inherited_socket(descriptor: std::os::fd::RawFd) -> bool {
    let target = fs::read_link(format!("/proc/self/fd/{descriptor}"));
    // SAFETY: the call only reads the flags of a descriptor, open or not.
    target.is_ok_and(|it| it.to_string_lossy().starts_with("socket:"))
        && unsafe { libc::fcntl(descriptor, libc::F_GETFD) } == 0
}

/// A copy of such a socket. The original stays open, and is kept from programs that this one starts.
pub(crate) fn take_inherited_socket(descriptor: std::os::fd::RawFd) -> io::Result<UnixStream> {
    if !is_inherited_socket(descriptor) {
        return Err(io::ErrorKind::NotFound.into());
    }
    // SAFETY: it is open, and nothing in this program owns it, so nothing closes it.
    let socket = unsafe { std::os::fd::BorrowedFd::borrow_raw(descriptor) };
    rustix::io::fcntl_setfd(socket, rustix::io::FdFlags::CLOEXEC)?;
    Ok(socket.try_clone_to_owned()?.into())
}

/// Leaves a mark for [`an_ancestor_has_mark`], for as long as this process lives.
pub(crate) fn mark_this_process(mark: &str) -> io::Result<()> {
    std::mem::forget(rustix::fs::memfd_create(
        format!("async-mpi rank {mark}"),
        rustix::fs::MemfdFlags::CLOEXEC,
    )?);
    Ok(())
}

/// The process as `/proc` names it, and then its ancestors.
fn lineage(process: String) -> impl Iterator<Item = String> {
    let parent = |process: &String| {
        let status = fs::read(format!("/proc/{process}/status")).ok()?;
        Some(
            String::from_utf8_lossy(&status)
                .lines()
                .find_map(|it| it.strip_prefix("PPid:"))?
                .trim()
                .to_owned(),
        )
    };
    std::iter::successors(Some(process), parent)
}

/// Whether `other` does not descend from `one`, but from a process between `one` and this.
pub(crate) fn is_beside(other: i32, one: i32) -> bool {
    let (me, of_other) = (getpid().to_string(), Vec::from_iter(lineage(other.to_string())));
    let common = lineage(one.to_string()).take_while(|it| *it != me).position(|it| of_other.contains(&it));
    common.is_some_and(|generations| generations > 0)
}

pub(crate) fn an_ancestor_has_mark(mark: &str) -> bool {
    let marked = format!("/memfd:async-mpi rank {mark} (deleted)");
    let files = |process| fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    (lineage("self".into()).skip(1).flat_map(files))
        .any(|file| fs::read_link(file.path()).is_ok_and(|target| target.as_os_str() == marked.as_str()))
}

/// Whether the nearest `slurmstepd` above this process runs a batch script, as its title says.
pub(crate) fn is_in_batch_step() -> bool {
    let title = |process| fs::read_to_string(format!("/proc/{process}/cmdline")).ok();
    let step = lineage("self".into()).filter_map(title).find(|title| title.starts_with("slurmstepd: "));
    step.is_some_and(|title| title.contains(".batch]"))
}

pub(crate) fn restore_default_action(signal: i32) {
    // SAFETY: the default action runs no code of this process.
    unsafe { libc::signal(signal, libc::SIG_DFL) };
}

/// Lets every signal reach this thread, and the programs that it starts. A mask outlasts `exec`.
pub(crate) fn unblock_signals() {
    // SAFETY: the set is filled in before it is read, and no old mask is asked for.
    unsafe {
        let mut none: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut none);
        libc::pthread_sigmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
    }
}

pub(crate) fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and with no new action the call only fills it in.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

/// Makes this process the parent of every descendant that loses its own.
pub(crate) fn adopt_orphans() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

pub(crate) fn children() -> Vec<Pid> {
    if waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT).is_err() {
        return Vec::new();
    }
    let me = getpid().to_string();
    let child = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The parent is the second field after the name, which may itself hold anything.
        let fields = stat.rsplit(|&byte| byte == b')').next()?;
        (fields.split(|&byte| byte == b' ').nth(2)? == me.as_bytes()).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().filter_map(child).collect()
}

/// Kills and reaps every descendant but the `spared` children. It needs [`adopt_orphans`].
pub(crate) fn end_descendants(spared: &[Pid]) {
    loop {
        let mut doomed = children();
        doomed.retain(|&child| !spared.contains(&child) && kill_process(child, Signal::KILL).is_ok());
        if doomed.is_empty() {
            return;
        }
        for child in doomed {
            // Whatever is still there is found again.
            let _ = waitpid(Some(child), WaitOptions::empty());
        }
    }
}
