"""Checkpoints and restarts across hosts, by hand and under schedulers, with the manual's job scripts."""

import re
import signal
from pathlib import Path

from harness import LAUNCH, ROOT, ClusterTest, Running, example, output_of, the_process, wait_until

THREE_HOSTS = ["--host", "node1,node2,node3", "--map-by", "node"]
STOPPED = 75


def received(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"^received (\d+)$", text, re.MULTILINE)]


def without_time(text: str) -> str:
    return re.sub(r" in [\d.]+.?s", "", text)


class ByHand(ClusterTest):
    def launch(self, *command: str) -> Running:
        job = self.start(LAUNCH, "-n", "4", *THREE_HOSTS, *command)
        wait_until("it is listed", lambda: str(job.process.pid) in output_of(LAUNCH, "ps").split())
        return job

    def checkpoint(self, job: Running, *options: str) -> Path:
        [path] = self.run_to_end(LAUNCH, "checkpoint", *options, str(job.process.pid)).succeeded()
        return Path(path)

    def save_twice(self, job: Running) -> tuple[Path, Path]:
        first, second = self.checkpoint(job), self.checkpoint(job, "--term")
        self.assertEqual((first.name, second.name), ("0", "1"))
        job.end().failed(STOPPED, f"mpi-launch restart {second}")
        return first, second

    def restart(self, snapshot: Path, *options: str) -> str:
        ended = self.run_to_end(LAUNCH, "restart", *options, str(snapshot))
        self.assertEqual((ended.status, ended.stderr), (0, f"async-mpi: resuming from {snapshot}\n"))
        return ended.stdout


class Counter(ByHand):
    def test_each_number_arrives_once_on_the_same_hosts_and_on_others(self) -> None:
        job = self.launch(example("send_recv"), "100", "40")
        # By then ranks 2 and 3 are done.
        job.wait_for("received 5\n")
        _, snapshot = self.save_twice(job)
        before = received(job.out.read_text())
        for hosts in THREE_HOSTS, ["--host", "node3,node2", "--map-by", "node"]:
            self.assertEqual(before + received(self.restart(snapshot, *hosts)), list(range(1, 101)))


class Tokens(ByHand):
    def test_tokens_in_flight_are_restored_and_a_damaged_part_is_named(self) -> None:
        ring = [example("ring"), "10000"]
        expected = without_time(self.run_to_end(LAUNCH, "-n", "4", *ring).stdout)
        first, second = self.save_twice(self.launch(*ring))
        rows = self.run_to_end(LAUNCH, "snapshots").succeeded()[1:]
        # The state, the ranks and the messages.
        columns = re.findall(r" (\w+) +\S+Z +(\d+) +(\d+) ", "\n".join(rows))
        self.assertEqual(columns, [("sound", "4", "3")] * 2)
        self.assertEqual(without_time(self.restart(second)), expected)

        (second / "rank-2").unlink()
        ended = self.run_to_end(LAUNCH, "restart", "snapshots")
        ended.failed(0, f"{second}/rank-2 is missing", f"resuming from {first}")
        self.assertEqual(without_time(ended.stdout), expected)


class Plate(ByHand):
    def test_it_is_saved_on_four_ranks_and_resumed_on_three_and_on_six(self) -> None:
        _, snapshot = self.save_twice(self.launch(example("heat"), "48", "6000"))
        for ranks, grid in ("3", "3 x 1"), ("6", "3 x 2"):
            # The example compares every bit with an uninterrupted serial run.
            self.assertRegex(self.restart(snapshot, "-n", ranks), f"on {grid} ranks .* match the serial run")


class Crashes(ByHand):
    def test_a_job_that_loses_an_agent_is_run_again(self) -> None:
        job = self.launch("--restarts", "1", example("send_recv"), "100", "40")
        job.wait_for("received 5\n")
        snapshot = self.checkpoint(job)
        the_process("mpi-launch-agent", "node2").signal(signal.SIGKILL)
        ended = job.end()
        ended.failed(0, "node2", "restart 1 of 1", f"resuming from {snapshot}")
        assert_resumed_once(ended.stdout, 100)


