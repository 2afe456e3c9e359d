"""`fugaku-llm status`: reads the store, and needs no config."""

import argparse
import json
import statistics
import textwrap
from typing import Any

from tqdm import tqdm

from fugaku_llm.dag.failures import failures_of
from fugaku_llm.dag.records import (
    RunRecord,
    no_such_run,
    read_run,
    run_lock_file,
    run_names,
    runs_called,
)
from fugaku_llm.store.locks import is_held
from fugaku_llm.train.divergence import divergence_of
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.metrics import read_metrics

_RECENT_STEPS = 20


def _training(folder: RunFolder) -> dict[str, Any] | None:
    rows = read_metrics(folder.metrics, last=_RECENT_STEPS)
    if not (rows and folder.started):
        return None
    steps, row = folder.facts().steps, rows[-1]
    return {
        "step": row["step"],
        "steps": steps,
        "loss": row["loss"],
        "tokens_per_second": row["tokens_per_second"],
        "seconds_left": (steps - row["step"]) * statistics.mean(r["seconds"] for r in rows),
        "checkpoint": max(folder.checkpoints(), default=None),
        "folder": str(folder.path),
    }


def _outcome(record: RunRecord, runs: list[RunFolder], *, finished: bool) -> dict[str, Any]:
    locks = [run_lock_file(record.name), *(run.lock for run in runs)]
    if not finished and any(map(is_held, locks)):
        return {"state": "running", "message": None}
    if not finished and runs and (outcome := runs[-1].outcome()):
        return {key: outcome[key] for key in ("state", "message")}
    if not finished and record.plan and (messages := failures_of(record.plan)):
        return {"state": "failed", "message": "\n".join(messages)}
    if found := next(filter(None, map(divergence_of, runs)), None):
        return {"state": "diverged", "message": f"{found['how']} Run again with a lower rate."}
    return {"state": "finished" if finished else "stopped", "message": None}


def _status(record: RunRecord) -> dict[str, Any]:
    stages = {name: all(file.exists() for file in files) for name, files in record.stages.items()}
    runs = [run for run in record.runs if run.started]
    return {
        "name": record.name,
        **_outcome(record, runs, finished=all(stages.values())),
        "stages": stages
        if record.runs
        else {name: stages[name] for name in ("evaluate", "report")},
        "train": next(map(_training, record.runs[:1]), None),
        "tune": next(filter(None, map(_training, record.runs[1:])), None),
        "earlier": [str(path) for path in record.earlier if path.exists()],
        "corrections": record.corrections,
    }


def _describe(run: dict[str, Any]) -> str:
    lines = [f"{run['name']}: {run['state']}"]
    for label, wanted in (("done", True), ("to do", False)):
        if names := [name for name, done in run["stages"].items() if done == wanted]:
            lines.append(f"  {label}: {', '.join(names)}")
    for phase in ("train", "tune"):
        if not (train := run[phase]):
            continue
        loss = "not finite" if train["loss"] is None else f"{train['loss']:.3f}"
        parts = [f"step {train['step']:,} of {train['steps']:,}", f"loss {loss}"]
        parts.append(f"{train['tokens_per_second']:,.0f} tokens/s")
        if train["seconds_left"]:
            parts.append(f"{tqdm.format_interval(train['seconds_left'])} left")
            parts.append(
                f"saved at step {train['checkpoint']}" if train["checkpoint"] else "unsaved"
            )
        lines.append(f"  {phase}: {', '.join(parts)}")
    if run["message"]:
        lines.append(textwrap.indent(run["message"], "  "))
    lines += [f"  {notice}" for notice in run["corrections"]]
    if run["earlier"]:
        lines.append(f"  earlier runs of this name: {', '.join(run['earlier'])}")
    return "\n".join(lines)


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument("name", nargs="?", help="one run or sweep; by default all in this folder")
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_args(words)
    names = run_names() if arguments.name is None else runs_called(arguments.name)
    if arguments.name is not None and not names:
        raise no_such_run(arguments.name)
    runs = [_status(record) for name in names if (record := read_run(name))]
    if arguments.json:
        print(json.dumps({"runs": runs}, ensure_ascii=False, indent=1))
    else:
        print(
            "\n".join(map(_describe, runs))
            or "No runs in this folder. Start with `fugaku-llm run`."
        )
