"""Training time to the held-out bits per byte at which the recipe `fugaku` ends."""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from statistics import geometric_mean, mean

import pandas as pd

from fugaku_llm.bench import compute
from fugaku_llm.bench.learn.contenders import INGREDIENTS, LEAN, MODERN, OLD, TUNED, Course
from fugaku_llm.bench.learn.learner import make_job
from fugaku_llm.bench.learn.search import Search
from fugaku_llm.bench.race import Race
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.config.load import load_settings
from fugaku_llm.config.recipe import as_config
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.store import STORE, atomic_path, digest_of

_METHOD = (
    "steps is the shortest complete run found that reaches `target`, the last score of `fugaku` "
    "with that seed; seconds is steps times step_seconds, which all contenders took in turns; "
    "sooner is the time of `fugaku` over the row's"
)


def add_arguments(parser: ArgumentParser) -> None:
    add, cores = parser.add_argument, len(os.sched_getaffinity(0))
    add(
        "config", nargs="*", type=Path, help="its text, sizes and steps; default: the default run's"
    )
    add("--seeds", type=compute.count, default=3, help="default: 3")
    add("--threads", type=compute.count, default=min(2, cores), help="default: 2")
    add("--precision", choices=["auto", "fp32"], default="auto", help="auto measures both")
    add("--rounds", type=compute.count, default=12, help="timed steps of each (default: 12)")
    add(
        "--also",
        nargs="+",
        choices=["tuned", "lean", "ingredients"],
        default=[],
        help="with the first seed: `fugaku` at its best rate; plain PyTorch with torch.optim.Muon, "
        "which needs a C++ compiler; `modern` without each of its ingredients",
    )


def _make_shards(files: list[Path]) -> Plan:
    """All contenders get the modern recipe's split. It runs in this folder, like any run."""
    settings = load_settings(files, {"recipe": "modern", "sweep": None, "name": "bench-learn"})
    if settings.model.init_from or not settings.train.steps:
        raise UserError("bench learn trains from random weights: remove model.init_from.")
    text = json.dumps(as_config(settings))
    with atomic_path(config := STORE / "configs" / f"{digest_of(text)}.json") as draft:
        draft.write_text(text, encoding="utf-8")
    log.info("Preparing the text.")
    command = [sys.executable, "-m", "fugaku_llm", "run", str(config), "shards"]
    if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
        raise UserError(f"The text could not be prepared:\n{done.stderr[-3000:]}")
    return Plan.of(settings)


def run(arguments: Namespace) -> BenchResult:
    library, description = compute.our_library(arguments)
    narrow = None if library.number_format == "fp32" else library.instruction_set
    course = Course.of(_make_shards(arguments.config).train, arguments.config, narrow)
    wide = ["-fp32"] if narrow else []
    ours = [MODERN + suffix for suffix in ("", *wide)]
    extras = {
        "tuned": [TUNED],
        "lean": [LEAN + suffix for suffix in ("", *wide)],
        "ingredients": list(INGREDIENTS),
    }
    others = [name for group in dict.fromkeys(arguments.also) for name in extras[group]]
    with Search(course, arguments.threads) as search:
        course, table = search.run(ours, others, arguments.seeds)
    log.info("Timing the steps.")
    with Race(dict.fromkeys(table.contender, 0.1), arguments.threads) as race:
        race.prepare(make_job, course, arguments.threads)
        steps = race.run(arguments.rounds)
    table["step_seconds"] = [mean(t for t, _ in steps[name]) for name in table.contender]
    table["seconds"] = table.steps * table.step_seconds
    times = table.pivot(index="seed", columns="contender", values="seconds")
    table["sooner"] = table.seed.map(times[OLD]) / table.seconds

    def over(peer: str, own: str) -> float:
        ratios = (times[peer] / times[own]).dropna()
        return round(geometric_mean(ratios), 3) if len(ratios) else float("nan")

    if times[ours].isna().any(axis=None):
        raise UserError(f"The modern recipe did not reach the target:\n{table.to_string()}")
    peers = [name for name in (OLD, TUNED, *extras["lean"]) if name in times]
    speedups = _ratios({peer: over(peer, MODERN) for peer in peers})
    facts = compute.machine_facts(arguments.threads, description, library.measure_peak()) | {
        "products": library.number_format,
        "method": _METHOD,
        "speedup_over": speedups,
        "speedup_in_fp32_over": _ratios({peer: over(peer, ours[-1]) for peer in peers}),
    }
    if TUNED in others:
        facts["tuned_lr"] = course.tuned_lr
    return BenchResult(table, min(speedups.values()), facts=facts)


def _ratios(found: dict[str, float]) -> dict[str, float]:
    return {name: ratio for name, ratio in found.items() if pd.notna(ratio)}
