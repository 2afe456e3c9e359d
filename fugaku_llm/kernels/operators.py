"""The C kernels as PyTorch operators, each with its backward pass."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Heads, Library
from fugaku_llm.kernels.plain import HeadNorm
from fugaku_llm.kernels.weight_cache import WeightCache

Tensors = tuple[Tensor | None, ...]


def _save(ctx: Any, weights: WeightCache, parameters: Tensors, *activations: Tensor) -> None:
    """Keep what backward needs. If a norm made the last activation, its inputs will do."""
    # Under recomputation saved tensors come back as copies, and backward needs the parameters.
    # They are saved too, so that autograd notices one that changes in between.
    ctx.weights, ctx.parameters = weights, parameters
    *others, x = activations
    ctx.input = x.shape, x.dtype
    origin = x if x._base is None else x._base  # Tensor parallelism passes a view.
    version, recipe = getattr(origin, "normalised_from", (None, []))
    intact = x.shape == origin.shape and origin._version == version
    *sources, ctx.eps = recipe if intact else (x, None)
    ctx.save_for_backward(*parameters, *others, *sources)


def _activations(ctx: Any) -> tuple[Tensor, ...]:
    saved = ctx.saved_tensors[len(ctx.parameters) :]
    if ctx.eps is None:
        return saved
    return *saved[:-3], ctx.weights.library.norm(*saved[-3:], ctx.eps)[0]


def _project(
    weights: WeightCache,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None = None,
    activated: Tensor | None = None,
    gate: Tensor | None = None,
    inner: bool = False,
) -> Tensor:
    """The result is fp32, unless it is `inner`: read by nothing but our own kernels."""
    empty = weights.library.empty_activation if inner else weights.library.empty
    y = empty(*x.shape[:-1], len(weight))
    weights.library.gemm(
        x.flatten(0, -2),
        weights.operand(weight, transposed=True),
        y.flatten(0, -2),
        bias=bias,
        addend=None if residual is None else residual.flatten(0, -2),
        activated=activated,
        gate=gate,
    )
    return y


def _input_gradient(ctx: Any, grad: Tensor, weight: Tensor) -> Tensor:
    weights, (shape, dtype) = ctx.weights, ctx.input
    grad_x = weights.library.empty(*shape, dtype=dtype)
    weights.library.gemm(grad, weights.operand(weight, transposed=False), grad_x.flatten(0, -2))
    return grad_x


def _parameter_gradients(
    weights: WeightCache, grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensors:
    """One pass over `grad` gives both: the bias's is summed while `grad` is being packed."""
    so_far = weights.accumulator(weight)
    sums = None if bias is None else weights.zeroed_accumulator(bias)
    total = weights.library.gemm(grad.T, x.flatten(0, -2), so_far, addend=so_far, row_sums=sums)
    grad_bias = None if bias is None or sums is None else weights.deliver(bias, sums)
    return weights.deliver(weight, total), grad_bias


class Linear(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        weights: WeightCache,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        inner: bool,
    ) -> Tensor:
        _save(ctx, weights, (weight, bias), x)
        return _project(weights, x, weight, bias, residual, inner=inner)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (weight, bias), (x,) = ctx.parameters, _activations(ctx)
        rows = grad.flatten(0, -2)
        parameters = _parameter_gradients(ctx.weights, rows, x, weight, bias)
        del x  # If it was recomputed, its gradient takes its place.
        grad_x = _input_gradient(ctx, rows, weight)
        return None, grad_x, *parameters, grad if ctx.needs_input_grad[-2] else None, None


