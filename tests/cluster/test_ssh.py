"""Jobs on three hosts over ssh."""

import os
import pty
import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import programs
from harness import (
    LAUNCH,
    PROBE,
    WRAPPER,
    ClusterTest,
    Running,
    job_processes,
    output_of,
    the_process,
    wait_until,
)

ACROSS = [LAUNCH, "--host", "node1,node2,node3"]
# Longer than it takes to give a host up.
PAST_PATIENCE = 30


class Launching(ClusterTest):
    def test_the_examples_work(self) -> None:
        programs.check(self.run_to_end(self.script(programs.script(" ".join(ACROSS[1:])))).succeeded())

    def test_the_launcher_need_not_be_among_the_hosts(self) -> None:
        ended = self.run_to_end(LAUNCH, "--host", "node3:2,node2", PROBE, "hosts")
        self.assertEqual(ended.succeeded(), ["node3 node3 node2"])

    def test_variables_the_directory_and_stdin_reach_other_hosts(self) -> None:
        script = 'echo "$GIFT $RUST_LOG $(pwd) $(cat)"'
        options = ["--tag-output", "--stdin", "2", "-x", "GIFT=a $toy"]
        ended = self.run_to_end("env", "RUST_LOG=all", *ACROSS, *options, "sh", "-c", script, stdin="input")
        expected = [f"[{rank}] a $toy all {self.folder} {'input' * (rank == 2)}" for rank in range(3)]
        self.assertEqual(sorted(ended.succeeded()), expected)

    def test_lines_stay_whole_and_nothing_is_lost(self) -> None:
        script = r"printf 'one '; sleep 0.02; printf '\377\n'; yes line | head -n 300000"
        lines = self.run_to_end(*ACROSS, "--tag-output", "sh", "-c", script).succeeded()
        for rank in range(3):
            self.assertEqual(
                (lines.count(f"[{rank}] one \udcff"), lines.count(f"[{rank}] line")), (1, 300000)
            )

    def test_a_failing_rank_is_named_with_its_host(self) -> None:
        script = '[ "$(hostname)" = node3 ] || exec sleep 6001; echo last words >&2; exit 7'
        self.run_to_end(*ACROSS, "sh", "-c", script).failed(7, "last words", "rank 2 on node3")

    def test_what_one_host_lacks_is_named_at_launch_and_in_spawn(self) -> None:
        # Each host has a /tmp of its own.
        for host in ["node1", "node3"]:
            output_of("testbed", "on", host, "sh", "-c", f"mkdir /tmp/own && cp {PROBE} /tmp/own")
        self.run_to_end(*ACROSS, "/tmp/own/probe", "hosts").failed(127, "/tmp/own/probe", "node2", "No such")
        self.run_to_end(*ACROSS, "-wdir", "/tmp/own", PROBE, "hosts").failed(
            126, "/tmp/own", "node2", "No such"
        )
        attempts = [
            "node2,program=/tmp/own/probe",
            "node2,directory=/tmp/own",
            "node3,program=/tmp/own/probe",
        ]
        lines = self.run_to_end(*ACROSS, PROBE, "spawn", *attempts).succeeded()
        errors = [line for line in lines if "node2" in line and "/tmp/own" in line and "No such" in line]
        self.assertEqual((len(errors), len(lines), "node3 node3" in lines), (6, 7, True), lines)

    def test_an_agent_that_cannot_start_is_an_error_with_the_reason(self) -> None:
        ended = self.run_to_end(LAUNCH, "--host", "node1,node2,nowhere", PROBE, "spin")
        ended.failed(125, "agent on nowhere", "resolve")
        self.run_to_end(shutil.copy(LAUNCH, "/tmp"), *ACROSS[1:], PROBE, "spin").failed(
            125, "/tmp/mpi-launch"
        )
        lines = self.run_to_end(
            LAUNCH, "--host", "node1,nowhere", "-n", "1", PROBE, "spawn", "nowhere", "any"
        )
        self.assertRegex("\n".join(lines.succeeded()), "agent on nowhere.*\nnode1 node1")

    def test_another_version_is_an_error_that_names_both(self) -> None:
        shell = self.script("sed -u 's/^async-mpi [^ ]*/async-mpi 0.0.1/; q' | ssh \"$@\"")
        ours = output_of(LAUNCH, "--version").split()[-1]
        self.run_to_end(*ACROSS, "--rsh", shell, PROBE, "spin").failed(125, "0.0.1", ours)

    def test_slow_hosts_start_side_by_side_and_show_on_a_terminal(self) -> None:
        # Neither goes on until the other has begun.
        meet = 'touch "$1"; until [ -e node2 ] && [ -e node3 ]; do sleep 0.1; done'
        shell = self.script(f'{meet}; echo a banner; sleep 2; exec ssh "$@"')
        screen, terminal = pty.openpty()
        command = [*ACROSS, "--rsh", shell, PROBE, "hosts"]
        subprocess.run(command, cwd=self.folder, stdout=terminal, stderr=terminal, check=True, timeout=60)
        shown = os.read(screen, 4096).decode()
        self.assertIn("1 of 3 hosts have started; waiting for node2, node3", shown)
        self.assertIn("node1 node2 node3", shown)

    def test_a_rank_takes_no_orders_from_another_users_agent(self) -> None:
        name = f"door-of-test-{os.getpid()}"
        with socket.socket(socket.AF_UNIX) as door:
            door.bind(f"\0{name}")
            os.seteuid(65534)
            door.listen()
            os.seteuid(0)
            self.run_to_end("env", f"ASYNC_MPI_TICKET={name}:0", PROBE, "hosts").failed(1, "another user's")

    def test_no_secret_shows_and_the_job_is_listed(self) -> None:
        copy = self.script(f'tee -a {self.folder}/invitations | ssh "$@"')
        job = self.start(*ACROSS, "--rsh", copy, PROBE, "chat", "stop")
        job.wait_for("ready")
        body = (self.folder / "invitations").read_text().split()[2]
        for process in job_processes():
            visible = "".join(
                Path(f"/proc/{process.pid}/{part}").read_text() for part in ["cmdline", "environ"]
            )
            self.assertFalse([piece for piece in re.findall(".{32}", body) if piece in visible], process)
        self.assertRegex(output_of(LAUNCH, "ps"), f"{job.process.pid}.*probe chat")
        (self.folder / "stop").touch()
        job.end().succeeded()


