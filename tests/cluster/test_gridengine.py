"""Jobs in a tightly integrated parallel environment of Grid Engine."""

import shlex
from pathlib import Path

import programs
from harness import LAUNCH, PROBE, WRAPPER, ClusterTest, job_processes, output_of, wait_until

QSUB = ["qsub", "-terse", "-pe", "mpi", "6"]


class Allocation(ClusterTest):
    cluster = "gridengine"

    def test_the_examples_work_and_a_program_run_bare_uses_the_allocation(self) -> None:
        script = self.script(f"{programs.script()}\n{PROBE} hosts")
        self.run_to_end(*QSUB, "-sync", "y", "-cwd", "-o", "out", "-e", "err", script)
        self.assertEqual((self.folder / "err").read_text(), "")
        *lines, bare = (self.folder / "out").read_text().splitlines()
        programs.check(lines)
        self.assertEqual(bare, lines[0])


class Endings(ClusterTest):
    cluster = "gridengine"

    def submit(self) -> tuple[str, Path]:
        log = self.folder / "log"
        script = self.script(shlex.join([LAUNCH, *WRAPPER, PROBE, "chat", "stop"]) + "; echo status $?")
        options = ["-wd", str(self.folder), "-o", str(log), "-j", "y", "-ckpt", "ckpt", "-r", "y"]
        job = output_of(*QSUB, *options, script).strip()
        wait_until("the job runs", lambda: log.exists() and "ready" in log.read_text())
        return job, log

    def test_qdel(self) -> None:
        job, _ = self.submit()
        output_of("qdel", job)
        self.assert_nothing_is_left()

    def test_a_rescheduled_job_leaves_nothing_and_runs_again_on_the_same_hosts(self) -> None:
        job, log = self.submit()
        rescheduling = self.start("testbed", "reschedule", job)
        # That is what `qmod -rj` prints.
        rescheduling.wait_for("Pushed rescheduling")
        self.assert_nothing_is_left()
        (self.folder / "stop").touch()
        self.assertEqual(rescheduling.end().status, 0)
        wait_until("it has run again", lambda: log.read_text().endswith("ready\nstatus 0\n"))
        self.assertEqual(job_processes(), [])
