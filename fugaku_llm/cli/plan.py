"""`fugaku-llm plan`."""

import argparse
import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from fugaku_llm.bench.compute import SHAPES, count
from fugaku_llm.cli.run import config_files
from fugaku_llm.config.load import load_settings, load_variants
from fugaku_llm.config.run import Settings
from fugaku_llm.dag.records import default_run_files
from fugaku_llm.errors import UserError
from fugaku_llm.planner.budget import Budget
from fugaku_llm.planner.calibration import calibrate
from fugaku_llm.planner.estimate import (
    MACHINE_HELP,
    Estimate,
    choose_machine,
    why_that_machine,
    workload_of,
)
from fugaku_llm.planner.figures import figures_of
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.scaling import FIT_FILE, Fit
from fugaku_llm.planner.text import sheet
from fugaku_llm.progress import log
from fugaku_llm.store import RESULTS


def _hours(word: str) -> float:
    with suppress(ValueError):
        if 0 < (hours := float(word)) < 1e10:
            return hours
    raise argparse.ArgumentTypeError(f"expected node-hours, such as 5000 or 1e5, got {word!r}")


def _fit_file(given: str | None, name: str) -> Path | None:
    if given is None:
        return own if (own := RESULTS / name / FIT_FILE).is_file() else None
    if given == "published":
        return None
    for path in (Path(given), Path(given, FIT_FILE), RESULTS / given / FIT_FILE):
        if path.is_file():
            return path
    raise UserError(f"--fit: {given} has no {FIT_FILE}. A sweep over sizes and lengths writes one.")


def main(parser: argparse.ArgumentParser, words: list[str]) -> None:
    parser.add_argument(
        "config", nargs="*", type=Path, help="files that merge in order, as for `run`"
    )
    parser.add_argument("--machine", help=MACHINE_HELP)
    parser.add_argument("--nodes", type=count, metavar="N", help="rank the layouts for N nodes")
    parser.add_argument(
        "--bench",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="take speeds from `doctor --smoke` or `bench SUITE --json`; may be repeated",
    )
    parser.add_argument(
        "--vocab-size", type=count, metavar="N", help="the tokenizer's real size, once it is known"
    )
    parser.add_argument(
        "--budget", type=_hours, metavar="NODE_HOURS", help="choose the model, tokens and layout"
    )
    parser.add_argument(
        "--fit",
        metavar="SWEEP",
        help=f"for --budget: a sweep's name or {FIT_FILE}, or `published`. By default the fit of "
        "the config's own sweep, if it has one",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_intermixed_args(words)

    files = config_files(arguments.config) or default_run_files()
    settings, *swept = (variant.settings for variant in load_variants(files))
    if arguments.fit and not arguments.budget:
        raise UserError("--fit serves --budget. Give that too.")
    if arguments.budget and settings.model.init_from:
        raise UserError("--budget chooses a model's size, which model.init_from fixes. Remove it.")
    if swept and not arguments.budget:
        log.warning("This is the first of the sweep's %d runs.", len(swept) + 1)
    if not settings.train.steps:
        raise UserError("train.steps is 0, so there is no pretraining to plan.")
    machine = choose_machine(settings, arguments.machine, cluster=bool(arguments.nodes))
    if machine is None and (arguments.nodes or 1) > 1:
        raise UserError("--nodes: this machine is one node. Name a cluster with --machine.")
    work = workload_of(settings)
    if size := arguments.vocab_size:
        work = replace(work, architecture=work.architecture.model_copy(update={"vocab_size": size}))
    hardware = calibrate(Hardware.of(machine, work), work, arguments.bench, SHAPES)
    if arguments.budget:
        path = _fit_file(arguments.fit, settings.name)

        def load(keys: dict[str, Any]) -> Settings:
            return load_settings(files, keys | {"sweep": None})

        fit = Fit.read(path) if path else None
        budget = Budget(arguments.budget, load, work, machine, hardware, fit)
        choices = budget.choices(budget.nodes(arguments.nodes))
        figures = figures_of(choices[0].estimate, machine, None, vocabulary_given=bool(size))
        figures["budget"] = budget.figures(choices, str(path))
        figures["budget"]["config"] |= {"sweep": None} if swept else {}
    else:
        estimate = Estimate.of(settings, work, machine, hardware)
        figures = figures_of(estimate, machine, arguments.nodes, vocabulary_given=bool(size))
    why = why_that_machine(settings, arguments.machine, cluster=bool(arguments.nodes))
    figures["assumptions"].insert(0, f"The run is for {hardware.name}, since {why}.")
    print(json.dumps(figures, indent=1) if arguments.json else sheet(figures))
