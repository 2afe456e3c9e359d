"""The `model` section."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from fugaku_llm.config.base import Count, KeyProblem, Positive, Section, Share

DEFAULT_SHAPE = {"layers": 4, "hidden": 256, "heads": 4, "context": 256}


class ModelSettings(Section):
    layers: Count | None = None
    """Transformer blocks: 4, or as many as `init_from` has."""
    hidden: Count | None = None
    """Width of the residual stream: 256, or that of `init_from`. The MLP is four times wider."""
    heads: Count | None = None
    """Attention heads: 4, or as many as `init_from` has."""
    context: Count | None = None
    """Tokens in a sample: 256, or the context of `init_from`, which may be shortened."""
    dropout: Annotated[Share, Field(lt=1)] = 0.0
    """Dropout rate of embeddings, attention and residuals."""
    init_std: Positive = 0.02
    """Standard deviation of the initial weights. Fugaku-LLM used 0.008."""
    init_from: str | None = Field(default=None, min_length=1)
    """Weights and tokenizer to start from: a run's folder, or a GPT-2's folder or Hub name."""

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
