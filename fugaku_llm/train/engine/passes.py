"""A pipeline's step as one list of passes, and what follows from such a list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

Kind = Literal["forward", "backward", "weights"]
Costs = Mapping[Kind, Sequence[float]]
"""Of each kind of pass, by chunk."""
SENDS_UNDER_WAY = 2
"""From one stage at most, since each holds its memory."""


class Pass(NamedTuple):
    kind: Kind
    """Where there are `weights` passes, `backward` leaves the weights' gradients to them."""
    micro_batch: int
    chunk: int


Order = tuple[Literal["run", "receive"], Pass]
"""What to receive is named by the pass that it is for."""


@dataclass(frozen=True)
class Schedule:
    """The model is a row of chunks, of which each stage holds some.

    A stage goes down the list. It runs its own passes and sends their results on, and at another
    stage's pass whose result it will need, it posts the receive. Since sender and receiver reach
    every message in the list's order, no network can deadlock them.
    """

    owners: tuple[int, ...]
    """Each chunk's stage."""
    blocks: tuple[int, ...]
    """In each chunk."""
    passes: tuple[Pass, ...]

    @property
    def stages(self) -> int:
        return max(self.owners) + 1

    @property
    def splits(self) -> bool:
        """Whether weights have passes of their own."""
        return self.passes[-1].kind == "weights"

    def chunks_of(self, stage: int) -> list[int]:
        return [chunk for chunk, owner in enumerate(self.owners) if owner == stage]

    def successor(self, each: Pass) -> Pass | None:
        """The pass of another chunk that takes this one's result."""
        chunk = each.chunk + (1 if each.kind == "forward" else -1)
        if each.kind == "weights" or not 0 <= chunk < len(self.owners):
            return None
        return Pass(each.kind, each.micro_batch, chunk)

    def sender(self, taker: Pass) -> int | None:
        """The stage whose result this pass takes."""
        chunk = taker.chunk - (1 if taker.kind == "forward" else -1)
        if taker.kind == "weights" or not 0 <= chunk < len(self.owners):
            return None
        return self.owners[chunk]

    @cached_property
    def orders(self) -> list[list[Order]]:
        """Each stage's."""
        orders: list[list[Order]] = [[] for _ in range(self.stages)]
        for each in self.passes:
            orders[stage := self.owners[each.chunk]].append(("run", each))
            if (taker := self.successor(each)) and self.owners[taker.chunk] != stage:
                orders[self.owners[taker.chunk]].append(("receive", taker))
        return orders

    def end_times(self, costs: Costs, message: float) -> list[float]:
        """Of the passes, if a message takes that long and travels while the stages compute."""
        owners, clocks, ends = self.owners, [0.0] * self.stages, []
        arrivals: dict[Pass, float] = {}
        for each in self.passes:
            stage = owners[each.chunk]
            start = max(clocks[stage], arrivals.pop(each, 0.0))
            clocks[stage] = end = start + costs[each.kind][each.chunk]
            ends.append(end)
            if (taker := self.successor(each)) and owners[taker.chunk] != stage:
                arrivals[taker] = end + message
        return ends

    def most_held(self, stage: int, change: Callable[[str, Pass], float]) -> float:
        """The peak of a sum that each of the stage's orders changes."""
        held = most = 0.0
        for order in self.orders[stage]:
            held += change(*order)
            most = max(most, held)
        return most


def tag_of(taker: Pass) -> int:
    """Values and gradients of equal shape can go the same way, and must not be swapped."""
    return 2 * taker.chunk + (taker.kind == "backward")
