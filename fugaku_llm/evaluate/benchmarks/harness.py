"""Runs one benchmark on one model, and turns lm-eval's results into our rows."""

import math
import os
import random
from collections.abc import Iterator
from typing import Any

import lm_eval
import numpy as np
from lm_eval.evaluator import evaluate
from transformers import AutoTokenizer

from fugaku_llm.evaluate.benchmarks.model import HarnessModel
from fugaku_llm.evaluate.benchmarks.tasks import Loaded, harness_for, open_tasks
from fugaku_llm.evaluate.journal import Journal
from fugaku_llm.evaluate.plan import Benchmark, ScoredModel
from fugaku_llm.evaluate.pretrained import load_model
from fugaku_llm.evaluate.records import Row
from fugaku_llm.evaluate.tuned_model import TunedModel, load_scorer

_ACCURACIES = {"acc": "accuracy", "acc_norm": "accuracy_norm", "acc_bytes": "accuracy_bytes"}
# Only for metrics that are no mean, such as BLEU. The error is then known to about 2%.
_BOOTSTRAP_DRAWS = 1000


def _chance(task: Any, limit: int | None) -> float:
    """The accuracy of guessing. Nobody guesses a free-form answer."""
    if task.OUTPUT_TYPE != "multiple_choice":
        return 0.0
    shares = []
    for _, example in task.doc_iterator(limit=limit):
        right = len(task.doc_to_target(example)) if task.multiple_target else 1
        shares.append(right / len(task.doc_to_choice(example)))
    return float(np.mean(shares))


def _metrics(found: dict[str, Any]) -> Iterator[tuple[str, float, float]]:
    """Our name, the value and the error of each of lm-eval's entries 'metric,filter'."""
    keys = [key.split(",", 1) for key in found if "," in key and "_stderr," not in key]
    has_accuracy = any(metric == "acc" for metric, _ in keys)
    names = _ACCURACIES | ({} if has_accuracy else {"exact_match": "accuracy"})
    for metric, answer_filter in keys:
        name = names.get(metric, metric) + (f"/{answer_filter}" * (answer_filter != keys[0][1]))
        value, error = (found.get(f"{metric}{end},{answer_filter}") for end in ("", "_stderr"))
        if isinstance(value, int | float | np.number):
            yield name, float(value), float(error) if isinstance(error, float) else math.nan


def _rows(
    benchmark: Benchmark, loaded: Loaded, results: dict[str, Any], cut: dict[str, set[int]]
) -> tuple[list[Row], list[Row]]:
    """The benchmark's own rows, and those of its subtasks."""
    tasks, groups = loaded["tasks"], loaded["groups"]
    chances = {name: _chance(task, benchmark.settings.limit) for name, task in tasks.items()}
    top = benchmark.settings.name.lower() if benchmark.settings.ready else benchmark.settings.name
    own: list[Row] = []
    parts: list[Row] = []
    for name in (*groups, *tasks):
        members, by_size = [name], True
        if name in groups:
            members = [task.task_name for task in groups[name].get_all_tasks()]
            by_size = all(mean.weight_by_size for mean in groups[name].aggregate_metric_list or [])
        sizes = [results[member]["sample_len"] for member in members]
        chance = np.average([chances[m] for m in members], weights=sizes if by_size else None)
        label = "" if name == top else "/" + name.removeprefix(f"{top}_")
        for metric, value, error in _metrics(results.get(name, {})):
            guessable = metric.partition("/")[0] in _ACCURACIES.values()
            (own if name == top else parts).append(
                {
                    "task": label,  # The table puts the benchmark's name in front.
                    "metric": metric,
                    "value": value,
                    "stderr": error,
                    "baseline": round(float(chance), 12) if guessable else math.nan,
                    "examples": sum(sizes),
                    "truncated": sum(len(cut[member]) for member in members),
                }
            )
    # A tag, and some groups, define no overall score.
    return (own, parts) if own else (parts, [])


def run_benchmark(
    model: ScoredModel, benchmark: Benchmark, journal: Journal, threads: int, precision: str
) -> tuple[list[Row], list[Row], dict[str, Any]]:
    """The benchmark's rows, its subtasks' rows, and how they came about."""
    settings, trusted = benchmark.settings, bool(model.reference and model.reference.trust_code)
    # lm-eval's seeds, with which some tasks shuffle their choices.
    random.seed(0)
    np.random.seed(1234)
    # The bootstrap would start a process for each of the machine's cores.
    os.environ["DISABLE_MULTIPROC"] = "1"
    with harness_for(settings):
        loaded = open_tasks(benchmark)
        tokenizer = AutoTokenizer.from_pretrained(
            model.folder, local_files_only=True, trust_remote_code=trusted
        )
        if trusted or any(t.OUTPUT_TYPE == "generate_until" for t in loaded["tasks"].values()):
            weights = load_model(model.folder, trust_code=trusted)
        else:
            weights = load_scorer(model.folder, threads, precision)
        adapter = HarnessModel(weights, tokenizer, journal, f"{model.name} on {benchmark.name}")
        found = evaluate(
            lm=adapter,
            task_dict=loaded,
            limit=settings.limit,
            bootstrap_iters=_BOOTSTRAP_DRAWS,
            log_samples=False,
            confirm_run_unsafe_code=settings.trust_code,
        )
        own, parts = _rows(benchmark, loaded, found["results"], adapter.cut)
    facts = {
        "shots": max(task.config.num_fewshot for task in loaded["tasks"].values()),
        "limit": settings.limit,
        "data": benchmark.data.facts()["origin"],
        "lm_eval": lm_eval.__version__,
        "kernels": weights.kernels.library.instruction_set
        if isinstance(weights, TunedModel)
        else None,
    }
    return own, parts, facts
