"""Llama in plain PyTorch and in Transformers, each written to be as fast as it can be."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fugaku_llm.bench.compute import Shape
from fugaku_llm.model.llama import Llama


def _own_share(shape: Shape) -> Llama:
    """One tensor rank's share is itself a Llama, since the head size is a field of its own."""
    model = shape.model
    assert isinstance(model, Llama)
    divided = "heads", "kv_heads", "mlp", "vocab_size"
    return model.model_copy(update={name: getattr(model, name) // shape.tensor for name in divided})


def turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return torch.cat([(low * cos).addcmul(high, -sin), (high * cos).addcmul(low, sin)], -1)


class _LeanBlock(nn.Module):
    def __init__(self, model: Llama) -> None:
        super().__init__()
        hidden, self.heads = model.hidden, (model.heads, model.kv_heads, model.kv_heads)
        self.attention_norm = nn.RMSNorm(hidden, model.norm_eps)
        self.qkv = nn.Linear(hidden, model.qkv_width, bias=False)
        self.out = nn.Linear(model.heads * model.head_size, hidden, bias=False)
        self.mlp_norm = nn.RMSNorm(hidden, model.norm_eps)
        self.gate = nn.Linear(hidden, model.mlp, bias=False)
        self.up = nn.Linear(hidden, model.mlp, bias=False)
        self.down = nn.Linear(model.mlp, hidden, bias=False)

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self.qkv(self.attention_norm(x)).unflatten(-1, (sum(self.heads), -1))
        query, key, value = qkv.split(self.heads, 2)
        parts = turned(query, cos, sin), turned(key, cos, sin), value
        query, key, value = (part.transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = self.mlp_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class LeanLlama(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        model = _own_share(shape)
        self.tokens = nn.Embedding(model.vocab_size, model.hidden)
        self.blocks = nn.ModuleList(_LeanBlock(model) for _ in range(model.layers))
        self.final_norm = nn.RMSNorm(model.hidden, model.norm_eps)
        speeds = model.rope.rope_theta ** -(torch.arange(0, model.head_size, 2) / model.head_size)
        angles = torch.arange(model.context)[:, None, None] * speeds
        self.cos, self.sin = angles.cos(), angles.sin()

    @staticmethod
    def renamed(shape: Shape, name: str, values: Tensor) -> dict[str, Tensor]:
        pieces = TransformersLlama.renamed(shape, name, values).values()
        return {f"{name.removesuffix('_weight')}.weight": torch.cat(list(pieces))}

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x, cos, sin = self.tokens(inputs), self.cos, self.sin
        if torch.is_autocast_enabled("cpu"):  # Otherwise queries and keys would be widened.
            cos, sin = cos.bfloat16(), sin.bfloat16()
        for block in self.blocks:
            x = block(x, cos, sin)
        logits = F.linear(self.final_norm(x).flatten(0, 1), self.tokens.weight)
        return F.cross_entropy(logits, targets.flatten())


class TransformersLlama(nn.Module):
    """With fused attention, no cache, no mask, and none of the copies in its own loss."""

    def __init__(self, shape: Shape) -> None:
        from transformers import LlamaConfig, LlamaForCausalLM

        super().__init__()
        config = _own_share(shape).to_config(dropout=0.0)
        self.llama = LlamaForCausalLM(
            LlamaConfig(**config, attn_implementation="sdpa", use_cache=False)
        ).train()

    @staticmethod
    def renamed(shape: Shape, name: str, values: Tensor) -> dict[str, Tensor]:
        return {
            f"llama.{piece.name}": values if piece.rows is None else values[piece.rows]
            for piece in _own_share(shape).pieces(name)
        }

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        # Compiled, its own forward builds a whole mask, and attention then skips nothing.
        body = self.llama.model
        x = body.embed_tokens(inputs)
        angles = body.rotary_emb(x, torch.arange(inputs.shape[1])[None])
        for layer in body.layers:
            x = layer(x, position_embeddings=angles)
        return F.cross_entropy(self.llama.lm_head(body.norm(x)).flatten(0, 1), targets.flatten())
