"""Ranks on node2 and node3 among useless addresses and on failing links. The launcher's links stay whole."""

import signal
import socket
import time

from harness import LAUNCH, PROBE, ClusterTest, Running, example, output_of, the_process, wait_until

ACROSS = [LAUNCH, "--host", "node2,node3"]
GIVE_UP_SECONDS = 30
# It belongs to node3, but from node2 it leads to node1.
DECOY = "10.88.0.1"


def on(host: str, script: str) -> str:
    return output_of("testbed", "on", host, "sh", "-ec", script)


def add_interface(host: str, name: str, address: str) -> None:
    pair = f"ip link add {name} up type veth peer name {name}-end; ip link set {name}-end up"
    on(host, f"{pair}; ip address add {address} dev {name}")
    wait_until(f"{name} is up", lambda: "state UP" in on(host, f"ip link show {name}"))


def part() -> None:
    """What node2 and node3 send each other vanishes."""
    for host, other in [("node2", "10.77.0.3"), ("node3", "10.77.0.2")]:
        on(host, f"ip neighbour replace {other} lladdr 02:00:00:00:00:99 dev eth0 nud permanent")


def rejoin() -> None:
    for host in ["node2", "node3"]:
        on(host, "ip neighbour flush dev eth0 nud permanent")


class NetworkTest(ClusterTest):
    def with_decoy(self) -> list[str]:
        """Returns the options that put rank 1 on the port where a stranger accepts and stays silent."""
        for host in ["node1", "node3"]:
            add_interface(host, "aaa0", f"{DECOY}/32")
        on("node2", f"ip route add {DECOY} via 10.77.0.1")
        self.addCleanup(socket.create_server((DECOY, 50001)).close)
        return ["--ports", "50000-50001"]

    def flooding(self) -> Running:
        for host in ["node2", "node3"]:
            on(host, "echo 4096 65536 131072 >/proc/sys/net/ipv4/tcp_rmem")
        job = self.start(*ACROSS, PROBE, "flood", "stop")
        job.wait_for("ready")
        return job

    def stop_the_receiver_with_full_buffers(self) -> None:
        the_process("probe", "node3").signal(signal.SIGSTOP)
        wait_until("the sender probes a closed window", lambda: "persist" in on("node2", "ss -tno"))

    def finish(self, job: Running) -> None:
        (self.folder / "stop").touch()
        job.end().succeeded()


class Addresses(NetworkTest):
    def test_the_peer_is_found_among_useless_addresses(self) -> None:
        options = self.with_decoy()
        for host, own in [("node1", "10.99.1.1"), ("node2", "10.99.2.1"), ("node3", "10.99.3.1")]:
            add_interface(host, "docker0", "172.17.0.1/16")
            add_interface(host, "island0", f"{own}/16")
        # As Debian writes it. The hosts share the file, so each gets a copy of its own.
        for host in ["node1", "node2", "node3"]:
            own = f"sed 's/^.* {host}$/127.0.1.1 {host}/' /etc/hosts >/tmp/hosts"
            on(host, f"{own}; mount --bind /tmp/hosts /etc/hosts")
        self.run_to_end(*ACROSS, *options, PROBE, "call", ".").succeeded()
        self.run_to_end(LAUNCH, "--host", "node1:2,node2:2,node3:2", PROBE, "all_to_all").succeeded()


