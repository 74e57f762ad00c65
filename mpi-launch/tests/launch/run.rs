//! Starting a job, watching it under a deadline, and finding its processes.

use crate::programs;
use rustix::process::{Pid, Signal, kill_process};
use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(60);
/// Every process of a job inherits it.
const MARK: &str = "LAUNCH_TEST_MARK";

pub fn this_program() -> String {
    std::env::current_exe().unwrap().into_os_string().into_string().unwrap()
}

/// `mpi-launch` with these options, on the rank program `name`.
pub fn launch(options: &str, name: &str) -> Command {
    let mut command = launcher(options, name);
    command.arg(this_program());
    command
}

/// The same behind a shell script, in which `$0` is the program.
pub fn launch_script(options: &str, script: &str, name: &str) -> Command {
    let mut command = launcher(options, name);
    command.args(["sh", "-c", script, &this_program()]);
    command
}

pub fn launcher(options: &str, name: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mpi-launch"));
    command.args(options.split_whitespace()).env(programs::VARIABLE, name).env_remove("RUST_BACKTRACE");
    command
}

/// A shell script, in which `"$@"` is `command`.
pub fn in_shell(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", script, "sh"]).arg(command.get_program()).args(command.get_args());
    shell.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell
}

/// The program with no launcher.
pub fn bare(name: &str) -> Command {
    let mut command = Command::new(this_program());
    command.env(programs::VARIABLE, name);
    command
}

#[track_caller]
pub fn wait_until<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = found() {
            return found;
        }
        assert!(began.elapsed() < DEADLINE, "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

struct Capture(Arc<Mutex<Vec<u8>>>, Option<JoinHandle<()>>);

impl Capture {
    fn of(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::<Mutex<Vec<u8>>>::default();
        let (filled, mut piece) = (bytes.clone(), [0; 4096]);
        let reading = std::thread::spawn(move || {
            while let Ok(len @ 1..) = pipe.read(&mut piece) {
                filled.lock().unwrap().extend(&piece[..len]);
            }
        });
        Self(bytes, Some(reading))
    }

    fn all(&mut self) -> Vec<u8> {
        self.1.take().unwrap().join().unwrap();
        self.0.lock().unwrap().clone()
    }
}

pub struct Running {
    pub launcher: Child,
    mark: String,
    stdout: Capture,
    stderr: Capture,
}

#[derive(Debug)]
pub struct Ended {
    pub status: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

pub fn start(mut command: Command) -> Running {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let mark = format!("{}-{}", std::process::id(), JOBS.fetch_add(1, Ordering::Relaxed));
    let mut launcher = command
        .env(MARK, &mark)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (stdout, stderr) =
        (Capture::of(launcher.stdout.take().unwrap()), Capture::of(launcher.stderr.take().unwrap()));
    Running { launcher, mark, stdout, stderr }
}

pub fn run(command: Command) -> Ended {
    start(command).end()
}

impl Running {
    /// The job's live processes, with their command lines.
    pub fn processes(&self) -> Vec<(Pid, String)> {
        let mark = format!("{MARK}={}", self.mark);
        let of_job = |entry: fs::DirEntry| {
            let marked = fs::read(entry.path().join("environ"))
                .ok()?
                .split(|&byte| byte == 0)
                .any(|set| set == mark.as_bytes());
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?).filter(|_| marked)?;
            Some((pid, fs::read_to_string(entry.path().join("cmdline")).ok()?))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(of_job).collect()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    pub fn printed(&self) -> String {
        String::from_utf8_lossy(&self.stdout.0.lock().unwrap()).into()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str, times: usize) {
        let printed = || self.printed().matches(text).count();
        wait_until(&format!("{text:?} is printed"), || (printed() >= times).then_some(()));
    }

    /// Waits for the launcher, and checks that it has left nothing. One that was killed leaves that
    /// to its agent.
    #[track_caller]
    pub fn end(mut self) -> Ended {
        let status = wait_until("the launcher ends", || self.launcher.try_wait().unwrap()).code();
        if status.is_none() {
            wait_until("the job's processes end", || self.processes().is_empty().then_some(()));
        }
        assert_eq!(self.processes(), [], "processes are left");
        Ended { status, stdout: self.stdout.all(), stderr: String::from_utf8(self.stderr.all()).unwrap() }
    }
}

/// A failed test leaves nothing either.
impl Drop for Running {
    fn drop(&mut self) {
        for (pid, _) in self.processes() {
            let _ = kill_process(pid, Signal::KILL);
        }
        let _ = self.launcher.wait();
    }
}

impl Ended {
    pub fn lines(&self) -> Vec<&str> {
        let mut lines: Vec<_> = str::from_utf8(&self.stdout).unwrap().lines().collect();
        lines.sort_unstable();
        lines
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self
    }

    #[track_caller]
    pub fn failed(self, status: i32, mentions: &[&str]) -> Self {
        assert!(
            self.status == Some(status) && mentions.iter().all(|text| self.stderr.contains(text)),
            "{:?}\n{}",
            self.status,
            self.stderr
        );
        self
    }
}