class Endings(ClusterTest):
    alone = True

    def spinning(self) -> Running:
        job = self.start(*ACROSS, *WRAPPER, PROBE, "spin")
        job.wait_for("ready")
        return job

    def test_ctrl_c(self) -> None:
        job = self.spinning()
        os.killpg(job.process.pid, signal.SIGINT)
        self.assert_nothing_is_left()
        job.end().failed(130, "SIGINT")

    def test_ctrl_c_while_a_host_starts(self) -> None:
        job = self.start(*ACROSS, "--rsh", self.script("exec sleep 6001"), PROBE, "spin")
        wait_until("the starters run", lambda: [it.name for it in job_processes()].count("sleep") == 2)
        os.killpg(job.process.pid, signal.SIGINT)
        self.assert_nothing_is_left()
        job.end().failed(130, "SIGINT")

    def test_sigkill_of_the_launcher(self) -> None:
        job = self.spinning()
        job.process.kill()
        self.assert_nothing_is_left()
        job.end()

    def test_sigkill_of_an_agent_its_keeper_or_ssh(self) -> None:
        victims = [
            ("mpi-launch-agent", "node1", "", "node1"),
            ("mpi-launch-agent", "node2", "", "node2"),
            ("mpi-launch", "node2", "", "node2"),
            ("ssh", "node1", "node3", "node3"),
        ]
        for name, host, mentioning, named in victims:
            with self.subTest(name=name, host=host):
                job = self.spinning()
                the_process(name, host, mentioning).signal(signal.SIGKILL)
                self.assert_nothing_is_left()
                job.end().failed(125, named)

    def test_a_time_limit_on_wrapped_ranks_that_ignore_sigterm(self) -> None:
        stubborn = ["sh", "-c", "trap '' TERM; exec \"$@\"", "stubborn", *WRAPPER, PROBE, "spin"]
        self.run_to_end(*ACROSS, "--timeout", "1", *stubborn).failed(124, "time limit")
        self.assertEqual(job_processes(), [])

    def test_a_job_that_survives_failures_outlives_an_agent(self) -> None:
        job = self.start(*ACROSS, "--survive-failures", PROBE, "survive")
        job.wait_for("ready")
        the_process("mpi-launch-agent", "node2").signal(signal.SIGKILL)
        ended = job.end()
        ended.failed(0, "node2")
        self.assertEqual(ended.stdout, "ready\nnode1 node3\n")


class CutLink(ClusterTest):
    def test_it_ends_the_job_and_the_host_cleans_up_by_itself(self) -> None:
        # The ranks of the one job wait for the lost host, and those of the other never notice.
        busy = self.start(*ACROSS, *WRAPPER, PROBE, "chat", "never")
        idle = self.start(*ACROSS, *WRAPPER, "sh", "-c", "[ $ASYNC_MPI_RANK = 1 ] && echo ready; sleep 6001")
        for job in [busy, idle]:
            job.wait_for("ready")
        output_of("testbed", "cut", "node2")
        self.assert_nothing_is_left(30)
        for job in [busy, idle]:
            job.end().failed(125, "node2 is lost")


class ShortOutage(ClusterTest):
    def test_the_job_goes_on(self) -> None:
        job = self.start(*ACROSS, PROBE, "chat", "stop")
        job.wait_for("ready")
        output_of("testbed", "cut", "node2")
        time.sleep(10)
        output_of("testbed", "restore", "node2")
        (self.folder / "stop").touch()
        job.end().outlasted_an_outage()


class StoppedProcesses(ClusterTest):
    def test_the_job_goes_on(self) -> None:
        # The output fills the connection to the stopped launcher.
        flood = "echo ready; until [ -e stopped ]; do sleep 0.1; done; yes | head -n 4000000"
        flooding = self.start(LAUNCH, "--host", "node3", "sh", "-c", flood)
        chatting = self.start(*ACROSS, PROBE, "chat", "stop")
        for job in [flooding, chatting]:
            job.wait_for("ready")
        stopped = [flooding.process.pid, *(process.pid for process in job_processes("node2"))]
        for pid in stopped:
            os.kill(pid, signal.SIGSTOP)
        (self.folder / "stopped").touch()
        time.sleep(PAST_PATIENCE)
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
        (self.folder / "stop").touch()
        chatting.end().succeeded()
        self.assertEqual(len(flooding.end().succeeded()), 4000001)
