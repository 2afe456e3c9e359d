"""Runs schedules on tensors, over a transport."""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from fugaku_llm.collectives.cost import Fabric, choose
from fugaku_llm.collectives.schedules import STREAMS, Algorithm, Collective, Lane
from fugaku_llm.collectives.topology import Grid
from fugaku_llm.collectives.transports import Request, Transport

# Reordering all gradients at once would take as much memory again as they do.
_SLAB_BYTES_PER_MEMBER = 4 << 20

COMBINE: dict[str, Callable[..., torch.Tensor]] = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class _Step(NamedTuple):
    stream: int
    receives: list[tuple[int, slice]]
    """Global rank, and the elements that its message replaces."""
    addends: list[tuple[int, slice, slice, bool]]
    """Global rank, the elements its message is added to, its place in the scratch, `own_first`."""
    sends: list[tuple[int, slice]]


class _Program(NamedTuple):
    """One member's part of a schedule, in plain integers."""

    steps: list[_Step]
    scratch_length: int
    lanes: list[Lane]


class Executor:
    """One group's collectives, on flat contiguous tensors."""

    def __init__(
        self,
        transport: Transport,
        ranks: Sequence[int],
        tag: int,
        grid: Grid,
        fabric: Fabric,
        algorithm: Algorithm | None = None,
    ) -> None:
        self._transport, self._ranks, self._tag = transport, ranks, tag
        self._grid, self._fabric, self._algorithm = grid, fabric, algorithm
        self._member = ranks.index(transport.rank)
        self._scratch = torch.empty(0, dtype=torch.uint8)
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
    ) -> _Program:
        schedule = choose(
            collective, self._grid, length, item_bytes, self._fabric, root, self._algorithm
        )
        steps, room = [], [0] * STREAMS
        for stream, transfers in schedule.steps(np.array([self._member])):
            step, used = _Step(stream, [], [], []), 0
            for send, receive, reduces, own_first in transfers:
                peer, start, stop = (column.item() for column in send)
                if stop > start:
                    step.sends.append((self._ranks[peer], slice(start, stop)))
                peer, start, stop = (column.item() for column in receive)
                if stop > start and reduces:
                    place = slice(used, used := used + stop - start)
                    first = bool(np.all(own_first))
                    step.addends.append((self._ranks[peer], slice(start, stop), place, first))
                elif stop > start:
                    step.receives.append((self._ranks[peer], slice(start, stop)))
            room[stream] = max(room[stream], used)
            steps.append(step)
        lanes = [lane for lane in schedule.lanes() if lane.stop > lane.start]
        return _Program(steps, max(room), lanes)

    def _run(self, program: _Program, flat: torch.Tensor, operation: str = "SUM") -> None:
        transport, tag, combine = self._transport, self._tag, COMBINE[operation]
        view = transport.view(flat)
        scratch = self._scratch_like(flat, program.scratch_length)
        scratch_view = transport.view(scratch)
        posted: dict[int, tuple[_Step, list[Request]]] = {}

        def finish(step: _Step, requests: list[Request]) -> None:
            transport.wait(requests)
            for _, elements, place, own_first in step.addends:
                own, other = flat[elements], scratch[step.stream, place]
                combine(*((own, other) if own_first else (other, own)), out=own)

        for step in program.steps:
            if step.stream in posted:
                finish(*posted.pop(step.stream))
            # Receives go first: Gloo's notice that one is ready must not queue behind our data.
            requests = [transport.receive(view[at], peer, tag) for peer, at in step.receives]
            for peer, _, place, _ in step.addends:
                requests.append(transport.receive(scratch_view[step.stream, place], peer, tag))
            for peer, elements in step.sends:
                requests.append(transport.send(view[elements], peer, tag))
            posted[step.stream] = step, requests
        for step, requests in posted.values():
            finish(step, requests)

    def _scratch_like(self, flat: torch.Tensor, length: int) -> torch.Tensor:
        """A row for each stream, kept between calls so that its pages stay mapped."""
        needed = STREAMS * max(length, 1) * flat.element_size()
        if self._scratch.numel() < needed:
            with torch.inference_mode(False):  # Later calls, outside that mode, write to it too.
                self._scratch = torch.empty(needed, dtype=torch.uint8)
        return self._scratch[:needed].view(flat.dtype).view(STREAMS, -1)
