"""The Llama family's own layers. Dropout's site numbers seed its masks, so they never change."""

import math
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from fugaku_llm.kernels.plain import Affine, HeadNorm
from fugaku_llm.model.layers import Block, Blueprint, Embedding, Layer, Loss, MicroBatch, share_of
from fugaku_llm.model.llama.rope import Rope


@lru_cache(maxsize=4)
def _rotation(rope: Rope, head_size: int, length: int, device: torch.device) -> Tensor:
    """In fp32, whose rounding of the angles the open weights were trained with."""
    speeds = 1 / rope.rope_theta ** (torch.arange(0, head_size, 2) / head_size)
    angles = torch.arange(length)[:, None] * (speeds / torch.from_numpy(rope.slowdown(head_size)))
    return (torch.stack([angles.cos(), angles.sin()], 1) * rope.amplitude()).to(device)


class DroppingEmbedding(Embedding):
    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = super().forward(batch)
        if dropout := self.dropout(0, first_sample):
            x = self.kernels.dropout_add(x, None, None, dropout)
        return x, targets, first_sample


class LlamaBlock(Block):
    def __init__(self, blueprint: Blueprint, index: int, recompute: bool) -> None:
        super().__init__(blueprint, index, recompute)
        self.model: Any = blueprint.architecture

    def transform(self, x: Tensor, first_sample: Tensor, starts: Tensor | None) -> Tensor:
        return self._mlp(self._attention(x, first_sample, starts), first_sample)

    def _affine(self, name: str) -> Affine:
        return getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias", None)

    def _branch(self, x: Tensor, name: str) -> tuple[Tensor, Tensor]:
        normed, x = self.kernels.branch(x, self._affine(name)[0], None, self.model.norm_eps)
        return self.ranks.enter(normed), x

    def _attention(self, x: Tensor, first_sample: Tensor, starts: Tensor | None) -> Tensor:
        kernels, ranks, model = self.kernels, self.ranks, self.model
        normed, x = self._branch(x, "attention_norm")
        qkv = kernels.attention_input(normed, *self._affine("qkv"))
        kv_heads, norm = model.kv_heads // ranks.size, None
        if model.kv_heads % ranks.size:
            qkv, kv_heads = self._regrouped(qkv)
        if hasattr(self, "query_norm_weight"):
            # Every rank's heads add to these weights' gradients.
            query, key = (ranks.enter(self._affine(name)[0]) for name in ("query_norm", "key_norm"))
            norm = HeadNorm(query, key, model.norm_eps)
        window = None if self.index in model.full_layers else model.sliding_window
        rotation = _rotation(model.rope, model.head_size, x.shape[1], x.device)
        masks = self.dropout(3 * self.index + 1, first_sample, ranks.rank * self.heads)
        mixed = kernels.rotary_attention(
            qkv,
            self.heads,
            kv_heads,
            rotation,
            window=window,
            norm=norm,
            dropout=masks,
            starts=starts,
        )
        weight, bias = self._affine("out")
        dropout = self.dropout(3 * self.index + 2, first_sample)
        if ranks.size == 1 and dropout is None:
            return kernels.linear(mixed, weight, bias, residual=x)
        return kernels.dropout_add(ranks.leave(kernels.linear(mixed, weight)), bias, x, dropout)

    def _regrouped(self, qkv: Tensor) -> tuple[Tensor, int]:
        """Where ranks share a key-value head: gather all rows, and take those of our queries.

        Returns them in groups of equal size, and how many groups there are.
        """
        ranks, model = self.ranks, self.model
        rows = share_of(self._affine("qkv")[0]).region.rows
        whole = ranks.enter(ranks.leave(F.pad(qkv, (rows.start, model.qkv_width - rows.stop))))
        group = model.heads // model.kv_heads
        size, wanted = math.gcd(group, self.heads), list[int]()
        for first in range(ranks.rank * self.heads, (ranks.rank + 1) * self.heads, size):
            start = first // group * (group + 2)
            query = start + first % group
            wanted += [*range(query, query + size), start + group, start + group + 1]
        heads = whole.unflatten(-1, (-1, model.head_size))[:, :, wanted]
        return heads.flatten(2), self.heads // size

    def _mlp(self, x: Tensor, first_sample: Tensor) -> Tensor:
        kernels, ranks = self.kernels, self.ranks
        normed, x = self._branch(x, "mlp_norm")
        inputs = normed, self._affine("gate"), self._affine("up")
        weight, bias = self._affine("down")
        dropout = self.dropout(3 * self.index + 3, first_sample)
        if ranks.size == 1 and dropout is None:
            return kernels.gated_mlp(*inputs, (weight, bias), residual=x)
        partial_sum = kernels.gated_mlp(*inputs, (weight, None))
        return kernels.dropout_add(ranks.leave(partial_sum), bias, x, dropout)


class FinalNorm(Layer):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.model: Any = blueprint.architecture
        self.weight = blueprint.parameter("final_norm_weight")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        return self.kernels.rms_norm(x, self.weight, self.model.norm_eps), targets, first_sample


LAYERS: tuple[list[type], type, list[type]] = [DroppingEmbedding], LlamaBlock, [FinalNorm, Loss]
