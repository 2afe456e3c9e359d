"""torch.distributed's interface, on top of four collectives and point-to-point messages."""

# torch's stubs list convenience overloads, which torch.distributed never calls.
# mypy: disable-error-code="override"

import zlib
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from fugaku_llm.collectives.transports import Request, Transport

BACKEND = "tofu"


class Collectives(Protocol):
    def all_reduce(self, flat: Tensor, operation: str) -> None: ...

    def broadcast(self, flat: Tensor, root: int) -> None: ...

    def reduce_scatter(self, part: Tensor, whole: Tensor, operation: str) -> None: ...

    def all_gather(self, whole: Tensor, part: Tensor) -> None: ...


def message_tag(transport: Transport, group_name: str, channel: int | str) -> int:
    """All groups share one transport and differ by tag, so making a group sends nothing."""
    return zlib.crc32(f"{group_name}/{channel}".encode()) % transport.tags


class _Work(dist.Work):
    """Collectives have finished when they return. Only a send or receive has something to do."""

    def __init__(self, tensors: Any, finish: Callable[[], None] | None = None) -> None:
        super().__init__()
        self._tensors, self._finish = tensors, finish

    def wait(self, timeout: timedelta | None = None) -> bool:
        if self._finish:
            self._finish()
            self._finish = None
        return True

    def is_completed(self) -> bool:
        return self._finish is None

    def get_future(self) -> torch.futures.Future:
        self.wait()
        future: torch.futures.Future = torch.futures.Future()
        future.set_result(self._tensors)
        return future


class _Flat:
    """A tensor as a flat contiguous one. If that took a copy, leaving writes it back."""

    def __init__(self, tensor: Tensor) -> None:
        self._tensor, self.flat = tensor, _flat(tensor)

    def __enter__(self) -> Tensor:
        return self.flat

    def __exit__(self, *_: object) -> None:
        if not self._tensor.is_contiguous():
            self._tensor.detach().copy_(self.flat.view(self._tensor.shape))


def _flat(tensor: Tensor) -> Tensor:
    return tensor.detach().contiguous().view(-1)


