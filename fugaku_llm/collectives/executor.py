"""Chooses and compiles a schedule for each collective, and lays its tensors out for a runner."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch

from fugaku_llm.collectives.cost import Fabric, choose
from fugaku_llm.collectives.program import compile_program
from fugaku_llm.collectives.schedules import Algorithm, Collective, Lane, Schedule
from fugaku_llm.collectives.topology import Grid
from fugaku_llm.collectives.transports.base import Pending, Routine, Runner

# Reordering all gradients at once would take as much memory again as they do.
_SLAB_BYTES_PER_MEMBER = 4 << 20
# Shorter pieces are cheaper to gather into long messages than to send from where they lie.
_SHORTEST_PIECE_BYTES = 16 << 10


class Executor:
    """One group's collectives, on flat contiguous tensors.

    One that `may_return` early gives what to wait for, unless it has finished.
    """

    def __init__(
        self,
        runner: Runner,
        ranks: Sequence[int],
        rank: int,
        grid: Grid,
        fabric: Fabric,
        algorithm: Algorithm | None = None,
    ) -> None:
        self._runner, self._ranks, self._member = runner, ranks, ranks.index(rank)
        self._grid, self._fabric, self._algorithm = grid, fabric, algorithm
        self._all_reduces: dict[tuple[int, torch.dtype, str], Routine] = {}
        self._compiled = lru_cache(maxsize=256)(self._compile)
        self._in_blocks = lru_cache(maxsize=256)(self._compile_in_blocks)

    def blocks(self, collective: Collective, whole: torch.Tensor) -> bool:
        return False

    def all_reduce(
        self, flat: torch.Tensor, operation: str, may_return: bool = False
    ) -> Pending | None:
        kind = flat.numel(), flat.dtype, operation
        if not (run := self._all_reduces.get(kind)):
            run = self._all_reduces[kind] = self._compile("all_reduce", *kind)[0]
        return run(flat, may_return)

    def broadcast(self, flat: torch.Tensor, root: int) -> None:
        run, _ = self._compiled("broadcast", flat.numel(), flat.dtype, None, root)
        run(flat, False)

    def reduce_scatter(
        self, part: torch.Tensor, whole: torch.Tensor, operation: str, may_return: bool = False
    ) -> Pending | None:
        """If `part` is this member's block of `whole`, the other blocks may be overwritten."""
        in_place = part.data_ptr() == self._own_block(whole).data_ptr()
        kind = whole.dtype, operation
        if in_place and (run := self._in_blocks("reduce_scatter", len(whole), *kind)):
            return run(whole, may_return)
        for own_block, blocks, buffer in self._slabs(part, whole):
            run, lanes = self._compiled("reduce_scatter", len(buffer), *kind)
            layout = [self._pieces(lane, buffer) for lane in lanes]
            for pieces, owners, columns, _ in layout:
                torch.index_select(blocks[:, columns], 0, owners, out=pieces)
            run(buffer, False)
            for pieces, _, columns, own in layout:
                own_block[columns] = pieces[own]
        return None

    def all_gather(
        self, whole: torch.Tensor, part: torch.Tensor, may_return: bool = False
    ) -> Pending | None:
        if run := self._in_blocks("all_gather", len(whole), whole.dtype, None):
            if (place := self._own_block(whole)).data_ptr() != part.data_ptr():
                place.copy_(part)
            return run(whole, may_return)
        for own_block, blocks, buffer in self._slabs(part, whole):
            run, lanes = self._compiled("all_gather", len(buffer), buffer.dtype, None)
            layout = [self._pieces(lane, buffer) for lane in lanes]
            for pieces, _, columns, own in layout:
                pieces[own] = own_block[columns]
            run(buffer, False)
            for pieces, owners, columns, _ in layout:
                torch.index_select(pieces, 0, owners.argsort(), out=blocks[:, columns])
        return None

    def _own_block(self, whole: torch.Tensor) -> torch.Tensor:
        return whole.view(len(self._ranks), -1)[self._member]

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
        self,
        collective: Collective,
        length: int,
        dtype: torch.dtype,
        operation: str | None,
        root: int = 0,
    ) -> tuple[Routine, Sequence[Lane]]:
        schedule = self._schedule(collective, length, dtype, root)
        program = compile_program(schedule, self._ranks, self._member)
        return self._runner.routine(program, dtype, operation), program.lanes

    def _compile_in_blocks(
        self, collective: Collective, length: int, dtype: torch.dtype, operation: str | None
    ) -> Routine | None:
        schedule = self._schedule(collective, length, dtype)
        pieces = len(schedule.lanes()) * len(self._ranks)
        if length * dtype.itemsize < pieces * _SHORTEST_PIECE_BYTES:
            return None
        program = compile_program(schedule, self._ranks, self._member, in_blocks=True)
        return self._runner.routine(program, dtype, operation)

    def _schedule(
        self, collective: Collective, length: int, dtype: torch.dtype, root: int = 0
    ) -> Schedule:
        grid, fabric = self._grid, self._fabric
        return choose(collective, grid, length, dtype.itemsize, fabric, root, self._algorithm)
