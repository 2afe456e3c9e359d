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

from fugaku_llm.collectives.schedules import Collective
from fugaku_llm.collectives.transports.base import Pending, Transport

BACKEND = "tofu"


class Collectives(Protocol):
    """With `may_return`, a call may give what to wait for instead of finishing."""

    def all_reduce(
        self, flat: Tensor, operation: str, may_return: bool = False
    ) -> Pending | None: ...

    def blocks(self, collective: Collective, whole: Tensor) -> bool:
        """Whether that call finishes first even so, on any transport."""

    def broadcast(self, flat: Tensor, root: int) -> None: ...

    def reduce_scatter(
        self, part: Tensor, whole: Tensor, operation: str, may_return: bool = False
    ) -> Pending | None: ...

    def all_gather(
        self, whole: Tensor, part: Tensor, may_return: bool = False
    ) -> Pending | None: ...


def message_tag(transport: Transport, group_name: str, channel: int | str) -> int:
    """All groups share one transport and differ by tag, so making a group sends nothing."""
    return zlib.crc32(f"{group_name}/{channel}".encode()) % transport.tags


class _Work(dist.Work):
    """What has nothing pending has finished. `then` follows the last wait."""

    def __init__(
        self,
        tensors: Any,
        pending: Sequence[Pending | None] = (),
        then: Callable[[], None] | None = None,
    ) -> None:
        super().__init__()
        self._tensors, self._pending, self._then = tensors, pending, then

    def wait(self, timeout: timedelta | None = None) -> bool:
        for each in filter(None, self._pending):
            each.wait()
        if self._then:
            self._then()
        self._pending, self._then = (), None
        return True

    def is_completed(self) -> bool:
        return all(each.finished() for each in filter(None, self._pending)) and self.wait()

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
        self.write_back()

    def write_back(self) -> None:
        if not self._tensor.is_contiguous():
            self._tensor.detach().copy_(self.flat.view(self._tensor.shape))


def _flat(tensor: Tensor) -> Tensor:
    if tensor.dim() == 1 and not tensor.requires_grad and tensor.is_contiguous():
        return tensor
    return tensor.detach().contiguous().view(-1)


def _may_return(opts: Any, result: Tensor, operation: str = "SUM") -> bool:
    """Whether the caller will wait later, and nothing is left to do after the collective."""
    return opts is not None and opts.asyncOp and operation != "AVG" and result.is_contiguous()


class ScheduledGroup(dist.ProcessGroup):
    """The method names and signatures are those that torch.distributed calls."""

    def __init__(
        self, name: str, ranks: Sequence[int], transport: Transport, collectives: Collectives
    ) -> None:
        self._member = ranks.index(transport.rank)
        super().__init__(self._member, len(ranks))  # type: ignore[call-arg]
        self._name, self._ranks = name, ranks
        self.transport, self.collectives = transport, collectives
        # A message's memory must outlive it, even if the caller drops the work unfinished.
        self._in_flight: dict[int, tuple[Pending, Tensor]] = {}

    def getBackendName(self) -> str:
        return BACKEND

    def getGroupName(self) -> str:
        return self._name

    def allreduce(self, tensors: list[Tensor], opts: Any = None) -> dist.Work:
        operation, pending = _operation(opts), []
        combine = "SUM" if operation == "AVG" else operation
        for tensor in tensors:
            with _Flat(tensor) as flat:
                if len(self._ranks) > 1 and flat.numel():
                    early = _may_return(opts, tensor, operation)
                    pending.append(self.collectives.all_reduce(flat, combine, early))
                    self._average(flat, operation)
        return _Work(tensors, pending)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        """An all-reduce takes no longer: the root's links are the limit of both."""
        is_root = opts.rootRank == self._member
        return self.allreduce(tensors if is_root else [each.clone() for each in tensors], opts)

    def broadcast(self, tensors: list[Tensor], opts: Any) -> dist.Work:
        for tensor in tensors:
            with _Flat(tensor) as flat:
                if len(self._ranks) > 1 and flat.numel():
                    self.collectives.broadcast(flat, opts.rootRank)
        return _Work(tensors)

    def all_gather_single(self, whole: Tensor, part: Tensor, opts: Any = None) -> dist.Work:
        self._check_parts(whole, part)
        pending = None
        with _Flat(whole) as flat:
            if len(self._ranks) == 1:
                flat.copy_(_flat(part))
            elif flat.numel():
                pending = self.collectives.all_gather(flat, _flat(part), _may_return(opts, whole))
        return _Work([whole], [pending])

    def reduce_scatter_single(self, part: Tensor, whole: Tensor, opts: Any = None) -> dist.Work:
        self._check_parts(whole, part)
        operation, pending = _operation(opts), None
        with _Flat(part) as flat:
            if len(self._ranks) == 1:
                flat.copy_(_flat(whole))
            elif flat.numel():
                combine = "SUM" if operation == "AVG" else operation
                early = _may_return(opts, part, operation)
                pending = self.collectives.reduce_scatter(flat, _flat(whole), combine, early)
                self._average(flat, operation)
        return _Work([part], [pending])

    def all_gather_single_coalesced(
        self, wholes: list[Tensor], parts: list[Tensor], opts: Any = None
    ) -> dist.Work:
        for whole, part in zip(wholes, parts, strict=True):
            self.all_gather_single(whole, part)
        return _Work(wholes)

    def reduce_scatter_single_coalesced(
        self, parts: list[Tensor], wholes: list[Tensor], opts: Any = None
    ) -> dist.Work:
        for part, whole in zip(parts, wholes, strict=True):
            self.reduce_scatter_single(part, whole, opts).wait()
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
        return self._post(self.transport.send, tensor, member, channel)

    def _receive(self, tensor: Tensor, member: int, channel: int | str) -> dist.Work:
        return self._post(self.transport.receive, tensor, member, channel, writes=True)

    def _post(
        self,
        post: Callable[..., Pending],
        tensor: Tensor,
        member: int,
        channel: int | str,
        writes: bool = False,
    ) -> dist.Work:
        if not tensor.numel():
            return _Work([tensor])
        content, tag = _Flat(tensor), message_tag(self.transport, self._name, channel)
        message = post(content.flat, self._ranks[member], tag)
        self._in_flight[id(message)] = message, content.flat

        def finish() -> None:
            del self._in_flight[id(message)]
            if writes:
                content.write_back()

        return _Work([tensor], [message], finish)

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
