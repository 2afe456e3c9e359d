"""GPT-2's own layers. Dropout's site numbers seed its masks, so they never change."""

from torch import Tensor

from fugaku_llm.model.layers import Block, Blueprint, Embedding, Layer, Loss, MicroBatch


class Positions(Layer):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weight = blueprint.parameter("positions")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        x = self.kernels.add_positions(x, self.weight)
        if dropout := self.dropout(0, first_sample):
            x = self.kernels.dropout_add(x, None, None, dropout)
        return x, targets, first_sample


class GPT2Block(Block):
    def transform(self, x: Tensor, first_sample: Tensor, starts: Tensor | None) -> Tensor:
        return self._mlp(self._attention(x, first_sample, starts), first_sample)

    def _pair(self, name: str) -> tuple[Tensor, Tensor]:
        return getattr(self, f"{name}_weight"), getattr(self, f"{name}_bias")

    def _attention(self, x: Tensor, first_sample: Tensor, starts: Tensor | None) -> Tensor:
        kernels, ranks = self.kernels, self.ranks
        normed, x = kernels.branch(x, *self._pair("attention_norm"))
        qkv = kernels.attention_input(ranks.enter(normed), *self._pair("qkv"))
        masks = self.dropout(3 * self.index + 1, first_sample, ranks.rank * self.heads)
        mixed = kernels.attention(qkv, self.heads, masks, starts)
        weight, bias = self._pair("out")
        dropout = self.dropout(3 * self.index + 2, first_sample)
        if ranks.size == 1 and dropout is None:
            return kernels.linear(mixed, weight, bias, residual=x)
        return kernels.dropout_add(ranks.leave(kernels.linear(mixed, weight)), bias, x, dropout)

    def _mlp(self, x: Tensor, first_sample: Tensor) -> Tensor:
        kernels, ranks = self.kernels, self.ranks
        normed, x = kernels.branch(x, *self._pair("mlp_norm"))
        normed = ranks.enter(normed)
        weight, bias = self._pair("down")
        dropout = self.dropout(3 * self.index + 3, first_sample)
        if ranks.size == 1 and dropout is None:
            return kernels.mlp(normed, *self._pair("up"), weight, bias, residual=x)
        partial_sum = kernels.mlp(normed, *self._pair("up"), weight)
        return kernels.dropout_add(ranks.leave(partial_sum), bias, x, dropout)


class FinalNorm(Layer):
    def __init__(self, blueprint: Blueprint) -> None:
        super().__init__(blueprint)
        self.weight = blueprint.parameter("final_norm_weight")
        self.bias = blueprint.parameter("final_norm_bias")

    def forward(self, batch: MicroBatch) -> MicroBatch:
        x, targets, first_sample = batch
        return self.kernels.layer_norm(x, self.weight, self.bias), targets, first_sample


LAYERS: tuple[list[type], type, list[type]] = [Embedding, Positions], GPT2Block, [FinalNorm, Loss]
