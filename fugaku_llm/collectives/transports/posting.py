"""Runs programs from Python, message by message, for a transport that C cannot call."""

from collections.abc import Callable

import torch

from fugaku_llm.collectives import program as actions
from fugaku_llm.collectives.program import Program
from fugaku_llm.collectives.schedules import STREAMS
from fugaku_llm.collectives.transports.base import Pending, Routine, Runner, Transport

COMBINE: dict[str, Callable[..., torch.Tensor]] = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


class PostingRunner(Runner):
    """Its routines always finish before they return."""

    def __init__(self, transport: Transport, tag: int) -> None:
        super().__init__()
        self._transport, self._tag = transport, tag

    def routine(self, program: Program, dtype: torch.dtype, operation: str | None) -> Routine:
        scratch, rows = self._scratch_for(program, dtype), program.rows.tolist()

        def run(flat: torch.Tensor, may_return: bool) -> None:
            self._post(rows, flat, scratch, COMBINE[operation or "SUM"])

        return run

    def _post(
        self, rows: list[list[int]], flat: torch.Tensor, scratch: torch.Tensor, combine: Callable
    ) -> None:
        transport, tag = self._transport, self._tag
        posted: list[list[Pending]] = [[] for _ in range(STREAMS)]
        operands: list[list[tuple[torch.Tensor, ...]]] = [[] for _ in range(STREAMS)]
        for action, stream, peer, start, stop, place in rows:
            if action == actions.WAIT:
                for message in posted[stream]:
                    message.wait()
                for first, second, own in operands[stream]:
                    combine(first, second, out=own)
                posted[stream], operands[stream] = [], []
                continue
            target = own = flat[start:stop]
            if action not in (actions.SEND, actions.RECEIVE):
                target = scratch[stream, place : place + stop - start]
                pair = (target, own) if action == actions.SWAP_OWN_LAST else (own, target)
                operands[stream].append((*pair, own))
            post = transport.send if action == actions.SEND else transport.receive
            posted[stream].append(post(target, peer, tag))
