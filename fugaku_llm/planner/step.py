"""The time of a training step."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from fugaku_llm.collectives.cost import Fabric, estimate
from fugaku_llm.collectives.schedules import ALGORITHMS, Collective
from fugaku_llm.collectives.topology import Grid
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.workload import Stage, Workload
from fugaku_llm.train.engine.schedules import schedule_for, timeline
from fugaku_llm.train.optimizers.muon import flop_of

# Fitted to runs on x86, whose table is in docs/planner.md.
_ATTENTION_SHARE_OF_GEMM, _NARROW_ATTENTION_SHARE_OF_GEMM = 0.55, 0.3
_TORCH_SHARE_OF_GEMM = 0.5
_CALLS_PER_MICRO_BATCH = 40
_CALLS_PER_STEP = 40
_MUON_SHARE_OF_GEMM, _CALLS_PER_PROJECTION = 0.8, 15
_HOOK_CALLS_PER_BLOCK = {1: 12, 2: 36, 3: 400}
"""DeepSpeed's own optimizers do work in Python for each parameter, by ZeRO stage."""


@dataclass(frozen=True)
class StepTime:
    """Seconds, as a mean over ranks, like the columns of `metrics.jsonl`."""

    compute: float
    communication: float
    idle: float

    @property
    def total(self) -> float:
        return self.compute + self.communication + self.idle


def step_time(work: Workload, hardware: Hardware) -> StepTime:
    costs, count = _Costs(work, hardware), work.micro_batches
    computing = [costs.compute(stage) for stage in work.stages]
    talking = [costs.communication(stage) for stage in work.stages]
    updating = [costs.update(stage) for stage in work.stages]
    reducing = [costs.reduction(stage) for stage in work.stages]
    turns = [a + b for a, b in zip(computing, talking, strict=True)]
    pipeline = _pipeline(work, turns, costs.hand_over())
    total = pipeline + max(a + b for a, b in zip(updating, reducing, strict=True))
    stages = len(turns)
    compute = (count * sum(computing) + sum(updating)) / stages
    communication = (count * sum(talking) + sum(reducing)) / stages
    # Ranks take turns where cores are too few, and a waiting stage leaves its cores to the others.
    crowd = hardware.ranks_per_node(work) * work.train.threads / hardware.cores
    compute, communication = (seconds * max(1, crowd) for seconds in (compute, communication))
    idle = total * max(1, crowd / stages) - compute - communication
    return StepTime(compute, communication, max(0.0, idle) if stages > 1 else 0.0)


def sample_seconds(work: Workload, hardware: Hardware) -> float:
    """One sample's way through the whole model and back, with nothing to wait for."""
    costs = _Costs(work, hardware)
    return sum(costs.compute(s) + costs.communication(s) for s in work.stages) / work.micro_batch


def _pipeline(work: Workload, turns: list[float], hand_over: float) -> float:
    """Plays the schedule, in which neighbours wait for each other at every message."""
    stages, played = len(turns), work.played_micro_batches
    forward = [t / (4 if s.recomputes else 3) for t, s in zip(turns, work.stages, strict=True)]
    clocks = [0.0] * stages
    for s, event in timeline(schedule_for(work.parallel), stages, played):
        if event is None:
            clocks[s - 1] = clocks[s] = max(clocks[s - 1], clocks[s]) + hand_over
        else:
            clocks[s] += forward[s] if event.kind == "forward" else turns[s] - forward[s]
    # Once the pipeline is full, it goes at its slowest stage's pace.
    pace = max(t + 2 * hand_over * ((s > 0) + (s < stages - 1)) for s, t in enumerate(turns))
    return max(clocks) + (work.micro_batches - played) * pace


