"""Our collectives against the MPI library's own, so that each call can go to the faster."""

import math
import time
from collections import defaultdict

import torch
from torch import Tensor

from fugaku_llm.collectives.process_group import Collectives
from fugaku_llm.collectives.schedules import Collective
from fugaku_llm.collectives.transports.base import Pending

_TIMED_BYTES, _FEWEST_ROUNDS, _MOST_ROUNDS = 64 << 20, 3, 25
_LONGEST_TIMED = 64 << 20
"""Beyond it both are bound by the links, and a longer trial would only take memory."""


class Contest:
    """One group's collectives. A call goes to the winner at the nearest size, or else to ours."""

    def __init__(self, ours: Collectives, library: Collectives, member: int, size: int) -> None:
        self._ours, self._library, self._member, self._size = ours, library, member, size
        self._winners: dict[Collective, dict[int, Collectives]] = defaultdict(dict)

    def award(self, collective: Collective, length: int, to_library: bool) -> None:
        self._winners[collective][4 * length] = self._library if to_library else self._ours

    def time(self, collective: Collective, length: int) -> tuple[float, float]:
        """Our median seconds and the library's, for a whole of `length` fp32 values. A collective.

        The library never wins if it leaves the members with different bits.
        """
        length = min(length, _LONGEST_TIMED)
        whole = torch.empty(length + -length % self._size)
        rounds = max(_FEWEST_ROUNDS, min(_MOST_ROUNDS, _TIMED_BYTES // whole.nbytes))
        noise = torch.rand(
            len(whole) // self._size, generator=torch.Generator().manual_seed(self._member)
        )
        seconds = torch.empty(1 + rounds, 2)
        for row in seconds:
            for side, contender in enumerate((self._ours, self._library)):
                whole.view(self._size, -1).copy_(noise)
                self._ours.all_reduce(torch.zeros(1), "SUM")
                started = time.perf_counter()
                self._run(contender, collective, whole)
                row[side] = time.perf_counter() - started
        ours, library = seconds[1:].median(0).values.tolist()
        return ours, library if collective != "all_reduce" or self._agree(whole) else math.inf

    def _run(self, contender: Collectives, collective: Collective, whole: Tensor) -> None:
        part = whole.view(self._size, -1)[self._member]
        if collective == "all_reduce":
            contender.all_reduce(whole, "SUM")
        elif collective == "reduce_scatter":
            contender.reduce_scatter(part, whole, "SUM")
        else:
            contender.all_gather(whole, part)

    def _agree(self, result: Tensor) -> bool:
        checksum = int(result.view(torch.int32).sum(dtype=torch.int32))
        extremes = torch.tensor([checksum, -checksum])
        self._ours.all_reduce(extremes, "MAX")
        return not extremes.sum()

    def _winner(self, collective: Collective, whole: Tensor) -> Collectives:
        winners = self._winners[collective]
        nearest = min(winners, key=lambda size: abs(math.log(size / whole.nbytes)), default=0)
        return winners.get(nearest, self._ours)

    def blocks(self, collective: Collective, whole: Tensor) -> bool:
        return self._winner(collective, whole).blocks(collective, whole)

    def all_reduce(self, flat: Tensor, operation: str, may_return: bool = False) -> Pending | None:
        return self._winner("all_reduce", flat).all_reduce(flat, operation, may_return)

    def broadcast(self, flat: Tensor, root: int) -> None:
        self._ours.broadcast(flat, root)

    def reduce_scatter(
        self, part: Tensor, whole: Tensor, operation: str, may_return: bool = False
    ) -> Pending | None:
        winner = self._winner("reduce_scatter", whole)
        return winner.reduce_scatter(part, whole, operation, may_return)

    def all_gather(self, whole: Tensor, part: Tensor, may_return: bool = False) -> Pending | None:
        return self._winner("all_gather", whole).all_gather(whole, part, may_return)
