"""The twin of `values.rs` on mpi4py."""

import statistics
import sys
import time

import numpy
from mpi4py import MPI

WORLD = MPI.COMM_WORLD


def value(name: str, count: int) -> object:
    match name:
        case "text":
            return "x" * count
        case "list":
            return [at / 3 for at in range(count)]
        case "records":
            return [{"id": at, "name": f"item {at}", "place": [at / 3, at / 5, at / 7]} for at in range(count)]
        case "map":
            return {f"key {at}": at for at in range(count)}
    return {"step": 7, "field": numpy.arange(count) / 3}


def batch(name: str, mine: object, rounds: int) -> float:
    WORLD.barrier()
    rank, began = WORLD.rank, time.perf_counter_ns()
    for turn in range(rounds):
        if name == "broadcast":
            WORLD.bcast(mine, turn % 2)
        elif name == "allgather":
            WORLD.allgather(mine)
        elif rank == turn % 2:
            WORLD.send(mine, 1 - rank)
        else:
            WORLD.recv(source=1 - rank)
    return WORLD.allreduce(time.perf_counter_ns() - began, MPI.MAX)


for case in sys.argv[1:]:
    name, count = case.split(":")
    mine, rounds = value(name, int(count)), 2
    batch(name, mine, rounds)
    while batch(name, mine, rounds) < 1e7:
        rounds *= 2
    median = statistics.median(batch(name, mine, rounds) for _ in range(5))
    if WORLD.rank == 0:
        print(name, count, median / rounds, sep="\t")
