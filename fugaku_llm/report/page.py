"""Gathers a run's tables and writes `report.html`."""

import time
from collections.abc import Iterator
from typing import Any

import pandas as pd

from fugaku_llm.dag.plan import Plan
from fugaku_llm.report.data import Funnel, funnels, mixture_table
from fugaku_llm.report.html import render
from fugaku_llm.report.numbers import percent
from fugaku_llm.report.scores import (
    benchmark_scores,
    checkpoint_charts,
    final_scores,
    heldout_scores,
    mt_bench,
    subtask_scores,
)
from fugaku_llm.report.settings import config_text, settings_of
from fugaku_llm.report.training import Training
from fugaku_llm.shards.mixture import MOST_USEFUL_EPOCHS
from fugaku_llm.store import atomic_path, read_json
from fugaku_llm.train.software import describe_software

_PACKAGES = ("torch", "deepspeed", "transformers", "sentencepiece", "snakemake")
_MOST_NAMED = 5
_MOST_OVERLAP, _MOST_OF_ONE = 0.15, 0.3


def write_report(plan: Plan) -> None:
    benchmarks = benchmark_scores(plan)
    changes = plan.scores.changes() if plan.scores else []
    only_references = plan.settings.only_references
    page = render(
        "references.html" if only_references else "report.html",
        name=plan.settings.name,
        date=time.strftime("%Y-%m-%d"),
        changes=changes,
        benchmarks=final_scores(benchmarks[benchmarks.task != "mt_bench"]),
        subtasks=subtask_scores(plan),
        mt_bench=mt_bench(plan),
        score_notes=plan.scores.table.facts()["notes"] if plan.scores else [],
        config=config_text(plan),
        installed=describe_software(
            *_PACKAGES, *(["lm-eval"] if plan.scores and plan.scores.benchmarks else [])
        ),
        **({} if only_references else _own_model(plan, benchmarks, changes)),
    )
    with atomic_path(plan.report.path / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    plan.report.finish(step_zero=bool(changes), diverged=bool(plan.divergences()))


def _own_model(
    plan: Plan, benchmarks: pd.DataFrame, changes: list[dict[str, Any]]
) -> dict[str, Any]:
    facts = plan.train.folder.facts()
    training = Training.read(plan.train.folder) if facts.steps else None
    mixture = mixture_table(plan, facts.steps * plan.settings.train.global_batch)
    sources, heldout = funnels(plan), heldout_scores(plan)
    return {
        "settings": settings_of(plan, defaults=True),
        "architecture": facts.architecture,
        "divergences": plan.divergence_notes(),
        "cautions": list(_cautions(training, mixture, sources, heldout, changes)),
        "training": training,
        "heldout": heldout,
        "checkpoints": checkpoint_charts(benchmarks, facts.steps),
        "tuning": _tuning(plan),
        "samples": read_json(plan.evaluation.path / "samples.json")["samples"],
        "mixture": mixture,
        "funnels": sources,
        "hashes": {node.title: node.artifact.path.name for node in plan.nodes() if node.title},
        "tokenizer_checksum": facts.tokenizer_checksum,
    }


def _cautions(
    training: Training | None,
    mixture: pd.DataFrame,
    sources: list[Funnel],
    heldout: pd.DataFrame,
    changes: list[dict[str, Any]],
) -> Iterator[str]:
    """What a reader should know before trusting the scores."""
    repeated = mixture[mixture.epochs > MOST_USEFUL_EPOCHS]
    scored = set(heldout.task.str.removeprefix("heldout/"))
    findings = {
        f"Read more than {MOST_USEFUL_EPOCHS} times, so perhaps memorised": [
            f"{row.source} ({row.epochs:,.1f} times)" for row in repeated.itertuples()
        ],
        "One stage dropped most documents": [
            f"{funnel.source.name} ({stage['stage']}, {percent(dropped / stage['documents_in'])})"
            for funnel in sources
            for stage in funnel.stages
            if 2 * (dropped := sum(stage["dropped"].values())) > stage["documents_in"]
        ],
        "No held-out text, so no score": [name for name in mixture.source if name not in scored],
        "Held-out text also stands in training, which flatters the score": [
            f"{row.task} ({percent(row.overlap)})"
            for row in heldout.itertuples()
            if row.overlap > _MOST_OVERLAP
        ],
        "One document is much of the held-out text": [
            f"{row.task} ({percent(row.largest)})"
            for row in heldout.itertuples()
            if row.largest > _MOST_OF_ONE
        ],
        "No better than unigrams": list(heldout.task[heldout.loss >= heldout.loss_baseline]),
        "Worse than at step 0": [row["source"] for row in changes if row["after"] > row["before"]],
    }
    for finding, names in findings.items():
        if names:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            yield f"{finding}: {', '.join(names[:_MOST_NAMED])}{more}."
    if training and training.skipped:
        yield f"Steps skipped for a gradient that was not finite: {training.skipped:,}."


def _tuning(plan: Plan) -> dict[str, Any] | None:
    if plan.instruct is None:
        return None
    responses = {row["source"]: row for row in plan.instruct.train.facts()["responses"]}
    return {
        "training": Training.read(plan.instruct.folder),
        "sources": plan.instruct.examples.facts()["sources"],
        "responses": responses,
    }
