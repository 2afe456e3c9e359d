"""Fugaku in the network model: the 13B layout, and jobs whose times RIKEN has published."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fugaku_llm.bench.result import BenchResult
from fugaku_llm.collectives.cost import TOFU, Fabric, choose
from fugaku_llm.collectives.network import plan_groups, replay
from fugaku_llm.collectives.rank_map import Layout, place
from fugaku_llm.collectives.topology import Grid, Topology
from fugaku_llm.collectives.torus import Integers, Torus, format_shape
from fugaku_llm.progress import Progress

SHAPE_13B, LAYOUT_13B = (48, 6, 48), Layout(tensor=6, pipeline=8, data=288)
GRADIENT_BYTES, ACTIVATION_BYTES = 1_080_000_000, 42_500_000

PUBLISHED_MICROSECONDS = {
    (4, 6, 16): {1 << 10: 51.8, 64 << 10: 884, 1 << 20: 827, 4 << 20: 2020},
    (16, 12, 16): {1 << 10: 72.6, 64 << 10: 422, 1 << 20: 926, 4 << 20: 1890},
}
"""MPI_Allreduce over a whole job with four ranks a node, from RIKEN's "Performance of MPI"."""

_DEFAULT_ORDER = "default"


@dataclass(frozen=True)
class _Case:
    name: str
    topology: Topology
    groups: Integers
    size: int
    plain: bool = False
    """One ring in rank order, as a library runs that knows nothing of the network."""

    def replay(self, fabric: Fabric) -> tuple[str, float]:
        """The schedule's name and its milliseconds."""
        if self.plain:
            ring = Grid.ring(self.groups.shape[1])
            schedule = choose("all_reduce", ring, self.size // 4, 4, fabric, algorithm="plain-ring")
            plans = [(schedule, self.groups)]
        else:
            plans = plan_groups(self.topology, self.groups, "all_reduce", self.size, fabric)
        return plans[0][0].algorithm, replay(self.topology, plans, fabric) * 1e3

    def row(self) -> dict[str, Any]:
        shape = self.topology.torus.shape
        schedule, milliseconds = self.replay(TOFU)
        row = {
            "shape": format_shape(shape),
            "groups": self.name,
            "bytes": self.size,
            "map": "default" if self.topology.source == _DEFAULT_ORDER else "ours",
            "schedule": schedule,
            "ms": milliseconds,
        }
        if shape in PUBLISHED_MICROSECONDS:
            free = replace(TOFU, message_seconds=0, message_seconds_to_choose_by=None)
            row["links_only_ms"] = self.replay(free)[1]
            row["published_ms"] = PUBLISHED_MICROSECONDS[shape][self.size] / 1e3
        return row


def _cases() -> Iterator[_Case]:
    torus = Torus.tofu(SHAPE_13B)
    default = Topology.in_default_order(torus, LAYOUT_13B.ranks, 1, _DEFAULT_ORDER)
    ours = place(torus, LAYOUT_13B)
    for topology in (default, ours):
        for plain in (True, False):
            yield _Case("13B data", topology, LAYOUT_13B.groups("data"), GRADIENT_BYTES, plain)
    for topology, plain in ((default, True), (ours, False)):
        yield _Case("13B tensor", topology, LAYOUT_13B.groups("tensor"), ACTIVATION_BYTES, plain)
    for shape, times in PUBLISHED_MICROSECONDS.items():
        torus = Torus.tofu(shape)
        job = Layout(tensor=1, pipeline=1, data=4 * torus.size)
        topology = Topology.in_default_order(torus, job.ranks, 4, _DEFAULT_ORDER)
        yield from (_Case("whole job", topology, job.groups("data"), size) for size in times)


def model_fugaku() -> BenchResult:
    """The headline is our map and schedule over the best of the other three, for the gradients."""
    cases, rows = list(_cases()), []
    with Progress("replaying", len(cases), "cases") as progress:
        for case in cases:
            rows.append(case.row())
            progress.advance()
    facts = {
        "link_gb_per_s": round(TOFU.bytes_per_second / 1e9, 2),
        "latency_us": round(TOFU.latency * 1e6, 2),
        "host_us_per_message": TOFU.message_seconds * 1e6,
    }
    *others, ours = (row["ms"] for row in rows if row["bytes"] == GRADIENT_BYTES)
    return BenchResult(pd.DataFrame(rows), min(others) / ours, "modelled", facts)
