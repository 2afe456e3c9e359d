"""The real trainer's step, DeepSpeed included, against plain PyTorch and Transformers."""

from argparse import ArgumentParser, Namespace
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack
from multiprocessing import get_context
from statistics import geometric_mean

import pandas as pd

from fugaku_llm.bench import compute
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.bench.step.contestant import OURS, PEERS, Turn, move_in, take_turn
from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    compute.add_common_arguments(parser, ["tiny", "small"], rounds=3)
    parser.add_argument("--micro-batches", type=compute.count, default=1, help="in each step")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=PEERS,
        default=PEERS,
        help="default: all. The compiled ones need a C++ compiler, and minutes the first time",
    )


def run(arguments: Namespace) -> BenchResult:
    from fugaku_llm.kernels.tuning import tuned_library

    compute.check_threads(arguments.threads)
    library, description = tuned_library(arguments.threads)
    peak, rows, profiles = library.measure_peak(), [], {}
    for name in dict.fromkeys(arguments.shapes):
        turns = _race(name, arguments)
        peak = max(peak, library.measure_peak())
        best = {who: min(own, key=lambda turn: turn.seconds) for who, own in turns.items()}
        ours, flop = best[OURS], compute.SHAPES[name].flop * arguments.micro_batches
        rows += [
            {
                "shape": name,
                "contestant": who,
                "seconds": turn.seconds,
                "slowest_seconds": max(other.seconds for other in turns[who]),
                "gflops": flop / turn.seconds / 1e9,
                "ratio": turn.seconds / ours.seconds,
                "memory_mib": turns[who][-1].peak_bytes / 2**20,
                "memory_ratio": turns[OURS][-1].peak_bytes / turns[who][-1].peak_bytes,
            }
            for who, turn in best.items()
        ]
        parts = ours.profile | {"rest": ours.seconds - sum(ours.profile.values())}
        profiles[f"profile_{name}"] = {k: round(v / ours.seconds, 3) for k, v in parts.items()}

    table = pd.DataFrame(rows)
    table.insert(5, "share_of_peak", table["gflops"] * 1e9 / peak)
    ratios = table[table["contestant"] != OURS].groupby("shape")["ratio"].min()
    facts = compute.machine_facts(arguments.threads, description, peak) | {
        "micro_batches": arguments.micro_batches,
        "columns": "ratio is our speed over the row's; memory_ratio is our memory over the row's",
        **profiles,
    }
    return BenchResult(table, geometric_mean(ratios), facts=facts)


def _race(shape: str, arguments: Namespace) -> dict[str, list[Turn]]:
    """The contestants take turns, so that a slow spell of the machine falls on all of them."""
    turns: dict[str, list[Turn]] = {who: [] for who in (OURS, *arguments.peers)}
    setup = compute.SHAPES[shape], arguments.micro_batches, arguments.threads
    with ExitStack() as stack:
        steps = len(turns) * (1 + arguments.rounds)
        progress = stack.enter_context(Progress(shape, steps, "steps"))
        homes = {
            who: stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"))) for who in turns
        }
        try:
            for who, home in homes.items():
                home.submit(move_in, who, *setup).result()
                progress.advance(1)
            for _ in range(arguments.rounds):
                for who, home in homes.items():
                    turns[who].append(home.submit(take_turn).result())
                    progress.advance(1)
        except BrokenProcessPool:
            raise UserError(
                f"The process of `{who}` died, most likely for lack of memory. Name fewer --peers."
            ) from None
    return turns
