"""Builds C programs on the peers, and runs them and ours as `../shared/peers/compare` does."""

import subprocess
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "target/release"
BUILT = ROOT / "target/twins"
FAR_NANOSECONDS = 140
Result = TypeVar("Result")

compare = sys.modules["compare"] = ModuleType("compare")
SourceFileLoader("compare", str(ROOT / "../shared/peers/compare")).exec_module(compare)
PEERS = Path(subprocess.check_output([ROOT / "../shared/peers/install"], text=True).splitlines()[-1])


def build(name: str, peer: str) -> Path:
    source, program, prefix = Path(__file__).with_name(f"{name}.c"), BUILT / peer / name, PEERS / peer
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        program.parent.mkdir(parents=True, exist_ok=True)
        subprocess.check_call(["gcc", "-O3", "-Wall", source, "-o", program, f"-I{prefix}/include",
                               f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", f"-Wl,-rpath-link,{prefix}/lib",
                               "-lmpi", "-lpthread"])
    return program


def launchers(ranks: int, transport: str) -> dict[str, list[str]]:
    """By peer, the words before the program."""
    commands = compare.peer_commands(PEERS, compare.Suite(ranks, transport, []))
    return {peer: command[:-1] for peer, command in commands.items()}


def twins(name: str, ranks: int, transport: str) -> dict[str, list[str]]:
    return {peer: [*words, str(build(name, peer.split("+")[0]))]
            for peer, words in launchers(ranks, transport).items()}


def are_far() -> bool:
    return compare.core_distance(PEERS) > FAR_NANOSECONDS


def at_one_distance(commands: dict[str, list[str]], run: Callable[[list[str]], Result],
                    rounds: int) -> tuple[bool, dict[str, list[Result]]]:
    """Whether the cores were far apart, and so many results of each command from such times."""
    results, after = {far: {who: [] for who in commands} for far in [False, True]}, are_far()
    while True:
        before = after
        who = min(commands, key=lambda who: len(results[before][who]))
        if len(results[before][who]) == rounds:
            return before, results[before]
        result, after = run(commands[who]), are_far()
        if after == before:
            results[before][who].append(result)


def side_by_side(commands: dict[str, list[str]], run: Callable[[list[str]], Result]) -> dict[str, Result]:
    return {who: result for who, [result] in at_one_distance(commands, run, 1)[1].items()}


def median_pair(pairs: list[tuple[float, float]]) -> tuple[float, float]:
    """Of our time and the best peer's in several rounds, those of the median speedup."""
    return sorted(pairs, key=lambda pair: pair[1] / pair[0])[(len(pairs) - 1) // 2]


def line(label: str, time: float, best: float) -> str:
    return f"{label:48}{compare.spelled(time):>10}{compare.spelled(best):>10}{best / time:8.2f}x"


def ours(example: str, ranks: int, transport: str) -> list[str]:
    return [f"{RELEASE}/mpi-launch", "-n", str(ranks), "--transport", transport, f"{RELEASE}/examples/{example}"]
