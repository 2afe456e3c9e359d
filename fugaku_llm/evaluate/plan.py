"""What the scoring jobs are told: which models, which data, and where each result goes."""

from pathlib import Path

from fugaku_llm.config.base import Record
from fugaku_llm.config.evaluate import MtBenchSettings, ReferenceSettings, TaskSettings
from fugaku_llm.errors import UserError
from fugaku_llm.store import Artifact

STEP_ZERO = "step-0"


class ScoredModel(Record):
    name: str
    """base, instruct, step-N, or a reference's name."""
    artifact: Artifact
    step: int | None = None
    reference: ReferenceSettings | None = None
    local: Path | None = None
    """A reference that is read where it lies."""

    @property
    def folder(self) -> Path:
        return self.local or self.artifact.path


class Benchmark(Record):
    name: str
    """As the tables call it."""
    settings: TaskSettings
    data: Artifact
    files: list[Path] = []
    shot_files: list[Path] = []


class Scoring(Record):
    """One model on one benchmark, or else on the held-out text."""

    model: ScoredModel
    benchmark: Benchmark | None = None
    result: Artifact
    precision: str = "fp32"


class MtBenchPlan(Record):
    settings: MtBenchSettings
    model: ScoredModel
    model_id: str
    """The model's name in FastChat's files."""
    questions: Artifact
    answers: Artifact
    verdicts: Artifact | None = None


def takes_no_shots(task: TaskSettings) -> UserError:
    return UserError(
        f"evaluate.tasks: lm-eval scores '{task.name}' with no shots, whatever is asked, as its "
        "prompt is fixed. Remove `shots`."
    )


def generation_bytes(weight_bytes: int) -> int:
    """The memory that texts which are generated side by side may take."""
    return max(weight_bytes // 4, 256_000_000)
