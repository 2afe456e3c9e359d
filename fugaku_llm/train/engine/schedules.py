"""Pipeline schedules as lists of passes. The planner replays them, so this needs no torch."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, takewhile
from typing import Literal, NamedTuple

from fugaku_llm.config.parallel import ParallelSettings


class Pass(NamedTuple):
    kind: Literal["forward", "backward"]
    micro_batch: int


PipelineSchedule = Callable[[int, int, int], list[Pass]]
"""From a stage, the number of stages and that of micro-batches, to the stage's passes."""


def one_forward_one_backward(stage: int, stages: int, count: int) -> list[Pass]:
    """DeepSpeed's order: fill the pipeline, then take turns."""
    ahead = stages - stage - 1
    pairs = ((Pass("forward", n), Pass("backward", n - ahead)) for n in range(count + ahead))
    return [each for pair in pairs for each in pair if 0 <= each.micro_batch < count]


def schedule_for(parallel: ParallelSettings) -> PipelineSchedule:
    return one_forward_one_backward


@cache
def most_in_flight(schedule: PipelineSchedule, stage: int, stages: int, count: int) -> int:
    """How many micro-batches have gone forward and not yet back."""
    changes = (1 if each.kind == "forward" else -1 for each in schedule(stage, stages, count))
    return max(accumulate(changes, initial=0))


@cache
def timeline(schedule: PipelineSchedule, stages: int, count: int) -> list[tuple[int, Pass | None]]:
    """A step's events, in an order that an unbuffered network allows.

    Each is a stage and its pass, or None for a message between that stage and the one before.
    """
    queues = [deque(_orders(schedule(s, stages, count), s, stages)) for s in range(stages)]
    events: list[tuple[int, Pass | None]] = []

    def posted(stage: int, link: int) -> set[tuple[int | None, Pass]]:
        return set(takewhile(lambda order: order[0] == link, queues[stage]))

    while any(queues):
        done = len(events)
        for stage, queue in enumerate(queues):
            while queue and queue[0][0] is None:
                events.append((stage, queue.popleft()[1]))
            for message in posted(stage, stage) & posted(stage - 1, stage):
                queue.remove(message)
                queues[stage - 1].remove(message)
                events.append((stage, None))
        if len(events) == done:
            raise ValueError(f"{schedule.__name__} deadlocks on {stages} stages")
    return events


def _orders(passes: list[Pass], stage: int, stages: int) -> Iterator[tuple[int | None, Pass]]:
    """Each pass, between the links that its input and output cross. Link s leads to stage s."""
    for each in passes:
        links = (stage, None, stage + 1) if each.kind == "forward" else (stage + 1, None, stage)
        yield from ((link, each) for link in links if link not in (0, stages))