class Mlp(torch.autograd.Function):
    """Keeps only GELU's input: backward recomputes its output along with its slope."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: WeightCache,
        x: Tensor,
        up_weight: Tensor,
        up_bias: Tensor,
        down_weight: Tensor,
        down_bias: Tensor | None,
        residual: Tensor | None,
    ) -> Tensor:
        hidden = weights.library.empty_activation(*x.shape[:-1], len(up_weight))
        activated = hidden.flatten(0, -2)
        preactivation = _project(weights, x, up_weight, up_bias, activated=activated, inner=True)
        _save(ctx, weights, (up_weight, up_bias, down_weight, down_bias), preactivation, x)
        return _project(weights, hidden, down_weight, down_bias, residual)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        up_weight, up_bias, down_weight, down_bias = ctx.parameters
        preactivation, x = _activations(ctx)
        weights: WeightCache = ctx.weights
        rows, preactivation = grad.flatten(0, -2), preactivation.flatten(0, -2)
        hidden = weights.library.empty_activation(*preactivation.shape)
        grad_hidden = weights.library.gemm(
            rows,
            weights.operand(down_weight, transposed=False),
            activated=hidden,
            preactivation=preactivation,
        )
        down = _parameter_gradients(weights, rows, hidden, down_weight, down_bias)
        del hidden
        up = _parameter_gradients(weights, grad_hidden, x, up_weight, up_bias)
        del x
        grad_x = _input_gradient(ctx, grad_hidden, up_weight)
        return None, grad_x, *up, *down, grad if ctx.needs_input_grad[-1] else None


class GatedMlp(torch.autograd.Function):
    """Keeps only the gate and what it gates: backward recomputes SwiGLU along with its slopes."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: WeightCache,
        x: Tensor,
        gate_weight: Tensor,
        gate_bias: Tensor | None,
        up_weight: Tensor,
        up_bias: Tensor | None,
        down_weight: Tensor,
        down_bias: Tensor | None,
        residual: Tensor | None,
    ) -> Tensor:
        gate = _project(weights, x, gate_weight, gate_bias, inner=True).flatten(0, -2)
        hidden = weights.library.empty_activation(*x.shape[:-1], len(up_weight))
        activated = hidden.flatten(0, -2)
        up = _project(weights, x, up_weight, up_bias, activated=activated, gate=gate, inner=True)
        parameters = gate_weight, gate_bias, up_weight, up_bias, down_weight, down_bias
        _save(ctx, weights, parameters, gate, up.flatten(0, -2), x)
        return _project(weights, hidden, down_weight, down_bias, residual)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        gate_weight, gate_bias, up_weight, up_bias, down_weight, down_bias = ctx.parameters
        gate, up, x = _activations(ctx)
        weights: WeightCache = ctx.weights
        library, rows = weights.library, grad.flatten(0, -2)
        hidden, grad_gate = library.empty_activation(*up.shape), library.empty_activation(*up.shape)
        grad_up = library.gemm(
            rows,
            weights.operand(down_weight, transposed=False),
            activated=hidden,
            preactivation=up,
            gate=gate,
            grad_gate=grad_gate,
        )
        of_down = _parameter_gradients(weights, rows, hidden, down_weight, down_bias)
        del hidden
        of_up = _parameter_gradients(weights, grad_up, x, up_weight, up_bias)
        of_gate = _parameter_gradients(weights, grad_gate, x, gate_weight, gate_bias)
        del x
        grad_x = _input_gradient(ctx, grad_up, up_weight)
        total = grad_x.flatten(0, -2)
        library.gemm(grad_gate, weights.operand(gate_weight, transposed=False), total, addend=total)
        return None, grad_x, *of_gate, *of_up, *of_down, grad if ctx.needs_input_grad[-1] else None


class Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, library: Library, qkv: Tensor, heads: Heads, dropout: Dropout | None
    ) -> Tensor:
        out, log_sums = library.attention(qkv, heads, dropout)
        ctx.library, ctx.heads, ctx.dropout = library, heads, dropout
        ctx.save_for_backward(qkv, out, log_sums)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        grad_qkv = ctx.library.attention_gradient(
            grad.contiguous(), *ctx.saved_tensors, ctx.heads, ctx.dropout
        )
        return None, grad_qkv, None, None


