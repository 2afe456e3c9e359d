"""Our GEMM against torch.mm, oneDNN and OpenBLAS, on the products of a training step."""

from argparse import ArgumentParser, Namespace
from math import ceil
from statistics import geometric_mean

import pandas as pd

from fugaku_llm.bench import compute, fairness
from fugaku_llm.bench.race import Clock, Job, Race
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.progress import Progress


def add_arguments(parser: ArgumentParser) -> None:
    compute.add_common_arguments(parser, ["tiny", "small"], "tenths of a second on each product")


def _make_job(name: str, clock: Clock, threads: int, kernels: str, which: str, *sizes: int) -> Job:
    fairness.favour_peers()
    from fugaku_llm.bench.products import product_job

    return product_job(name, threads, kernels, which, *sizes)


def run(arguments: Namespace) -> BenchResult:
    from fugaku_llm.bench.products import PASSES, contestants

    threads = arguments.threads
    library, description = compute.our_library(arguments)
    fairness.favour_openblas()
    products = [
        (name, part, which, (compute.SHAPES[name].tokens, *sizes))
        for name in dict.fromkeys(arguments.shapes)
        for part, sizes in compute.SHAPES[name].linear_layers().items()
        for which in PASSES
    ]
    rows, names, peak = [], contestants(library), library.measure_peak()
    progress = Progress("gemm", len(products), "products")
    with Race(dict.fromkeys(names, 0.02), threads) as race, progress:
        for name, part, which, (tokens, inputs, outputs) in products:
            race.prepare(
                _make_job, threads, library.instruction_set, which, tokens, inputs, outputs
            )
            flop = 2 * tokens * inputs * outputs
            calls = ceil(arguments.rounds / 10 * peak / max(flop, 1e8))
            seconds = {who: sum(t for t, _ in own) for who, own in race.run(calls).items()}
            row = {"shape": name, "layer": f"{part} {inputs}>{outputs}", "pass": which}
            rows.append(row | {who: flop * calls / total / 1e9 for who, total in seconds.items()})
            progress.advance(1)

    peak = max(peak, library.measure_peak())
    table = pd.DataFrame(rows)
    ours, peers = table["ours"], table[names[1:]]
    table = table.assign(ratio=ours / peers.max(axis=1), share_of_peak=ours * 1e9 / peak)
    facts = compute.machine_facts(threads, description, peak) | {
        "products": library.number_format,
        "peer_libraries": fairness.peer_libraries(),
        "columns": "GFLOP/s; ratio is ours over the row's fastest peer",
        "ratio_to_each": {who: round(geometric_mean(ours / peers[who]), 3) for who in peers},
        "lowest_ratio": round(table["ratio"].min(), 3),
    }
    return BenchResult(table, geometric_mean(table["ratio"]), facts=facts)
