"""GPT-2, as Fugaku-LLM used it: its matrices, its cost and its foreign names."""

from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture, BlockCost
from fugaku_llm.model.matrix import Matrices, Matrix, Piece, gain, linear
from fugaku_llm.progress import log

_THEIR_MODULES = {
    "tokens": "wte",
    "positions": "wpe",
    "attention_norm": "ln_1",
    "qkv": "attn.c_attn",
    "out": "attn.c_proj",
    "mlp_norm": "ln_2",
    "up": "mlp.c_fc",
    "down": "mlp.c_proj",
    "final_norm": "ln_f",
}
_THEIR_SIZES = {
    "layers": "n_layer",
    "hidden": "n_embd",
    "heads": "n_head",
    "context": "n_positions",
}
_FIXED = {"layer_norm_epsilon": 1e-5, "tie_word_embeddings": True}
_THEIR_DEFAULTS = {
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
    "add_cross_attention": False,
}
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


class GPT2(Architecture):
    family: str = Field(default="gpt2", exclude=True)
    """Left out of records, so that jobs which release 0.2 queued can still read them."""

    title = "GPT-2"

    def input_matrices(self) -> Matrices:
        tokens = Matrix(self.vocab_size, self.hidden, split=0, padded=True)
        return {"tokens": tokens, "positions": Matrix(self.context, self.hidden)}

    def block_matrices(self) -> Matrices:
        """QKV's rows are (head, 3, head size), so that they split by head."""
        hidden = self.hidden
        return (
            _norm("attention_norm", hidden)
            | linear("qkv", Matrix(3 * hidden, hidden, split=0, fused=(hidden // self.heads,) * 3))
            | linear("out", Matrix(hidden, hidden, split=1, init="residual"))
            | _norm("mlp_norm", hidden)
            | linear("up", Matrix(4 * hidden, hidden, split=0))
            | linear("down", Matrix(hidden, 4 * hidden, split=1, init="residual"))
        )

    def output_matrices(self) -> Matrices:
        return _norm("final_norm", self.hidden) | {"tokens": self.input_matrices()["tokens"]}

    def block_cost(self, tensor: int) -> BlockCost:
        # Kept are both norms' inputs; queries, keys, values and attention's output; and GELU's
        # input. PyTorch also keeps the outputs of the norms and of GELU.
        return BlockCost(
            kept=2 + 8 / tensor,
            kept_by_torch=4 + 12 / tensor,
            passing=4 + 8 / tensor,
            traffic=16 + 16 / tensor,
            calls=22,
            waiting=4 + 12 / tensor,
        )

    def layer_classes(self) -> tuple[list[type], type, list[type]]:
        from fugaku_llm.model.gpt2.layers import LAYERS

        return LAYERS

    def pieces(self, name: str) -> list[Piece]:
        *block, ours = name.split(".")
        module, kind = ours.rsplit("_", 1) if "_" in ours else (ours, "weight")
        theirs = f"transformer.{f'h.{block[1]}.' if block else ''}{_THEIR_MODULES[module]}.{kind}"
        rows = None
        if module == "qkv":  # Theirs are (3, head, head size).
            rows = np.arange(3 * self.hidden).reshape(self.heads, 3, -1).swapaxes(0, 1).ravel()
        return [Piece(theirs, rows, transposed=bool(block))]

    @classmethod
    def from_config(cls, config: dict[str, Any], path: Path) -> Self:
        sizes = {ours: config[theirs] for ours, theirs in _THEIR_SIZES.items()}
        model = cls(**sizes, vocab_size=config["vocab_size"])
        for key, value in (_FIXED | _THEIR_DEFAULTS | {"n_inner": 4 * model.hidden}).items():
            if config.get(key) not in (None, value):
                raise UserError(f"{path} sets {key} to {config[key]}; only {value} is supported.")
        activation = config.get("activation_function", "gelu_new")
        if activation == "gelu":
            # Megatron's converter writes this for models, Fugaku-LLM among them, trained with tanh.
            log.warning("%s asks for the exact GELU. Training uses its tanh approximation.", path)
        elif activation not in _TANH_GELUS:
            raise UserError(f"{path} uses the activation {activation}; only GELU is supported.")
        return model

    def to_config(self, dropout: float) -> dict[str, Any]:
        return {
            "architectures": ["GPT2LMHeadModel"],
            "model_type": self.family,
            "dtype": "float32",
            **{theirs: getattr(self, ours) for ours, theirs in _THEIR_SIZES.items()},
            "vocab_size": self.vocab_size,
            "activation_function": "gelu_new",
            **_FIXED,
            **dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), dropout),
        }

    def gguf_keys(self) -> dict[str, Any]:
        sizes = {"feed_forward_length": 4 * self.hidden, "head_count": self.heads}
        return sizes | {
            "context_length": self.context,
            "layer_norm_eps": _FIXED["layer_norm_epsilon"],
        }


def _norm(name: str, size: int) -> Matrices:
    return {f"{name}_weight": gain(size), f"{name}_bias": gain(size)._replace(init="zeros")}
