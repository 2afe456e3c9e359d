"""The C kernels on tensors. Shapes are checked here, since C would read out of bounds."""

import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from fugaku_llm.kernels import build, native
from fugaku_llm.kernels.arena import Arena
from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.plain import HeadNorm


@dataclass(frozen=True)
class Packed:
    """The right-hand side of a product, in the order that one `Library` reads it."""

    panels: Tensor
    shape: tuple[int, int]


@dataclass(frozen=True)
class Heads:
    """Attention's query heads, how many of them share a key, and how many keys each sees."""

    count: int
    group: int = 1
    window: int | None = None
    starts: Tensor | None = None
    """[batch, time]: where each token's document begins, if it may not see earlier ones."""

    def __post_init__(self) -> None:
        if min(self.count, self.group) < 1 or self.count % self.group:
            raise ValueError(f"{self.count} heads do not divide into groups of {self.group}")
        if self.window is not None and self.window < 1:
            raise ValueError(f"A window must hold at least one key, not {self.window}")

    @property
    def slots(self) -> int:
        """The queries, keys and values of one token."""
        return self.count + 2 * self.count // self.group


class Library:
    """One instruction set, thread count and choice of block sizes. Nothing is differentiable."""

    def __init__(
        self, threads: int, instruction_set: str | None = None, blocks: dict[str, int] | None = None
    ) -> None:
        supported = native.supported_instruction_sets()
        self.instruction_set = instruction_set or supported[0]
        self.number_format = build.number_format(self.instruction_set)
        if self.number_format != "fp32":
            supported += native.supported_instruction_sets(narrow=True)
        if self.instruction_set not in supported:
            raise ValueError(f"This processor runs {supported}, not {instruction_set}")
        self.activation = torch.float32 if self.number_format == "fp32" else torch.bfloat16
        """The type of what passes from a norm or a product to a product or attention."""
        self._c = native.load(self.instruction_set)
        defaults = native.Blocks()
        self._c.fk_default_blocks(defaults)
        self.blocks = defaults.as_dict() | (blocks or {})
        if min(threads, *self.blocks.values()) < 1:
            raise ValueError(
                f"Threads ({threads}) and block sizes ({self.blocks}) must be positive"
            )
        self.threads = threads
        self.vector_bits: int = self._c.fk_vector_bits()
        self._context = native.Context(threads, native.Blocks(**self.blocks))
        self.empty = Arena().empty

    def empty_activation(self, *shape: int) -> Tensor:
        return self.empty(*shape, dtype=self.activation)

    def _activation(self, x: Tensor | None, *shape: int) -> int | None:
        return _dense(x, *shape, dtype=self.activation)

    def _matrix(self, x: Tensor) -> tuple[Tensor, native.Matrix]:
        """Of floats or activations. The tensor, which may be a copy, must outlive the product."""
        down, across = x.stride()
        if down != 1 and across != 1:
            return self._matrix(x.new_empty(x.shape).copy_(x))
        narrow = x.dtype is self.activation is torch.bfloat16
        address = _address(x, x.shape, torch.bfloat16 if narrow else torch.float32)
        if across == 1:
            return x, native.Matrix(address, down, native.PLAIN, narrow)
        return x, native.Matrix(address, across, native.TRANSPOSED, narrow)

    def multiply_adds(self) -> float:
        """Keep every thread's arithmetic units full for a few milliseconds. Returns the FLOP."""
        return self._c.fk_multiply_adds(self._context, 1_000_000)

    def measure_peak(self, seconds: float = 0.15) -> float:
        """FLOP/s of bare multiply-adds: the best of many short bursts, which interruptions miss."""
        best, deadline = 0.0, time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline:
            flop = self.multiply_adds()
            best = max(best, flop / (time.perf_counter() - start))
        return best

    def pack(self, b: Tensor) -> Packed:
        k, n = b.shape
        panels = self.empty(self._c.fk_packed_bytes(self._context, k, n) // 4)
        b, matrix = self._matrix(b)
        self._c.fk_pack(self._context, k, n, matrix, panels.data_ptr())
        return Packed(panels, (k, n))

    def gemm(
        self,
        a: Tensor,
        b: Tensor | Packed,
        out: Tensor | None = None,
        *,
        bias: Tensor | None = None,
        addend: Tensor | None = None,
        activated: Tensor | None = None,
        preactivation: Tensor | None = None,
        row_sums: Tensor | None = None,
        gate: Tensor | None = None,
        grad_gate: Tensor | None = None,
        symmetric: bool = False,
    ) -> Tensor:
        """a @ b + bias + addend. `addend` may be `out`. csrc/kernels.h explains the others."""
        (m, k), n = a.shape, b.shape[1]
        if b.shape[0] != k:
            raise ValueError(f"Cannot multiply {tuple(a.shape)} by {tuple(b.shape)}")
        if out is None:
            out = self.empty(m, n) if activated is None else self.empty_activation(m, n)
        inner = activated is not None or out.dtype is self.activation
        dtype = self.activation if inner else torch.float32
        a, left = self._matrix(a)
        if row_sums is not None and left.layout == native.PLAIN:
            row_sums += a.sum(1, dtype=torch.float32)
            row_sums = None
        if isinstance(b, Packed):
            right = native.Matrix(b.panels.data_ptr(), 0, native.PACKED)
        else:
            b, right = self._matrix(b)
        if activated is not None and not out.is_contiguous():
            raise ValueError("An activation needs a contiguous output")
        if (grad_gate is None) != (gate is None or preactivation is None):
            raise ValueError("A gate has a gradient exactly when there is a preactivation")
        narrow = dtype is torch.bfloat16
        product = native.Product(m, n, k, left, right, *_rows(out, m, n, dtype), narrow)
        if symmetric:
            if m != n or activated is not None:
                raise ValueError("A symmetric product is square, and has no activation")
            product.symmetric = True
        if bias is not None:
            product.bias = _dense(bias, n)
        if addend is not None:
            product.addend, product.addend_stride = _rows(addend, m, n, dtype)
        if row_sums is not None:
            product.row_sums = _dense(row_sums, m)
        if activated is not None:
            tensors = activated, preactivation, gate, grad_gate
            addresses = [self._activation(x, m, n) for x in tensors]
            product.activated, product.preactivation, product.gate, product.grad_gate = addresses
        self._c.fk_gemm(self._context, product)
        return out

    def attention(
        self, qkv: Tensor, heads: Heads, dropout: Dropout | None, wanted: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The output, and each query's log-sum-exp.

        `wanted` gives each sample's first query and the end of its queries. Others may be garbage.
        """
        batch, length, features = qkv.shape
        out = self.empty_activation(batch, length, features // heads.slots * heads.count)
        log_sums = self.empty(batch, heads.count, length)
        ranges = _dense(wanted, batch, 2, dtype=torch.int64)
        forward = self._c.fk_attention_forward
        self._attend(forward, qkv, out, log_sums, heads, dropout, wanted=ranges)
        return out, log_sums

    def attention_gradient(
        self,
        grad: Tensor,
        qkv: Tensor,
        out: Tensor,
        log_sums: Tensor,
        heads: Heads,
        dropout: Dropout | None,
    ) -> Tensor:
        """For a query, a key and a value in each head: `rotate_gradient` sums over groups."""
        grad_heads = self.empty_activation(*out.shape[:2], 3 * out.shape[2])
        gradients = self._activation(grad, *out.shape), grad_heads.data_ptr()
        self._attend(self._c.fk_attention_backward, qkv, out, log_sums, heads, dropout, *gradients)
        return grad_heads

    def _attend(
        self,
        kernel: Any,
        qkv: Tensor,
        out: Tensor,
        log_sums: Tensor,
        heads: Heads,
        dropout: Dropout | None,
        *gradients: int | None,
        wanted: int | None = None,
    ) -> None:
        (batch, length, width), count = out.shape, heads.count
        size, window = width // count, min(heads.window or 0, length)
        keys = dropout.attention_keys(batch, count, length) if dropout else None
        attention = native.Attention(
            *(batch, length, count, size, heads.group, window),
            self._activation(qkv, batch, length, heads.slots * size),
            self._activation(out, batch, length, count * size),
            _dense(log_sums, batch, count, length),
            _mask(dropout, keys),
            wanted,
            _dense(heads.starts, batch, length, dtype=torch.int64),
        )
        kernel(self._context, attention, *gradients)

    def rotate(self, qkv: Tensor, heads: Heads, rotation: Tensor, norm: HeadNorm | None) -> Tensor:
        """A copy of `qkv` whose queries and keys are normalised, if asked, and turned."""
        rotated = self.empty_activation(*qkv.shape)
        rotary = self._rotary(qkv, heads, rotation, norm)
        self._c.fk_rotate(self._context, rotary, rotated.data_ptr())
        return rotated

    def rotate_gradient(
        self,
        grad_heads: Tensor,
        qkv: Tensor,
        heads: Heads,
        rotation: Tensor,
        norm: HeadNorm | None,
        grad_query_weight: Tensor | None = None,
        grad_key_weight: Tensor | None = None,
    ) -> Tensor:
        """The gradient for `qkv`, whose values only a norm reads. Its weights' are added to."""
        grad_qkv = self.empty_activation(*qkv.shape)
        rotary = self._rotary(qkv, heads, rotation, norm)
        grad = self._activation(
            grad_heads, rotary.batch, rotary.time, 3 * heads.count * rotary.size
        )
        sums = _dense(grad_query_weight, rotary.size), _dense(grad_key_weight, rotary.size)
        self._c.fk_rotate_backward(self._context, rotary, grad, grad_qkv.data_ptr(), *sums)
        return grad_qkv

    def _rotary(
        self, qkv: Tensor, heads: Heads, rotation: Tensor, norm: HeadNorm | None
    ) -> native.Rotary:
        batch, length, features = qkv.shape
        size = features // heads.slots
        if size % 2:
            raise ValueError(f"RoPE turns pairs, so it needs an even head size, not {size}")
        return native.Rotary(
            *(batch, length, heads.count // heads.group, heads.group, size),
            self._activation(qkv, batch, length, heads.slots * size),
            _dense(rotation, length, 2, size // 2),
            *((_dense(norm.query, size), _dense(norm.key, size), norm.eps) if norm else ()),
        )

    def norm(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float
    ) -> tuple[Tensor, Tensor]:
        """LayerNorm, or RMSNorm without a bias. Also each row's inverse deviation and any mean."""
        y = self.empty_activation(*x.shape)
        moments = self.empty(1 + (bias is not None), x.shape[:-1].numel())
        norm = _norm(x, weight, moments)
        self._c.fk_norm_forward(self._context, norm, _dense(bias, norm.width), eps, y.data_ptr())
        return y, moments

    def norm_gradient(
        self,
        grad: Tensor,
        x: Tensor,
        weight: Tensor,
        moments: Tensor,
        grad_weight: Tensor,
        grad_bias: Tensor | None = None,
        addend: Tensor | None = None,
    ) -> Tensor:
        """The gradient for `x`, plus `addend`. The weight's and the bias's are added in place."""
        grad_x, norm = self.empty(*x.shape), _norm(x, weight, moments)
        sums = _dense(grad_weight, norm.width), _dense(grad_bias, norm.width)
        grads = self._activation(grad, *x.shape), _dense(addend, *x.shape)
        self._c.fk_norm_backward(self._context, norm, *grads, grad_x.data_ptr(), *sums)
        return grad_x

    def dropout_add(
        self, x: Tensor, bias: Tensor | None, residual: Tensor | None, dropout: Dropout | None
    ) -> Tensor:
        batch, length, width = x.shape
        keys = dropout.activation_keys(batch, length) if dropout else None
        y = self.empty(*x.shape)
        terms = _dense(x, *x.shape), _dense(bias, width), _dense(residual, *x.shape)
        self._c.fk_dropout_add(
            self._context, batch * length, width, *terms, _mask(dropout, keys), y.data_ptr()
        )
        return y

    def exponentiate_rows(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """Replace each row by exp(row - its maximum). Returns the maxima and the new rows' sums.

        The new rows are activations, which `exponentials` gives.
        """
        rows, width = logits.shape
        maxima, sums = self.empty(rows), self.empty(rows)
        results = maxima.data_ptr(), sums.data_ptr()
        self._c.fk_exponentiate_rows(
            self._context, rows, width, *_rows(logits, rows, width), *results
        )
        return maxima, sums

    def exponentials(self, logits: Tensor) -> Tensor:
        return logits.view(self.activation)[:, : logits.shape[1]]

    def sum_of_squares(self, x: Tensor) -> float:
        return self._c.fk_sum_of_squares(self._context, x.numel(), _dense(x, *x.shape))

    def adamw(
        self, settings: native.AdamW, weight: Tensor, grad: Tensor, mean: Tensor, square: Tensor
    ) -> None:
        """Update `weight` and Adam's two moments in place."""
        addresses = (_dense(x, *weight.shape) for x in (weight, grad, mean, square))
        self._c.fk_adamw_update(self._context, settings, weight.numel(), *addresses)


def _address(x: Tensor, shape: tuple[int, ...], dtype: torch.dtype) -> int:
    if x.dtype is not dtype or not x.is_cpu or x.shape != shape:
        raise ValueError(
            f"Expected {dtype} {shape} on the CPU, not {x.dtype} {tuple(x.shape)} on {x.device}"
        )
    # PyTorch gives an empty tensor the null address, which C would take for an absent one.
    return x.data_ptr() or _NOTHING.data_ptr()


_NOTHING = torch.empty(1)


def _dense(x: Tensor | None, *shape: int, dtype: torch.dtype = torch.float32) -> int | None:
    if x is None:
        return None
    if not x.is_contiguous():
        raise ValueError(f"The kernels need a contiguous tensor, not strides {x.stride()}")
    return _address(x, shape, dtype)


def _rows(
    x: Tensor | None, rows: int, width: int, dtype: torch.dtype = torch.float32
) -> tuple[int | None, int]:
    if x is None:
        return None, 0
    if x.stride(1) != 1 and width > 1 and rows:
        raise ValueError(f"The kernels need contiguous rows, not strides {x.stride()}")
    return _address(x, (rows, width), dtype), x.stride(0)


def _mask(dropout: Dropout | None, keys: Tensor | None) -> native.Mask:
    if dropout is None or keys is None:
        return native.Mask()
    return native.Mask(keys.data_ptr(), dropout.threshold, dropout.scale)


def _norm(x: Tensor, weight: Tensor, moments: Tensor) -> native.Norm:
    rows, width = x.shape[:-1].numel(), x.shape[-1]
    mean = _dense(moments[1], rows) if len(moments) > 1 else None
    inputs = _dense(x, *x.shape), _dense(weight, width)
    return native.Norm(rows, width, *inputs, mean, _dense(moments[0], rows))