class Choices(NetworkTest):
    def listening(self, *command: str) -> list[str]:
        """Where the ranks on node2 listen."""
        job = self.start(*command, PROBE, "chat", "stop")
        job.wait_for("ready")
        lines = on("node2", "ss -Hltnp").splitlines()
        self.finish(job)
        (self.folder / "stop").unlink()
        return sorted(line.split()[3] for line in lines if "probe" in line)

    def test_a_job_on_one_host_listens_on_loopback(self) -> None:
        found = self.listening("testbed", "on", "node2", LAUNCH, "-n", "2")
        self.assertEqual([address.split(":")[0] for address in found], ["127.0.0.1"] * 2)

    def test_an_interface_and_ports_are_kept_to(self) -> None:
        options = ["--host", "node2:2,node3", "--interface", "10.77.0.0/24", "--ports", "50000-50001"]
        self.assertEqual(self.listening(LAUNCH, *options), ["10.77.0.2:50000", "10.77.0.2:50001"])
        self.run_to_end(LAUNCH, "--host", "node2:3,node3", "--ports", "50000-50001", PROBE, "hosts").failed(
            1, "no port of 50000-50001 is free", "node2"
        )

    def test_hosts_share_memory_within_and_use_tcp_between(self) -> None:
        job = self.start(LAUNCH, "--host", "node2:2,node3:2", PROBE, "chat", "stop")
        job.wait_for("ready")
        peers = [line.split()[4] for line in on("node2", "ss -Htnp").splitlines() if "probe" in line]
        self.assertTrue(peers and all("10.77.0.3" in peer for peer in peers), peers)
        self.finish(job)

    def test_two_jobs_connect_across_hosts_on_a_named_interface(self) -> None:
        options = [LAUNCH, "-n", "2", "--interface", "eth0", PROBE]
        server = self.start("testbed", "on", "node2", *options, "accept")
        server.wait_for(" is open")
        client = self.run_to_end(*options, "connect", server.out.read_text().split()[0])
        self.assertEqual(client.succeeded(), ["node2 node2"] * 2)
        server.end().succeeded()

    def test_ipv6(self) -> None:
        for number in "123":
            on(f"node{number}", f"ip address add fd00::{number}/64 dev eth0 nodad")
        self.addCleanup(rejoin)
        part()
        self.run_to_end(*ACROSS, example("ring"), "100").succeeded()
        by_address = ["--host", "[fd00::2]:2,[fd00::3]", "--interface", "fd00::/64"]
        self.assertEqual(self.run_to_end(LAUNCH, *by_address, PROBE, "hosts").succeeded(), ["node2 node2 node3"])


class Unreachable(NetworkTest):
    def test_the_error_lists_what_was_tried(self) -> None:
        options = self.with_decoy()
        for host in ["node2", "node3"]:
            add_interface(host, "docker0", "172.17.0.1/16")
        part()
        ended = self.start(*ACROSS, *options, PROBE, "call", ".").end(GIVE_UP_SECONDS)
        tried = ["10.77.0.3:50001: no answer", f"{DECOY}:50001: a stranger", "172.17.0.1:50001: this host has"]
        ended.failed(1, "rank 1 cannot be reached", *tried)


class StoppedBeforeTheFirstCall(NetworkTest):
    def test_the_peer_is_waited_for(self) -> None:
        job = self.start(*ACROSS, *self.with_decoy(), PROBE, "call", "go")
        for rank in "01":
            job.wait_for(f"ready {rank}")
        peer = the_process("probe", "node3")
        peer.signal(signal.SIGSTOP)
        (self.folder / "go").touch()
        time.sleep(GIVE_UP_SECONDS)
        peer.signal(signal.SIGCONT)
        job.end().succeeded()


class CutWithDataInFlight(NetworkTest):
    def test_the_sender_gives_up(self) -> None:
        job = self.flooding()
        # A stopped receiver cannot be the one to notice, and its sender's probes grow ever rarer.
        self.stop_the_receiver_with_full_buffers()
        part()
        job.end(GIVE_UP_SECONDS).failed(1, "rank 1 was lost", "10.77.0.3")


class CutWithNoLauncher(NetworkTest):
    def test_every_rank_fails(self) -> None:
        settings = ["ASYNC_MPI_RENDEZVOUS=node1:7400", "ASYNC_MPI_SIZE=3", "ASYNC_MPI_SECRET=known to this test"]
        ranks = [
            self.start("testbed", "on", host, "env", *settings, f"ASYNC_MPI_RANK={rank}", PROBE, "chat", "never")
            for rank, host in enumerate(["node1", "node2", "node3"])
        ]
        ranks[0].wait_for("ready")
        output_of("testbed", "cut", "node2")
        self.assert_nothing_is_left(GIVE_UP_SECONDS)
        for rank in ranks:
            rank.end().failed(1, "rank ")


class OutageWithDataInFlight(NetworkTest):
    def test_a_short_one_passes_and_a_long_one_is_an_error(self) -> None:
        job = self.flooding()
        part()
        time.sleep(10)
        rejoin()
        (self.folder / "stop").touch()
        job.end().outlasted_an_outage()
        (self.folder / "stop").unlink()
        job = self.flooding()
        part()
        job.end(GIVE_UP_SECONDS).failed(1, "has not answered")


class StoppedWithFullBuffers(NetworkTest):
    def test_the_job_goes_on(self) -> None:
        job = self.flooding()
        self.stop_the_receiver_with_full_buffers()
        time.sleep(GIVE_UP_SECONDS)
        the_process("probe", "node3").signal(signal.SIGCONT)
        self.finish(job)
