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
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activated: Tensor | None = None,
    gate: Tensor | None = None,
) -> Tensor:
    """Rows of activations, which nothing but our own kernels reads."""
    library = weights.library
    y = library.empty_activation(rows.shape[0], weight.shape[0])
    right = weights.operand(weight, transposed=True)
    return library.gemm(rows, right, y, bias=bias, activated=activated, gate=gate)


def _output(
    weights: WeightCache,
    rows: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    shape: torch.Size,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """With the leading axes of `shape`."""
    right = weights.operand(weight, transposed=True)
    y = weights.library.empty(rows.shape[0], weight.shape[0], dtype=dtype)
    addend = None if residual is None else residual.flatten(0, -2)
    weights.library.gemm(rows, right, y, bias=bias, addend=addend)
    return y.resize_(*shape[:-1], weight.shape[0])


def _input_gradient(ctx: Any, *terms: tuple[Tensor, Tensor]) -> Tensor:
    """The sum of each output's gradient times its weight."""
    weights, (shape, dtype) = ctx.weights, ctx.input
    total = weights.library.empty(shape[:-1].numel(), shape[-1], dtype=dtype)
    for index, (grad, weight) in enumerate(terms):
        right = weights.operand(weight, transposed=False)
        weights.library.gemm(grad, right, total, addend=total if index else None)
    return total.resize_(shape)


def _parameter_gradients(
    weights: WeightCache, grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensors:
    """One pass over `grad` gives both: the bias's is summed while `grad` is being packed."""

    def compute() -> Tensors:
        so_far = weights.accumulator(weight)
        sums = None if bias is None else weights.zeroed_accumulator(bias)
        total = weights.library.gemm(grad.T, x, so_far, addend=so_far, row_sums=sums)
        grad_bias = None if bias is None or sums is None else weights.deliver(bias, sums)
        return weights.deliver(weight, total), grad_bias

    return (None, None) if weights.postpone(weight, compute) else compute()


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
        dtype = weights.library.activation if inner else torch.float32
        return _output(weights, x.flatten(0, -2), weight, bias, residual, x.shape, dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (weight, bias), (x,) = ctx.parameters, _activations(ctx)
        rows = grad.flatten(0, -2)
        parameters = _parameter_gradients(ctx.weights, rows, x.flatten(0, -2), weight, bias)
        del x  # If it was recomputed, its gradient takes its place.
        grad_x = _input_gradient(ctx, (rows, weight))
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
        rows = x.flatten(0, -2)
        hidden = weights.library.empty_activation(rows.shape[0], up_weight.shape[0])
        preactivation = _project(weights, rows, up_weight, up_bias, hidden)
        _save(ctx, weights, (up_weight, up_bias, down_weight, down_bias), preactivation, x)
        return _output(weights, hidden, down_weight, down_bias, residual, x.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        up_weight, up_bias, down_weight, down_bias = ctx.parameters
        preactivation, x = _activations(ctx)
        weights: WeightCache = ctx.weights
        rows, x = grad.flatten(0, -2), x.flatten(0, -2)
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
        grad_x = _input_gradient(ctx, (grad_hidden, up_weight))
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
        rows = x.flatten(0, -2)
        gate = _project(weights, rows, gate_weight, gate_bias)
        hidden = weights.library.empty_activation(*gate.shape)
        up = _project(weights, rows, up_weight, up_bias, hidden, gate)
        parameters = gate_weight, gate_bias, up_weight, up_bias, down_weight, down_bias
        _save(ctx, weights, parameters, gate, up, x)
        return _output(weights, hidden, down_weight, down_bias, residual, x.shape)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        gate_weight, gate_bias, up_weight, up_bias, down_weight, down_bias = ctx.parameters
        gate, up, x = _activations(ctx)
        weights: WeightCache = ctx.weights
        library, rows, x = weights.library, grad.flatten(0, -2), x.flatten(0, -2)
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
        grad_x = _input_gradient(ctx, (grad_up, up_weight), (grad_gate, gate_weight))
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
    """LayerNorm, or RMSNorm without a bias. It passes `x` on, to add its two gradients itself."""

    @staticmethod
    def forward(
        ctx: Any, weights: WeightCache, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Tensor]:
        y, moments = weights.library.norm(x, weight, bias, eps)
        _save(ctx, weights, (weight, bias), moments, x)
        ctx.set_materialize_grads(False)
        return y, x

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor | None, grad_residual: Tensor | None) -> Tensors:
        if grad is None:
            return None, grad_residual, None, None, None
        (weight, bias), (moments, x) = ctx.parameters, _activations(ctx)
        weights: WeightCache = ctx.weights
        gains = weights.zeroed_accumulator(weight)
        shifts = None if bias is None else weights.zeroed_accumulator(bias)
        addend = None if grad_residual is None else grad_residual.contiguous()
        grad_x = weights.library.norm_gradient(
            grad.contiguous(), x, weight, moments, gains, shifts, addend
        )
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
    def forward(
        ctx: Any, weights: WeightCache, tokens: Tensor, table: Tensor, present: Tensor | None
    ) -> Tensor:
        _save(ctx, weights, (table,), tokens)
        found, ctx.present = weights.library.empty(*tokens.shape, table.shape[1]), present
        torch.index_select(table, 0, tokens.flatten(), out=found.flatten(0, -2))
        if present is not None:
            found.flatten(0, -2).index_fill_(0, (~present.flatten()).nonzero()[:, 0], 0)
        return found

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        (table,), (tokens,) = ctx.parameters, _activations(ctx)
        tokens, rows = tokens.flatten(), grad.flatten(0, -2)
        if ctx.present is not None and not ctx.present.all():
            places = ctx.present.flatten().nonzero()[:, 0]
            kept = ctx.weights.library.empty(len(places), rows.shape[1])
            tokens, rows = tokens[places], torch.index_select(rows, 0, places, out=kept)
        total = ctx.weights.zeroed_accumulator(table).index_add_(0, tokens, rows)
        return None, None, ctx.weights.deliver(table, total), None


class AddPositions(torch.autograd.Function):
    """In the arena: new memory of this size costs more in page faults than the sum does."""

    @staticmethod
    def forward(ctx: Any, weights: WeightCache, x: Tensor, table: Tensor) -> Tensor:
        ctx.weights, ctx.table = weights, table
        return torch.add(x, table, out=weights.library.empty(*x.shape))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Tensors:
        weights, table = ctx.weights, ctx.table
        total = weights.library.empty(*table.shape)
        total = total.copy_(grad[0]) if len(grad) == 1 else torch.sum(grad, 0, out=total)
        if (so_far := weights.accumulator(table)) is not None:
            total = so_far.add_(total)
        return None, grad, weights.deliver(table, total)
