"""The tables of all scores, gathered from the jobs that measured them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fugaku_llm.evaluate.plan import STEP_ZERO, MtBenchPlan, Scoring
from fugaku_llm.evaluate.records import Row
from fugaku_llm.progress import log
from fugaku_llm.store import Artifact, atomic_path

SCORES, SUBTASKS, ALL_SCORES = "scores.csv", "subtask_scores.csv", "all_scores.csv"
COLUMNS = ["task", "metric", "value", "stderr", "baseline"]
HELDOUT, HELDOUT_FACTS = "heldout.csv", ["documents", "largest", "overlap"]

_COUNTS = ["examples", "truncated"]


def write_rows(path: Path, rows: list[Row], columns: Sequence[str] = (*COLUMNS, *_COUNTS)) -> None:
    table = pd.DataFrame(rows, columns=columns)
    table = table.astype({count: "Int64" for count in _COUNTS if count in columns})
    with atomic_path(path) as draft:
        table.to_csv(draft, index=False)


def _read_rows(path: Path, model: str, prefix: str = "") -> list[Row]:
    """A job's result may serve under several names, so they are added only here."""
    converters = {"task": lambda task: prefix + task, "metric": str}
    table = pd.read_csv(path, converters=converters)
    return list(table.assign(model=model).to_dict("records"))


def _mt_bench_facts(mt_bench: MtBenchPlan) -> tuple[dict[str, Any], list[str]]:
    facts = {"model": mt_bench.model.name, "questions": mt_bench.answers.facts()["questions"]}
    if mt_bench.verdicts is None:
        note = (
            f"MT-Bench: the answers to {facts['questions']} questions are unscored, since "
            "evaluate.mt_bench.judge names no judge. See evaluation/mt_bench/answers.jsonl."
        )
        return facts | {"judge": None, "rated": 0, "unparsable": 0, "refused": 0}, [note]
    judged = mt_bench.verdicts.facts()
    facts |= {key: judged[key] for key in ("judge", "rated", "unparsable", "refused")}
    note = (
        f"MT-Bench: {facts['rated']} answers were rated. Left out of the means are "
        f"{facts['unparsable']} whose verdict held no rating, and {facts['refused']} that the "
        "judge's endpoint refused. See evaluation/mt_bench/judgments.jsonl."
    )
    return facts, [note] if facts["unparsable"] or facts["refused"] else []


def _notes_on_cuts(rows: list[Row]) -> list[str]:
    """One for each model and benchmark. Earlier steps would only repeat those of the last."""
    notes = {
        (row["model"], row["task"]): (
            f"{row['task']}: {row['truncated']:.0f} of {row['examples']:.0f} prompts were too long "
            f"for the context of the model '{row['model']}', and lost their beginning."
        )
        for row in rows
        if row.get("truncated", 0) > 0 and "/" not in row["task"]
        if not row["model"].startswith("step-")
    }
    return list(notes.values())


def _changes(rows: list[Row]) -> list[Row]:
    """Each source's bits per byte at step 0 and at the end, which score the same windows."""
    bits = {
        (row["model"], row["task"].removeprefix("heldout/")): row["value"]
        for row in rows
        if row["task"].startswith("heldout/") and row["metric"] == "bits_per_byte"
        if math.isfinite(row["value"])
    }
    return [
        {"source": source, "before": before, "after": bits["base", source]}
        for (model, source), before in bits.items()
        if model == STEP_ZERO and ("base", source) in bits
    ]


def gather_scores(
    heldout: Artifact | None,
    scorings: list[Scoring],
    mt_bench: MtBenchPlan | None,
    target: Artifact,
) -> None:
    """Without `heldout` the run has no model of its own, and the first reference stands for it."""
    first = "base" if heldout else scorings[0].model.name
    rows, subtasks, benchmarks = _read_rows(heldout.path / SCORES, first) if heldout else [], [], {}
    for scoring in scorings:
        folder, model = scoring.result.path, scoring.model.name
        name = scoring.benchmark.name if scoring.benchmark else ""
        rows += _read_rows(folder / SCORES, model, name)
        if name:
            subtasks += _read_rows(folder / SUBTASKS, model, name)
            facts = scoring.result.facts()
            benchmarks[name] = {key: facts[key] for key in ("shots", "limit", "data", "lm_eval")}
    judged, notes = _mt_bench_facts(mt_bench) if mt_bench else (None, [])
    if mt_bench and mt_bench.verdicts:
        rows += _read_rows(mt_bench.verdicts.path / SCORES, mt_bench.model.name)
    notes += _notes_on_cuts(rows)
    for note in notes:
        log.warning("%s", note)
    write_rows(target.path / SCORES, [row for row in rows if row["model"] == first], COLUMNS)
    write_rows(target.path / ALL_SCORES, rows, ["model", *COLUMNS, *_COUNTS])
    write_rows(target.path / SUBTASKS, subtasks, ["model", *COLUMNS, *_COUNTS])
    target.finish(
        notes=notes,
        changes=_changes(rows),
        benchmarks=[{"name": name, **facts} for name, facts in benchmarks.items()],
        mt_bench=judged,
    )
