"""Times every all-reduce schedule beside the native one. Every rank runs this."""

import time
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.collectives.backend import World
from fugaku_llm.collectives.cost import choose
from fugaku_llm.collectives.schedules import ALGORITHMS

NATIVE = "native"
TIMEOUT = 600.0
_SECONDS_PER_SIZE = 2.0
_FEWEST_REPEATS, _MOST_REPEATS = 3, 200


def time_all_reduces(world: World, native: Any, sizes: list[int]) -> list[dict[str, Any]]:
    """A row for each size and schedule: the median, over repeats, of the slowest rank's time."""
    ranks = range(world.transport.size)
    grid = world.grid(ranks)
    referee = world.group("referee", ranks)
    contenders = {NATIVE: native}
    for algorithm in ALGORITHMS["all_reduce"]:
        if algorithm != "torus" or len(grid.sides) > 1:  # On one axis it is the ring.
            contenders[algorithm] = world.group(algorithm, ranks, algorithm)

    def slowest(seconds: torch.Tensor) -> torch.Tensor:
        options = dist.AllreduceOptions()
        options.reduceOp = dist.ReduceOp(dist.ReduceOp.MAX)
        referee.allreduce([seconds], options)
        return seconds

    rows = []
    for size in sizes:
        race = _Race(world, referee, size // 4)
        warm_up = float(slowest(race.run(contenders, check=True)).sum())
        repeats = min(max(int(_SECONDS_PER_SIZE / warm_up), _FEWEST_REPEATS), _MOST_REPEATS)
        # Contenders take turns, so that a busy spell on the machine slows them alike.
        medians = slowest(torch.stack([race.run(contenders) for _ in range(repeats)])).median(0)
        seconds = dict(zip(contenders, medians.values.tolist(), strict=True))
        chosen = choose("all_reduce", grid, size // 4, 4, world.fabric).algorithm
        rows += [
            {
                "bytes": size,
                "schedule": name,
                "chosen": name == chosen,
                "ms": seconds[name] * 1e3,
                "speedup": seconds[NATIVE] / seconds[name],
            }
            for name in contenders
        ]
    return rows


class _Race:
    def __init__(self, world: World, referee: Any, length: int) -> None:
        self._referee = referee
        rank, size = world.transport.rank, world.transport.size
        # Small whole numbers, so that the sum is exact in any order.
        pattern = (torch.arange(length) % 61).float()
        self._input = pattern + rank % 7
        self._sum = pattern * size + sum(other % 7 for other in range(size))
        self._buffer = torch.empty(length)

    def run(self, contenders: dict[str, Any], check: bool = False) -> torch.Tensor:
        seconds = []
        for name, group in contenders.items():
            self._buffer.copy_(self._input)
            self._referee.barrier()
            started = time.perf_counter()
            group.allreduce([self._buffer]).wait()
            seconds.append(time.perf_counter() - started)
            # Ranks that are done must not take a shared core from those that are not.
            self._referee.barrier()
            if check and not torch.equal(self._buffer, self._sum):
                raise RuntimeError(f"The {name} all-reduce gave a wrong sum.")
        return torch.tensor(seconds, dtype=torch.float64)


def neighbour_latency(world: World, repeats: int = 51) -> float:
    """Half the median round trip of one number between ranks 0 and 1; elsewhere, zero."""
    rank = world.transport.rank
    if rank > 1:
        return 0.0
    pair, ball, trips = world.group("latency", [0, 1]), [torch.zeros(1)], []
    for _ in range(repeats):
        started = time.perf_counter()
        for move in (pair.send, pair.recv)[:: -1 if rank else 1]:
            move(ball, 1 - rank, 0).wait()
        trips.append(time.perf_counter() - started)
    return sorted(trips)[repeats // 2] / 2
