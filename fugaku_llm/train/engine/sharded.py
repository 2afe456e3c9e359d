"""Our ZeRO 1, for fp32 on the tuned kernels. It owns the weights, the gradients and the state.

DeepSpeed's is written for 16-bit weights. It keeps an fp32 master copy, moves gradients through a
bucket and back, all-reduces what it could reduce-scatter, flattens them again, and checks,
measures and clips them in passes of their own.
"""

import math
from collections import defaultdict
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn

from fugaku_llm.collectives.backend import works_in_background
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.layers import share_of
from fugaku_llm.train.engine.optimizer import Fragment, Optimizer
from fugaku_llm.train.engine.workarounds import deepspeed
from fugaku_llm.train.optimizers.rule import Update, UpdateRule, WholeMatrixRule

_LEAST_BUCKET_VALUES, _MOST_BUCKETS = 16 << 20, 8


def _buckets(group: dict[str, Any], copies: int) -> list[list[Tensor]]:
    """Smaller ones would waste the links. A rule for whole matrices wants them in few pieces."""
    parameters = group["params"]
    total = sum(each.numel() for each in parameters)
    count = min(_MOST_BUCKETS, total // _LEAST_BUCKET_VALUES)
    if copies == 1 or count < 2 or isinstance(group["rule"], WholeMatrixRule):
        return [parameters]
    buckets = defaultdict(list)
    starts = accumulate((each.numel() for each in parameters), initial=0)
    for parameter, start in zip(parameters, starts, strict=False):
        buckets[start * count // total].append(parameter)
    return list(buckets.values())


def _is_used_once(parameter: Tensor) -> bool:
    share = share_of(parameter)
    return share.region.name != "tokens" and not share.matrix.vector


class _Buffers:
    """Parameters of one rule end to end, of which each copy of the model updates an equal part."""

    def __init__(
        self, parameters: list[Tensor], rule: UpdateRule, copies: Any, library: Library
    ) -> None:
        self.rule, self._copies = rule, copies
        self._used_once = all(map(_is_used_once, parameters))
        *offsets, total = accumulate((each.numel() for each in parameters), initial=0)
        self._offsets: dict[Tensor, int] = dict(zip(parameters, offsets, strict=True))
        # Even, as in DeepSpeed's ZeRO: with the same parts, either reads only its own checkpoint.
        size = 2 * math.ceil(total / (2 * copies.size()))
        self._weights, first = torch.zeros(size * copies.size()), size * copies.rank()
        self.own = self._weights[first:][:size]
        # Alone, a rank needs no flat gradient, and each one can take over memory from activations.
        self._grads = library.empty(len(self._weights)) if copies.size() > 1 else None
        self._own_grads = None if self._grads is None else self._grads[first:][:size]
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
        self._incomplete = len(self._offsets)
        self._reduction: Any = None

    def note_complete(self) -> None:
        """Of one gradient. With the last, the bucket can travel while backward goes on."""
        self._incomplete -= 1
        if self._incomplete or self._grads is None or not self._used_once:
            return
        # A call that blocks would hold up the stages that wait for this backward pass.
        if not self._copies.collectives.blocks("reduce_scatter", self._grads):
            self.start_reduction()

    def start_reduction(self) -> None:
        if self._grads is not None and not self._reduction:
            self._reduction = deepspeed.comm.reduce_scatter_tensor(
                self._own_grads, self._grads, group=self._copies, async_op=True
            )

    def summed_gradients(self) -> dict[Tensor, Tensor]:
        """Each fragment's gradient, summed over the copies of the model."""
        if (own := self._own_grads) is None:
            grads = (torch.zeros_like(p) if p.grad is None else p.grad for p in self.fragments)
            return {p: grad.flatten() for p, grad in zip(self.fragments, grads, strict=True)}
        self.start_reduction()
        self._reduction.wait()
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
        self._copies, self._overlaps = grid.get_data_parallel_group(), works_in_background()
        self._buffers: list[_Buffers] = []
        self._buffers_of: dict[Tensor, _Buffers] = {}
        for group in self.param_groups:
            for bucket in _buckets(group, self._copies.size()):
                self._buffers.append(_Buffers(bucket, group["rule"], self._copies, self._library))
                self._buffers_of |= dict.fromkeys(bucket, self._buffers[-1])

    def gradient_is_complete(self, parameter: Tensor) -> None:
        if self._overlaps:
            self._buffers_of[parameter].note_complete()

    def reduced_lengths(self) -> list[int]:
        return [len(each.own) * self._copies.size() for each in self._buffers]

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
        return self._buffers_of[parameter].fragments.get(parameter)

    def publish_weights(self) -> None:
        for buffers in self._buffers:
            buffers.share_weights()
