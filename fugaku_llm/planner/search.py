"""Ranks the layouts that can train a model on so many nodes.

Only keys outside the training hash vary, so a run can move to any of them from its checkpoint.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from fugaku_llm.config.parallel import ParallelSettings, ScheduleName, valid_layouts
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.memory import rank_memory
from fugaku_llm.planner.step import sample_seconds, step_time
from fugaku_llm.planner.workload import Workload

Degrees = tuple[int, int, int]
"""Tensor, pipeline and data."""

_LARGEST_MICRO_BATCH, _MOST_CHUNKS = 4, 5
# The memory model may be this far out, and a recommendation must not be the run that finds out.
HEADROOM = 1.15
# Ordering chunks takes time, so a layout that cannot come this near the best keeps to 1F1B.
_WITHIN_REACH = 1.15
_SLACK = 1.05
"""What messages, gradients and the optimizer add to the best that a pipeline could do."""


class _Variant(NamedTuple):
    degrees: Degrees
    zero: int
    micro_batch: int
    schedule: ScheduleName = "1f1b"
    chunks: int = 1


def rank_layouts(
    work: Workload, hardware: Hardware, nodes: int
) -> tuple[list[Workload], list[Workload]]:
    """The layouts that fill `nodes`, or come nearest, and those that beat them all on fewer.

    All fit in memory, each with its best ZeRO stage, micro-batch, schedule and recomputation. The
    fastest comes first.
    """
    model, search = work.architecture, _Search(work, hardware)
    per_node = max(1, hardware.cores // work.train.threads)
    layouts = valid_layouts(model.layers, model.heads, work.train.global_batch)
    sizes = {each: -(-math.prod(each) // per_node) for each in layouts}
    hopes = {each: search.hope(each) for each in layouts if sizes[each] <= nodes}
    filling: dict[Workload, float] = {}
    smaller: dict[Workload, float] = {}
    fullest, to_beat = 0, math.inf
    for degrees in sorted(hopes, key=lambda each: (-sizes[each], hopes[each])):
        fills = sizes[degrees] >= fullest
        if not (fills or hopes[degrees] < to_beat):
            continue
        best, seconds = search.best(degrees, to_beat, fills)
        if best and fills:
            filling[best], fullest, to_beat = seconds, sizes[degrees], min(to_beat, seconds)
        elif best:
            smaller[best] = seconds
    return sorted(filling, key=filling.__getitem__), sorted(smaller, key=smaller.__getitem__)


class _Search:
    def __init__(self, work: Workload, hardware: Hardware) -> None:
        self._work, self._hardware = work, hardware
        self._sample_seconds = cache(self._time_a_sample)
        self._busiest_share = cache(self._share_of_busiest)

    def _time_a_sample(self, tensor: int) -> float:
        size = min(_LARGEST_MICRO_BATCH, self._work.train.global_batch)
        return sample_seconds(self._workload(_Variant((tensor, 1, 1), 1, size), 0), self._hardware)

    def _share_of_busiest(self, stages: int) -> float:
        model = self._work.architecture
        flop = [count * model.block_flop_per_token for count in model.blocks_per_stage(stages)]
        flop[-1] += model.head_flop_per_token
        return max(flop) / model.flop_per_token

    def _hoped(self, variant: _Variant) -> float:
        """A hopeful guess at its seconds, made without ordering a single pass."""
        tensor, pipeline, data = variant.degrees
        sample, samples = self._sample_seconds(tensor), self._work.train.global_batch // data
        busy = samples * self._busiest_share(pipeline)
        # A split backward pass leaves a third of the work to fill the waits with.
        splits = variant.schedule == "zero_bubble"
        waiting = variant.micro_batch * (1 - 1 / pipeline) / variant.chunks * (0.3 if splits else 1)
        one_way = variant.micro_batch * (0.6 if splits else 1)
        return (
            sample
            * (_SLACK if pipeline > 1 else 1)
            * max(busy + waiting / 2, samples / pipeline + waiting, one_way)
        )

    def hope(self, degrees: Degrees) -> float:
        return min(map(self._hoped, self._variants(degrees)))

    def best(self, degrees: Degrees, to_beat: float, fills: bool) -> tuple[Workload | None, float]:
        """One that `fills` the nodes need not beat anything."""
        best, seconds = None, math.inf if fills else to_beat
        for variant in sorted(self._variants(degrees), key=self._hoped):
            reach = math.inf if variant.schedule == "1f1b" else _WITHIN_REACH * to_beat
            work = self._fitting(variant) if self._hoped(variant) < min(seconds, reach) else None
            if work and (total := step_time(work, self._hardware).total) < seconds:
                best, seconds = work, total
        return best, seconds

    def _variants(self, degrees: Degrees) -> Iterator[_Variant]:
        (_, pipeline, data), work = degrees, self._work
        per_copy = work.train.global_batch // data
        most = min(_MOST_CHUNKS, work.architecture.layers // pipeline) * (pipeline > 1)
        counts = sorted(count for count in {1, 2, most} if 0 < count <= most)
        schedules: list[tuple[ScheduleName, int]] = [("1f1b", 1)]
        schedules += [("interleaved", count) for count in counts if count > 1]
        schedules += [("zero_bubble", count) for count in counts if work.tuned]
        for size in (n for n in range(1, _LARGEST_MICRO_BATCH + 1) if per_copy % n == 0):
            for zero in (1, 2, 3) if pipeline == 1 and data > 1 else (1,):
                yield from (_Variant(degrees, zero, size, *each) for each in schedules)
            # A larger micro-batch would only add to the pipeline's idle time.
            if pipeline > 1 and per_copy // size <= pipeline:
                break

    def _fitting(self, variant: _Variant) -> Workload | None:
        """With the least recomputation that fits. Only 1F1B holds less on later stages."""
        stages, staggered = variant.degrees[1], variant.schedule == "1f1b"
        if self._fits(plain := self._workload(variant, 0)):
            return plain
        if not self._fits(self._workload(variant, stages)):
            return None
        counts = range(1 if staggered else stages, stages + 1)
        return next(filter(self._fits, (self._workload(variant, count) for count in counts)))

    def _fits(self, work: Workload) -> bool:
        needed = rank_memory(work).total * self._hardware.ranks_per_node(work)
        return HEADROOM * needed <= self._hardware.memory_bytes

    def _workload(self, variant: _Variant, recomputing: int) -> Workload:
        """The first stages are those that recompute, as they hold the most micro-batches."""
        (tensor, pipeline, data), work = variant.degrees, self._work
        recompute = tuple(range(recomputing)) if 0 < recomputing < pipeline else bool(recomputing)
        parallel = ParallelSettings(
            tensor=tensor,
            pipeline=pipeline,
            data=data,
            zero=variant.zero,
            recompute=recompute,
            schedule=variant.schedule,
            chunks=None if variant.schedule == "1f1b" else variant.chunks,
            collectives=work.parallel.collectives,
        )
        train = work.train.model_copy(update={"micro_batch": variant.micro_batch})
        return replace(work, train=train, parallel=parallel)
