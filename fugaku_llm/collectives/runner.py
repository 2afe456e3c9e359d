"""Runs compiled programs."""

from collections.abc import Callable
from typing import Protocol

import torch

from fugaku_llm.collectives import program as actions
from fugaku_llm.collectives.program import Program
from fugaku_llm.collectives.schedules import STREAMS
from fugaku_llm.collectives.transports import Request, Transport

COMBINE: dict[str, Callable[..., torch.Tensor]] = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class Runner(Protocol):
    def run(self, program: Program, flat: torch.Tensor, operation: str = "SUM") -> None: ...


class PythonRunner:
    """Posts each message to a `Transport`."""

    def __init__(self, transport: Transport, tag: int) -> None:
        self._transport, self._tag = transport, tag
        self._scratch = torch.empty(0, dtype=torch.uint8)

    def run(self, program: Program, flat: torch.Tensor, operation: str = "SUM") -> None:
        transport, tag, combine = self._transport, self._tag, COMBINE[operation]
        scratch = self._scratch_like(flat, program.scratch_length)
        view, scratch_view = transport.view(flat), transport.view(scratch)
        posted: list[list[Request]] = [[] for _ in range(STREAMS)]
        for action, stream, peer, start, stop, place in program.rows.tolist():
            aside = stream, slice(place, place + stop - start)
            if action == actions.SEND:
                posted[stream].append(transport.send(view[start:stop], peer, tag))
            elif action in (actions.RECEIVE, actions.RECEIVE_ASIDE):
                target = view[start:stop] if action == actions.RECEIVE else scratch_view[aside]
                posted[stream].append(transport.receive(target, peer, tag))
            elif action == actions.WAIT:
                transport.wait(posted[stream])
                posted[stream] = []
            else:
                own, other = flat[start:stop], scratch[aside]
                pair = (own, other) if action == actions.COMBINE_OWN_FIRST else (other, own)
                combine(*pair, out=own)

    def _scratch_like(self, flat: torch.Tensor, length: int) -> torch.Tensor:
        """A row for each stream, kept between calls so that its pages stay mapped."""
        needed = STREAMS * max(length, 1) * flat.element_size()
        if self._scratch.numel() < needed:
            with torch.inference_mode(False):  # Later calls, outside that mode, write to it too.
                self._scratch = torch.empty(needed, dtype=torch.uint8)
        return self._scratch[:needed].view(flat.dtype).view(STREAMS, -1)