class RotaryAttention(torch.autograd.Function):
    """Keeps one copy of `qkv`: the turned one, unless the norms' gradients need the original."""

    @staticmethod
    def forward(
        ctx: Any,
        weights: WeightCache,
        qkv: Tensor,
        heads: Heads,
        rotation: Tensor,
        dropout: Dropout | None,
        *head_norm: Any,
    ) -> Tensor:
        """`head_norm` is a `HeadNorm` or nothing, spread out so that autograd sees its weights."""
        norm = HeadNorm(*head_norm) if head_norm else None
        rotated = weights.library.rotate(qkv, heads, rotation, norm)
        out, log_sums = weights.library.attention(rotated, heads, dropout)
        ctx.heads, ctx.norm, ctx.dropout = heads, norm, dropout
        _save(ctx, weights, head_norm[:2], rotation, out, log_sums, qkv if norm else rotated)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        rotation, out, log_sums, qkv = _activations(ctx)
        weights: WeightCache = ctx.weights
        library, heads, norm = weights.library, ctx.heads, ctx.norm
        rotated = library.rotate(qkv, heads, rotation, norm) if norm else qkv
        grad_heads = library.attention_gradient(
            grad.contiguous(), rotated, out, log_sums, heads, ctx.dropout
        )
        del rotated
        sums = [weights.zeroed_accumulator(weight) for weight in ctx.parameters]
        grad_qkv = library.rotate_gradient(grad_heads, qkv, heads, rotation, norm, *sums)
        of_norm = (*map(weights.deliver, ctx.parameters, sums), None) if norm else ()
        return None, grad_qkv, None, None, None, *of_norm


class Norm(torch.autograd.Function):
    """LayerNorm, or RMSNorm without a bias."""

    @staticmethod
    def forward(
        ctx: Any, weights: WeightCache, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float
    ) -> Tensor:
        y, moments = weights.library.norm(x, weight, bias, eps)
        _save(ctx, weights, (weight, bias), moments, x)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (weight, bias), (moments, x) = ctx.parameters, _activations(ctx)
        weights: WeightCache = ctx.weights
        gains = weights.zeroed_accumulator(weight)
        shifts = None if bias is None else weights.zeroed_accumulator(bias)
        grad_x = weights.library.norm_gradient(grad.contiguous(), x, weight, moments, gains, shifts)
        grad_bias = None if shifts is None else weights.deliver(bias, shifts)
        return None, grad_x, weights.deliver(weight, gains), grad_bias, None


class DropoutAdd(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        library: Library,
        x: Tensor,
        bias: Tensor | None,
        residual: Tensor | None,
        dropout: Dropout | None,
    ) -> Tensor:
        ctx.library, ctx.dropout = library, dropout
        return library.dropout_add(x, bias, residual, dropout)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        _, _, has_bias, has_residual, _ = ctx.needs_input_grad
        grad_x = grad
        if ctx.dropout:
            grad_x = ctx.library.dropout_add(grad.contiguous(), None, None, ctx.dropout)
        grad_bias = grad_x.sum((0, 1)) if has_bias else None
        return None, grad_x, grad_bias, grad if has_residual else None, None


class Embedding(torch.autograd.Function):
    """Adds to the rows that were looked up, where PyTorch would fill and add a whole table."""

    @staticmethod
    def forward(ctx: Any, weights: WeightCache, tokens: Tensor, table: Tensor) -> Tensor:
        _save(ctx, weights, (table,), tokens)
        found = weights.library.empty(*tokens.shape, table.shape[1])
        torch.index_select(table, 0, tokens.flatten(), out=found.flatten(0, -2))
        return found

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (table,), (tokens,) = ctx.parameters, _activations(ctx)
        total = ctx.weights.zeroed_accumulator(table)
        total.index_add_(0, tokens.flatten(), grad.flatten(0, -2))
        return None, None, ctx.weights.deliver(table, total)