class ScheduledGroup(dist.ProcessGroup):
    """The method names and signatures are those that torch.distributed calls."""

    def __init__(
        self, name: str, ranks: Sequence[int], transport: Transport, collectives: Collectives
    ) -> None:
        self._member = ranks.index(transport.rank)
        super().__init__(self._member, len(ranks))  # type: ignore[call-arg]
        self._name, self._ranks = name, ranks
        self._transport, self._collectives = transport, collectives
        # A message's memory must outlive it, even if the caller drops the work unfinished.
        self._in_flight: dict[int, tuple[Request, Tensor]] = {}

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def close_transport(self) -> None:
        """Ends this group's messages, and those of every other."""
        self._transport.close()

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        operation = _operation(opts)
        for tensor in tensors:
            with _Flat(tensor) as flat:
                if len(self._ranks) > 1 and flat.numel():
                    self._collectives.all_reduce(flat, "SUM" if operation == "AVG" else operation)
                    self._average(flat, operation)
        return _Work(tensors)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        """An all-reduce takes no longer: the root's links are the limit of both."""
        is_root = opts.rootRank == self._member
        return self.allreduce(tensors if is_root else [each.clone() for each in tensors], opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        for tensor in tensors:
            with _Flat(tensor) as flat:
                if len(self._ranks) > 1 and flat.numel():
                    self._collectives.broadcast(flat, opts.rootRank)
        return _Work(tensors)

    def all_gather_single(self, whole: Tensor, part: Tensor, opts: Any = None) -> dist.Work:
        self._check_parts(whole, part)
        with _Flat(whole) as flat:
            if len(self._ranks) == 1:
                flat.copy_(_flat(part))
            elif flat.numel():
                self._collectives.all_gather(flat, _flat(part))
        return _Work([whole])

    def reduce_scatter_single(self, part: Tensor, whole: Tensor, opts: Any = None) -> dist.Work:
        self._check_parts(whole, part)
        operation = _operation(opts)
        with _Flat(part) as flat:
            if len(self._ranks) == 1:
                flat.copy_(_flat(whole))
            elif flat.numel():
                combine = "SUM" if operation == "AVG" else operation
                self._collectives.reduce_scatter(flat, _flat(whole), combine)
                self._average(flat, operation)
        return _Work([part])

    def all_gather_single_coalesced(
        self, wholes: list[Tensor], parts: list[Tensor], opts: Any = None
    ) -> dist.Work:
        for whole, part in zip(wholes, parts, strict=True):
            self.all_gather_single(whole, part, opts)
        return _Work(wholes)

    def reduce_scatter_single_coalesced(
        self, parts: list[Tensor], wholes: list[Tensor], opts: Any = None
    ) -> dist.Work:
        for part, whole in zip(parts, wholes, strict=True):
            self.reduce_scatter_single(part, whole, opts)
        return _Work(parts)

    def allgather(
        self, outputs: list[list[Tensor]], parts: list[Tensor], opts: Any = None
    ) -> dist.Work:
        for blocks, part in zip(outputs, parts, strict=True):
            whole = part.new_empty(len(blocks), part.numel())
            self.all_gather_single(whole, part)
            for block, row in zip(blocks, whole, strict=True):
                block.detach().copy_(row.view(block.shape))
        return _Work(outputs)

    def reduce_scatter(
        self, parts: list[Tensor], inputs: list[list[Tensor]], opts: Any = None
    ) -> dist.Work:
        wholes = [torch.stack([_flat(block) for block in blocks]) for blocks in inputs]
        return self.reduce_scatter_single_coalesced(parts, wholes, opts)

    def gather(self, outputs: list[list[Tensor]], parts: list[Tensor], opts: Any) -> dist.Work:
        if opts.rootRank != self._member:
            self._send(parts[0], opts.rootRank, "gather").wait()
            return _Work(outputs)
        for member, block in enumerate(outputs[0]):
            if member == self._member:
                block.detach().copy_(parts[0].detach())
            else:
                self._receive(block, member, "gather").wait()
        return _Work(outputs)

    def scatter(self, parts: list[Tensor], inputs: list[list[Tensor]], opts: Any) -> dist.Work:
        if opts.rootRank != self._member:
            self._receive(parts[0], opts.rootRank, "scatter").wait()
            return _Work(parts)
        for member, block in enumerate(inputs[0]):
            if member == self._member:
                parts[0].detach().copy_(block.detach())
            else:
                self._send(block, member, "scatter").wait()
        return _Work(parts)

    def barrier(self, opts: Any = None) -> dist.Work:
        return self.allreduce([torch.zeros(1, dtype=torch.int32)])

    def send(self, tensors: list[Tensor], member: int, tag: int) -> dist.Work:
        return self._send(tensors[0], member, tag)

    def recv(self, tensors: list[Tensor], member: int, tag: int) -> dist.Work:
        return self._receive(tensors[0], member, tag)

    def _send(self, tensor: Tensor, member: int, channel: int | str) -> dist.Work:
        return _Work([tensor], self._post(self._transport.send, _flat(tensor), member, channel))

    def _receive(self, tensor: Tensor, member: int, channel: int | str) -> dist.Work:
        target = _Flat(tensor)
        wait = self._post(self._transport.receive, target.flat, member, channel)

        def finish() -> None:
            with target:
                wait()

        return _Work([tensor], finish)

    def _post(
        self, post: Callable[..., Request], flat: Tensor, member: int, channel: int | str
    ) -> Callable[[], None]:
        if not flat.numel():
            return lambda: None
        tag = message_tag(self._transport, self._name, channel)
        request = post(self._transport.view(flat), self._ranks[member], tag)
        self._in_flight[id(request)] = request, flat

        def wait() -> None:
            self._transport.wait([request])
            del self._in_flight[id(request)]

        return wait

    def _check_parts(self, whole: Tensor, part: Tensor) -> None:
        if whole.numel() != part.numel() * len(self._ranks) or whole.dtype != part.dtype:
            raise ValueError(
                f"{whole.numel()} elements of {whole.dtype} are not {len(self._ranks)} parts "
                f"of {part.numel()} elements of {part.dtype}"
            )

    def _average(self, total: Tensor, operation: str) -> None:
        if operation == "AVG":
            rounding = None if total.is_floating_point() else "trunc"
            total.div_(len(self._ranks), rounding_mode=rounding)


def _operation(opts: Any) -> str:
    return "SUM" if opts is None else opts.reduceOp.op.name
