"""Looking inside a job on three hosts."""

import json
from pathlib import Path

from harness import LAUNCH, PROBE, ClusterTest, example

ACROSS = [LAUNCH, "--host", "node1,node2,node3"]


class Insight(ClusterTest):
    def test_a_cycle_of_three_hosts_is_named(self) -> None:
        lines = (Path(__file__).parent / "probe.rs").read_text().splitlines()
        line = 1 + next(at for at, text in enumerate(lines) if "recv::<u8>((rank + 1) % size, 0)" in text)
        step = "rank {} in receive from rank {} with tag 0 on world at tests/cluster/probe.rs:{}"
        mentions = ["ranks 0-2 are waiting for each other", *(step.format(at, (at + 1) % 3, line) for at in range(3))]
        script = f"""{" ".join(ACROSS)} --stdin none {PROBE} cycle >/dev/null 2>&1 &
            until {LAUNCH} inspect $! >seen 2>&1 && grep -q "for each other" seen; do sleep 0.3; done
            kill $!; wait; cat seen"""
        seen = "\n".join(self.run_to_end("sh", "-c", script).succeeded())
        for mention in [*mentions, "node3"]:
            self.assertIn(mention, seen)

    def test_arrows_cross_hosts(self) -> None:
        self.run_to_end(*ACROSS, "--trace", "trace.json", example("ring"), "50").succeeded()
        events = json.loads((Path(self.folder) / "trace.json").read_text())["traceEvents"]
        starts, ends = ({it["id"]: it["ts"] for it in events if it["ph"] == phase} for phase in "sf")
        self.assertEqual(starts.keys(), ends.keys())
        self.assertGreaterEqual(len(starts), 3 * 3 * 50)
        self.assertTrue(all(starts[arrow] < ends[arrow] for arrow in starts))
