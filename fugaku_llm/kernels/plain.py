"""The operators in plain PyTorch, for any precision and device. They define the interface."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor
from torch.optim.adamw import adamw

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.native import AdamW

IGNORED_TARGET = -100

Affine = tuple[Tensor, Tensor | None]
"""A weight and its bias."""
Errands = list[Callable[[], object]]


class HeadNorm(NamedTuple):
    """The weights of an RMSNorm over each head's query, and over its key."""

    query: Tensor
    key: Tensor
    eps: float


class Kernels:
    """Differentiable operators. Weights are [out, in]; activations are [batch, time, features]."""

    def __init__(self, description: str = "PyTorch's") -> None:
        self.description = description

    def embedding(self, tokens: Tensor, table: Tensor, present: Tensor | None = None) -> Tensor:
        """Zeros for the tokens that are not `present`."""
        found = F.embedding(tokens, table)
        return found if present is None else found.mul_(present[..., None])

    def add_positions(self, x: Tensor, table: Tensor) -> Tensor:
        return x + table

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def rms_norm(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return F.rms_norm(_widen(x), x.shape[-1:], eps=eps).to(x.dtype) * weight

    def branch(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float = 1e-5
    ) -> tuple[Tensor, Tensor]:
        """LayerNorm, or RMSNorm without a bias; and `x` again, to be the branch's residual."""
        if bias is None:
            return self.rms_norm(x, weight, eps), x
        return self.layer_norm(x, weight, bias, eps), x

    def linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        y = F.linear(x, weight, bias)
        return y if residual is None else y + residual

    def attention_input(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        """`linear` for queries, keys and values, which may be kept in 16 bits."""
        return self.linear(x, weight, bias)

    def mlp(
        self,
        x: Tensor,
        up_weight: Tensor,
        up_bias: Tensor,
        down_weight: Tensor,
        down_bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        hidden = F.gelu(F.linear(x, up_weight, up_bias), approximate="tanh")
        return self.linear(hidden, down_weight, down_bias, residual)

    def gated_mlp(
        self, x: Tensor, gate: Affine, up: Affine, down: Affine, residual: Tensor | None = None
    ) -> Tensor:
        """SwiGLU."""
        return self.linear(F.silu(F.linear(x, *gate)) * F.linear(x, *up), *down, residual)

    def attention(
        self, qkv: Tensor, heads: int, dropout: Dropout | None = None, starts: Tensor | None = None
    ) -> Tensor:
        """Causal attention. The last axis of `qkv` is (heads, 3, head size).

        `starts` is [batch, time], and hides from each query the keys before its document's start.
        """
        query, key, value = qkv.unflatten(-1, (heads, 3, -1)).permute(3, 0, 2, 1, 4)
        return _attend(query, key, value, dropout, starts)

    def rotary_attention(
        self,
        qkv: Tensor,
        heads: int,
        kv_heads: int,
        rotation: Tensor,
        *,
        window: int | None = None,
        norm: HeadNorm | None = None,
        dropout: Dropout | None = None,
        starts: Tensor | None = None,
    ) -> Tensor:
        """Causal attention in which groups of queries share a key and a value.

        The last axis of `qkv` is (kv_heads, the group's queries and then its key and value, head
        size). `rotation` is fp32 [time, (cos, sin), size / 2], and turns elements j and
        j + size / 2 of queries and keys, after `norm`. A query sees `window` keys, with its own.
        """
        parts = qkv.unflatten(-1, (kv_heads, heads // kv_heads + 2, -1))
        query, key, value = parts[..., :-2, :].flatten(2, 3), parts[..., -2, :], parts[..., -1, :]
        if norm:
            query = self.rms_norm(query, norm.query, norm.eps)
            key = self.rms_norm(key, norm.key, norm.eps)
        query, key = _rotated(query, rotation), _rotated(key, rotation)
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        return _attend(query, key, value, dropout, starts, window)

    def dropout_add(
        self, x: Tensor, bias: Tensor | None, residual: Tensor | None, dropout: Dropout | None
    ) -> Tensor:
        """residual + dropout(x + bias)"""
        if bias is not None:
            x = x + bias
        if dropout is not None and dropout.rate > 0:
            x = dropout.apply(x, dropout.activation_keys(x.shape[0], x.shape[1]))
        return x if residual is None else x + residual

    def linear_cross_entropy(
        self,
        x: Tensor,
        weight: Tensor,
        targets: Tensor,
        *,
        vocab_start: int,
        vocab_size: int,
        group: dist.ProcessGroup | None,
        z_loss: float = 0.0,
    ) -> Tensor:
        """Mean loss of the output projection, over targets other than -100 (0 if there is none).

        `weight` holds the rows from `vocab_start` of a vocabulary that `group` shares. Rows from
        `vocab_size` on are padding. The gradient for `x` is this rank's part of the sum.
        The gradients, but not the value, include the mean of `z_loss` × (log Z)².
        """
        check_targets(x, targets, vocab_size)
        rows = real_rows(weight, vocab_start, vocab_size)
        logits = F.linear(x.flatten(0, -2), weight if rows == len(weight) else weight[:rows])
        return _SplitCrossEntropy.apply(
            _widen(logits), targets.flatten(), vocab_start, group, z_loss
        )

    def adamw(self, settings: AdamW, weight: Tensor, grad: Tensor, *moments: Tensor) -> None:
        """Update `weight` and Adam's two moments in place."""
        grad = grad if settings.scale == 1 else grad * settings.scale
        (mean, square), done = moments, weight.new_full((), settings.step - 1)
        options = {"beta1": settings.beta1, "beta2": settings.beta2, "eps": settings.epsilon}
        options |= {"lr": settings.rate, "weight_decay": settings.decay, "fused": True}
        lists = [weight], [grad], [mean], [square], list[Tensor](), [done]
        adamw(*lists, amsgrad=False, maximize=False, **options)

    @property
    def rounds_operands(self) -> bool:
        """Whether `product` multiplies in 16 bits."""
        return False

    def scratch(self, like: Tensor, *shape: int, operand: bool = False) -> Tensor:
        """Room for fp32 values, or for an `operand` of `product`, which may be kept rounded."""
        return like.new_empty(shape)

    def product(self, a: Tensor, b: Tensor, out: Tensor, *, symmetric: bool = False) -> Tensor:
        """a @ b, with no gradient. If it is known to be `symmetric`, only half may be computed."""
        return torch.mm(a, b, out=out)

    def postpone_weight_gradients(self, errands: Errands | None) -> None:
        """From now on, backward may leave them in this list for the caller to run, in order."""

    def announce_gradients(self, listener: Callable[[Tensor], None] | None) -> None:
        """From now on, the listener may hear of each parameter whose gradient was added to."""

    def weights_changed(self) -> None:
        """Call after every optimizer step and load: ZeRO's writes leave tensor versions alone."""


def _rotated(x: Tensor, rotation: Tensor) -> Tensor:
    (low, high), (cos, sin) = x.chunk(2, -1), rotation[:, None].unbind(2)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: Dropout | None,
    starts: Tensor | None,
    window: int | None = None,
) -> Tensor:
    """From [batch, heads, time, size] to [batch, time, features]."""
    batch, heads, time, size = query.shape
    group, windowed, seen = heads // key.shape[1], window is not None and window < time, None
    if windowed or starts is not None or (dropout and dropout.rate):
        seen = torch.ones(time, time, dtype=torch.bool, device=query.device).tril()
        seen = seen.triu(1 - (window or time))
        if starts is not None:
            seen = seen & (torch.arange(time, device=query.device) >= starts[:, None, :, None])
    if seen is not None and dropout and dropout.rate:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
        scores = (query * size**-0.5 @ key.mT).masked_fill(~seen, -torch.inf)
        keys = dropout.attention_keys(batch, heads, time)
        mixed = dropout.apply(_widen(scores).softmax(-1), keys).to(query.dtype) @ value
    else:
        mixed = F.scaled_dot_product_attention(
            query, key, value, seen, is_causal=seen is None, enable_gqa=group > 1
        )
    return mixed.transpose(1, 2).reshape(batch, time, heads * size)


def real_rows(weight: Tensor, vocab_start: int, vocab_size: int) -> int:
    """How many rows of this rank's share of the vocabulary are not padding."""
    return max(0, min(len(weight), vocab_size - vocab_start))


def check_targets(x: Tensor, targets: Tensor, vocab_size: int) -> None:
    """A target that no rank holds would otherwise give a wrong loss and no error."""
    if targets.shape != x.shape[:-1]:
        raise ValueError(f"Targets {tuple(targets.shape)} do not match inputs {tuple(x.shape)}")
    wrong = ((targets < 0) & (targets != IGNORED_TARGET)) | (targets >= vocab_size)
    if wrong.any():
        raise IndexError(f"Target {int(targets[wrong][0])} is outside a vocabulary of {vocab_size}")


def join_softmax(
    log_sums: Tensor, picked: Tensor, group: dist.ProcessGroup | None
) -> tuple[Tensor, Tensor]:
    """Each row's log-sum-exp and target logit over the whole vocabulary, from each rank's own."""
    if group is None or group.size() == 1:
        return log_sums, picked
    # Summing into separate slots gathers both in one exchange, with the same bits on every rank.
    slots = log_sums.new_zeros(group.size() + 1, len(log_sums))
    slots[group.rank()] = log_sums
    slots[-1] = picked
    dist.all_reduce(slots, group=group)
    return slots[:-1].logsumexp(0), slots[-1]


def _widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


class _SplitCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        targets: Tensor,
        start: int,
        group: dist.ProcessGroup | None,
        z_loss: float,
    ) -> Tensor:
        rows = ((targets >= start) & (targets < start + logits.shape[1])).nonzero()[:, 0]
        columns = targets[rows] - start
        picked = logits.new_zeros(len(targets)).index_put_((rows,), logits[rows, columns])
        log_sums, picked = join_softmax(logits.logsumexp(1), picked, group)
        counted = targets != IGNORED_TARGET
        shares = counted.to(logits.dtype) / counted.sum().clamp(min=1)
        ctx.z_loss = z_loss
        ctx.save_for_backward(logits, log_sums, shares, rows, columns)
        return ((log_sums - picked) * shares).sum()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        logits, log_sums, shares, rows, columns = ctx.saved_tensors
        grad_logits = (logits - log_sums[:, None]).exp_()
        if ctx.z_loss:
            grad_logits.mul_(1 + 2 * ctx.z_loss * log_sums[:, None])
        grad_logits[rows, columns] -= 1
        return grad_logits.mul_((shares * grad)[:, None]), *[None] * 4
