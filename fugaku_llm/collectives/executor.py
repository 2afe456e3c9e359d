"""Chooses and compiles a schedule for each collective, and lays its tensors out for a runner."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch

from fugaku_llm.collectives.cost import Fabric, choose
from fugaku_llm.collectives.program import Program, compile_program
from fugaku_llm.collectives.runner import Runner
from fugaku_llm.collectives.schedules import Algorithm, Collective, Lane
from fugaku_llm.collectives.topology import Grid

# Reordering all gradients at once would take as much memory again as they do.
_SLAB_BYTES_PER_MEMBER = 4 << 20


class Executor:
    """One group's collectives, on flat contiguous tensors."""

    def __init__(
        self,
        runner: Runner,
        ranks: Sequence[int],
        rank: int,
        grid: Grid,
        fabric: Fabric,
        algorithm: Algorithm | None = None,
    ) -> None:
        self._run, self._ranks, self._member = runner.run, ranks, ranks.index(rank)
        self._grid, self._fabric, self._algorithm = grid, fabric, algorithm
        self._program = lru_cache(maxsize=256)(self._compile)

    def all_reduce(self, flat: torch.Tensor, operation: str) -> None:
        self._run(self._program("all_reduce", flat.numel(), flat.element_size()), flat, operation)

    def broadcast(self, flat: torch.Tensor, root: int) -> None:
        self._run(self._program("broadcast", flat.numel(), flat.element_size(), root), flat)

    def reduce_scatter(self, part: torch.Tensor, whole: torch.Tensor, operation: str) -> None:
        for own_block, blocks, buffer in self._slabs(part, whole):
            program = self._program("reduce_scatter", buffer.numel(), buffer.element_size())
            layout = [self._pieces(lane, buffer) for lane in program.lanes]
            for pieces, owners, columns, _ in layout:
                torch.index_select(blocks[:, columns], 0, owners, out=pieces)
            self._run(program, buffer, operation)
            for pieces, _, columns, own in layout:
                own_block[columns] = pieces[own]

    def all_gather(self, whole: torch.Tensor, part: torch.Tensor) -> None:
        for own_block, blocks, buffer in self._slabs(part, whole):
            program = self._program("all_gather", buffer.numel(), buffer.element_size())
            layout = [self._pieces(lane, buffer) for lane in program.lanes]
            for pieces, _, columns, own in layout:
                pieces[own] = own_block[columns]
            self._run(program, buffer)
            for pieces, owners, columns, _ in layout:
                torch.index_select(pieces, 0, owners.argsort(), out=blocks[:, columns])

    def _slabs(
        self, part: torch.Tensor, whole: torch.Tensor
    ) -> Iterator[tuple[torch.Tensor, torch.Tensor, torch.Tensor]]:
        """A stretch of our block, the same stretch of all blocks, and room to reorder those."""
        size, width = len(self._ranks), _SLAB_BYTES_PER_MEMBER // whole.element_size()
        blocks = whole.view(size, len(part))
        buffer = whole.new_empty(size * min(width, len(part)))
        for start in range(0, len(part), width):
            own_block = part[start : start + width]
            yield own_block, blocks[:, start : start + width], buffer[: size * len(own_block)]

    def _pieces(
        self, lane: Lane, buffer: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, slice, int]:
        """A lane's pieces as rows, their owners, their columns in a block, and our own row."""
        size, owners = len(self._ranks), lane.owners.ravel()
        return (
            buffer[lane.start : lane.stop].view(size, -1),
            torch.from_numpy(owners),
            slice(lane.start // size, lane.stop // size),
            int(np.argmax(owners == self._member)),
        )

    def _compile(
        self, collective: Collective, length: int, item_bytes: int, root: int = 0
    ) -> Program:
        schedule = choose(
            collective, self._grid, length, item_bytes, self._fabric, root, self._algorithm
        )
        return compile_program(schedule, self._ranks, self._member)
