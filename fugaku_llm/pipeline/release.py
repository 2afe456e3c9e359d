"""Names the model cards and the GGUF files."""

from fugaku_llm.config.run import Settings
from fugaku_llm.pipeline.branch import Branch
from fugaku_llm.store import Artifact


class ReleasePlan(Branch):
    cards: Artifact


def plan_release(
    settings: Settings, models: dict[str, Artifact], scores: Artifact
) -> ReleasePlan | None:
    return None
