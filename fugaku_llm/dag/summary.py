"""The last lines of a run: where the results are, and what to try next."""

import os
import shlex
import sys
from pathlib import Path

from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.results import results_folder
from fugaku_llm.dag.sweep import Sweep
from fugaku_llm.dag.targets import STAGE_TARGETS
from fugaku_llm.store import RESULTS

_RESULT_OF_TARGET = {"export": "model", "evaluate": "evaluation/scores.csv"}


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


def _notes(plan: Plan) -> list[str]:
    """What a reader of the scores must know, such as that prompts were cut."""
    return plan.scores.table.facts()["notes"] if plan.scores else []


def summarize(plan: Plan, target: str) -> str:
    folder = results_folder(plan)
    if target != "all":
        result = _RESULT_OF_TARGET.get(target, target)
        following = (*STAGE_TARGETS, "all")[STAGE_TARGETS.index(target) + 1]
        table = (
            f"{_mixture_table(plan)}\n\n" if target == "shards" and plan.settings.sources else ""
        )
        done = f"{table}Done: see {folder / result}. The next target is `{following}`."
        return "\n".join([*(_notes(plan) if target == "evaluate" else []), done])
    losses = [
        f"  {source}: {loss['value']:.2f} nats a token, against {loss['baseline']:.2f} for unigrams"
        + (
            " ({documents:,} documents, {overlap:.0%} also in training)".format(**loss)
            if "overlap" in loss
            else ""
        )
        for source, loss in plan.evaluation.facts()["heldout"].items()
    ] + _tuning_losses(plan)
    name = shlex.quote(plan.settings.name)
    return "\n".join(
        [
            f"Done. The results are in {folder}/",
            *(["Held-out loss:", *losses] if losses else []),
            *_changes(plan),
            *_notes(plan),
            "Next:",
            *_activation(),
            f"  open {folder}/report.html in a browser",
            f'  fugaku-llm generate --model {name} "The history of"',
            *([f"  fugaku-llm generate --model {name} --chat"] if plan.instruct else []),
            "  train on your own text: `fugaku-llm init my-project` writes a config to edit",
        ]
    )


def summarize_sweep(sweep: Sweep, target: str) -> str:
    runs = f"{RESULTS / sweep.name}_*/"
    if target != "all":
        return f"Done for {len(sweep.runs)} runs: see {runs}. The target `all` compares them."
    folder = RESULTS / sweep.name
    return "\n".join(
        [
            *sweep.artifact.facts()["summary"],
            f"Done. See {folder}/report.html and {folder}/sweep.csv. Each run is in {runs}",
        ]
    )
