"""The wiring of a job's nodes: axes, how they fold into rings, and routes."""

import math
import re
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fugaku_llm.errors import UserError

Integers = NDArray[np.int64]

TOFU_UNIT = (2, 3, 2)
"""Lengths of the A, B and C axes. Only B wraps around."""


def parse_shape(text: str) -> tuple[int, ...]:
    """Reads `3x3` or `48x6x48`, with or without pjsub's suffixes such as `:torus`."""
    sides = text.partition(":")[0].strip()
    if not re.fullmatch(r"[1-9][0-9]{0,5}( *[xX×] *[1-9][0-9]{0,5}){0,2}", sides):
        raise UserError(
            f"{text!r} is not a torus shape. Give one to three lengths, such as 3x3 or 48x6x48."
        )
    return tuple(int(side) for side in re.findall(r"[0-9]+", sides))


def format_shape(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))


def cycle(table: Integers) -> Integers:
    """The table's cells as a closed tour in which each step goes to an adjacent cell.

    The tour needs a wrap-around link only when no side is even, and then on the last axis.
    """
    while table.ndim > 2:
        front = np.arange(table.shape[0] * table.shape[1]).reshape(table.shape[:2])
        table = table.reshape(front.size, *table.shape[2:])[cycle(front)]
    if table.ndim < 2 or 1 in table.shape:
        return table.ravel()
    if table.shape[0] % 2 and not table.shape[1] % 2:
        table = table.T
    return np.concatenate([table[:1, 0], snake(table[:, 1:]), table[:0:-1, 0]])


def snake(table: Integers) -> Integers:
    """The table's cells as an open path of adjacent cells."""
    if table.ndim == 1:
        return table
    return np.concatenate([snake(row)[:: -1 if i % 2 else 1] for i, row in enumerate(table)])


@dataclass(frozen=True)
class Torus:
    """Nodes on a grid, numbered in C order of their physical coordinates."""

    sides: tuple[int, ...]
    wraps: tuple[bool, ...]
    folds: tuple[tuple[int, ...], ...]
    """For each logical axis of the job, the physical axes that its ring runs through."""

    @classmethod
    def plain(cls, shape: tuple[int, ...]) -> "Torus":
        return cls(shape, (True,) * len(shape), tuple((axis,) for axis in range(len(shape))))

    @classmethod
    def tofu(cls, shape: tuple[int, ...]) -> "Torus":
        """A Fugaku job, folded as `strict-io` folds it: (X, A), (Y, B), (Z, C).

        X, Y and Z count as meshes, since a job seldom spans the machine. Of a shape that is not
        made of whole 2x3x2 units, all that is known is that each logical axis is a ring.
        """
        if len(shape) != 3 or any(side % unit for side, unit in zip(shape, TOFU_UNIT, strict=True)):
            return cls.plain(shape)
        units = tuple(side // unit for side, unit in zip(shape, TOFU_UNIT, strict=True))
        return cls.six_axes(units + TOFU_UNIT, ((0, 3), (1, 4), (2, 5)))

    @classmethod
    def six_axes(cls, sides: tuple[int, ...], folds: tuple[tuple[int, ...], ...]) -> "Torus":
        return cls(sides, (False, False, False, False, sides[4] == 3, False), folds)

    @property
    def size(self) -> int:
        return math.prod(self.sides)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(math.prod(self.sides[axis] for axis in fold) for fold in self.folds)

    @property
    def link_count(self) -> int:
        return self.size * len(self.sides) * 2

    def offsets(self, fold: int) -> Integers:
        """The nodes through node 0 along one logical axis, as a table over its physical axes.

        Every node's number is a sum of one such offset from each logical axis.
        """
        table = np.zeros((), np.int64)
        for axis in self.folds[fold]:
            table = np.add.outer(table, np.arange(self.sides[axis]) * self.stride(axis))
        return table

    def project(self, nodes: Integers, fold: int) -> Integers:
        """Each node's offset along one logical axis."""
        along = np.zeros_like(nodes)
        for axis in self.folds[fold]:
            along += self._coordinate(nodes, axis) * self.stride(axis)
        return along

    def logical_nodes(self) -> Integers:
        """The node at each logical coordinate."""
        table = np.zeros((), np.int64)
        for fold in range(len(self.folds)):
            table = np.add.outer(table, cycle(self.offsets(fold)))
        return table

    def logical_coordinates(self) -> Integers:
        """A row for each node."""
        return np.stack(np.unravel_index(self.logical_nodes().argsort(None), self.shape), axis=-1)

    def ring_through(self, offsets: Integers, fold: int) -> Integers:
        """Distinct offsets of one logical axis, in the order of a short closed tour."""
        table = self.offsets(fold)
        box = table[np.ix_(*map(np.unique, np.nonzero(np.isin(table, offsets))))]
        if box.size == len(offsets):
            return cycle(box)
        tour = cycle(table)
        return tour[np.isin(tour, offsets)]

    def route(self, sources: Integers, targets: Integers) -> tuple[Integers, Integers]:
        """Every hop of every message, as the message's index and the directed link's number.

        Axes are crossed in order, the shorter way round. On Tofu that is X, Y, Z, then A, B, C:
        of its twelve paths, the one whose waypoint is the source.
        """
        messages, links = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        here = sources
        for axis, (side, wraps) in enumerate(zip(self.sides, self.wraps, strict=True)):
            start, stride = self._coordinate(here, axis), self.stride(axis)
            move = self._coordinate(targets, axis) - start
            line = here - start * stride
            here = here + move * stride
            if wraps:
                move = (move + (side - 1) // 2) % side - (side - 1) // 2
            for hop in range(np.abs(move).max(initial=0)):
                moving = np.flatnonzero(np.abs(move) > hop)
                sign = np.sign(move[moving])
                node = line[moving] + (start[moving] + sign * hop) % side * stride
                messages.append(moving)
                links.append((node * len(self.sides) + axis) * 2 + (sign < 0))
        return np.concatenate(messages), np.concatenate(links)

    def link_origins(self, links: Integers) -> Integers:
        return links // (2 * len(self.sides))

    def distances(self, sources: Integers, targets: Integers) -> Integers:
        return np.bincount(self.route(sources.ravel(), targets.ravel())[0], minlength=sources.size)

    def sharing(self, sources: Integers, targets: Integers) -> int:
        """How many of these messages cross the busiest link."""
        links = self.route(sources.ravel(), targets.ravel())[1]
        return int(np.unique(links, return_counts=True)[1].max(initial=0))

    def ring_sharing(self, rings: Integers) -> int:
        """`sharing` when each row is a ring of nodes that sends both ways."""
        following = np.roll(rings, -1, axis=-1)
        if rings.shape[-1] == 2:
            return self.sharing(rings, following)
        return self.sharing(np.stack([rings, following]), np.stack([following, rings]))

    def stride(self, axis: int) -> int:
        return math.prod(self.sides[axis + 1 :])

    def _coordinate(self, nodes: Integers, axis: int) -> Integers:
        return nodes // self.stride(axis) % self.sides[axis]
