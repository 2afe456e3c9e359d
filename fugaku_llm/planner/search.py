"""Ranks the layouts that can train a model on so many nodes.

Only keys outside the training hash vary, so a run can move to any of them from its checkpoint.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from fugaku_llm.config.parallel import ParallelSettings, valid_layouts
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.memory import rank_memory
from fugaku_llm.planner.step import sample_seconds, step_time
from fugaku_llm.planner.workload import Workload

Degrees = tuple[int, int, int]
"""Tensor, pipeline and data."""

_LARGEST_MICRO_BATCH = 4
# The memory model may be this far out, and a recommendation must not be the run that finds out.
HEADROOM = 1.15


def rank_layouts(
    work: Workload, hardware: Hardware, nodes: int
) -> tuple[list[Workload], list[Workload]]:
    """The layouts that fill `nodes`, or come nearest, and those that beat them all on fewer.

    All fit in memory, each with its best ZeRO stage, micro-batch and recomputation. The fastest
    comes first.
    """
    model, threads, batch = work.architecture, work.train.threads, work.train.global_batch
    per_node = max(1, hardware.cores // threads)
    layouts = valid_layouts(model.layers, model.heads, batch)
    sized = sorted(((-(-t * p * d // per_node), t, p, d) for t, p, d in layouts), reverse=True)
    quickest = {
        tensor: sample_seconds(_variant(work, (tensor, 1, 1), 1, _LARGEST_MICRO_BATCH, 0), hardware)
        for tensor in {tensor for tensor, _, _ in layouts}
    }
    filling: dict[Workload, float] = {}
    smaller: dict[Workload, float] = {}
    fullest, to_beat = 0, math.inf
    for used, tensor, pipeline, data in sized:
        # Thousands of smaller layouts would lose even with equal stages and free gradients.
        least = quickest[tensor] / pipeline * (batch / data + pipeline - 1)
        if used > nodes or (used < fullest and least >= to_beat):
            continue
        variants = _variants(work, hardware, (tensor, pipeline, data))
        if not (times := {each: step_time(each, hardware).total for each in variants}):
            continue
        best = min(times, key=times.__getitem__)
        if used >= fullest:
            filling[best] = times[best]
            fullest, to_beat = used, min(to_beat, times[best])
        elif times[best] < to_beat:
            smaller[best] = times[best]
    return sorted(filling, key=filling.__getitem__), sorted(smaller, key=smaller.__getitem__)


def _variant(work: Workload, degrees: Degrees, zero: int, size: int, recomputing: int) -> Workload:
    """The first stages are those that recompute, as they hold the most micro-batches."""
    tensor, pipeline, data = degrees
    recompute = tuple(range(recomputing)) if 0 < recomputing < pipeline else bool(recomputing)
    parallel = ParallelSettings(
        tensor=tensor,
        pipeline=pipeline,
        data=data,
        zero=zero,
        recompute=recompute,
        collectives=work.parallel.collectives,
    )
    return replace(
        work, train=work.train.model_copy(update={"micro_batch": size}), parallel=parallel
    )


def _variants(work: Workload, hardware: Hardware, degrees: Degrees) -> Iterator[Workload]:
    """For each ZeRO stage and micro-batch, the least recomputation that fits."""
    _, pipeline, data = degrees
    per_copy = work.train.global_batch // data
    sizes = [size for size in range(1, _LARGEST_MICRO_BATCH + 1) if per_copy % size == 0]

    def fits(each: Workload) -> bool:
        needed = rank_memory(each).total * hardware.ranks_per_node(each)
        return HEADROOM * needed <= hardware.memory_bytes

    for zero in (1, 2, 3) if pipeline == 1 and data > 1 else (1,):
        for size in sizes:
            variant = partial(_variant, work, degrees, zero, size)
            if fits(plain := variant(0)):
                yield plain
            elif fits(variant(pipeline)):
                yield next(filter(fits, map(variant, range(1, pipeline + 1))))
            # A larger micro-batch would only add to the pipeline's idle time.
            if pipeline > 1 and per_copy // size <= pipeline:
                break
