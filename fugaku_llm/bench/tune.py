"""Search the kernels' block sizes on this machine, and store them for training to use."""

from argparse import ArgumentParser, Namespace

import pandas as pd

from fugaku_llm.bench import compute
from fugaku_llm.bench.result import BenchResult


def add_arguments(parser: ArgumentParser) -> None:
    compute.add_common_arguments(
        parser, ["small"], "timings of each candidate, of which the fastest counts"
    )
    parser.add_argument("--dry-run", action="store_true", help="search, but store nothing")


def run(arguments: Namespace) -> BenchResult:
    from fugaku_llm.bench.block_search import Workload, search
    from fugaku_llm.kernels.block_sizes import store_blocks
    from fugaku_llm.kernels.library import Library

    instruction_set = compute.our_library(arguments)[0].instruction_set
    library = Library(arguments.threads, instruction_set)
    workload = Workload(library, [compute.SHAPES[name] for name in arguments.shapes])
    blocks, speedup, rows = search(library.blocks, workload.race, arguments.rounds)
    best = Library(arguments.threads, instruction_set, blocks)
    facts = compute.machine_facts(arguments.threads, best.instruction_set, best.measure_peak()) | {
        "columns": "ratio is the speed of that size over the one held then, on the work it affects",
        "built_in": library.blocks,
        "chosen": blocks,
        "stored_in": None if arguments.dry_run else str(store_blocks(best)),
    }
    return BenchResult(pd.DataFrame(rows), speedup, facts=facts)
