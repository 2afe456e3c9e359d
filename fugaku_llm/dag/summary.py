"""The last lines of a run: the scores, the warnings again, and where the results are."""

import csv
import os
import shlex
import sys
from pathlib import Path

from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.results import results_folder
from fugaku_llm.dag.sweep import Sweep
from fugaku_llm.dag.targets import BEFORE_TRAINING, STAGE_TARGETS
from fugaku_llm.progress import warnings_shown
from fugaku_llm.store import RESULTS

_RESULT_OF_TARGET = {"export": "model", "evaluate": "evaluation/scores.csv"}
_MOST_LINES = 8


def _mixture_table(plan: Plan) -> str:
    train = plan.settings.train
    architecture, mixture = plan.train.open(plan.settings)
    samples = train.total_steps(architecture.context) * train.global_batch
    mixture.warn_about_repeats(samples)
    return str(mixture.table(samples).to_string(index=False, float_format="{:.3f}".format))


def _activation() -> list[str]:
    """After `make run`, the commands are not on the user's PATH yet."""
    script = Path(sys.prefix, "bin", "activate")
    if "VIRTUAL_ENV" in os.environ or not script.exists():
        return []
    return [f"  source {shlex.quote(os.path.relpath(script))}"]


def _tuning_losses(plan: Plan) -> list[str]:
    if not (plan.instruct and plan.instruct.train.finished):
        return []
    return [
        f"  {row['source']} responses: {row['loss_before']:.2f} before tuning, "
        f"{row['loss_after']:.2f} after"
        for row in plan.instruct.train.facts()["responses"]
        if None not in (row["loss_before"], row["loss_after"])
    ]


def _changes(plan: Plan) -> list[str]:
    lines = [
        f"  {row['source']}: {row['before']:.3f} at step 0, {row['after']:.3f} now"
        for row in (plan.scores.changes() if plan.scores else [])
    ]
    return ["Held-out bits per byte:", *lines] if lines else []


def _heldout_losses(plan: Plan) -> list[str]:
    scores = plan.heldout_scores.facts()["heldout"] if plan.heldout_scores else {}
    lines = [
        f"  {source}: {loss['value']:.2f} nats a token, against {loss['baseline']:.2f} for unigrams"
        + (
            " ({documents:,} documents, {overlap:.0%} also in training)".format(**loss)
            if "overlap" in loss
            else ""
        )
        for source, loss in scores.items()
    ]
    return _section("Held-out loss:", lines + _tuning_losses(plan), "the report")


def _benchmarks(plan: Plan) -> list[str]:
    """Each final model's first metric on each."""
    found: dict[str, dict[str, str]] = {}
    if plan.scores:
        with (plan.scores.table.path / "all_scores.csv").open(encoding="utf-8") as file:
            rows = [row for row in csv.DictReader(file) if row["value"]]
        for row in rows:
            if "/" not in row["task"] and not row["model"].startswith("step-"):
                error = f" ± {float(row['stderr']):.3f}" if row["stderr"] else ""
                text = f"{row['metric']} {float(row['value']):.3f}{error}"
                found.setdefault(row["task"], {}).setdefault(row["model"], text)
    lines = [
        f"  {task}: {', '.join(f'{text} ({model})' for model, text in models.items())}"
        for task, models in found.items()
    ]
    return _section("Benchmarks:", lines, "the report")


def _section(title: str, lines: list[str], elsewhere: str) -> list[str]:
    more = [f"  and {len(lines) - _MOST_LINES} more, in {elsewhere}"] * (len(lines) > _MOST_LINES)
    return [title, *lines[:_MOST_LINES], *more] if lines else []


def warnings_again(*stored: str) -> list[str]:
    """This run's, after those that were `stored` with a result."""
    lines = [f"  {' '.join(text.split())}" for text in dict.fromkeys([*stored, *warnings_shown])]
    return _section("Warnings:", lines, "the lines above")


def _result_of(plan: Plan, target: str) -> str:
    folder, result = results_folder(plan), _RESULT_OF_TARGET.get(target, target)
    if plan.instruct and target in ("train", "export"):
        return f"{folder / 'instruct' / result}, and {folder / result} from before tuning"
    return str(folder / result)


def _next_steps(plan: Plan) -> list[str]:
    generate = f"  fugaku-llm generate --model {shlex.quote(plan.settings.name)}"
    lines = [*_activation(), f'{generate} "The history of"']
    lines += [f"{generate} --chat"] if plan.instruct else []
    if plan.settings.name == "default":
        lines.append("  fugaku-llm init my-project    # a config to edit, for your own text")
    return ["Next:", *lines]


def summarize(plan: Plan, target: str) -> str:
    scored, folder = target in ("evaluate", "all"), results_folder(plan)
    if plan.settings.only_references and not scored:
        return "This config only scores references. Run the target `evaluate`."
    lines = [*_heldout_losses(plan), *_changes(plan), *_benchmarks(plan)] if scored else []
    if target == "shards" and plan.settings.sources:
        lines.append(_mixture_table(plan))
    lines += warnings_again(*(plan.scores.table.facts()["notes"] if scored and plan.scores else ()))
    diverged = [] if target in BEFORE_TRAINING else plan.divergence_notes()
    if target != "all":
        following = (*STAGE_TARGETS, "all")[STAGE_TARGETS.index(target) + 1]
        lines.append(f"Done: see {_result_of(plan, target)}. The next target is `{following}`.")
    elif diverged:
        lines.append(f"See the curves in {folder}/report.html")
    else:
        lines.append(f"Done. The results are in {folder}/: open {folder}/report.html in a browser.")
        lines += [] if plan.settings.only_references else _next_steps(plan)
    return "\n".join([*lines, *diverged])


def summarize_sweep(sweep: Sweep, target: str) -> str:
    runs, folder = f"{RESULTS / sweep.name}_*/", RESULTS / sweep.name
    if target != "all":
        done = f"Done for {len(sweep.runs)} runs: see {runs}. The target `all` compares them."
        return "\n".join([*warnings_again(), done])
    done = f"Done. See {folder}/report.html and {folder}/sweep.csv. Each run is in {runs}"
    return "\n".join([*sweep.artifact.facts()["summary"], *warnings_again(), done])