class _Costs:
    """Seconds on one rank that has its cores to itself."""

    def __init__(self, work: Workload, hardware: Hardware) -> None:
        self._work, self._parallel = work, work.parallel
        core, threads = hardware.core, work.train.threads
        self._flops = core.flops * threads * (1 if work.tuned else _TORCH_SHARE_OF_GEMM)
        self._speed, self._call = core.bytes_per_second * threads, core.call_seconds
        self._fabric = replace(hardware.fabric, added_bytes_per_second=self._speed / 3)
        self._per_node = hardware.ranks_per_node(work)

    @cached_property
    def _block(self) -> float:
        work, model, tensor = self._work, self._work.architecture, self._parallel.tensor
        share = _NARROW_ATTENTION_SHARE_OF_GEMM if work.narrow else _ATTENTION_SHARE_OF_GEMM
        slower = model.attention_flop_per_token * (1 / share - 1)
        traffic = work.stream_bytes * work.block_cost.traffic
        traffic += 8 * work.stream_bytes * (tensor > 1 or work.dropout > 0)
        if work.dropout and not work.tuned:
            traffic += 200 * work.scores
        products = work.tokens * (model.block_flop_per_token + slower) / tensor / self._flops
        return products + traffic / self._speed + work.block_cost.calls * self._call

    def compute(self, stage: Stage) -> float:
        """Of one micro-batch, forward and backward."""
        work = self._work
        seconds = stage.blocks * self._block * (4 / 3 if stage.recomputes else 1)
        if stage.last:
            seconds += 6 * work.tokens * work.table_parameters / self._flops
            seconds += work.tokens * work.words * (8 if work.tuned else 100) / self._speed
        if not work.own_optimizer:
            seconds += stage.blocks * _HOOK_CALLS_PER_BLOCK[self._parallel.zero] * self._call
        # Both passes read the weights, and backward adds to the gradients. DeepSpeed's own
        # optimizers move those through fresh pages and buckets.
        weights = stage.parameters * (12 if work.own_optimizer else 200) / self._speed
        return seconds + weights + _CALLS_PER_MICRO_BATCH * self._call

    def update(self, stage: Stage) -> float:
        """The norm, the rules, and clearing gradients and packing weights for the next step."""
        work = self._work
        own = (32 if work.own_optimizer else 100) / self._parallel.data
        every = 4 + 16 * work.keeps_packed_weights
        passes = stage.parameters * (own + every) / self._speed + _CALLS_PER_STEP * self._call
        return passes + self._orthogonalising(stage)

    def _orthogonalising(self, stage: Stage) -> float:
        """On the busiest owner. One matrix is never divided, however many ranks there are."""
        work = self._work
        seconds = [
            flop_of(each, work.narrow or not work.tuned) / self._flops / _MUON_SHARE_OF_GEMM
            + len(each.projections()) * _CALLS_PER_PROJECTION * self._call
            for each in work.orthogonalised * stage.blocks
        ]
        return max([sum(seconds) / (self._parallel.tensor * self._parallel.data), *seconds])

    def communication(self, stage: Stage) -> float:
        """In the collectives of one micro-batch."""
        work, zero = self._work, self._parallel.zero
        sums = stage.blocks * work.block_cost.summed * (1.5 if stage.recomputes else 1)
        sums += stage.first + stage.last
        # Each sum works on a copy in fresh pages.
        copying = 20 * work.stream_bytes / self._speed * (self._parallel.tensor > 1)
        seconds = sums * (copying + self._among_tensor(work.stream_bytes))
        if zero == 2:
            seconds += self._in_buckets(stage)
        elif zero == 3:
            for count, size in ((stage.blocks, work.block_parameters), (2, work.table_parameters)):
                gather = self._among_copies("all_gather", work.value_bytes * size)
                seconds += count * (2 * gather + self._among_copies("reduce_scatter", 4 * size))
        return seconds

    def reduction(self, stage: Stage) -> float:
        """In the collectives that end a step."""
        work, zero = self._work, self._parallel.zero
        # The loss, the norm and the verdict on it.
        seconds = 3 * self._among_copies("all_reduce", 8) + self._among_tensor(8)
        if stage.first != stage.last and work.architecture.tied:
            seconds += self._collective("all_reduce", 4 * work.table_parameters, 2, 1, 1)
        if zero < 3:
            seconds += self._among_copies("all_gather", work.value_bytes * stage.parameters)
        if work.own_optimizer:
            seconds += self._among_copies("reduce_scatter", 4 * stage.parameters)
        elif zero == 1:
            seconds += self._in_buckets(stage)
        return seconds + self._gathering(stage)

    def _gathering(self, stage: Stage) -> float:
        """Muon's matrices, to the busiest owner and back."""
        work, parallel, fabric = self._work, self._parallel, self._fabric
        ranks, sizes = (
            parallel.tensor * parallel.data,
            [m.rows * m.columns for m in work.orthogonalised],
        )
        if ranks == 1 or not (sizes and stage.blocks):
            return 0.0
        share = work.muon_parameters(stage) // parallel.data
        scattered = parallel.tensor > 1 or parallel.zero == 3
        values = max(share, *sizes) if scattered or share < max(sizes) else min(sizes)
        messages = -(-values // max(1, min(share, min(sizes) // parallel.tensor)))
        return 2 * (4 * values / fabric.bytes_per_second + messages * fabric.message_seconds)

    def hand_over(self) -> float:
        """Passing a micro-batch's values, targets and number to the next stage."""
        fabric = self._fabric
        return self._work.stream_bytes / fabric.bytes_per_second + 3 * fabric.message_seconds

    def _in_buckets(self, stage: Stage) -> float:
        count = math.ceil(stage.parameters / self._work.bucket)
        return count * self._among_copies("all_reduce", 4 * stage.parameters // count)

    def _among_tensor(self, size: int) -> float:
        members = self._parallel.tensor
        return self._collective("all_reduce", size, members, math.gcd(members, self._per_node), 1)

    def _among_copies(self, collective: Collective, size: int) -> float:
        """As in the rank map, a node goes to tensor ranks first, and copies get two axes."""
        members = self._parallel.data
        room = self._per_node // math.gcd(self._parallel.tensor, self._per_node)
        return self._collective(collective, size, members, math.gcd(members, room), 2)

    def _collective(
        self, collective: Collective, size: int, members: int, tenants: int, axes: int
    ) -> float:
        if members == 1:
            return 0.0
        # Groups that share a node share its links.
        sharing = self._per_node // tenants if members > tenants else 1
        copying = 2 * size / self._speed
        return copying + _fastest(collective, size, members, tenants, axes, sharing, self._fabric)


@cache
def _fastest(
    collective: Collective,
    size: int,
    members: int,
    tenants: int,
    axes: int,
    sharing: int,
    fabric: Fabric,
) -> float:
    nodes = members // tenants
    side = max(n for n in range(1, math.isqrt(nodes) + 1) if nodes % n == 0)
    flat = axes == 1 or side == 1 or fabric.interfaces == 1
    sides = (nodes,) if flat else (nodes // side, side)
    grid = Grid(np.arange(members).reshape(*sides, tenants), sharing)
    return min(estimate(collective, each, grid, size, fabric) for each in ALGORITHMS[collective])
