"""`fugaku-llm plan`."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

from fugaku_llm.bench.compute import SHAPES, count
from fugaku_llm.cli.run import config_files
from fugaku_llm.config.load import load_settings
from fugaku_llm.errors import UserError
from fugaku_llm.planner.calibration import calibrate
from fugaku_llm.planner.estimate import MACHINE_HELP, Estimate, choose_machine, workload_of
from fugaku_llm.planner.figures import figures_of
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.text import sheet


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
        help="take speeds from `bench step`, `gemm` or `collectives --json`; may be repeated",
    )
    parser.add_argument(
        "--vocab-size", type=count, metavar="N", help="the tokenizer's real size, once it is known"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    arguments = parser.parse_intermixed_args(words)

    settings = load_settings(config_files(arguments.config))
    if not settings.train.steps:
        raise UserError("train.steps is 0, so there is no pretraining to plan.")
    machine = choose_machine(settings, arguments.machine, cluster=bool(arguments.nodes))
    if machine is None and (arguments.nodes or 1) > 1:
        raise UserError("--nodes: this machine is one node. Name a cluster with --machine.")
    work = workload_of(settings)
    if size := arguments.vocab_size:
        work = replace(work, architecture=work.architecture.model_copy(update={"vocab_size": size}))
    hardware = calibrate(Hardware.of(machine, work), work, arguments.bench, SHAPES)
    estimate = Estimate.of(settings, work, machine, hardware)
    figures = figures_of(estimate, machine, arguments.nodes, vocabulary_given=bool(size))
    print(json.dumps(figures, indent=1) if arguments.json else sheet(figures))
