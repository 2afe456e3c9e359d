"""The pipeline schedules. The planner replays them, so this needs no torch."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from fugaku_llm.config.parallel import ParallelSettings, ScheduleName, chunk_count
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.train.engine.ordering import Rule, play
from fugaku_llm.train.engine.passes import Costs, Kind, Schedule

# As shares of a block's forward pass. They only decide the order.
_MESSAGE, _CALL = 0.1, 0.01


class _Way(NamedTuple):
    turns_back: bool
    """Every other row of chunks runs backwards over the stages, which for two makes a V."""
    rule: Rule


_ONE_FORWARD_ONE_BACKWARD = _Way(False, Rule("backward", False, False, fills_room=True))
# Each schedule takes the first of its ways that ends soonest. Of 24 tried on 2 to 8 stages, these
# came within 4% of the best on every shape.
_WAYS: dict[ScheduleName, list[_Way]] = {
    "1f1b": [_ONE_FORWARD_ONE_BACKWARD],
    "interleaved": [
        _Way(True, Rule("forward", False, False)),
        _Way(False, Rule("forward", True, True)),
    ],
    "zero_bubble": [
        _Way(True, Rule("forward", False, True)),
        _Way(False, Rule("backward", True, False)),
        _Way(False, Rule("turns", False, False)),
    ],
}


class _Request(NamedTuple):
    model: Architecture
    name: ScheduleName
    stages: int
    chunks: int
    recomputing: tuple[int, ...]


def schedule_for(model: Architecture, parallel: ParallelSettings, count: int) -> Schedule:
    """For `count` micro-batches. It depends on nothing else, so every rank finds the same."""
    chunks = chunk_count(parallel, model.layers)
    name, recomputing = name_in_effect(model, parallel), parallel.recomputing_stages
    return _best(_Request(model, name, parallel.pipeline, chunks, recomputing), count)


def name_in_effect(model: Architecture, parallel: ParallelSettings) -> ScheduleName:
    single = parallel.schedule == "interleaved" and chunk_count(parallel, model.layers) == 1
    return "1f1b" if single or parallel.pipeline == 1 else parallel.schedule


def settling_count(name: ScheduleName, stages: int) -> int:
    """Micro-batches after which a schedule's pace and memory hardly change."""
    return stages + 1 if name == "1f1b" else max(12, stages * (5 if name == "interleaved" else 2))


@lru_cache(maxsize=512)
def _best(request: _Request, count: int) -> Schedule:
    tried = min(count, settling_count(request.name, request.stages))
    played = {way: _play(request, way, tried) for way in _WAYS[request.name]}
    way = min(played, key=lambda each: played[each][0])
    return (played[way] if tried == count else _play(request, way, count))[1]


def _play(request: _Request, way: _Way, count: int) -> tuple[float, Schedule]:
    owners = tuple(_owners(request.stages, request.chunks, way.turns_back))
    blocks = request.model.blocks_per_chunk(owners, request.recomputing)
    costs = _costs(request, owners, blocks)
    end, passes = play(owners, costs, _MESSAGE, count, _rooms(request), way.rule)
    return end, Schedule(owners, tuple(blocks), passes)


def _owners(stages: int, chunks: int, turns_back: bool) -> Iterator[int]:
    for row in range(chunks):
        yield from reversed(range(stages)) if turns_back and row % 2 else range(stages)


def _rooms(request: _Request) -> list[int]:
    """The published bounds, and a micro-batch more, which uneven stages repay."""
    stages, chunks = request.stages, request.chunks
    if request.name == "1f1b":
        return list(range(stages, 0, -1))
    return [(stages + 1) * chunks + stages * (request.name == "interleaved")] * stages


def _costs(request: _Request, owners: Sequence[int], blocks: Sequence[int]) -> Costs:
    model = request.model
    weights = 1 - model.attention_flop_per_token / model.block_flop_per_token
    late = weights if request.name == "zero_bubble" else 0
    costs: dict[Kind, list[float]] = {
        "forward": [_CALL + count for count in blocks],
        "backward": [
            _CALL + count * (2 - late + (owner in request.recomputing))
            for count, owner in zip(blocks, owners, strict=True)
        ],
    }
    # The fused loss forms its gradients on the way forward.
    costs["forward"][-1] += 3 * model.head_flop_per_token / model.block_flop_per_token
    return costs | {"weights": [_CALL + count * late for count in blocks]} if late else costs
