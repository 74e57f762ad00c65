"""Many ranks, and many hosts. The figures are printed; only what a busy machine also meets is asserted."""

import subprocess
import time

from harness import LAUNCH, PROBE, ClusterTest, output_of

FEW_FILES = ["prlimit", "--nofile=1024:1024"]
HOSTS = 64


class Scale(ClusterTest):
    alone = True

    def measure(self, what: str, ranks: int, *command: str) -> None:
        began = time.monotonic()
        [line] = self.run_to_end(*command).succeeded()
        print(f"  {what}: {line}, {time.monotonic() - began:.2f} s")
        self.assertRegex(line, f"^{ranks} ranks")

    def test_256_ranks_need_no_more_than_1024_open_files_a_process(self) -> None:
        for ranks in [2, 16, 64, 256]:
            self.measure("one host", ranks, *FEW_FILES, LAUNCH, "-n", str(ranks), PROBE, "all_reduce")

    def test_64_hosts_pass_an_all_to_all(self) -> None:
        # The hosts are routed, since the kernel's one table of neighbours cannot hold all their pairs.
        names = [f"host{number}" for number in range(HOSTS)]
        routes = [f"netns add {name}" for name in names]
        for number, name in enumerate(names):
            routes += [
                f"link add {name} up type veth peer name eth0 netns {name}",
                f"address add 10.78.{number}.1/24 dev {name}",
            ]
        subprocess.run(["ip", "-batch", "-"], input="\n".join(routes), text=True, check=True)
        output_of("sh", "-c", "echo 1 >/proc/sys/net/ipv4/ip_forward")
        for number, name in enumerate(names):
            own = ["link set lo up", "link set eth0 up", f"address add 10.78.{number}.2/24 dev eth0"]
            own.append(f"route add default via 10.78.{number}.1")
            subprocess.run(["ip", "-netns", name, "-batch", "-"], input="\n".join(own), text=True, check=True)
        shell = self.script('exec nsenter "--net=/run/netns/$1" unshare --uts sh -c "hostname $1; exec $2"')
        launch = [*FEW_FILES, LAUNCH, "--rsh", shell, "--host", ",".join(names), PROBE, "all_to_all"]
        self.measure("a host each", HOSTS, shell, names[0], " ".join(launch))
