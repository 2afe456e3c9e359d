"""The output projection fused with cross-entropy, a few hundred tokens at a time.

A tile's logits are turned into gradients at once, while they exist, and backward only scales
those. Recomputing the logits instead would add a fourth product to the model's largest three.
"""

from math import ceil
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.autograd.function import once_differentiable

from fugaku_llm.kernels.plain import IGNORED_TARGET, join_softmax
from fugaku_llm.kernels.weight_cache import WeightCache

# Each tile passes over the whole weight and its gradient, which smaller tiles would not repay.
TILE_TOKENS, NARROW_TILE_TOKENS = 384, 512
# Another rank's words may outweigh all of ours by more than a float can hold. Past e^40 ours count
# for nothing either way.
_NEGLIGIBLE_GAP = 40
_LEAST_GAIN = 1e-6


class LinearCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weights: WeightCache,
        x: Tensor,
        weight: Tensor,
        targets: Tensor,
        words: range,
        group: dist.ProcessGroup | None,
        z_loss: float,
        differentiate: bool,
    ) -> Tensor:
        """`words` are the real ids that this rank holds, from the weight's first row on."""
        library, count = weights.library, len(words)
        inputs, targets = x.flatten(0, -2), targets.flatten()
        counted = targets != IGNORED_TARGET
        shares = counted.float() / counted.sum().clamp(min=1)
        losses = torch.empty_like(shares)
        if differentiate:
            grad_x, grad_weight = library.empty(*x.shape), library.empty(*weight.shape)
            grad_weight[count if len(targets) else 0 :].zero_()
        rounded = library.activation is not torch.float32
        tiles = max(1, ceil(len(targets) / (NARROW_TILE_TOKENS if rounded else TILE_TOKENS)))
        height = max(1, ceil(len(targets) / tiles))
        # The odd stride keeps a column of logits from falling in one cache set.
        buffer = library.empty(height, (ceil(count / 64) | 1) * 64)
        for begin in range(0, len(targets), height):
            tile = slice(begin, begin + height)
            rows, ids = inputs[tile], targets[tile] - words.start
            ours = ((ids >= 0) & (ids < count)).nonzero()[:, 0]
            ids = ids[ours]
            logits = buffer[: len(rows), :count]
            library.gemm(rows, weights.operand(weight, transposed=True, rows=count), logits)
            right = logits[ours, ids]
            picked = shares.new_zeros(len(rows)).index_put_((ours,), right)
            maxima, sums = library.exponentiate_rows(logits)
            if group is not None and group.size() > 1:
                # Ranks weigh their words against each other by logarithms, too coarse in fp32.
                sums = sums.double()
            log_sums, picked = join_softmax(maxima + sums.log(), picked, group)
            losses[tile] = log_sums - picked
            if not differentiate:
                continue
            # The logits' gradient is factors * (logits - totals * one-hot). Applying the factors
            # to the narrow operands saves another pass over the logits.
            totals = (log_sums - maxima).clamp(max=_NEGLIGIBLE_GAP).exp().float()
            factors = shares[tile] / totals
            if z_loss:  # It multiplies the softmax, and not the one-hot.
                gains = 1 + 2 * z_loss * log_sums.float()
                gains = gains.abs().clamp(min=_LEAST_GAIN).copysign(gains)
                totals, factors = totals / gains, factors * gains
            logits = library.exponentials(logits)
            # A likely word's term nearly cancels, which its rounded value would not survive.
            terms = (right - maxima[ours]).exp() if rounded else logits[ours, ids]
            terms = (terms - totals[ours]).to(logits.dtype)
            # In a sum, the target's large term would swallow the tiny ones that follow it, which
            # all have one sign. Beside rounded operands that is nothing.
            logits[ours, ids] = terms if rounded else 0
            factors = factors[:, None]
            grad_rows, grad_words = grad_x.flatten(0, -2)[tile], grad_weight[:count]
            library.gemm(logits, weights.operand(weight, transposed=False, rows=count), grad_rows)
            if not rounded:
                grad_rows[ours] += terms[:, None] * weight[ids]
                logits[ours, ids] = terms
            grad_rows.mul_(factors)
            scaled = torch.mul(rows, factors, out=library.empty(*rows.shape))
            library.gemm(logits.T, scaled, grad_words, addend=grad_words if begin else None)
        if differentiate:
            ctx.weights, ctx.weight, ctx.gradients = weights, weight, (grad_x, grad_weight)
            ctx.dtype = x.dtype
        return (losses * shares).sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.gradients is None:
            raise RuntimeError(
                "The fused loss hands over its gradients, so backward runs only once"
            )
        (grad_x, grad_weight), ctx.gradients = ctx.gradients, None
        weight, scale = ctx.weight, float(grad)
        if (total := ctx.weights.accumulator(weight)) is not None:
            total.add_(grad_weight, alpha=scale)
        else:
            total = grad_weight if scale == 1 else grad_weight.mul_(scale)
        grad_x = grad_x if scale == 1 else grad_x.mul_(scale)
        if ctx.dtype is not grad_x.dtype:
            grad_x = ctx.weights.library.empty(*grad_x.shape, dtype=ctx.dtype).copy_(grad_x)
        return None, grad_x, ctx.weights.deliver(weight, total), *[None] * 5
