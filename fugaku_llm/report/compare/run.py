"""All that a comparison needs of one run, gathered from its project."""

from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.report.compare.texts import Text, texts_of
from fugaku_llm.report.scores import benchmark_scores
from fugaku_llm.report.settings import flat_settings
from fugaku_llm.report.stored import locate, plan_named, plan_that_trained
from fugaku_llm.report.training import metrics_table
from fugaku_llm.train.metrics import read_metrics

_NO_STEPS = pd.DataFrame(columns=["tokens", "seconds", "loss", "grad_norm"], dtype=float)


@dataclass(frozen=True)
class Run:
    name: str
    project: Path
    model: Path
    settings: dict[str, Any]
    architecture: Architecture
    metrics: pd.DataFrame
    benchmarks: pd.DataFrame
    heldout: list[Text]
    trained_on: list[Text]
    """With the text of the runs that it continues."""
    unknown_start: str | None
    """Weights that it started from, whose training text is not at hand."""


def open_run(given: str, *, with_text: bool) -> Run:
    project, name = locate(given)
    with chdir(project):
        plan = plan_named(name)
        if with_text and not plan.export.finished:
            raise UserError(
                f"'{given}' has no exported model yet. Run its config up to the target `export`, "
                "or compare settings and curves with --no-scoring."
            )
        if not plan.train.folder.started:
            raise UserError(f"'{given}' has not begun to train. Run its config first.")
        try:
            heldout = texts_of(plan, "valid") if with_text else []
            trained_on, unknown_start = _history(plan) if with_text else ([], None)
            facts = plan.train.folder.facts()
        except FileNotFoundError as error:
            raise UserError(
                f"'{given}' has lost {error.filename}. Run its config again to remake it."
            ) from None
        scores, metrics = benchmark_scores(plan), plan.train.folder.metrics
        has_steps = facts.steps and (plan.train.artifact.finished or read_metrics(metrics, last=1))
        return Run(
            name=name,
            project=project,
            model=plan.export.path.resolve(),
            settings=flat_settings(plan),
            architecture=facts.architecture,
            metrics=metrics_table(metrics) if has_steps else _NO_STEPS,
            benchmarks=scores[scores.model.isin(["base", "instruct"])],
            heldout=heldout,
            trained_on=trained_on,
            unknown_start=unknown_start,
        )


def _history(plan: Plan) -> tuple[list[Text], str | None]:
    own, start = texts_of(plan, "train") if plan.settings.train.steps else [], plan.train.start
    if start is None:
        return own, None
    if start.kind == "run" and (parent := plan_that_trained(Path(start.location))):
        try:
            earlier, unknown = _history(parent)
        except FileNotFoundError:
            return own, start.location
        return [*own, *earlier], unknown
    return own, start.location
