"""Times each all-reduce schedule beside the native one: as launched, emulated or modelled."""

import argparse
import math
import re
import statistics
from typing import get_args

import pandas as pd

from fugaku_llm.bench.result import BenchResult
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import parse_shape
from fugaku_llm.config.parallel import TransportName
from fugaku_llm.errors import UserError

_MIB = 1 << 20
_SIZES = [4 << 10, 64 << 10, _MIB, 4 * _MIB, 16 * _MIB, 64 * _MIB]
_MOST_EMULATED_NODES = 64
_EMULATED_SIZES = [4 * _MIB]
_EMULATED_BITS_PER_SECOND = 50e6
"""Slow enough that two cores can fill all 36 links of a 3x3 torus."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--shape", help="the torus that the ranks form, if the machine does not tell"
    )
    where.add_argument(
        "--emulate", metavar="SHAPE", help="build a torus such as 3x3 on this machine (needs root)"
    )
    where.add_argument("--model", action="store_true", help="replay Fugaku in the network model")
    parser.add_argument("--sizes", type=_sizes, help="message sizes, such as 4K,1M,1G")
    parser.add_argument(
        "--ranks", type=int, default=2, help="ranks to start when no launcher has (default: 2)"
    )
    parser.add_argument(
        "--transport",
        choices=get_args(TransportName),
        default="auto",
        help="what carries our messages, as in parallel.transport",
    )
    parser.add_argument(
        "--step", action="store_true", help="with --emulate: time a data-parallel training step"
    )


def run(arguments: argparse.Namespace) -> BenchResult | None:
    # Each mode imports its own modules: the model needs no torch, and only --step needs DeepSpeed.
    if arguments.step and not arguments.emulate:
        raise UserError("--step runs on the emulated torus. Add --emulate 3x3.")
    if arguments.model:
        from fugaku_llm.bench.collectives.modelled import model_fugaku

        return model_fugaku()
    if not arguments.emulate:
        from fugaku_llm.bench.collectives.launched import time_as_launched

        sizes = arguments.sizes or _SIZES
        outcome = time_as_launched(arguments.ranks, arguments.shape, sizes, arguments.transport)
        return outcome and _result(*outcome, "measured")
    shape = parse_shape(arguments.emulate)
    if not 2 <= math.prod(shape) <= _MOST_EMULATED_NODES:
        raise UserError(f"--emulate takes 2 to {_MOST_EMULATED_NODES} nodes, such as 3x3.")
    topology = Topology.declared(shape, math.prod(shape))
    if arguments.step:
        from fugaku_llm.bench.collectives.emulated_step import emulate_step

        return emulate_step(topology, _EMULATED_BITS_PER_SECOND)
    from fugaku_llm.bench.collectives.emulated import emulate_all_reduces

    sizes = arguments.sizes or _EMULATED_SIZES
    return _result(*emulate_all_reduces(topology, _EMULATED_BITS_PER_SECOND, sizes), "emulated")


def _result(rows: list[dict], facts: dict, basis: str) -> BenchResult:
    """The headline is the geometric mean, from 1 MiB up, of the schedule that training uses."""
    table = pd.DataFrame(rows)
    chosen = table[table.chosen]
    large = chosen[chosen.bytes >= min(_MIB, chosen.bytes.max())]
    facts = facts | {"speedup_at_all_sizes": round(statistics.geometric_mean(chosen.speedup), 2)}
    return BenchResult(table, statistics.geometric_mean(large.speedup), basis, facts)


def _sizes(text: str) -> list[int]:
    sizes = []
    for word in text.split(","):
        match = re.fullmatch(r"\s*([0-9]+)\s*([KMG]?)(?:I?B)?\s*", word.upper())
        size = int(match[1]) << 10 * " KMG".index(match[2] or " ") if match else 0
        if size == 0 or size % 4:
            raise argparse.ArgumentTypeError(
                f"{word!r} is not a size in whole fp32 numbers, such as 4K, 1M or 1G"
            )
        sizes.append(size)
    return sizes
