"""The programs that must work across three hosts, whoever starts the agents."""

import shlex

from harness import LAUNCH, PROBE, example

AWKWARD_WORDS = ["two words", "it's", '"quoted"', "$HOME", "`id`", "*", "", "a\\b", "; exit 9", "größe"]


def script(hosts: str = "") -> str:
    """Shell commands that stop at the first failure. The examples check their own answers."""
    launch = f"{LAUNCH} --stdin none {hosts}"
    return f"""set -e
        {launch} -N 2 {PROBE} hosts
        {launch} -N 2 {example("ring")} 200
        {launch} -N 1 {example("cg")} S
        {launch} -N 1 -n 1 {example("intercomm_create")}
        {launch} -N 1 -n 1 {PROBE} spawn any
        {launch} -N 1 printf '<%s>\\n' {shlex.join(AWKWARD_WORDS)}"""


def check(lines: list[str]) -> None:
    """Checks what `script` has printed."""
    assert sorted(lines[0].split()) == ["node1", "node1", "node2", "node2", "node3", "node3"], lines
    assert "round 6 ranks" in lines[1], lines
    assert any("zeta" in line and "8.59717750786" in line for line in lines), lines
    parted = lines.index("rank 0 has parted from both")
    assert len({lines[0].split()[0], *lines[parted + 1].split()}) == 3, lines
    assert sorted(lines[parted + 2 :]) == sorted(f"<{word}>" for word in AWKWARD_WORDS * 3), lines
