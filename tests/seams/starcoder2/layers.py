import torch

from fugaku_llm.model.layers import Block, Embedding, Layer, Loss


def rotated(qkv, heads):
    parts = qkv.unflatten(-1, (heads, 3, -1))
    half = parts.shape[-1] // 2
    angles = torch.arange(qkv.shape[1])[:, None, None, None] / 1e4 ** (torch.arange(half) / half)
    (x, y), cos, sin = parts[..., :2, :].chunk(2, -1), angles.cos(), angles.sin()
    turned = torch.cat([x * cos - y * sin, y * cos + x * sin], -1)
    return torch.cat([turned, parts[..., 2:, :]], -2).flatten(2)


class RotaryBlock(Block):
    def transform(self, x, first_sample, starts):
        kernels, ranks = self.kernels, self.ranks
        normed = ranks.enter(kernels.layer_norm(x, self.norm1_weight, self.norm1_bias))
        qkv = rotated(kernels.linear(normed, self.qkv_weight, self.qkv_bias), self.heads)
        mixed = kernels.linear(kernels.attention(qkv, self.heads, starts=starts), self.out_weight)
        x = x + ranks.leave(mixed) + self.out_bias
        normed = ranks.enter(kernels.layer_norm(x, self.norm2_weight, self.norm2_bias))
        widened = kernels.mlp(normed, self.up_weight, self.up_bias, self.down_weight)
        return x + ranks.leave(widened) + self.down_bias


class Norm(Layer):
    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.gain, self.shift = blueprint.parameter("gain"), blueprint.parameter("shift")

    def forward(self, batch):
        return self.kernels.layer_norm(batch[0], self.gain, self.shift), *batch[1:]


LAYERS = [Embedding], RotaryBlock, [Norm, Loss]
