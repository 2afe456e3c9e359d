"""Orders a step's passes by playing it through, on costs and never on a clock."""

from collections import deque
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Literal, NamedTuple

from fugaku_llm.train.engine.passes import Costs, Kind, Pass


class Rule(NamedTuple):
    """How a stage chooses among the passes that are ready. Weights wait until nothing else is."""

    prefers: Literal["forward", "backward", "turns"]
    forward_in_rounds: bool
    """A micro-batch for each stage goes through a chunk before the next chunk's turn. Otherwise
    the oldest micro-batch goes first."""
    backward_in_rounds: bool
    fills_room: bool = False
    """A stage fills its room before it goes backward, even if it must wait for that."""


class _Stage:
    def __init__(self, chunks: list[int], room: int) -> None:
        self.chunks, self.room = chunks, room
        self.free_at = 0.0
        self.last: Pass | None = None
        self.weights = deque[Pass]()


class _Play:
    def __init__(
        self, owners: Sequence[int], costs: Costs, count: int, rooms: Sequence[int], rule: Rule
    ) -> None:
        self._owners, self._costs, self._count, self._rule = owners, costs, count, rule
        self._stages = [
            _Stage([chunk for chunk, owner in enumerate(owners) if owner == stage], room)
            for stage, room in enumerate(rooms)
        ]
        kinds: tuple[Kind, ...] = ("forward", "backward")
        self._begun = {kind: [0] * len(owners) for kind in kinds}
        self._arrivals = {kind: [deque[float]() for _ in owners] for kind in kinds}
        self._arrivals["forward"][0].extend([0.0] * count)
        self._alarms = [(0.0, owners[0])]

    def run(self, message: float) -> list[tuple[float, Pass]]:
        ended = []
        while self._alarms:
            now, number = heappop(self._alarms)
            stage = self._stages[number]
            if stage.free_at <= now and (chosen := self._choose(stage, now)):
                stage.free_at = now + self._costs[chosen.kind][chosen.chunk]
                heappush(self._alarms, (stage.free_at, number))
                self._begin(stage, chosen, message)
                ended.append((stage.free_at, chosen))
        return sorted(ended)

    def _choose(self, stage: _Stage, now: float) -> Pass | None:
        went_forward = stage.last is not None and stage.last.kind == "forward"
        if stage.last and went_forward and stage.last.chunk == len(self._owners) - 1:
            # The loss holds a gradient of the table's size until then.
            return stage.last._replace(kind="backward")
        forward, backward = self._forward(stage, now), self._backward(stage, now)
        prefers = self._rule.prefers
        if self._rule.fills_room and stage.room and self._has_more_to_forward(stage):
            return forward
        if prefers == "forward" or (prefers == "turns" and not went_forward):
            backward = forward or backward
        return backward or forward or (stage.weights[0] if stage.weights else None)

    def _has_more_to_forward(self, stage: _Stage) -> bool:
        return self._begun["forward"][stage.chunks[-1]] < self._count

    def _ready(self, kind: Kind, stage: _Stage, now: float) -> list[tuple[int, int]]:
        begun, arrivals = self._begun[kind], self._arrivals[kind]
        return [(begun[c], c) for c in stage.chunks if arrivals[c] and arrivals[c][0] <= now]

    def _forward(self, stage: _Stage, now: float) -> Pass | None:
        if not (stage.room and (ready := self._ready("forward", stage, now))):
            return None
        # The oldest micro-batch always finds room, so it finishes and makes room for the next.
        begun = self._begun["forward"]
        oldest = begun[stage.chunks[-1]]
        if stage.room <= sum(begun[chunk] == oldest for chunk in stage.chunks):
            ready = [each for each in ready if each[0] == oldest]
        size = len(self._stages) if self._rule.forward_in_rounds else 1
        first = min(ready, key=lambda each: (each[0] // size, each[1]), default=None)
        return first and Pass("forward", *first)

    def _backward(self, stage: _Stage, now: float) -> Pass | None:
        size = len(self._stages) if self._rule.backward_in_rounds else 1
        ready = self._ready("backward", stage, now)
        first = min(ready, key=lambda each: (each[0] // size, -each[1]), default=None)
        return first and Pass("backward", *first)

    def _begin(self, stage: _Stage, chosen: Pass, message: float) -> None:
        kind, _, chunk = chosen
        if kind == "weights":
            stage.weights.popleft()
            stage.room += 1
            return
        stage.last = chosen
        self._begun[kind][chunk] += 1
        self._arrivals[kind][chunk].popleft()
        if kind == "forward":
            stage.room -= 1
        elif "weights" in self._costs:
            stage.weights.append(chosen._replace(kind="weights"))
        else:
            stage.room += 1
        taker = chunk + (1 if kind == "forward" else -1)
        if taker == len(self._owners):
            kind, taker = "backward", chunk
        if taker >= 0:
            arrival = stage.free_at + message * (self._owners[taker] != self._owners[chunk])
            self._arrivals[kind][taker].append(arrival)
            heappush(self._alarms, (arrival, self._owners[taker]))


def play(
    owners: Sequence[int],
    costs: Costs,
    message: float,
    count: int,
    rooms: Sequence[int],
    rule: Rule,
) -> tuple[float, tuple[Pass, ...]]:
    """When the step ends, and its passes in the order in which they end. Costs must be positive.

    A stage's room is how many forward passes may wait for their last pass. It needs one a chunk.
    """
    ends, passes = zip(*_Play(owners, costs, count, rooms, rule).run(message), strict=True)
    return ends[-1], passes
