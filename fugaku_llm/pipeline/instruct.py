"""Names instruction tuning and the tuned model."""

from fugaku_llm.config.run import Settings
from fugaku_llm.pipeline.branch import Branch
from fugaku_llm.store import Artifact
from fugaku_llm.train.plan import TrainPlan


class InstructPlan(Branch):
    train: Artifact
    model: Artifact


def plan_instruct(settings: Settings, train: TrainPlan, export: Artifact) -> InstructPlan | None:
    return None
