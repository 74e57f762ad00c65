"""Jobs in a Slurm allocation."""

import shlex
import shutil
import signal
from pathlib import Path

import programs
from harness import LAUNCH, PROBE, WRAPPER, ClusterTest, job_processes, output_of, wait_until

ALLOCATION = ["--nodes=3", "--ntasks-per-node=2"]


class Allocation(ClusterTest):
    cluster = "slurm"

    def test_the_examples_work(self) -> None:
        ended = self.run_to_end("salloc", "--quiet", *ALLOCATION, self.script(programs.script()))
        programs.check(ended.succeeded())

    def test_a_program_run_bare_uses_the_allocation(self) -> None:
        ended = self.run_to_end("salloc", "--quiet", *ALLOCATION, PROBE, "hosts")
        self.assertEqual(ended.succeeded(), ["node1 node1 node2 node2 node3 node3"])

    def test_the_options_of_the_jobs_tasks_reach_the_ranks_and_not_the_agents_step(self) -> None:
        options = ["SRUN_CPUS_PER_TASK=2", "SLURM_EXACT=1", "SLURM_DEBUG=1", "SLURM_GPUS=6"]
        # Only a step is told its CPUs, and the launcher's node has none.
        rank = ["sh", "-c", "echo ${SLURM_CPUS_ON_NODE-4} $SLURM_CPUS_PER_TASK $SLURM_NTASKS_PER_NODE"]
        ended = self.run_to_end("salloc", "--quiet", *ALLOCATION, "-c2", "env", *options, LAUNCH, *rank)
        self.assertEqual(ended.succeeded(), ["4 2 2"] * 6)

    def test_a_host_that_lacks_the_launcher_is_named(self) -> None:
        # Each host has a /tmp of its own.
        launcher = shutil.copy(LAUNCH, "/tmp")
        output_of("testbed", "on", "node2", "cp", LAUNCH, launcher)
        ended = self.run_to_end("salloc", "--quiet", *ALLOCATION, launcher, PROBE, "spin")
        ended.failed(125, "agent on node3", launcher)


class Endings(ClusterTest):
    cluster = "slurm"

    def submit(self) -> tuple[str, Path]:
        log = self.folder / "log"
        script = self.script(shlex.join([LAUNCH, *WRAPPER, PROBE, "chat", "stop"]) + "; echo status $?")
        options = ["--parsable", f"--chdir={self.folder}", f"--output={log}", "--open-mode=append"]
        job = output_of("sbatch", *options, *ALLOCATION, script).strip()
        wait_until("the job runs", lambda: log.exists() and "ready" in log.read_text())
        return job, log

    def test_scancel(self) -> None:
        job, _ = self.submit()
        self.assertEqual(
            output_of("squeue", "--noheader", "--steps", "--format=%N", "--jobs", job).count("node[2-3]"), 1
        )
        output_of("scancel", job)
        self.assert_nothing_is_left()

    def test_sigkill_of_the_launcher_of_srun_or_of_an_agent(self) -> None:
        for name, host in [("mpi-launch", "node1"), ("srun", "node1"), ("mpi-launch-agent", "node3")]:
            with self.subTest(name=name):
                job = self.start("salloc", "--quiet", *ALLOCATION, LAUNCH, *WRAPPER, PROBE, "chat", "stop")
                job.wait_for("ready")
                min((it for it in job_processes(host) if it.name == name), key=lambda it: it.pid).signal(
                    signal.SIGKILL
                )
                self.assert_nothing_is_left()
                ended = job.end()
                if name != "mpi-launch":
                    ended.failed(125, "node")

    def test_a_requeued_job_leaves_nothing_and_runs_again(self) -> None:
        job, log = self.submit()
        output_of("scontrol", "requeue", job)
        self.assert_nothing_is_left()
        (self.folder / "stop").touch()
        wait_until("it has run again", lambda: log.read_text().endswith("ready\nstatus 0\n"))
        self.assertEqual(job_processes(), [])
