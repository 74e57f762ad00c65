"""What the cluster tests share. They run on node1 of three hosts, which all see one process table."""

import os
import signal
import subprocess
import tempfile
import time
import unittest
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = Path(os.environ.get("CLUSTER_BUILD", ROOT / "target/release"))
LAUNCH = str(BUILD / "mpi-launch")
DEADLINE = 60.0
# How soon nothing of an ended job may be left.
CLEAN_UP_SECONDS = 2.0
# Runs the program that follows, beside a child that stays in its process group and one that leaves.
WRAPPER = ["sh", "-c", 'sleep 6001 & setsid sleep 6001 & "$@"; exit $?', "wrapper"]


def example(name: str) -> str:
    return str(BUILD / "examples" / name)


PROBE = example("probe")


def wait_until(what: str, holds: Callable[[], object], seconds: float = DEADLINE) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"waited {seconds} s in vain until {what}"
        time.sleep(0.02)


def output_of(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=DEADLINE).stdout


@dataclass(frozen=True)
class Process:
    pid: int
    words: tuple[str, ...]

    @property
    def name(self) -> str:
        return Path(self.words[0]).name

    def signal(self, number: signal.Signals) -> None:
        os.kill(self.pid, number)


def job_processes(host: str | None = None) -> list[Process]:
    """Launchers, starters, agents, ranks, and what wrappers have started."""
    pids = output_of("testbed", "pids", host).split() if host else filter(str.isdigit, os.listdir("/proc"))
    found = []
    for pid in pids:
        try:
            line = Path("/proc", pid, "cmdline").read_bytes().decode(errors="replace")
        except OSError:
            continue
        if str(BUILD) in line or line.startswith(("mpi-launch-agent", "sleep\x006001")):
            found.append(Process(int(pid), tuple(line.split("\0")[:-1])))
    return found


def the_process(name: str, host: str, mentioning: str = "") -> Process:
    [only] = [it for it in job_processes(host) if it.name == name and mentioning in " ".join(it.words)]
    return only


@dataclass(frozen=True)
class Ended:
    status: int
    stdout: str
    stderr: str

    def outlasted_an_outage(self) -> None:
        """To the launcher, an outage may have looked like a stall."""
        assert self.status == 0 and (not self.stderr or "The job goes on." in self.stderr.splitlines()[0]), self

    def succeeded(self) -> list[str]:
        """The lines of stdout."""
        assert (self.status, self.stderr) == (0, ""), self
        return self.stdout.splitlines()

    def failed(self, status: int, *mentions: str) -> None:
        assert self.status == status and all(text in self.stderr for text in mentions), self


class Running:
    """A command whose output can be read while it runs."""

    def __init__(self, command: Sequence[str], folder: Path, stdin: str = "") -> None:
        own = Path(tempfile.mkdtemp(dir=folder))
        self.out, self.err = own / "out", own / "err"
        (own / "in").write_text(stdin)
        with (own / "in").open() as source, self.out.open("w") as out, self.err.open("w") as err:
            self.process = subprocess.Popen(
                command, cwd=folder, stdin=source, stdout=out, stderr=err, start_new_session=True
            )

    def wait_for(self, text: str) -> None:
        wait_until(
            f"{text!r} is printed", lambda: self.process.poll() is not None or text in self.out.read_text()
        )
        assert text in self.out.read_text(), self.end()

    def end(self, seconds: float = DEADLINE) -> Ended:
        status = self.process.wait(seconds)
        return Ended(status, *(file.read_text(errors="surrogateescape") for file in (self.out, self.err)))


class ClusterTest(unittest.TestCase):
    """Every test must leave nothing of its jobs on any host."""

    # The kind of cluster: ssh, slurm or gridengine.
    cluster = "ssh"
    # Whether the class needs the cores to itself.
    alone = False

    def setUp(self) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=os.environ["TESTBED_SHARED"]))

    def tearDown(self) -> None:
        try:
            self.assert_nothing_is_left()
        finally:
            for process in job_processes():
                process.signal(signal.SIGKILL)

    def start(self, *command: str, stdin: str = "") -> Running:
        return Running(command, self.folder, stdin)

    def run_to_end(self, *command: str, stdin: str = "") -> Ended:
        return self.start(*command, stdin=stdin).end()

    def script(self, text: str) -> str:
        """The path of a new shell script, which every host sees."""
        path = Path(tempfile.mkdtemp(dir=self.folder), "script")
        path.write_text(f"#!/bin/sh\n{text}\n")
        path.chmod(0o755)
        return str(path)

    def assert_nothing_is_left(self, seconds: float = CLEAN_UP_SECONDS) -> None:
        try:
            wait_until("nothing is left", lambda: not job_processes(), seconds)
        except AssertionError:
            self.fail(f"still alive after {seconds} s: {job_processes()}")
