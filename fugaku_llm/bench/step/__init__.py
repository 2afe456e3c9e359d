"""The real trainer's step, DeepSpeed included, against plain PyTorch and Transformers."""

from argparse import ArgumentParser, Namespace
from statistics import geometric_mean, mean
from typing import Any

import pandas as pd

from fugaku_llm.bench import compute, fairness
from fugaku_llm.bench.race import Calls, Race
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.bench.step.contestant import (
    BARE,
    BARE_SHARE,
    FP32_PEERS,
    OURS,
    OURS_FP32,
    PEERS,
    Course,
    Report,
    make_job,
)
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log

_COLUMNS = (
    "ratio is the speed of `ours` over the row's, memory_ratio its memory over the row's; peak is "
    "the best burst of bare multiply-adds in the number format of `ours`, sustained their mean "
    "between these steps' turns"
)


def add_arguments(parser: ArgumentParser) -> None:
    compute.add_common_arguments(
        parser, ["tiny", "small"], "timed steps of each contestant", precision="auto"
    )
    parser.add_argument("--micro-batches", type=compute.count, default=1, help="in each step")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        help="default: all, but autocast only with --precision auto and where PyTorch gains by "
        "it. The compiled ones need a C++ compiler, and minutes the first time",
    )


def _default_peers(precision: str) -> tuple[str, ...]:
    import torch

    from fugaku_llm.train.machine import time_over_fp32

    return PEERS if precision == "auto" and time_over_fp32(torch.bfloat16) < 1 else FP32_PEERS


def run(arguments: Namespace) -> BenchResult:
    library, description = compute.our_library(arguments)
    narrow = None if library.number_format == "fp32" else library.instruction_set
    peers = arguments.peers or _default_peers(arguments.precision)
    wide_peers = [name for name in peers if name in FP32_PEERS]
    ours = [OURS, OURS_FP32] if narrow and wide_peers else [OURS]
    peak, rows, facts = library.measure_peak(), [], dict[str, Any]()
    for name in dict.fromkeys(arguments.shapes):
        course = Course(compute.SHAPES[name], arguments.micro_batches, arguments.threads, narrow)
        steps = _race(name, course, [*ours, *peers], arguments.rounds)
        peak = max(peak, library.measure_peak())
        rows += [{"shape": name} | row for row in _rows(course, steps)]
        for who in ours:
            seconds = pd.DataFrame(report.profile for _, report in steps[who]).mean()
            shares = seconds / mean(t for t, _ in steps[who])
            shares["rest"] = 1 - shares.sum()
            facts[f"profile_{name}{who.removeprefix(OURS)}"] = shares.round(3).to_dict()

    table = pd.DataFrame(rows)
    table.insert(5, "share_of_peak", table["gflops"] * 1e9 / peak)
    times = table.pivot(index="shape", columns="contestant", values="seconds")
    if wide_peers:
        ratios = times[wide_peers].min(axis=1) / times[ours[-1]]
        facts["speedup_in_fp32"] = round(geometric_mean(ratios), 3)
    facts = compute.machine_facts(arguments.threads, description, peak) | {
        "products": library.number_format,
        "peer_libraries": fairness.peer_libraries(),
        "micro_batches": arguments.micro_batches,
        "columns": _COLUMNS,
        **facts,
    }
    speedup = geometric_mean(times[list(peers)].min(axis=1) / times[OURS])
    return BenchResult(table, speedup, facts=facts)


def _rows(course: Course, steps: dict[str, Calls]) -> list[dict[str, Any]]:
    bare = steps.pop(BARE)
    sustained = sum(done for _, done in bare) / sum(t for t, _ in bare)
    flop = course.shape.flop * course.micro_batches
    seconds = {who: mean(t for t, _ in own) for who, own in steps.items()}
    reports = {who: own[-1][1] for who, own in steps.items()}
    for who, report in reports.items():
        check_same_work(who, report, reports[OURS])
    return [
        {
            "contestant": who,
            "seconds": seconds[who],
            "best_seconds": min(t for t, _ in steps[who]),
            "gflops": flop / seconds[who] / 1e9,
            "share_of_sustained": flop / seconds[who] / sustained,
            "ratio": seconds[who] / seconds[OURS],
            "memory_mib": report.peak_bytes / 2**20,
            "memory_ratio": reports[OURS].peak_bytes / max(1, report.peak_bytes),
        }
        for who, report in reports.items()
    ]


def check_same_work(who: str, theirs: Report, ours: Report) -> None:
    """The bounds leave room for bfloat16, and none for a missing layer or another learning rate."""
    their_fall, our_fall = (report.losses[0] - report.losses[1] for report in (theirs, ours))
    for what, found, expected, bound in (
        ("first loss", theirs.losses[0], ours.losses[0], 1e-3),
        ("gradient norm", theirs.first_norm, ours.first_norm, 2e-2),
        ("fall in loss after one update", their_fall, our_fall, 1e-1),
    ):
        if not abs(found - expected) <= bound * abs(expected):
            raise UserError(
                f"`{who}` does not do the trainer's work: from the same weights and tokens, its "
                f"{what} is {found:.6g} and not {expected:.6g}. Leave it out of --peers."
            )


def _race(shape: str, course: Course, contestants: list[str], rounds: int) -> dict[str, Calls]:
    turns = dict.fromkeys(contestants, 0.1) | {BARE: 0.1 * BARE_SHARE}
    with Race(turns, course.threads) as race:
        log.info("%s: building the contestants, and taking their first steps", shape)
        race.prepare(make_job, course)
        log.info("%s: timing", shape)
        return race.run(rounds)
