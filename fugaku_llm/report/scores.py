"""A run's scores, from whichever stages it had."""

from pathlib import Path

import pandas as pd

from fugaku_llm.pipeline.plan import Plan
from fugaku_llm.report.charts import Chart, line_chart

_HELDOUT = "heldout/"
_CHECKPOINT = r"step-\d+"
_NUMBERS = ["value", "stderr", "baseline", "examples", "truncated"]
_COLUMNS = ["model", "task", "metric", *_NUMBERS]


def _read(file: Path) -> pd.DataFrame:
    # A source or a model may be named NA, or 007.
    scores = pd.read_csv(file, dtype=str, keep_default_na=False).reindex(columns=_COLUMNS)
    return scores.assign(**{n: pd.to_numeric(scores[n], errors="coerce") for n in _NUMBERS})


def heldout_scores(plan: Plan) -> pd.DataFrame:
    """A row for each source: `loss`, `loss_stderr`, `loss_baseline`, and the same of `bits`."""
    scores = _read(plan.evaluation.path / "scores.csv").set_index("task")
    parts = [
        scores[scores.metric == metric][["value", "stderr", "baseline"]].set_axis(
            [name, f"{name}_stderr", f"{name}_baseline"], axis=1
        )
        for name, metric in (("loss", "loss"), ("bits", "bits_per_byte"))
    ]
    return parts[0].join(parts[1]).reset_index()


def benchmark_scores(plan: Plan) -> pd.DataFrame:
    """Of all models, the checkpoints included. Empty without benchmarks."""
    if not (plan.scores and plan.scores.table.finished):
        return pd.DataFrame(columns=_COLUMNS, dtype=object)
    scores = _read(plan.scores.table.path / "all_scores.csv")
    return scores[~scores.task.str.startswith(_HELDOUT)]


def final_scores(scores: pd.DataFrame) -> pd.DataFrame:
    return scores[~scores.model.str.fullmatch(_CHECKPOINT).astype(bool)]


def checkpoint_charts(scores: pd.DataFrame, last_step: int) -> list[Chart]:
    """Each task's first metric along the run, with a band of one standard error."""
    models = scores.model.replace("base", f"step-{last_step}")
    scored = models.str.fullmatch(_CHECKPOINT).astype(bool)
    steps = models[scored].str.removeprefix("step-").astype(int)
    charts = []
    for task, rows in scores[scored].assign(step=steps).groupby("task", sort=False):
        metric = rows.metric.iloc[0]
        rows = rows[rows.metric == metric].dropna(subset="value").groupby("step").first()
        if len(rows) > 1:
            error, chance = rows.stderr.fillna(0), rows.baseline.max()
            points = rows.assign(low=rows["value"] - error, high=rows["value"] + error)
            title = f"{task}: {metric.replace('_', ' ')}"
            charts.append(
                line_chart(title, {"": points}, chance=None if pd.isna(chance) else chance)
            )
    return [chart for chart in charts if chart]
