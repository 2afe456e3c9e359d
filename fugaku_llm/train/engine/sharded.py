"""ZeRO 1 in fp32 without its copies.

DeepSpeed's optimizer is written for 16-bit weights. It keeps an fp32 master copy, moves gradients
through a bucket and back, all-reduces what it could reduce-scatter, flattens them again, and
checks, measures and clips them in passes of their own. This takes over its reduction and its
step. The partitions, the state and the schedule stay DeepSpeed's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.native import AdamW
from fugaku_llm.train.engine.workarounds import deepspeed


@dataclass(frozen=True)
class _Fragment:
    """The part of a parameter that this rank updates."""

    parameter: nn.Parameter
    span: slice
    """In the rank's partition."""
    counted: bool
    """False if another rank holds the same values, and adds them to the norm."""


class _Group:
    """One parameter group's partition and gradients."""

    def __init__(self, zero: Any, index: int, library: Library) -> None:
        self._library, self._copies = library, zero.real_dp_process_group[index]
        self._parameters = zero.round_robin_bit16_groups[index]
        self._offsets = zero.round_robin_bit16_offsets[index]
        self._weights = zero.bit16_groups_flat[index].detach()
        self.master = zero.single_partition_of_fp32_groups[index]
        self.master.data = zero.parallel_partitioned_bit16_groups[index][self._copies.rank()].data
        self.fragments = list(self._fragments(zero.model_parallel_rank))
        # Alone, a rank needs no flat gradient, and each one can take over memory from activations.
        self._flat = library.empty(len(self._weights)) if self._copies.size() > 1 else None
        self.clear()

    def _fragments(self, model_parallel_rank: int) -> Iterator[_Fragment]:
        size = len(self.master)
        for parameter, offset in zip(self._parameters, self._offsets, strict=True):
            start = offset - self._copies.rank() * size
            span = slice(max(0, start), min(size, start + parameter.numel()))
            original = parameter.tensor_model_parallel or model_parallel_rank == 0
            if span.start < span.stop:
                tied_copy = getattr(parameter, "ds_pipe_replicated", False)
                yield _Fragment(parameter, span, original and not tied_copy)

    def clear(self) -> None:
        if self._flat is not None:
            self._flat.zero_()
        for parameter, offset in zip(self._parameters, self._offsets, strict=True):
            flat = None if self._flat is None else self._flat[offset:][: parameter.numel()]
            parameter.grad = None if flat is None else flat.view_as(parameter)

    def summed_gradients(self) -> list[Tensor]:
        """Each fragment's gradient, summed over the copies of the model."""
        if self._flat is None:
            grads = [(f.parameter, f.parameter.grad) for f in self.fragments]
            return [(torch.zeros_like(p) if grad is None else grad).flatten() for p, grad in grads]
        partition = self._library.empty(len(self.master))
        deepspeed.comm.reduce_scatter_tensor(partition, self._flat, group=self._copies)
        return [partition[fragment.span] for fragment in self.fragments]

    def share_weights(self) -> None:
        if self._flat is not None:
            deepspeed.comm.all_gather_into_tensor(self._weights, self.master.data, self._copies)


class ShardedOptimizer:
    """Installs itself on DeepSpeed's ZeRO 1 optimizer."""

    def __init__(self, zero: Any, library: Library) -> None:
        self._zero, self._library = zero, library
        self._groups = [_Group(zero, index, library) for index in range(len(zero.bit16_groups))]
        # DeepSpeed's views of the master copy would keep it alive.
        zero._link_all_hp_params()
        # These hooks only feed the buckets.
        for hook in zero._grad_acc_hooks:
            hook.remove()
        zero.step = self.step
        # `step` does both, so that a gradient is reduced, used and cleared in one place.
        zero.reduce_gradients = zero.zero_grad = lambda *_, **__: None

    def step(self) -> None:
        zero = self._zero
        copies = zero.dp_process_group.size()
        gradients = [group.summed_gradients() for group in self._groups]
        norm = self._norm(gradients) / copies
        zero.overflow = not math.isfinite(norm)
        zero._global_grad_norm = norm
        if not zero.overflow:
            excess = max(1, (norm + 1e-6) / zero.clip_grad) if zero.clip_grad else 1
            for group, grads, options in zip(
                self._groups, gradients, zero.param_groups, strict=True
            ):
                self._update(group, grads, options, 1 / (copies * excess))
                group.share_weights()
        for group in self._groups:
            group.clear()

    def _norm(self, gradients: list[list[Tensor]]) -> float:
        squares = [0.0]
        for group, grads in zip(self._groups, gradients, strict=True):
            for fragment, grad in zip(group.fragments, grads, strict=True):
                # Times 0, so that a NaN in an uncounted copy still stops the step on every rank.
                squares.append(self._library.sum_of_squares(grad) * fragment.counted)
        total = torch.tensor(sum(squares), dtype=torch.float64)
        deepspeed.comm.all_reduce(total, group=self._zero.dp_process_group)
        self._zero._model_parallel_all_reduce(total, deepspeed.comm.ReduceOp.SUM)
        return math.sqrt(total)

    def _update(
        self, group: _Group, grads: list[Tensor], options: dict[str, Any], scale: float
    ) -> None:
        state = self._zero.optimizer.state[group.master]
        state["step"] += 1
        settings = AdamW(
            *(options["lr"], *options["betas"], options["eps"], options["weight_decay"]),
            *(float(state["step"]), scale),
        )
        for fragment, grad in zip(group.fragments, grads, strict=True):
            weight, mean, square = (
                flat[fragment.span]
                for flat in (group.master.data, state["exp_avg"], state["exp_avg_sq"])
            )
            self._library.adamw(settings, weight, grad, mean, square)
