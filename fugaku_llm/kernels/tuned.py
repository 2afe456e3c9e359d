"""The operators on our C library."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from fugaku_llm.kernels import operators
from fugaku_llm.kernels.dropout import Dropout
from fugaku_llm.kernels.library import Heads, Library
from fugaku_llm.kernels.loss import LinearCrossEntropy
from fugaku_llm.kernels.native import AdamW
from fugaku_llm.kernels.plain import (
    IGNORED_TARGET,
    Affine,
    Errands,
    HeadNorm,
    Kernels,
    check_targets,
    real_rows,
)
from fugaku_llm.kernels.weight_cache import WeightCache


class TunedKernels(Kernels):
    def __init__(
        self,
        library: Library,
        description: str = "tuned",
        *,
        keep_packed: bool = False,
        accumulate_in_place: bool = False,
    ) -> None:
        super().__init__(description)
        self.library = library
        self._weights = WeightCache(library, keep_packed, accumulate_in_place)

    def embedding(self, tokens: Tensor, table: Tensor, present: Tensor | None = None) -> Tensor:
        return operators.Embedding.apply(self._weights, tokens, table, present)

    def add_positions(self, x: Tensor, table: Tensor) -> Tensor:
        return operators.AddPositions.apply(self._weights, x, table)

    def layer_norm(self, x: Tensor, weight: Tensor, bias: Tensor, eps: float = 1e-5) -> Tensor:
        return self.branch(x, weight, bias, eps)[0]

    def rms_norm(self, x: Tensor, weight: Tensor, eps: float) -> Tensor:
        return self.branch(x, weight, None, eps)[0]

    def branch(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, eps: float = 1e-5
    ) -> tuple[Tensor, Tensor]:
        inputs = *_dense(x, weight, bias), eps
        y, residual = operators.Norm.apply(self._weights, *inputs)
        if y.requires_grad:
            # The layer that reads `y` then recomputes it, which saves a sixth of the activations.
            y.normalised_from = y._version, inputs
        return y, residual

    def linear(
        self, x: Tensor, weight: Tensor, bias: Tensor | None = None, residual: Tensor | None = None
    ) -> Tensor:
        return operators.Linear.apply(self._weights, *_dense(x, weight, bias, residual), False)

    def attention_input(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        return operators.Linear.apply(self._weights, *_dense(x, weight, bias), None, True)

    def _activation(self, x: Tensor) -> Tensor:
        narrowing = x.dtype is torch.float32 is not self.library.activation
        return (x.to(self.library.activation) if narrowing else x).contiguous()

    def mlp(
        self,
        x: Tensor,
        up_weight: Tensor,
        up_bias: Tensor,
        down_weight: Tensor,
        down_bias: Tensor | None = None,
        residual: Tensor | None = None,
    ) -> Tensor:
        tensors = _dense(x, up_weight, up_bias, down_weight, down_bias, residual)
        return operators.Mlp.apply(self._weights, *tensors)

    def gated_mlp(
        self, x: Tensor, gate: Affine, up: Affine, down: Affine, residual: Tensor | None = None
    ) -> Tensor:
        return operators.GatedMlp.apply(self._weights, *_dense(x, *gate, *up, *down, residual))

    def attention(
        self, qkv: Tensor, heads: int, dropout: Dropout | None = None, starts: Tensor | None = None
    ) -> Tensor:
        masked = Heads(heads, starts=starts)
        return operators.Attention.apply(self.library, self._activation(qkv), masked, dropout)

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
        if kv_heads < 1 or heads % kv_heads:
            raise ValueError(f"{heads} heads cannot share {kv_heads} keys and values evenly")
        grouped = Heads(heads, heads // kv_heads, window, starts)
        return self._rotate_and_attend(qkv, grouped, rotation, norm, dropout)

    def _rotate_and_attend(
        self,
        qkv: Tensor,
        heads: Heads,
        rotation: Tensor,
        norm: HeadNorm | None,
        dropout: Dropout | None,
    ) -> Tensor:
        head_norm = (*_dense(norm.query, norm.key), norm.eps) if norm else ()
        return operators.RotaryAttention.apply(
            self._weights,
            self._activation(qkv),
            heads,
            rotation.contiguous(),
            dropout,
            *head_norm,
        )

    def dropout_add(
        self, x: Tensor, bias: Tensor | None, residual: Tensor | None, dropout: Dropout | None
    ) -> Tensor:
        return operators.DropoutAdd.apply(self.library, *_dense(x, bias, residual), dropout)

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
        check_targets(x, targets, vocab_size)
        if not (counted := targets != IGNORED_TARGET).all():
            # Prompts and padding, which can be most of a sample, need no logits. But a NaN among
            # them must still show.
            needed = counted | ~x.isfinite().all(-1)
            x, targets = x[needed], targets[needed]
        words = range(vocab_start, vocab_start + real_rows(weight, vocab_start, vocab_size))
        differentiate = torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)
        return LinearCrossEntropy.apply(
            self._weights, x, weight, targets, words, group, z_loss, differentiate
        )

    def adamw(self, settings: AdamW, weight: Tensor, grad: Tensor, *moments: Tensor) -> None:
        self.library.adamw(settings, weight, grad, *moments)

    @property
    def rounds_operands(self) -> bool:
        return self.library.activation is not torch.float32

    def scratch(self, like: Tensor, *shape: int, operand: bool = False) -> Tensor:
        return (self.library.empty_activation if operand else self.library.empty)(*shape)

    def product(self, a: Tensor, b: Tensor, out: Tensor, *, symmetric: bool = False) -> Tensor:
        return self.library.gemm(a, b, out, symmetric=symmetric)

    def postpone_weight_gradients(self, errands: Errands | None) -> None:
        self._weights.errands = errands

    def announce_gradients(self, listener: Callable[[Tensor], None] | None) -> None:
        self._weights.listener = listener

    def weights_changed(self) -> None:
        self._weights.forget_packed()


def _dense(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]
