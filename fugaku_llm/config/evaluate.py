"""The `evaluate` section."""

from fugaku_llm.config.base import Count, Name, Section

HELDOUT_KEYS = ("heldout_tokens", "prompts")
"""The keys that decide held-out scores and samples."""


class TaskSettings(Section):
    name: Name
    """The benchmark."""
    path: str | None = None
    """Its file, in the published form."""


class EvaluateSettings(Section):
    heldout_tokens: Count = 50_000
    """The most held-out tokens to score for each source, in evenly spaced windows."""
    prompts: list[str] = ["日本の", "The history of", "def"]
    """Beginnings that the model continues for the report."""
    tasks: list[TaskSettings] = []
    """Evaluation sets, which the `decontaminate` stage keeps out of the corpus."""
