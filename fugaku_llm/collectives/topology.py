"""Where each rank is, and which rings that gives a process group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fugaku_llm.collectives.torus import Integers, Torus, cycle, format_shape
from fugaku_llm.errors import UserError


@dataclass(frozen=True, eq=False)
class Grid:
    """A group's members (0 to size - 1) as a torus of their own."""

    members: Integers
    """Every axis but the last is a ring of nodes. The last lists the members on one node."""
    sharing: int = 1
    """How many of the group's ring edges cross its busiest link."""

    @classmethod
    def ring(cls, size: int) -> "Grid":
        return cls(np.arange(size).reshape(size, 1))

    @property
    def size(self) -> int:
        return self.members.size

    @property
    def sides(self) -> tuple[int, ...]:
        return self.members.shape[:-1]

    @property
    def per_node(self) -> int:
        return self.members.shape[-1]

    def as_ring(self) -> "Grid":
        """The same members on a single ring of neighbours."""
        nodes = self.members.reshape(-1, self.per_node)
        return Grid(nodes[cycle(np.arange(len(nodes)).reshape(self.sides))], self.sharing)


@dataclass(frozen=True, eq=False)
class Topology:
    torus: Torus
    nodes: Integers
    """The node of each global rank."""
    source: str
    """Where this knowledge came from, for the log."""

    @classmethod
    def in_default_order(cls, torus: Torus, ranks: int, per_node: int, source: str) -> "Topology":
        """As PJM places ranks: they fill a node, then go along x, then y, then z."""
        return cls(torus, torus.logical_nodes().T.ravel().repeat(per_node)[:ranks], source)

    @classmethod
    def declared(cls, shape: tuple[int, ...], ranks: int) -> "Topology":
        torus = Torus.plain(shape)
        if ranks % torus.size:
            raise UserError(
                f"The shape {format_shape(shape)} has {torus.size} nodes, which cannot share "
                f"{ranks} ranks equally. Correct parallel.shape, or leave it out."
            )
        return cls.in_default_order(torus, ranks, ranks // torus.size, "the declared shape")

    def describe(self) -> str:
        folded = self.torus.sides != self.torus.shape
        axes = f" (axes {format_shape(self.torus.sides)})" if folded else ""
        return f"{format_shape(self.torus.shape)} torus{axes} from {self.source}"

    def grid(self, ranks: Sequence[int] | Integers) -> Grid:
        """One ring for each logical axis if the group fills a box evenly, else a single ring."""
        nodes = self.nodes[np.asarray(ranks)]
        rings, places = [], []
        for fold in range(len(self.torus.folds)):
            offsets, which = np.unique(self.torus.project(nodes, fold), return_inverse=True)
            if len(offsets) > 1:
                rings.append(self.torus.ring_through(offsets, fold))
                places.append(np.argsort(rings[-1])[which])
        if not rings:
            return Grid(np.arange(len(nodes)).reshape(1, -1))
        sides = tuple(map(len, rings))
        cells = np.ravel_multi_index(tuple(places), sides)
        tenants = np.bincount(cells, minlength=np.prod(sides))
        if tenants.min() == tenants.max():
            members = np.argsort(cells, kind="stable").reshape(*sides, -1)
            return Grid(members, max(map(self.torus.ring_sharing, rings)))
        tour = np.argsort(cycle(np.arange(len(tenants)).reshape(sides)))
        members = np.argsort(tour[cells], kind="stable")
        return Grid(members.reshape(-1, 1), self.torus.ring_sharing(nodes[members]))
