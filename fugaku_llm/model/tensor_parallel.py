"""Megatron's two operators (Shoeybi et al., 2019), which bracket every divided region."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


@dataclass(frozen=True)
class TensorGroup:
    """The ranks that share each layer. The default is one rank alone."""

    rank: int = 0
    size: int = 1
    group: dist.ProcessGroup | None = None
    all_reduce: Callable[..., Any] = dist.all_reduce
    meanwhile: Callable[[], None] | None = None
    """Work to do while a gradient is being summed."""

    def enter(self, x: Tensor) -> Tensor:
        """f: every rank reads the same input, so their gradients for it are summed."""
        return x if self.size == 1 else _Enter.apply(x, self)

    def leave(self, x: Tensor) -> Tensor:
        """g: the ranks' partial outputs are summed."""
        return x if self.size == 1 else _Leave.apply(x, self)

    def summed(self, x: Tensor, meanwhile: Callable[[], None] | None = None) -> Tensor:
        """In place: both operators meet only a product's fresh result, which nothing else holds."""
        total = x.detach().contiguous()
        work = self.all_reduce(total, group=self.group, async_op=bool(meanwhile))
        if meanwhile:
            meanwhile()
        if work:
            work.wait()
        return total


class _Enter(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ranks: TensorGroup) -> Tensor:
        ctx.ranks = ranks
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return ctx.ranks.summed(grads[0], ctx.ranks.meanwhile), None


class _Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, ranks: TensorGroup) -> Tensor:
        return ranks.summed(x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None]:
        return grads[0], None
