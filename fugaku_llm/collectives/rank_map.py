"""Places a tensor × pipeline × data layout on a torus.

Each logical axis is divided among the three kinds of group, so that every group is a product of
rings and all groups of a kind are copies of one another. Routes along one logical axis never
meet those along another, so each axis is judged alone and every division can be tried.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import permutations, product
from typing import Literal, NamedTuple

import numpy as np

from fugaku_llm.collectives.cost import TOFU, estimate
from fugaku_llm.collectives.topology import Grid, Topology
from fugaku_llm.collectives.torus import Integers, Torus, cycle, format_shape, snake
from fugaku_llm.errors import UserError

Degrees = tuple[int, ...]
"""Pipeline, data and tensor: the axes of the table of ranks, slowest first."""
_PIPELINE, _DATA, _TENSOR = range(3)

# What one rank of the 13B run sends in a step. It weighs compact data groups against close stages.
_GRADIENT_BYTES = 1_080_000_000
_STAGE_BYTES = 100_000_000


@dataclass(frozen=True)
class Layout:
    tensor: int
    pipeline: int
    data: int

    @property
    def ranks(self) -> int:
        return self.tensor * self.pipeline * self.data

    def groups(self, kind: Literal["tensor", "pipeline", "data"]) -> Integers:
        """A row of ranks for each group, where rank = tensor + T·data + T·D·pipeline."""
        table = np.arange(self.ranks).reshape(self.pipeline, self.data, self.tensor)
        axis = ("pipeline", "data", "tensor").index(kind)
        return np.moveaxis(table, axis, -1).reshape(-1, table.shape[axis])


class _Division(NamedTuple):
    """One logical axis, shared out. Sharing counts all groups' messages on the busiest link."""

    tensor_sharing: int
    data_sharing: int
    pipeline_sharing: int
    offsets: Integers
    """Indexed by pipeline, data and tensor position."""


