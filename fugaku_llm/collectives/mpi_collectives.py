"""The MPI library's own collectives, since PyTorch's wheels have no MPI backend."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch

from fugaku_llm.collectives.schedules import Collective
from fugaku_llm.collectives.transports.mpi import MpiTransport

_LOGICAL = {"SUM": "LOR", "MAX": "LOR", "BOR": "LOR", "BXOR": "LXOR"}


class MpiCollectives:
    """Stands in for `Executor`. The calls block, as libraries tune those best."""

    def __init__(self, transport: MpiTransport, ranks: Sequence[int], tag: int) -> None:
        self._transport, self._mpi = transport, transport.mpi
        self._ranks, self._tag = ranks, tag

    def blocks(self, collective: Collective, whole: torch.Tensor) -> bool:
        return True

    def all_reduce(self, flat: torch.Tensor, operation: str, may_return: bool = False) -> None:
        wide = _widened(flat)
        with self._transport.paused():
            self._communicator.Allreduce(
                self._mpi.IN_PLACE, wide.numpy(), self._operation(operation, flat)
            )
        if wide is not flat:
            flat.copy_(wide)

    def reduce_scatter(
        self, part: torch.Tensor, whole: torch.Tensor, operation: str, may_return: bool = False
    ) -> None:
        wide = _widened(whole)
        result = torch.empty_like(part, dtype=wide.dtype)
        with self._transport.paused():
            self._communicator.Reduce_scatter_block(
                wide.numpy(), result.numpy(), self._operation(operation, whole)
            )
        part.copy_(result)

    def all_gather(self, whole: torch.Tensor, part: torch.Tensor, may_return: bool = False) -> None:
        # `part` is often a view of `whole`, which MPI allows only in this form.
        whole.view(len(self._ranks), -1)[self._ranks.index(self._transport.rank)] = part
        with self._transport.paused():
            self._communicator.Allgather(self._mpi.IN_PLACE, _bytes(whole))

    def broadcast(self, flat: torch.Tensor, root: int) -> None:
        with self._transport.paused():
            self._communicator.Bcast(_bytes(flat), root)

    @cached_property
    def _communicator(self) -> Any:
        """Made at the first collective, since many groups never have one."""
        world = self._transport.world
        return world.Create_group(world.group.Incl(list(self._ranks)), self._tag)

    def _operation(self, name: str, flat: torch.Tensor) -> Any:
        if flat.dtype == torch.bool:
            return getattr(self._mpi, _LOGICAL.get(name, "LAND"))
        return getattr(self._mpi, "PROD" if name == "PRODUCT" else name)


def _widened(flat: torch.Tensor) -> torch.Tensor:
    """MPI has no arithmetic on 16-bit floats."""
    return flat.float() if flat.dtype in (torch.float16, torch.bfloat16) else flat


def _bytes(flat: torch.Tensor) -> Any:
    """NumPy has no bfloat16."""
    return (flat.view(torch.int16) if flat.element_size() == 2 else flat).numpy()
