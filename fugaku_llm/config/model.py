"""The `model` section."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Positive, Section, Share

DEFAULT_SHAPE = {"layers": 4, "hidden": 256, "heads": 4, "context": 256}
SHAPE_KEYS = (
    *("family", "layers", "hidden", "heads", "kv_heads", "head_size", "mlp"),
    *("tie_embeddings", "rope_theta", "sliding_window"),
)
"""Those that `init_from` decides."""


class ModelSettings(Section):
    family: Literal["gpt2", "llama", "mistral", "qwen2", "qwen3"] | None = None
    """The architecture: gpt2, or that of `init_from`."""
    layers: Count | None = None
    """Transformer blocks: 4, or as many as `init_from` has."""
    hidden: Count | None = None
    """Width of the residual stream: 256, or that of `init_from`."""
    heads: Count | None = None
    """Attention heads: 4, or as many as `init_from` has."""
    kv_heads: Count | None = None
    """Key-value heads, which groups of queries share. By default `heads`. Not for gpt2."""
    head_size: Count | None = None
    """By default `hidden` / `heads`. Not for gpt2."""
    mlp: Count | None = None
    """The feed-forward width: 4 × `hidden` in gpt2, else by default about 8/3 × `hidden`."""
    tie_embeddings: bool | None = None
    """Whether the output layer is the embedding. By default it is, and in gpt2 always."""
    rope_theta: Annotated[Positive, Field(gt=1)] | None = None
    """The base of rotary positions. By default 10,000. Not for gpt2."""
    sliding_window: Count | None = None
    """How many tokens a query sees, in mistral, qwen2 and qwen3. By default all."""
    context: Count | None = None
    """Tokens in a sample: 256, or the context of `init_from`, which may be shortened."""
    dropout: Annotated[Share, Field(lt=1)] = 0.0
    """Dropout rate of embeddings, attention and residuals."""
    init: Literal["gpt2", "fan_in"] = "gpt2"
    """`fan_in` scales each matrix by its inputs, and starts what follows a block's work at zero."""
    init_std: Positive = 0.02
    """Standard deviation of the initial weights under `init: gpt2`. Fugaku-LLM used 0.008."""
    init_from: str | None = Field(default=None, min_length=1)
    """Weights and tokenizer to start from: a run's folder, or a model's folder or Hub name."""

    def implied(self) -> dict[str, Any]:
        """What unset keys stand for. They stay unset, since every hash would move otherwise."""
        hidden, heads, gpt2 = self.hidden or 0, self.heads or 1, self.family in (None, "gpt2")
        return {
            "family": "gpt2",
            "kv_heads": heads,
            "head_size": hidden // heads,
            "mlp": 4 * hidden if gpt2 else -(-hidden // 6) * 16,
            "tie_embeddings": True,
            "rope_theta": None if gpt2 else 10_000.0,
            "sliding_window": None,
        }

    def shape(self) -> dict[str, Any]:
        return self.implied() | self.model_dump(include=set(SHAPE_KEYS), exclude_none=True)

    @model_validator(mode="before")
    @classmethod
    def _fill_shape(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("init_from") is None:
            return given | {k: size for k, size in DEFAULT_SHAPE.items() if given.get(k) is None}
        return given

    @model_validator(mode="after")
    def _heads_divide_hidden(self) -> Self:
        if self.hidden and self.heads and self.hidden % self.heads:
            fitting = [n for n in range(1, 129) if self.hidden % n == 0]
            nearest = min(fitting, key=lambda n: abs(n - (self.heads or 0)))
            raise KeyProblem(
                "heads",
                f"{self.heads} heads do not divide model.hidden ({self.hidden}). Try {nearest}.",
            )
        return self

    @model_validator(mode="after")
    def _keys_suit_the_family(self) -> Self:
        if self.init_from:  # They are compared with that model's own.
            return self
        shape = self.shape()
        for key, usual in self.implied().items() if shape["family"] == "gpt2" else ():
            if shape[key] != usual:
                fixed = "has none" if usual is None else f"always has {str(usual).lower()} here"
                raise KeyProblem(key, f"GPT-2 {fixed}. Remove the key, or set `family: llama`.")
        if shape["heads"] % shape["kv_heads"]:
            problem = f"{self.kv_heads} does not divide model.heads ({self.heads})."
            raise KeyProblem("kv_heads", problem)
        if shape["family"] != "gpt2" and shape["head_size"] % 2:
            size = shape["head_size"]
            raise KeyProblem("head_size", f"rotary positions need an even one, not {size}. Set it.")
        if shape["family"] == "llama" and self.sliding_window:
            raise KeyProblem("sliding_window", "Llama has none. Set `family: mistral`.")
        return self