def place(torus: Torus, layout: Layout, per_node: int = 1) -> Topology:
    if layout.ranks > torus.size * per_node:
        raise UserError(
            f"tensor {layout.tensor} × pipeline {layout.pipeline} × data {layout.data} is "
            f"{layout.ranks} ranks, but {format_shape(torus.shape)} has room for "
            f"{torus.size * per_node} at {per_node} per node. Ask for a larger shape."
        )
    degrees = (layout.pipeline, layout.data, layout.tensor)
    inside = _within_node(degrees, per_node)
    across = tuple(degree // part for degree, part in zip(degrees, inside, strict=True))
    divide = cache(lambda fold, shares: _best_division(torus, fold, shares))
    candidates = (
        [divide(fold, shares) for fold, shares in enumerate(split)]
        for split in _splits(across, torus.shape)
    )
    best = min(candidates, key=_badness, default=None)
    if best is None:
        # No box fits, as with 7 ranks on 2x3x2: keep at least consecutive ranks adjacent.
        nodes = snake(torus.logical_nodes()).repeat(per_node)[: layout.ranks]
    else:
        nodes = _combine([division.offsets for division in best])
        for axis, tenants in enumerate(inside):
            nodes = nodes.repeat(tenants, axis)
    return Topology(torus, nodes.ravel(), "the rank map")


def _within_node(degrees: Degrees, per_node: int) -> Degrees:
    """A node's ranks go to the kind of group that sends most: tensor, then data."""
    parts: list[int] = []
    for degree in reversed(degrees):
        parts.insert(0, math.gcd(degree, per_node // math.prod(parts)))
    return tuple(parts)


def _splits(degrees: Degrees, sides: tuple[int, ...]) -> Iterator[tuple[Degrees, ...]]:
    """Every way to factor the degrees over axes of these lengths."""
    if math.prod(degrees) > math.prod(sides):
        return
    if not sides:
        yield ()
        return
    divisors = [[n for n in range(1, min(d, sides[0]) + 1) if d % n == 0] for d in degrees]
    for shares in product(*divisors):
        if math.prod(shares) <= sides[0]:
            rest = tuple(degree // share for degree, share in zip(degrees, shares, strict=True))
            yield from ((shares, *others) for others in _splits(rest, sides[1:]))


def _nestings(shares: Degrees) -> list[Integers]:
    """Positions along a line, for each choice of which kind of group lies inside which."""
    line = np.arange(math.prod(shares))
    tables = (
        line.reshape([shares[kind] for kind in order]).transpose(np.argsort(order))
        for order in permutations(range(3))
    )
    return list({table.tobytes(): table for table in tables}.values())


def _best_division(torus: Torus, fold: int, shares: Degrees) -> _Division:
    table, axes = torus.offsets(fold), torus.folds[fold]
    # Boxes of the physical axes can close into rings where runs of the logical ring cannot.
    options = [
        _combine([line * torus.stride(axis) for line, axis in zip(lines, axes, strict=True)])
        for split in _splits(shares, table.shape)
        for lines in product(*map(_nestings, split))
        if lines
    ]
    options += [cycle(table)[line] for line in _nestings(shares)]
    return min((_judge(torus, fold, offsets) for offsets in options), key=lambda each: each[:3])


def _judge(torus: Torus, fold: int, offsets: Integers) -> _Division:
    def sharing(kind: int) -> int:
        if offsets.shape[kind] == 1:
            return 0
        groups = np.moveaxis(offsets, kind, -1).reshape(-1, offsets.shape[kind])
        return torus.ring_sharing(np.stack([torus.ring_through(group, fold) for group in groups]))

    stages = torus.sharing(offsets[:-1], offsets[1:])
    return _Division(sharing(_TENSOR), sharing(_DATA), stages, offsets)


def _badness(divisions: list[_Division]) -> tuple[float, ...]:
    """Tensor groups come first: they send the most, and computation waits for each message."""

    def seconds(kind: int) -> float:
        return _all_reduce_seconds(tuple(each.offsets.shape[kind] for each in divisions))

    stages = max(each.pipeline_sharing for each in divisions) * _STAGE_BYTES
    return (
        max(each.tensor_sharing for each in divisions),
        max(each.data_sharing for each in divisions),
        seconds(_DATA) + stages / TOFU.bytes_per_second,
        seconds(_TENSOR),
    )


@cache
def _all_reduce_seconds(sides: tuple[int, ...]) -> float:
    rings = [side for side in sides if side > 1] or [1]
    grid = Grid(np.arange(math.prod(rings)).reshape(*rings, 1))
    return estimate("all_reduce", "torus", grid, _GRADIENT_BYTES, TOFU)


def _combine(parts: list[Integers]) -> Integers:
    """Sums of one offset from each part, with consecutive positions of a group side by side."""
    tours = []
    for kind in (_PIPELINE, _DATA, _TENSOR):
        sides = [part.shape[kind] for part in parts]
        walk = snake if kind == _PIPELINE else cycle
        tours.append(np.unravel_index(walk(np.arange(math.prod(sides)).reshape(sides)), sides))
    picks = (part[np.ix_(*(tour[index] for tour in tours))] for index, part in enumerate(parts))
    return sum(picks, start=np.zeros((), np.int64))


def describe_map(topology: Topology, layout: Layout) -> str:
    """What each kind of group was given, and how many of its messages share the busiest link."""
    lines = []
    for kind in ("tensor", "data"):
        groups = layout.groups(kind)
        if groups.shape[1] > 1:
            grid = topology.grid(groups[0])
            lines.append(
                f"{kind} groups: {format_shape(grid.sides)} nodes, "
                f"at most {ring_sharing(topology, groups)} on a link"
            )
    if layout.pipeline > 1:
        stages = topology.nodes[layout.groups("pipeline")]
        hops = topology.torus.distances(stages[:, :-1], stages[:, 1:]).max()
        lines.append(f"pipeline stages: at most {hops} hops apart")
    return "\n".join(lines)


def ring_sharing(topology: Topology, groups: Integers) -> int:
    """How many ring edges cross the busiest link when all these groups run at once."""
    edges = []
    for ranks in groups:
        grid = topology.grid(ranks)
        nodes = topology.nodes[ranks[grid.members[..., 0]]]
        for axis, side in enumerate(grid.sides):
            edges += [(nodes, np.roll(nodes, way, axis)) for way in (1, -1)[: side - 1]]
    if not edges:
        return 0
    return topology.torus.sharing(
        *(np.concatenate(ends, None) for ends in zip(*edges, strict=True))
    )
