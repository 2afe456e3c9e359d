"""Times every all-reduce schedule beside the libraries' own. Every rank runs this."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from fugaku_llm.collectives.cost import choose
from fugaku_llm.collectives.process_group import Collectives
from fugaku_llm.collectives.program import RECEIVE, SEND, WAIT, Program
from fugaku_llm.collectives.schedules import ALGORITHMS
from fugaku_llm.collectives.world import World

NATIVE = "native"
TIMEOUT = 600.0
_SECONDS_PER_SIZE = 2.0
_FEWEST_REPEATS, _MOST_REPEATS = 5, 200
_SHORTEST_TIMING, _MOST_CALLS = 1e-3, 64

Contender = Callable[[torch.Tensor], Callable[[], object]]
"""From a buffer to the barest call that sums it, below torch.distributed."""


def gloos_own(group: Any) -> Contender:
    return lambda buffer: lambda: group.allreduce([buffer]).wait()


def mpis_own(mpi: Any) -> Contender:
    return lambda buffer: partial(mpi.COMM_WORLD.Allreduce, mpi.IN_PLACE, buffer.numpy())


def _ours(collectives: Collectives) -> Contender:
    return lambda buffer: partial(collectives.all_reduce, buffer, "SUM")


def time_all_reduces(
    world: World, peers: dict[str, Contender], sizes: list[int]
) -> list[dict[str, Any]]:
    """A row for each size and schedule: the median, over repeats, of the slowest rank's time."""
    ranks = range(world.transport.size)
    grid, contenders = world.grid(ranks), dict(peers)
    referee = world.group("referee", ranks).collectives
    for algorithm in ALGORITHMS["all_reduce"]:
        if algorithm != "torus" or len(grid.sides) > 1:  # On one axis it is the ring.
            contenders[algorithm] = _ours(world.group(algorithm, ranks, algorithm).collectives)

    def slowest(seconds: torch.Tensor) -> torch.Tensor:
        referee.all_reduce(seconds.view(-1), "MAX")
        return seconds

    rows = []
    for size in sizes:
        race = _Race(world, referee, size // 4, contenders)
        race.run(check=True)
        warm = slowest(race.run())
        race.calls = (_SHORTEST_TIMING / warm).clamp(1, _MOST_CALLS).int().tolist()
        repeats = int(_SECONDS_PER_SIZE / warm.clamp(min=_SHORTEST_TIMING).sum())
        repeats = min(max(repeats, _FEWEST_REPEATS), _MOST_REPEATS)
        # Contenders take turns, so that a busy spell on the machine slows them alike.
        medians = slowest(torch.stack([race.run() for _ in range(repeats)])).median(0)
        seconds = dict(zip(contenders, medians.values.tolist(), strict=True))
        chosen = choose("all_reduce", grid, size // 4, 4, world.fabric).algorithm
        rows += [
            {
                "bytes": size,
                "schedule": name,
                "chosen": name == chosen,
                "ms": seconds[name] * 1e3,
                "speedup": min(seconds[peer] for peer in peers) / seconds[name],
            }
            for name in contenders
        ]
    return rows


class _Race:
    def __init__(
        self, world: World, referee: Collectives, length: int, contenders: dict[str, Contender]
    ) -> None:
        self._barrier = partial(referee.all_reduce, torch.zeros(1), "SUM")
        rank, size = world.transport.rank, world.transport.size
        # Small whole numbers, so that the sum is exact in any order.
        pattern = (torch.arange(length) % 61).float()
        self._input = pattern + rank % 7
        self._sum = pattern * size + sum(other % 7 for other in range(size))
        self._buffer = torch.empty(length)
        self._sums = {name: prepare(self._buffer) for name, prepare in contenders.items()}
        self.calls = [1] * len(contenders)
        """In a row, after one that is not timed. A single short one would show cold caches."""

    def run(self, check: bool = False) -> torch.Tensor:
        seconds = []
        for (name, all_reduce), calls in zip(self._sums.items(), self.calls, strict=True):
            if calls > 1:
                all_reduce()
            self._buffer.copy_(self._input)
            self._barrier()
            started = time.perf_counter()
            for _ in range(calls):
                all_reduce()
            seconds.append((time.perf_counter() - started) / calls)
            # Ranks that are done must not take a shared core from those that are not.
            self._barrier()
            if check and not torch.equal(self._buffer, self._sum):
                raise RuntimeError(f"The {name} all-reduce gave a wrong sum.")
        return torch.tensor(seconds, dtype=torch.float64)


def exchange_seconds(world: World, at_once: int, rounds: int = 25) -> float:
    """Of sending one number and receiving one, between ranks 0 and 1; elsewhere, zero.

    One at a time shows the latency, and several at once what a message costs the processor.
    """
    rank = world.transport.rank
    if rank > 1:
        return 0.0
    actions = [RECEIVE] * at_once + [SEND] * at_once
    rows = [(action, 0, 1 - rank, n, n + 1, 0) for n, action in enumerate(actions)]
    program = Program(np.array([*rows, (WAIT, 0, 0, 0, 0, 0)] * rounds, np.int64))
    run = world.transport.runner(0).routine(program, torch.float64, None)
    numbers, times = torch.zeros(len(rows), dtype=torch.float64), []
    for _ in range(9):
        started = time.perf_counter()
        run(numbers, False)
        times.append(time.perf_counter() - started)
    return float(np.median(times)) / rounds / at_once
