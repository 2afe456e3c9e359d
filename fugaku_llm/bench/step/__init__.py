"""The real trainer's step, DeepSpeed included, against plain PyTorch and Transformers."""

from argparse import ArgumentParser, Namespace
from statistics import geometric_mean, mean

import pandas as pd

from fugaku_llm.bench import compute
from fugaku_llm.bench.race import Calls, Race
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.bench.step.contestant import BARE, BARE_SHARE, OURS, PEERS, make_job
from fugaku_llm.progress import log


def add_arguments(parser: ArgumentParser) -> None:
    compute.add_common_arguments(parser, ["tiny", "small"], "timed steps of each contestant")
    parser.add_argument("--micro-batches", type=compute.count, default=1, help="in each step")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=PEERS,
        help="default: all. The compiled ones need a C++ compiler, and minutes the first time",
    )


def run(arguments: Namespace) -> BenchResult:
    from fugaku_llm.kernels.block_sizes import tuned_library

    compute.check_threads(arguments.threads)
    library, description = tuned_library(arguments.threads)
    peak, rows, profiles = library.measure_peak(), [], {}
    for name in dict.fromkeys(arguments.shapes):
        steps = _race(name, arguments)
        peak = max(peak, library.measure_peak())
        bare = steps.pop(BARE)
        sustained = sum(done for _, done in bare) / sum(t for t, _ in bare)
        flop = compute.SHAPES[name].flop * arguments.micro_batches
        seconds = {who: mean(t for t, _ in own) for who, own in steps.items()}
        memory = {who: own[-1][1].peak_bytes for who, own in steps.items()}
        rows += [
            {
                "shape": name,
                "contestant": who,
                "seconds": seconds[who],
                "best_seconds": min(t for t, _ in steps[who]),
                "gflops": flop / seconds[who] / 1e9,
                "share_of_sustained": flop / seconds[who] / sustained,
                "ratio": seconds[who] / seconds[OURS],
                "memory_mib": memory[who] / 2**20,
                "memory_ratio": memory[OURS] / max(1, memory[who]),
            }
            for who in steps
        ]
        shares = pd.DataFrame(report.profile for _, report in steps[OURS]).mean() / seconds[OURS]
        shares["rest"] = 1 - shares.sum()
        profiles[f"profile_{name}"] = shares.round(3).to_dict()

    table = pd.DataFrame(rows)
    table.insert(5, "share_of_peak", table["gflops"] * 1e9 / peak)
    ratios = table[table["contestant"] != OURS].groupby("shape")["ratio"].min()
    facts = compute.machine_facts(arguments.threads, description, peak) | {
        "micro_batches": arguments.micro_batches,
        "columns": (
            "ratio is our speed over the row's, memory_ratio our memory over the row's; peak is "
            "the best burst of bare multiply-adds, sustained their mean between these steps' turns"
        ),
        **profiles,
    }
    return BenchResult(table, geometric_mean(ratios), facts=facts)


def _race(shape: str, arguments: Namespace) -> dict[str, Calls]:
    turns = dict.fromkeys((OURS, *arguments.peers), 0.1) | {BARE: 0.1 * BARE_SHARE}
    with Race(turns, arguments.threads) as race:
        log.info("%s: building the contestants, and taking their first steps", shape)
        race.prepare(make_job, compute.SHAPES[shape], arguments.micro_batches, arguments.threads)
        log.info("%s: timing", shape)
        return race.run(arguments.rounds)
