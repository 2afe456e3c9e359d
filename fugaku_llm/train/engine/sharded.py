"""Our ZeRO 1, for fp32 on the tuned kernels. It owns the weights, the gradients and the state.

DeepSpeed's is written for 16-bit weights. It keeps an fp32 master copy, moves gradients through a
bucket and back, all-reduces what it could reduce-scatter, flattens them again, and checks,
measures and clips them in passes of their own.
"""

import math
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.train.engine.optimizer import Fragment, Optimizer
from fugaku_llm.train.engine.workarounds import deepspeed
from fugaku_llm.train.optimizers.rule import Update


class _Buffers:
    """One group's parameters end to end, of which each copy of the model updates an equal part."""

    def __init__(self, group: dict[str, Any], copies: Any, library: Library) -> None:
        self.rule, self._copies, self._library = group["rule"], copies, library
        *offsets, total = accumulate((each.numel() for each in group["params"]), initial=0)
        self._offsets: dict[Tensor, int] = dict(zip(group["params"], offsets, strict=True))
        # Even, as in DeepSpeed's ZeRO: with the same parts, a run resumes exactly on either.
        size = 2 * math.ceil(total / (2 * copies.size()))
        self._weights, first = torch.zeros(size * copies.size()), size * copies.rank()
        self.own = self._weights[first:][:size]
        # Alone, a rank needs no flat gradient, and each one can take over memory from activations.
        self._grads = library.empty(len(self._weights)) if copies.size() > 1 else None
        flats = {"weight": self.own} | {kind: torch.zeros(size) for kind in self.rule.state}
        self.fragments: dict[Tensor, Fragment] = {}
        self._spans: list[slice] = []
        for parameter, offset in self._offsets.items():
            parameter.data = self._view(self._weights, parameter).copy_(parameter.data)
            span = slice(max(0, offset - first), min(size, offset + parameter.numel() - first))
            if span.start < span.stop:
                values = {kind: flat[span] for kind, flat in flats.items()}
                self.fragments[parameter] = Fragment(first + span.start - offset, values)
                self._spans.append(span)

    def _view(self, flat: Tensor, parameter: Tensor) -> Tensor:
        return flat[self._offsets[parameter] :][: parameter.numel()].view_as(parameter)

    def clear_gradients(self) -> None:
        flat = None if self._grads is None else self._grads.zero_()
        for parameter in self._offsets:
            parameter.grad = None if flat is None else self._view(flat, parameter)

    def summed_gradients(self) -> dict[Tensor, Tensor]:
        """Each fragment's gradient, summed over the copies of the model."""
        if self._grads is None:
            grads = (torch.zeros_like(p) if p.grad is None else p.grad for p in self.fragments)
            return {p: grad.flatten() for p, grad in zip(self.fragments, grads, strict=True)}
        own = self._library.empty(len(self.own))
        deepspeed.comm.reduce_scatter_tensor(own, self._grads, group=self._copies)
        return {p: own[span] for p, span in zip(self.fragments, self._spans, strict=True)}

    def share_weights(self) -> None:
        if self._grads is not None:
            deepspeed.comm.all_gather_into_tensor(self._weights, self.own, self._copies)


class ShardedOptimizer(Optimizer):
    def __init__(
        self, model: nn.Module, train: TrainSettings, kernels: TunedKernels, grid: Any
    ) -> None:
        super().__init__(model, train, kernels, grid)
        self._library, self._clip, self._norm = kernels.library, train.clip, math.nan
        self._copies = grid.get_data_parallel_group()
        self._buffers = [_Buffers(each, self._copies, self._library) for each in self.param_groups]

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        copies, square = self._copies.size(), self._library.sum_of_squares
        gradients = [each.summed_gradients() for each in self._buffers]
        # Times 0, so that a NaN in a replica still stops the step on every rank.
        squares = sum(
            square(grad) * (not self.is_replica(parameter))
            for grads in gradients
            for parameter, grad in grads.items()
        )
        total = torch.tensor(squares, dtype=torch.float64)
        for ranks in (self._copies, self._grid.get_model_parallel_group()):
            deepspeed.comm.all_reduce(total, group=ranks)
        self._norm = math.sqrt(total) / copies
        if not math.isfinite(self._norm):
            return
        excess = max(1, (self._norm + 1e-6) / self._clip) if self._clip else 1
        update = Update(self._kernels, self.lr, self.updates + 1, 1 / (copies * excess))
        for buffers, grads in zip(self._buffers, gradients, strict=True):
            self._apply(buffers.rule, update, buffers.own, grads)
        self.publish_weights()

    def begin_step(self) -> float:
        for buffers in self._buffers:
            buffers.clear_gradients()
        return 1.0

    def grad_norm(self) -> float | None:
        return self._norm if math.isfinite(self._norm) else None

    def fragment_of(self, parameter: nn.Parameter) -> Fragment | None:
        return next(filter(None, (each.fragments.get(parameter) for each in self._buffers)), None)

    def publish_weights(self) -> None:
        for buffers in self._buffers:
            buffers.share_weights()
