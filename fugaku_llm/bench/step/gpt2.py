"""GPT-2 in plain PyTorch and in Transformers, each written to be as fast as it can be."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fugaku_llm.bench.compute import Shape


def _by_kind(shape: Shape, name: str, values: Tensor) -> Tensor:
    """Our queries, keys and values go head by head. The peers have all the queries first."""
    if "qkv" not in name:
        return values
    return (
        values.unflatten(0, (shape.model.heads // shape.tensor, 3, -1))
        .transpose(0, 1)
        .flatten(0, 2)
    )


class _LeanBlock(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        hidden, sizes = shape.model.hidden, shape.linear_layers()
        self.heads = shape.model.heads // shape.tensor
        self.attention_norm, self.mlp_norm = nn.LayerNorm(hidden), nn.LayerNorm(hidden)
        self.qkv, self.out = nn.Linear(*sizes["qkv"]), nn.Linear(*sizes["out"])
        self.up, self.down = nn.Linear(*sizes["up"]), nn.Linear(*sizes["down"])

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(self.attention_norm(x)).chunk(3, -1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(F.gelu(self.up(self.mlp_norm(x)), approximate="tanh"))


class LeanGPT(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        model = shape.model
        self.tokens = nn.Embedding(model.vocab_size // shape.tensor, model.hidden)
        self.positions = nn.Parameter(torch.zeros(model.context, model.hidden))
        blocks = (_LeanBlock(shape) for _ in range(model.layers))
        self.body = nn.Sequential(*blocks, nn.LayerNorm(model.hidden))

    @staticmethod
    def renamed(shape: Shape, name: str, values: Tensor) -> dict[str, Tensor]:
        name = name.replace("blocks", "body").replace("final_norm", f"body.{shape.model.layers}")
        name = ".".join(name.replace("tokens", "tokens_weight").rsplit("_", 1))
        return {name: _by_kind(shape, name, values)}

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        x = self.body(self.tokens(inputs) + self.positions)
        return F.cross_entropy(F.linear(x.flatten(0, 1), self.tokens.weight), targets.flatten())


class TransformersGPT(nn.Module):
    """With fused GELU and attention, no cache, and none of the copies in its own loss."""

    def __init__(self, shape: Shape) -> None:
        from transformers import GPT2Config, GPT2LMHeadModel
        from transformers.pytorch_utils import Conv1D

        super().__init__()
        model, sizes = shape.model, shape.linear_layers()
        config = GPT2Config(
            vocab_size=model.vocab_size // shape.tensor,
            n_positions=model.context,
            n_embd=model.hidden,
            n_layer=model.layers,
            n_head=model.heads,
            n_inner=sizes["up"][1],
            activation_function="gelu_pytorch_tanh",
            attn_implementation="sdpa",
            use_cache=False,
            **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0),
            **dict.fromkeys(("bos_token_id", "eos_token_id"), 0),
        )
        self.gpt = GPT2LMHeadModel(config).train()
        # Its configuration cannot give attention one rank's share of the heads.
        for block in self.gpt.transformer.h if shape.tensor > 1 else ():
            block.attn.c_attn = Conv1D(*reversed(sizes["qkv"]))
            block.attn.c_proj = Conv1D(*reversed(sizes["out"]))
            block.attn.split_size = sizes["out"][0]

    @staticmethod
    def renamed(shape: Shape, name: str, values: Tensor) -> dict[str, Tensor]:
        (piece,), values = shape.model.pieces(name), _by_kind(shape, name, values)
        return {f"gpt.{piece.name}": values.t() if piece.transposed else values}

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        return F.cross_entropy(self.gpt(inputs).logits.flatten(0, 1), targets.flatten())
