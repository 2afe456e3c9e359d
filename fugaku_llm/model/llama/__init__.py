"""Llama, Mistral, Qwen2 and Qwen3, which are one model with a few options."""

from pathlib import Path
from typing import Any, Self

import numpy as np

from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture, BlockCost
from fugaku_llm.model.llama.config_json import SIZES, fields_of
from fugaku_llm.model.llama.rope import Rope
from fugaku_llm.model.matrix import Matrices, Matrix, Piece, gain, linear
from fugaku_llm.progress import log

_THEIR_ENDS = {"tokens": "model.embed_tokens", "final_norm_weight": "model.norm", "head": "lm_head"}
_THEIR_MODULES = {
    "attention_norm": "input_layernorm",
    "query_norm": "self_attn.q_norm",
    "key_norm": "self_attn.k_norm",
    "out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    **{name: f"mlp.{name}_proj" for name in ("gate", "up", "down")},
}


class Llama(Architecture):
    family: str = "llama"
    kv_heads: int
    head_size: int
    mlp: int
    tie_embeddings: bool = True
    norm_eps: float = 1e-5
    rope: Rope = Rope()
    attention_bias: bool = False
    mlp_bias: bool = False
    sliding_window: int | None = None
    full_layers: tuple[int, ...] = ()
    """Those that see past the window."""

    title = "Llama"

    @property
    def qkv_width(self) -> int:
        return (self.heads + 2 * self.kv_heads) * self.head_size

    @property
    def attention_flop_per_token(self) -> int:
        return 6 * self.heads * self.head_size * self.context

    def input_matrices(self) -> Matrices:
        return {"tokens": Matrix(self.vocab_size, self.hidden, split=0, padded=True)}

    def block_matrices(self) -> Matrices:
        """QKV's rows are, for each key-value head, its queries, its key and its value."""
        hidden, wide = self.hidden, Matrix(self.mlp, self.hidden, split=0)
        out = Matrix(hidden, self.heads * self.head_size, split=1, init="residual")
        fused = self.heads // self.kv_heads * self.head_size, self.head_size, self.head_size
        qkv_bias = self.attention_bias or self.family == "qwen2"
        head_norms = ("query_norm_weight", "key_norm_weight") if self.family == "qwen3" else ()
        return (
            {"attention_norm_weight": gain(hidden)}
            | linear("qkv", Matrix(self.qkv_width, hidden, split=0, fused=fused), qkv_bias)
            | dict.fromkeys(head_norms, gain(self.head_size))
            | linear("out", out, self.attention_bias)
            | {"mlp_norm_weight": gain(hidden)}
            | linear("gate", wide, self.mlp_bias)
            | linear("up", wide, self.mlp_bias)
            | linear("down", Matrix(hidden, self.mlp, split=1, init="residual"), self.mlp_bias)
        )

    def output_matrices(self) -> Matrices:
        head = "tokens" if self.tie_embeddings else "head"
        return {"final_norm_weight": gain(self.hidden), head: self.input_matrices()["tokens"]}

    def block_cost(self, tensor: int) -> BlockCost:
        widths = self.qkv_width, self.heads * self.head_size, self.mlp
        qkv, mixed, mlp = (width / self.hidden / tensor for width in widths)
        gathered = qkv * tensor if self.kv_heads % tensor else 0
        return BlockCost(
            kept=2 + qkv + mixed + 2 * mlp,
            kept_by_torch=6 + 2 * qkv + mixed + 4 * mlp,
            passing=4 + 3 * mlp + gathered,
            traffic=16 + 2 * (qkv + mixed) + 5 * mlp + 4 * gathered,
            calls=22,
            waiting=4 + qkv + mixed + 3 * mlp,
            summed=4 + 2 * gathered,
        )

    def layer_classes(self) -> tuple[list[type], type, list[type]]:
        from fugaku_llm.model.llama.layers import LAYERS

        return LAYERS

    def pieces(self, name: str) -> list[Piece]:
        if name in _THEIR_ENDS:
            return [Piece(f"{_THEIR_ENDS[name]}.weight")]
        _, index, ours = name.split(".")
        module, kind = ours.rsplit("_", 1)
        if module != "qkv":
            return [Piece(f"model.layers.{index}.{_THEIR_MODULES[module]}.{kind}")]
        rows = np.arange(self.qkv_width).reshape(self.kv_heads, -1, self.head_size)
        return [
            Piece(f"model.layers.{index}.self_attn.{letter}_proj.{kind}", part.ravel())
            for letter, part in zip("qkv", np.split(rows, [-2, -1], axis=1), strict=True)
        ]

    @classmethod
    def from_config(cls, config: dict[str, Any], path: Path) -> Self:
        model = cls(**fields_of(config, path, f"{cls.title}ForCausalLM"))
        if model.heads % model.kv_heads or model.head_size % 2:
            raise UserError(
                f"{path} needs an even head_dim, and a num_key_value_heads that divides "
                f"num_attention_heads. They are {model.head_size}, {model.kv_heads}, {model.heads}."
            )
        return model

    def to_config(self, dropout: float) -> dict[str, Any]:
        rope = self.rope.model_dump(exclude_none=True)
        return {
            "architectures": [f"{self.title}ForCausalLM"],
            "model_type": self.family,
            "dtype": "float32",
            **{theirs: getattr(self, ours) for ours, theirs in SIZES.items()},
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "hidden_act": "silu",
            "rms_norm_eps": self.norm_eps,
            "tie_word_embeddings": self.tie_embeddings,
            "attention_dropout": dropout,
            "rope_parameters": rope,
            # Transformers 4 reads these two instead.
            "rope_theta": self.rope.rope_theta,
            "rope_scaling": None if self.rope.rope_type == "default" else rope,
            **self._own_config(),
        }

    def _own_config(self) -> dict[str, Any]:
        return {"attention_bias": self.attention_bias, "mlp_bias": self.mlp_bias}

    def gguf_family(self) -> str:
        return "llama"

    def gguf_keys(self) -> dict[str, Any]:
        rope, context = self.rope, min(self.context, self.sliding_window or self.context)
        if context < self.context:
            log.warning("llama.cpp slides no window here, so the GGUF's context is %d.", context)
        keys: dict[str, Any] = {
            "context_length": context,
            "feed_forward_length": self.mlp,
            "head_count": self.heads,
            "head_count_kv": self.kv_heads,
            **dict.fromkeys(("key_length", "value_length", "rope_dimension_count"), self.head_size),
            "layer_norm_rms_eps": self.norm_eps,
            "rope_freq_base": rope.rope_theta,
        }
        if rope.rope_type in ("linear", "yarn"):
            keys |= {"rope_scaling_type": rope.rope_type, "rope_scaling_factor": rope.factor}
        if rope.rope_type == "yarn":
            keys["rope_scaling_orig_ctx_len"] = rope.original_max_position_embeddings
        if lacking := self._lacking_in_gguf():
            problem = f"llama.cpp cannot run a {self.family} model with {lacking}."
            raise UserError(f"{problem} Turn export.gguf off.")
        return keys

    def _lacking_in_gguf(self) -> str | None:
        own = ("attention_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate")
        usual, size = self.rope.model_copy(update=dict.fromkeys(own)), self.head_size
        same = np.array_equal(usual.slowdown(size), self.rope.slowdown(size))
        return None if same and usual.amplitude() == self.rope.amplitude() else "its own YaRN ramp"

    def gguf_pieces(self, name: str) -> list[Piece]:
        """llama.cpp's Llama turns neighbouring elements of queries and keys."""
        pieces = self.pieces(name)
        for number, (theirs, rows, _) in enumerate(pieces[:-1]):
            assert rows is not None
            halves = rows.reshape(-1, 2, self.head_size // 2)
            pieces[number] = Piece(theirs, halves.swapaxes(1, 2).ravel())
        return pieces

    def gguf_constants(self) -> dict[str, np.ndarray]:
        scaled = self.rope.rope_type == "llama3"
        return {"rope_freqs.weight": self.rope.slowdown(self.head_size)} if scaled else {}


class Mistral(Llama):
    family: str = "mistral"

    title = "Mistral"

    def _own_config(self) -> dict[str, Any]:
        return {"sliding_window": self.sliding_window}


class Qwen2(Llama):
    family: str = "qwen2"

    title = "Qwen2"

    def _own_config(self) -> dict[str, Any]:
        window, layers = self.sliding_window, range(self.layers)
        kinds = ("sliding" if window and n not in self.full_layers else "full" for n in layers)
        return {
            "use_sliding_window": bool(window),
            "sliding_window": window,
            "layer_types": [f"{kind}_attention" for kind in kinds],
        } | ({"attention_bias": True} if self.attention_bias else {})

    def gguf_family(self) -> str:
        return self.family

    def gguf_pieces(self, name: str) -> list[Piece]:
        return self.pieces(name)

    def _lacking_in_gguf(self) -> str | None:
        if self.family == "qwen2" and self.heads * self.head_size != self.hidden:
            return "a head size of its own"
        if self.attention_bias:
            return "attention_bias"
        return "llama3 scaling" if self.rope.rope_type == "llama3" else super()._lacking_in_gguf()


class Qwen3(Qwen2):
    family: str = "qwen3"

    title = "Qwen3"
