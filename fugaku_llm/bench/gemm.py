"""Our GEMM against torch.mm, oneDNN and OpenBLAS, on the products of a training step."""

from argparse import ArgumentParser, Namespace
from statistics import geometric_mean

import pandas as pd

from fugaku_llm.bench import compute
from fugaku_llm.bench.result import BenchResult
from fugaku_llm.progress import Progress

_ROW = ["shape", "layer", "pass", "m x n x k"]


def add_arguments(parser: ArgumentParser) -> None:
    compute.add_common_arguments(parser, ["tiny", "small"], rounds=3)


def run(arguments: Namespace) -> BenchResult:
    import torch
    from threadpoolctl import threadpool_info, threadpool_limits

    from fugaku_llm.bench.products import PASSES, Layer, fastest_call
    from fugaku_llm.kernels.tuning import tuned_library

    threads = arguments.threads
    compute.check_threads(threads)
    compute.keep_freed_memory()
    torch.set_num_threads(threads)
    library, description = tuned_library(threads)
    layers = [
        (name, part, compute.SHAPES[name].tokens, sizes)
        for name in dict.fromkeys(arguments.shapes)
        for part, sizes in compute.SHAPES[name].linear_layers().items()
    ]
    turns, peak = [], 0.0
    progress = Progress("gemm", arguments.rounds * len(layers), "layers")
    with threadpool_limits(threads, "blas"), progress:
        # Rounds go through the whole table, so that a slow spell cannot spoil all of a row's turns.
        for name, part, tokens, sizes in layers * arguments.rounds:
            layer = Layer.random(library, tokens, *sizes)
            peak = max(peak, library.measure_peak(0.05))
            for which in PASSES:
                a, b = layer.operands(which)
                row = zip(_ROW, (name, part, which, f"{len(a)}x{b.shape[1]}x{len(b)}"), strict=True)
                calls = layer.contestants(library, which).items()
                speeds = {
                    who: layer.flop / 1e9 / fastest_call(call, threads) for who, call in calls
                }
                turns.append(dict(row) | speeds)
            progress.advance(1)

    gflops = pd.DataFrame(turns).groupby(_ROW, sort=False).max()
    peers = gflops.drop(columns="ours")
    table = gflops.assign(
        ratio=gflops["ours"] / peers.max(axis=1), share_of_peak=gflops["ours"] * 1e9 / peak
    )
    blas = [pool for pool in threadpool_info() if pool["internal_api"] == "openblas"]
    facts = compute.machine_facts(threads, description, peak) | {
        "openblas": f"NumPy's, {blas[0]['version']}" if blas else "absent: NumPy has another BLAS",
        "columns": "GFLOP/s; ratio is ours over the row's fastest peer",
        "ratio_to_each": {
            who: round(geometric_mean(gflops["ours"] / peers[who]), 3) for who in peers
        },
        "lowest_ratio": round(table["ratio"].min(), 3),
    }
    return BenchResult(table.reset_index(), geometric_mean(table["ratio"]), facts=facts)
