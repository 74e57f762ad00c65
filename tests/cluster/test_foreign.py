"""Ranks that other launchers start, and the job scripts of the docs."""

import os
import re
import secrets
from collections.abc import Callable
from pathlib import Path

from harness import BUILD, LAUNCH, PROBE, ROOT, ClusterTest, example, output_of

PEERS = Path(os.environ.get("PEERS", Path.home() / ".cache/mpi-peers"))
HOSTS = ["node1", "node2", "node3"]
SIX = ["--nodes=3", "--ntasks-per-node=2"]


def check_examples(run: Callable[..., list[str]]) -> None:
    """`run` starts six ranks, two on each host, and returns their output."""
    assert run(PROBE, "hosts") == ["node1 node1 node2 node2 node3 node3"]
    assert "round 6 ranks" in run(example("ring"), "200")[0]
    assert any("8.59717750786" in line for line in run(example("cg"), "S"))


class DocumentedTest(ClusterTest):
    def scripts_of(self, page: str) -> list[str]:
        """Saves the page's job scripts, in which `./my_program` is `ring`."""
        (self.folder / "my_program").symlink_to(example("ring"))
        blocks = re.findall(r"```sh\n#!/bin/sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
        os.environ["PATH"] += f":{BUILD}"
        self.assertTrue(blocks)
        return [self.script(block) for block in blocks]


class Srun(DocumentedTest):
    cluster = "slurm"

    def test_the_examples_work_with_pmi2(self) -> None:
        check_examples(lambda *words: self.run_to_end("srun", "--quiet", "--mpi=pmi2", *SIX, *words).succeeded())

    def test_a_failure_ends_every_rank(self) -> None:
        script = f'[ $PMI_RANK = 3 ] && exec timeout -s KILL 2 {PROBE} chat never; exec {PROBE} chat never'
        ended = self.run_to_end("srun", "--mpi=pmi2", *SIX, "sh", "-c", script)
        self.assertTrue(ended.status and "rank 3" in ended.stderr, ended)

    def test_plain_srun_gives_advice_and_never_several_worlds(self) -> None:
        ended = self.run_to_end("srun", "--ntasks=4", PROBE, "hosts")
        ended.failed(1, "4 copies", "srun --mpi=pmi2")
        self.assertEqual(ended.stdout, "")
        ended = self.run_to_end("env", "ASYNC_MPI_ALONE=1", "srun", "--quiet", "--nodes=3", PROBE, "hosts")
        self.assertEqual(sorted(" ".join({*line.split()}) for line in ended.succeeded()), HOSTS)

    def test_several_launchers_give_advice_and_never_several_worlds(self) -> None:
        for pmi in ["--mpi=none", "--mpi=pmi2"]:
            ended = self.run_to_end("srun", pmi, "--ntasks=4", LAUNCH, PROBE, "hosts")
            ended.failed(125, "4 copies", "leave out srun")
            self.assertEqual(ended.stdout, "")
        ended = self.run_to_end("env", "ASYNC_MPI_ALONE=1", "srun", "--quiet", "--nodes=3", LAUNCH, PROBE, "hosts")
        self.assertEqual(sorted(" ".join({*line.split()}) for line in ended.succeeded()), HOSTS)

    def test_a_batch_script_that_a_step_has_submitted_is_no_copy(self) -> None:
        log, script = self.folder / "log", self.script(f"{PROBE} hosts; {LAUNCH} {PROBE} hosts")
        submit = self.script(f'[ $SLURM_PROCID = 1 ] || sbatch --wait -N3 -n3 --output={log} {script}')
        self.run_to_end("srun", "--quiet", "--ntasks=2", submit).succeeded()
        self.assertEqual(log.read_text(), "node1 node2 node3\n" * 2)

    def test_a_command_in_an_interactive_step_is_no_copy_whatever_its_input(self) -> None:
        typed = f"{PROBE} hosts </dev/null >log; {LAUNCH} {PROBE} hosts </dev/null >>log"
        step = f"srun --quiet --pty --nodes=3 {self.script(f'[ $SLURM_PROCID = 0 ] || exit 0; {typed}')}"
        self.run_to_end("script", "--quiet", "--return", "--command", step, "/dev/null").succeeded()
        self.assertEqual((self.folder / "log").read_text(), "node1 node2 node3\n" * 2)

    def test_one_copy_in_a_batch_script_is_one_world(self) -> None:
        log = self.folder / "log"
        output_of("sbatch", "--wait", "--ntasks=4", f"--output={log}", self.script(f"{PROBE} hosts"))
        self.assertRegex(log.read_text(), r"\Anode\d( node\d){3}\n\Z")

    def test_node_lists_expand_as_slurm_does(self) -> None:
        lists = ["n", "n[8-10]", "n[08-10]", "lx[15,18,32-33],gpu7", "h-[001-002]", "c-m11-16", "r[0-1]_b[0-1]"]
        for nodes in lists:
            table = output_of(LAUNCH, "--dry-run", "--host", nodes, "true").split("\n\n")[0]
            ours = [line.split()[0] for line in table.splitlines()[1:]]
            self.assertEqual(ours, output_of("scontrol", "show", "hostnames", nodes).split())

    def test_the_documented_scripts(self) -> None:
        for script in self.scripts_of("slurm.md"):
            log = Path(script).with_name("log")
            self.run_to_end("sbatch", "--wait", f"--output={log}", script).succeeded()
            self.assertRegex(log.read_text(), r"\A.*round 6 ranks.*\n\Z")


class Qsub(DocumentedTest):
    cluster = "gridengine"

    def test_the_documented_script(self) -> None:
        [script] = self.scripts_of("grid-engine.md")
        self.run_to_end("qsub", "-sync", "y", "-o", "log", script).succeeded()
        self.assertRegex((self.folder / "log").read_text(), r"\A.*round 6 ranks.*\n\Z")


class OverSsh(DocumentedTest):
    def test_the_documented_script(self) -> None:
        [script] = self.scripts_of("ssh.md")
        self.assertIn("round 6 ranks", self.run_to_end(script).succeeded()[0])

    def test_the_scripts_for_pbs_and_lsf_with_their_variables_imitated(self) -> None:
        pbs, lsf = self.scripts_of("pbs-lsf.md")
        (self.folder / "nodes").write_text("".join(f"{host}\n" * 2 for host in HOSTS))
        (self.folder / "blaunch").symlink_to(self.script('exec ssh "$@"'))
        in_pbs = ["PBS_JOBID=1", f"PBS_NODEFILE={self.folder}/nodes", f"PBS_O_WORKDIR={self.folder}", pbs]
        path = f"PATH={self.folder}:{os.environ['PATH']}"
        for words in [in_pbs, ["LSB_JOBID=1", "LSB_MCPU_HOSTS=node1 2 node2 2 node3 2", path, lsf]]:
            self.assertIn("round 6 ranks", self.run_to_end("env", *words).succeeded()[0])

    def test_the_examples_work_under_mpich(self) -> None:
        mpiexec = [str(PEERS / "mpich/bin/mpiexec"), "-hosts", ",".join(HOSTS), "-ppn", "2", "-n", "6"]
        # With no input, its proxy may be gone before it is told that the input has ended.
        quiet = ["sh", "-c", 'mkfifo "$0"; exec "$@" <>"$0"']
        check_examples(lambda *words: self.run_to_end(*quiet, secrets.token_hex(), *mpiexec, *words).succeeded())

    def test_open_mpi_gives_advice(self) -> None:
        mpirun = [str(PEERS / "openmpi/bin/mpirun"), "--allow-run-as-root", "--oversubscribe", "-n", "2"]
        self.run_to_end(*mpirun, PROBE, "hosts").failed(1, "Open MPI", "use mpi-launch")

    def test_the_examples_work_with_the_manifests_variables(self) -> None:
        manifest = (ROOT / "docs/kubernetes-job.yaml").read_text()
        variables = dict(re.findall(r'name: (ASYNC_MPI_\w+)\n +value: "?([^"\s]+)', manifest))
        first_pod, _ = variables["ASYNC_MPI_RENDEZVOUS"].split(":")
        with open("/etc/hosts", "a") as hosts:
            print("10.77.0.1", first_pod, file=hosts)
        variables["ASYNC_MPI_SECRET"] = secrets.token_hex()
        # In a file, since a command line is public.
        settings = self.script("\n".join(f"export {name}={value}" for name, value in variables.items()) + '\nexec "$@"')

        def run(*words: str) -> list[str]:
            pod = ["testbed", "on", "{host}", settings, "env", "JOB_COMPLETION_INDEX={index}"]
            pods = [
                self.start(*(word.format(host=HOSTS[index // 2], index=index) for word in pod), *words)
                for index in reversed(range(6))
            ]
            return [line for pod in pods for line in pod.end().succeeded()]

        check_examples(run)
