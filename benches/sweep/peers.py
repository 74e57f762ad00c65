"""Builds C programs on the peers, and runs them and ours as `../shared/peers/compare` does."""

import subprocess
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).resolve().parents[2]
RELEASE = ROOT / "target/release"
BUILT = ROOT / "target/twins"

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


def ours(example: str, ranks: int, transport: str) -> list[str]:
    return [f"{RELEASE}/mpi-launch", "-n", str(ranks), "--transport", transport, f"{RELEASE}/examples/{example}"]
