"""The time of a training step."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from operator import add
from typing import NamedTuple

import numpy as np

from fugaku_llm.collectives.cost import Fabric, estimate
from fugaku_llm.collectives.schedules import ALGORITHMS, Collective
from fugaku_llm.collectives.topology import Grid
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.workload import Stage, Workload
from fugaku_llm.train.engine.passes import Kind
from fugaku_llm.train.optimizers.muon import flop_of

# Fitted to runs on x86, with `python -m tests.planner.step_times`.
_ATTENTION_SHARE_OF_GEMM, _NARROW_ATTENTION_SHARE_OF_GEMM = 0.55, 0.3
_TORCH_SHARE_OF_GEMM = 0.5
_CALLS_PER_MICRO_BATCH, _CALLS_PER_CHUNK = 25, 15
_CALLS_PER_STEP = 40
_MUON_SHARE_OF_GEMM, _CALLS_PER_PROJECTION = 0.8, 15
_HOOK_CALLS_PER_BLOCK = {1: 12, 2: 36, 3: 400}
"""DeepSpeed's own optimizers do work in Python for each parameter, by ZeRO stage."""
_TOUCHES: dict[Collective, int] = {"all_gather": 4, "reduce_scatter": 5, "all_reduce": 6}
"""Reads and writes for each value sent: a copy into the transport, and a copy or an addition on
arrival. The cost model counts an all-reduce's additions itself."""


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
    costs, count, schedule = _Costs(work, hardware), work.micro_batches, work.schedule
    chunks = range(len(schedule.owners))
    computing = [costs.compute(chunk) for chunk in chunks]
    talking = [costs.communication(chunk) for chunk in chunks]
    updating = [costs.update(stage) for stage in work.stages]
    reducing = [costs.reduction(stage) for stage in work.stages]
    turns = [_Passes(*map(add, *pair)) for pair in zip(computing, talking, strict=True)]
    total = _pipeline(work, turns, costs.hand_over())
    total += max(map(add, updating, reducing))
    stages = len(work.stages)
    compute = (count * sum(map(sum, computing)) + sum(updating)) / stages
    communication = (count * sum(map(sum, talking)) + sum(reducing)) / stages
    # Ranks take turns where cores are too few, and a waiting stage leaves its cores to the others.
    crowd = hardware.ranks_per_node(work) * work.train.threads / hardware.cores
    compute, communication = (seconds * max(1, crowd) for seconds in (compute, communication))
    idle = total * max(1, crowd / stages) - compute - communication
    return StepTime(compute, communication, max(0.0, idle) if stages > 1 else 0.0)


def sample_seconds(work: Workload, hardware: Hardware) -> float:
    """One sample's way through a model without a pipeline, and back."""
    costs = _Costs(work, hardware)
    return sum((*costs.compute(0), *costs.communication(0))) / work.micro_batch


class _Passes(NamedTuple):
    """Seconds, for one micro-batch in one chunk."""

    forward: float
    backward: float
    weights: float = 0.0


def _pipeline(work: Workload, turns: list[_Passes], hand_over: float) -> float:
    """Plays the list of passes that the engine runs."""
    schedule = work.schedule
    kinds: tuple[Kind, ...] = ("forward", "backward", "weights")
    costs = {kind: [getattr(turn, kind) for turn in turns] for kind in kinds}
    # Once the pipeline is full, it goes at its slowest stage's pace.
    pace = max(sum(sum(turns[c]) for c in schedule.chunks_of(s)) for s in range(schedule.stages))
    later = work.micro_batches - work.played_micro_batches
    return max(schedule.end_times(costs, hand_over)) + later * pace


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

    def _chunk(self, chunk: int) -> tuple[int, bool, bool, bool]:
        """Its blocks, whether they recompute, and whether it begins and ends the model."""
        schedule = self._work.schedule
        recomputes = self._work.stages[schedule.owners[chunk]].recomputes
        return schedule.blocks[chunk], recomputes, chunk == 0, chunk == len(schedule.owners) - 1

    def compute(self, chunk: int) -> _Passes:
        work, model = self._work, self._work.architecture
        blocks, recomputes, first, last = self._chunk(chunk)
        # Both passes read the weights, and backward adds to the gradients. DeepSpeed's own
        # optimizers move those through fresh pages and buckets.
        by_parameter = (12 if work.own_optimizer else 200) / self._speed
        block = self._block + work.block_parameters * by_parameter
        forward = blocks * block / 3 + _CALLS_PER_CHUNK * self._call / 2
        backward = forward + blocks * (block + recomputes * self._block) / 3
        if not work.own_optimizer:
            backward += blocks * _HOOK_CALLS_PER_BLOCK[self._parallel.zero] * self._call
        if first:
            forward += _CALLS_PER_MICRO_BATCH * self._call / 2
            backward += work.table_parameters * by_parameter * (not (last and model.tied))
        if last:  # Its backward pass follows at once, so it does not matter which one pays.
            forward += 6 * work.tokens * work.table_parameters / self._flops
            forward += work.tokens * work.words * (8 if work.tuned else 100) / self._speed
            forward += work.table_parameters * by_parameter
            forward += _CALLS_PER_MICRO_BATCH * self._call / 2
        products = 2 * work.tokens * work.block_parameters / self._flops
        weights = work.postpones_weights * blocks * products
        return _Passes(forward, backward - weights, weights)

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

    def communication(self, chunk: int) -> _Passes:
        """In collectives, and in posting and copying the pipeline's messages."""
        work, zero = self._work, self._parallel.zero
        blocks, recomputes, first, last = self._chunk(chunk)
        sums, each = blocks * work.block_cost.summed / 2, self._among_tensor(work.stream_bytes)
        owners = work.schedule.owners
        links = sum(owner != owners[chunk] for owner in owners[max(0, chunk - 1) : chunk + 2])
        posting = links * (self._call + 2 * work.stream_bytes / self._speed)
        forward = posting + (sums + first) * each
        backward = posting + (sums * (1 + recomputes) + last) * each
        if zero == 2:
            backward += self._in_buckets(work.stages[0])
        elif zero == 3:
            for count, size in ((blocks, work.block_parameters), (2, work.table_parameters)):
                gather = self._among_copies("all_gather", work.value_bytes * size)
                backward += count * (2 * gather + self._among_copies("reduce_scatter", 4 * size))
        return _Passes(forward, backward)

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
        """A message's way to another stage, during which both compute."""
        fabric = self._fabric
        return self._work.stream_bytes / fabric.bytes_per_second + fabric.latency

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
        wire = _fastest(collective, size, members, tenants, axes, sharing, self._fabric)
        touched = _TOUCHES[collective] * size * (1 - 1 / members)
        return self._call + touched / self._speed + wire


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
