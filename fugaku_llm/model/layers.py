"""Fugaku-LLM's GPT-2 as a list of layers, each holding one tensor-parallel rank's share.

A micro-batch travels through them as (values, targets, first sample). The last is the global index
of its first row, which is all that dropout needs to draw the same masks on any layout.
"""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from fugaku_llm.kernels import Dropout, Kernels
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.model.weights import Matrix, Region, Share, block_matrices, model_matrices

MicroBatch = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class Blueprint:
    """What every layer is built from."""

    architecture: Architecture
    kernels: Kernels
    ranks: TensorGroup = field(default_factory=TensorGroup)
    dtype: torch.dtype = torch.float32
    dropout: float = 0.0
    seed: int = 0

    @cached_property
    def _matrices(self) -> dict[str, Matrix]:
        return model_matrices(self.architecture)

    def parameter(self, name: str) -> nn.Parameter:
        """Zeros in the shape of this rank's share. A `WeightSource` fills them later."""
        matrix = self._matrices[name]
        axes = [range(matrix.rows), range(matrix.columns)]
        if name == "tokens":
            axes[0] = range(self.architecture.padded_vocab_size(self.ranks.size))
        if matrix.split is not None:
            length = len(axes[matrix.split]) // self.ranks.size
            axes[matrix.split] = axes[matrix.split][self.ranks.rank * length :][:length]
        shape = [len(axis) for axis in axes[: 1 if matrix.vector else 2]]
        parameter = nn.Parameter(torch.zeros(shape, dtype=self.dtype))
        # DeepSpeed reads the second mark: without it the gradient norm is silently too low.
        vars(parameter).update(
            share=Share(Region(name, *axes), matrix.rows),
            tensor_model_parallel=matrix.split is not None,
        )
        return parameter


def share_of(parameter: Tensor) -> Share:
    return vars(parameter)["share"]


class _Layer(nn.Module):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__()
        self.blueprint, self.kernels, self.ranks = blueprint, blueprint.kernels, blueprint.ranks

    def dropout(self, site: int, first_sample: Tensor, first_head: int = 0) -> Dropout | None:
        rate, seed = self.blueprint.dropout, self.blueprint.seed
        if not self.training or rate == 0:
            return None
        return Dropout(rate, seed, site, int(first_sample), first_head)


class TokenTable(_Layer):
    """The embedding at the start of the model and, with the same weight, the loss at its end."""

    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weight = blueprint.parameter("tokens")
        self.rows = share_of(self.weight).region.rows

    def forward(self, batch: MicroBatch, as_head: bool = False) -> MicroBatch | Tensor:
        values, targets, first_sample = batch
        if as_head:
            return self.kernels.linear_cross_entropy(
                self.ranks.enter(values),
                self.weight,
                targets,
                vocab_start=self.rows.start,
                vocab_size=self.blueprint.architecture.vocab_size,
                group=self.ranks.group,
            )
        return self._embed(values), targets, first_sample

    def _embed(self, tokens: Tensor) -> Tensor:
        if self.ranks.size == 1:
            return self.kernels.embedding(tokens, self.weight)
        ours = (tokens >= self.rows.start) & (tokens < self.rows.stop)
        found = self.kernels.embedding((tokens - self.rows.start) * ours, self.weight)
        return self.ranks.leave(found.mul_(ours[..., None]))


class Positions(_Layer):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weight = blueprint.parameter("positions")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        x = x + self.weight
        if dropout := self.dropout(0, first_sample):
            x = self.kernels.dropout_add(x, None, None, dropout)
        return x, targets, first_sample


class Block(_Layer):
    """Its parameters sit directly on it, so that ZeRO 3 gathers a whole block at a time."""

    def __init__(self, blueprint: Blueprint, index: int, recompute: bool = False) -> None:
        super().__init__(blueprint)
        self.recompute = recompute
        self.first_site = 1 + 3 * index
        self.heads = blueprint.architecture.heads // self.ranks.size
        for name in block_matrices(blueprint.architecture.hidden):
            self.register_parameter(name, blueprint.parameter(f"blocks.{index}.{name}"))

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        if self.recompute and self.training:
            x = checkpoint(
                self._transform, x, first_sample, use_reentrant=False, preserve_rng_state=False
            )
        else:
            x = self._transform(x, first_sample)
        return x, targets, first_sample

    def _transform(self, x: Tensor, first_sample: Tensor) -> Tensor:
        return self._mlp(self._attention(x, first_sample), first_sample)

    def _attention(self, x: Tensor, first_sample: Tensor) -> Tensor:
        kernels, ranks = self.kernels, self.ranks
        normed = ranks.enter(kernels.layer_norm(x, *self._pair("attention_norm")))
        qkv = kernels.linear(normed, *self._pair("qkv"))
        masks = self.dropout(self.first_site, first_sample, ranks.rank * self.heads)
        mixed = kernels.attention(qkv, self.heads, masks)
        weight, bias = self._pair("out")
        dropout = self.dropout(self.first_site + 1, first_sample)
        if ranks.size == 1 and dropout is None:
            return kernels.linear(mixed, weight, bias, residual=x)
        return kernels.dropout_add(ranks.leave(kernels.linear(mixed, weight)), bias, x, dropout)

    def _mlp(self, x: Tensor, first_sample: Tensor) -> Tensor:
        kernels, ranks = self.kernels, self.ranks
        normed = ranks.enter(kernels.layer_norm(x, *self._pair("mlp_norm")))
        weight, bias = self._pair("down")
        dropout = self.dropout(self.first_site + 2, first_sample)
        if ranks.size == 1 and dropout is None:
            return kernels.mlp(normed, *self._pair("up"), weight, bias, residual=x)
        partial_sum = kernels.mlp(normed, *self._pair("up"), weight)
        return kernels.dropout_add(ranks.leave(partial_sum), bias, x, dropout)


class FinalNorm(_Layer):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weight = blueprint.parameter("final_norm_weight")
        self.bias = blueprint.parameter("final_norm_bias")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        return self.kernels.layer_norm(x, self.weight, self.bias), targets, first_sample


class GPT(nn.Module):
    """All the layers in one module, for running without a pipeline. Returns the mean loss."""

    def __init__(self, blueprint: Blueprint, recompute: bool = False) -> None:
        super().__init__()
        self.tokens = TokenTable(blueprint)
        blocks = (Block(blueprint, i, recompute) for i in range(blueprint.architecture.layers))
        self.body = nn.Sequential(Positions(blueprint), *blocks, FinalNorm(blueprint))

    def forward(self, batch: MicroBatch) -> Tensor:
        return self.tokens(self.body(self.tokens(batch)), as_head=True)
