"""A second family: an untied head, rotary positions, and queries, keys and values stored apart."""

import numpy as np

from fugaku_llm.model.architecture import Architecture, BlockCost
from fugaku_llm.model.matrix import Matrix, Piece

THEIR_MODULES = {
    "norm1": "input_layernorm",
    "norm2": "post_attention_layernorm",
    "out": "self_attn.o_proj",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
}
THEIR_ENDS = {
    "tokens": "model.embed_tokens.weight",
    "gain": "model.norm.weight",
    "shift": "model.norm.bias",
    "head": "lm_head.weight",
}
THEIR_SIZES = {
    "layers": "num_hidden_layers",
    "hidden": "hidden_size",
    "heads": "num_attention_heads",
    "context": "max_position_embeddings",
    "vocab_size": "vocab_size",
    "mlp": "intermediate_size",
}


class Starcoder2(Architecture):
    family: str = "starcoder2"
    mlp: int

    title = "StarCoder2"

    def input_matrices(self):
        return {"tokens": Matrix(self.vocab_size, self.hidden, split=0, padded=True)}

    def block_matrices(self):
        hidden, gain = self.hidden, Matrix(self.hidden, init="ones", vector=True)
        weights = {
            "norm1": gain,
            "qkv": Matrix(3 * hidden, hidden, split=0),
            "out": Matrix(hidden, hidden, split=1),
            "norm2": gain,
            "up": Matrix(self.mlp, hidden, split=0),
            "down": Matrix(hidden, self.mlp, split=1),
        }
        return {f"{name}_weight": weight for name, weight in weights.items()} | {
            f"{name}_bias": Matrix(each.rows, 1, 0 if each.split == 0 else None, "zeros", True)
            for name, each in weights.items()
        }

    def output_matrices(self):
        gain, head = Matrix(self.hidden, init="ones", vector=True), self.input_matrices()["tokens"]
        return {"gain": gain, "shift": gain._replace(init="zeros"), "head": head}

    def block_cost(self, tensor):
        return BlockCost(
            2 + 11 / tensor, 4 + 15 / tensor, 4 + 8 / tensor, 16 + 22 / tensor, 30, 4 + 15 / tensor
        )

    def layer_classes(self):
        from .layers import LAYERS

        return LAYERS

    def pieces(self, name):
        if name in THEIR_ENDS:
            return [Piece(THEIR_ENDS[name])]
        _, index, module, kind = name.replace("_", ".").split(".")
        if module != "qkv":
            return [Piece(f"model.layers.{index}.{THEIR_MODULES[module]}.{kind}")]
        rows = np.arange(3 * self.hidden).reshape(self.heads, 3, -1)
        return [
            Piece(f"model.layers.{index}.self_attn.{letter}_proj.{kind}", rows[:, third].ravel())
            for third, letter in enumerate("qkv")
        ]

    @classmethod
    def from_config(cls, config, path):
        return cls(**{ours: config[theirs] for ours, theirs in THEIR_SIZES.items()})

    def to_config(self, dropout):
        return {theirs: getattr(self, ours) for ours, theirs in THEIR_SIZES.items()} | {
            "architectures": ["Starcoder2ForCausalLM"],
            "model_type": self.family,
            "num_key_value_heads": self.heads,
            "tie_word_embeddings": False,
        }

    def gguf_keys(self):
        sizes = {"feed_forward_length": self.mlp, "context_length": self.context}
        return sizes | {"head_count": self.heads, "layer_norm_eps": 1e-5}
