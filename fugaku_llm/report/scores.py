"""A run's scores, from whichever stages it had."""

from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from fugaku_llm.corpus.readers import read_records
from fugaku_llm.dag.plan import Plan
from fugaku_llm.evaluate.mt_bench.files import ANSWERS, JUDGMENTS, QUESTIONS
from fugaku_llm.evaluate.plan import STEP_ZERO
from fugaku_llm.evaluate.table import ALL_SCORES, HELDOUT_FACTS, SCORES, SUBTASKS
from fugaku_llm.report.charts import Chart, line_chart

_MOST_CONVERSATIONS = 8
_CHECKPOINT = r"step-\d+"
_NUMBERS = ["value", "stderr", "baseline", "examples", "truncated"]
_COLUMNS = ["model", "task", "metric", *_NUMBERS]


def _read(file: Path) -> pd.DataFrame:
    # A source or a model may be named NA, or 007.
    scores = pd.read_csv(file, dtype=str, keep_default_na=False).reindex(columns=_COLUMNS)
    return scores.assign(**{n: pd.to_numeric(scores[n], errors="coerce") for n in _NUMBERS})


def heldout_scores(plan: Plan) -> pd.DataFrame:
    """A row for each source: `loss`, `loss_stderr`, `loss_baseline`, and the same of `bits`.

    Also `documents`, `largest` and `overlap`.
    """
    scores = _read(plan.evaluation.path / SCORES).set_index("task")
    parts = [
        scores[scores.metric == metric][["value", "stderr", "baseline"]].set_axis(
            [name, f"{name}_stderr", f"{name}_baseline"], axis=1
        )
        for name, metric in (("loss", "loss"), ("bits", "bits_per_byte"))
    ]
    # A run that an earlier version scored lacks these.
    about = {
        f"heldout/{name}": each for name, each in plan.evaluation.facts().get("heldout", {}).items()
    }
    facts = pd.DataFrame.from_dict(about, orient="index").reindex(columns=HELDOUT_FACTS)
    return parts[0].join(parts[1]).join(facts.astype(float)).reset_index()


def benchmark_scores(plan: Plan, file: str = ALL_SCORES) -> pd.DataFrame:
    """Of all models, the checkpoints included. MT-Bench is there by its mean alone."""
    if not (plan.scores and plan.scores.table.finished):
        return pd.DataFrame(columns=[*_COLUMNS, "shots"], dtype=object)
    scores = _read(plan.scores.table.path / file)
    shots = {one["name"]: one["shots"] for one in plan.scores.table.facts()["benchmarks"]}
    scores["shots"] = pd.to_numeric(scores.task.map(shots))
    return scores[~scores.task.str.startswith(("heldout/", "mt_bench/"))]


def final_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Without those along the way. A continued run's start comes first."""
    others = scores[~scores.model.str.fullmatch(_CHECKPOINT).astype(bool)]
    start = scores[scores.model == STEP_ZERO]
    return pd.concat([start, others]) if len(start) else others


def subtask_scores(plan: Plan) -> pd.DataFrame:
    return final_scores(benchmark_scores(plan, SUBTASKS))


def mt_bench(plan: Plan) -> dict[str, Any] | None:
    """The ratings by turn and category, and the first conversation of each category."""
    if not (plan.scores and (bench := plan.scores.mt_bench)):
        return None
    scores = _read(plan.scores.table.path / ALL_SCORES)
    questions = {q["question_id"]: q for q in read_records(bench.answers.path / QUESTIONS)}
    verdicts = read_records(bench.verdicts.path / JUDGMENTS) if bench.verdicts else iter([])
    ratings = {(one["question_id"], one["turn"]): one["score"] for one in verdicts}
    conversations: dict[str, list[tuple[str, str, float | None]]] = {}
    for answer in read_records(bench.answers.path / ANSWERS):
        question = questions[number := answer["question_id"]]
        turns = enumerate(zip(question["turns"], answer["choices"][0]["turns"], strict=False), 1)
        conversations.setdefault(
            question["category"], [(*said, ratings.get((number, turn))) for turn, said in turns]
        )
    return plan.scores.table.facts()["mt_bench"] | {
        "ratings": scores[scores.task.str.match("mt_bench(/|$)")],
        "conversations": dict(islice(conversations.items(), _MOST_CONVERSATIONS)),
    }


def checkpoint_charts(scores: pd.DataFrame, last_step: int) -> list[Chart]:
    """Each task's first metric along the run, with a band of one standard error."""
    models = scores.model.replace("base", f"step-{last_step}")
    scored = models.str.fullmatch(_CHECKPOINT).astype(bool)
    steps = models[scored].str.removeprefix("step-").astype(int)
    charts = []
    for task, rows in scores[scored].assign(step=steps).groupby("task", sort=False):
        metric = rows.metric.iloc[0]
        rows = rows[rows.metric == metric].dropna(subset="value").groupby("step").first()
        if (rows.index > 0).sum() > 1:
            error, chance = rows.stderr.fillna(0), rows.baseline.max()
            points = rows.assign(low=rows["value"] - error, high=rows["value"] + error)
            title = f"{task}: {metric.replace('_', ' ')}"
            charts.append(
                line_chart(title, {"": points}, chance=None if pd.isna(chance) else chance)
            )
    return [chart for chart in charts if chart]
