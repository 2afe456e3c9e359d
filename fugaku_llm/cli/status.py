"""`fugaku-llm status`: reads the store, and needs no config."""

import argparse
import json
import statistics
import textwrap
from typing import Any

from tqdm import tqdm

from fugaku_llm.dag.records import (
    RunRecord,
    no_such_run,
    read_run,
    run_lock_file,
    run_names,
    runs_called,
)
from fugaku_llm.store.locks import is_held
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


def _tuning_folder(record: RunRecord) -> RunFolder | None:
    manifests = record.stages["train"][1:]
    folders = (RunFolder(manifest.parent) for manifest in manifests)
    return next((folder for folder in folders if folder.started), None)


def _status(record: RunRecord) -> dict[str, Any]:
    stages = {name: all(file.exists() for file in files) for name, files in record.stages.items()}
    tuning = _tuning_folder(record)
    latest = tuning or record.train
    running = is_held(run_lock_file(record.name)) or is_held(latest.lock)
    outcome = {"state": "finished" if all(stages.values()) else "running", "message": None}
    if not (running or all(stages.values())):
        outcome = latest.outcome() or outcome | {"state": "stopped"}
    return {
        "name": record.name,
        **outcome,
        "stages": stages,
        "train": _training(record.train),
        "tune": _training(tuning) if tuning else None,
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
