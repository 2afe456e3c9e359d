"""Names the benchmarks, MT-Bench and the table of all scores."""

from fugaku_llm.config.run import Settings
from fugaku_llm.pipeline.branch import Branch
from fugaku_llm.store import Artifact
from fugaku_llm.train.plan import TrainPlan


class ScoresPlan(Branch):
    table: Artifact


def plan_scores(
    settings: Settings, train: TrainPlan, models: dict[str, Artifact], heldout: Artifact
) -> ScoresPlan | None:
    return None