def assert_resumed_once(text: str, count: int) -> None:
    """Numbers after the snapshot may come twice."""
    numbers = received(text)
    breaks = [index for index in range(1, len(numbers)) if numbers[index] != numbers[index - 1] + 1]
    assert numbers[0] == 1 and numbers[-1] == count and len(breaks) <= 1, text
    assert all(1 < numbers[index] <= numbers[index - 1] for index in breaks), text


class Scheduled(ClusterTest):
    """`my_program` counts slowly in its first run, and at once in a later one."""

    COUNT = 500

    def setUp(self) -> None:
        super().setUp()
        self.log = self.folder / "log"
        self.log.touch()
        pause = '$([ "${SLURM_RESTART_COUNT:-${RESTARTED:-0}}" = 0 ] && echo 100 || echo 0)'
        counter = f"exec {example('send_recv')} {self.COUNT} {pause}"
        Path(self.script(counter)).rename(self.folder / "my_program")

    def manuals_script(self, heading: str, time: str = "", short: str = "") -> str:
        section = (ROOT / "docs/checkpoints.md").read_text().split(f"### {heading}\n")[1]
        text = section.split("```")[1].removeprefix("sh\n#!/bin/sh\n")
        return self.script(text.replace("mpi-launch", LAUNCH).replace(time, short))

    def wait_for(self, text: str) -> None:
        try:
            wait_until(f"{text!r} is printed", lambda: text in self.log.read_text())
        except AssertionError:
            self.fail(f"{text!r} is not in:\n{self.log.read_text()}")

    def whole_log(self) -> str:
        self.wait_for(f"received {self.COUNT}\n")
        self.assertEqual(self.log.read_text().count("resuming from"), 1)
        return self.log.read_text()

    def assert_stopped_and_finished(self) -> None:
        self.assertEqual(received(self.whole_log()), list(range(1, self.COUNT + 1)))
        self.assertIn("the job was stopped after a snapshot", self.log.read_text())


class UnderGridEngine(Scheduled):
    cluster = "gridengine"

    def submit(self, script: str, *options: str) -> str:
        [job] = self.run_to_end("qsub", "-terse", "-o", str(self.log), *options, script).succeeded()
        return job


class Rescheduled(UnderGridEngine):
    def test_nothing_is_left_and_the_new_run_resumes(self) -> None:
        job = self.submit(self.manuals_script("Grid Engine", "30m", "0.3"), "-ckpt", "ckpt")
        self.wait_for("received 25\n")
        rescheduling = self.start("testbed", "reschedule", job)
        rescheduling.wait_for("Pushed rescheduling")
        self.assert_nothing_is_left()
        self.assertEqual(rescheduling.end().status, 0)
        assert_resumed_once(self.whole_log(), self.COUNT)


class Requeued(UnderGridEngine):
    def test_the_job_saves_is_requeued_and_finishes(self) -> None:
        # Few enough for one host: Grid Engine keeps the job off those that had its other tasks.
        self.submit(self.manuals_script("Grid Engine", "235m", "5"), "-pe", "mpi", "3")
        self.assert_stopped_and_finished()


class UnderSlurm(Scheduled):
    cluster = "slurm"

    def submit(self, script: str, *options: str) -> str:
        [job] = self.run_to_end("sbatch", "--parsable", f"--output={self.log}", *options, script).succeeded()
        return job


class Warned(UnderSlurm):
    def test_the_job_saves_is_requeued_and_finishes(self) -> None:
        # The warning is due at once, and Slurm looks every 30 s.
        self.submit(self.manuals_script("Slurm"), "--time=5")
        self.assert_stopped_and_finished()


class Steps(UnderSlurm):
    def test_signals_that_reach_only_the_other_nodes(self) -> None:
        script = self.script(f"{LAUNCH} --snapshot-signals USR1,TERM:stop ./my_program; echo status $?")
        job = self.submit(script, "--nodes=3", "--ntasks-per-node=2")
        self.wait_for("received 3\n")
        output_of("scancel", "--signal=USR1", job)
        self.wait_for("mpi-launch: saved")
        output_of("scancel", "--signal=TERM", job)
        self.wait_for(f"status {STOPPED}\n")
        self.assertEqual(sorted(path.name for path in self.folder.glob("snapshots/*/[0-9]*")), ["0", "1"])
