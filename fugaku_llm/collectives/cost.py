"""Closed-form times for one group, by which a schedule is chosen.

The choice depends on the group and the size alone, never on a clock: every member must make the
same one, and a resumed run must add in the same order as an uninterrupted one.
"""

import math
from dataclasses import dataclass, replace

from fugaku_llm.collectives.schedules import (
    ALGORITHMS,
    STREAMS,
    Algorithm,
    Collective,
    Schedule,
    courses,
    halving_distances,
)
from fugaku_llm.collectives.topology import Grid


@dataclass(frozen=True)
class Fabric:
    bytes_per_second: float
    """Of one link, in one direction."""
    latency: float
    message_seconds: float = 0.0
    """What a rank's CPU spends on sending one message and receiving one."""
    interfaces: int = 6
    """How many links of a node send at once. With one, the network counts as a switch."""
    added_bytes_per_second: float = math.inf
    message_bytes: int = 4 << 20
    """Buffers are cut into segments until messages are no larger than this."""
    message_seconds_to_choose_by: float | None = None
    """That of release 0.2. Another would change the order in which a resumed run adds."""


TOFU_PUT_SECONDS = {8: 1.12e-6, 4 << 20: 662.3e-6}
"""A put between neighbours on Fugaku, by bytes: zenn.dev/syoyo/articles/049daa2ba684a0."""


def fit_link(seconds_by_bytes: dict[int, float]) -> tuple[float, float]:
    """Rate and latency of the line through the smallest and the largest message."""
    (small, quick), (large, slow) = min(seconds_by_bytes.items()), max(seconds_by_bytes.items())
    rate = (large - small) / (slow - quick)
    return rate, quick - small / rate


# A message costs the C executor 0.15 µs on shared memory and 0.45 µs over MPICH, by `bench
# collectives` on Zen 5. A64FX is taken to need ten times the larger.
TOFU = Fabric(
    *fit_link(TOFU_PUT_SECONDS), message_seconds=4.5e-6, message_seconds_to_choose_by=10e-6
)

# Round figures for networks that we know little about. Only their ratios matter, and changing
# one changes the order in which released runs add their gradients.
TCP_TORUS = Fabric(125e6, 50e-6, message_seconds=40e-6, message_bytes=256 << 10)
TCP_SWITCH = Fabric(2e9, 50e-6, message_seconds=40e-6, interfaces=1, added_bytes_per_second=8e9)
MPI_SWITCH = Fabric(
    8e9,
    2e-6,
    message_seconds=1e-6,
    interfaces=1,
    added_bytes_per_second=8e9,
    message_seconds_to_choose_by=10e-6,
)
# Its segments stay in a core's cache between being added and being passed on.
SHARED_MEMORY = Fabric(
    8e9, 1e-6, 0.5e-6, interfaces=1, added_bytes_per_second=8e9, message_bytes=256 << 10
)


@dataclass(frozen=True)
class _Phase:
    rounds: int
    messages: int
    """Sent by one member in each round."""
    largest: float
    """The largest message, as a share of the buffer."""
    load: float
    """What the busiest link carries in the whole phase, as a share of the buffer."""


def choose(
    collective: Collective,
    grid: Grid,
    length: int,
    item_bytes: int,
    fabric: Fabric,
    root: int = 0,
    algorithm: Algorithm | None = None,
) -> Schedule:
    """The fastest schedule, or the given algorithm's, cut into segments."""
    size = length * item_bytes
    if fabric.message_seconds_to_choose_by is not None:
        fabric = replace(fabric, message_seconds=fabric.message_seconds_to_choose_by)
    algorithm = algorithm or min(
        ALGORITHMS[collective], key=lambda each: estimate(collective, each, grid, size, fabric)
    )
    segments = _segments(_phases(collective, algorithm, grid, fabric), size, fabric)
    return Schedule(collective, algorithm, grid, length, segments, root)


def estimate(
    collective: Collective, algorithm: Algorithm, grid: Grid, size: int, fabric: Fabric
) -> float:
    """Seconds for a buffer of `size` bytes, with no other group on the links."""
    phases = _phases(collective, algorithm, grid, fabric)
    segments = _segments(phases, size, fabric)
    seconds = 0.0
    if collective == "all_reduce":  # Nowhere else do the algorithms differ in how much they add.
        added = (grid.size - 1).bit_length() if algorithm == "doubling" else 1 - 1 / grid.size
        seconds = added * size / fabric.added_bytes_per_second
    for phase in phases:
        wire = phase.load * size / fabric.bytes_per_second
        host = phase.rounds * phase.messages * fabric.message_seconds
        # Later segments are posted while earlier ones travel.
        seconds += phase.rounds * fabric.latency + max(host + wire, host * segments)
    return seconds


def _segments(phases: list[_Phase], size: int, fabric: Fabric) -> int:
    largest = max((phase.largest for phase in phases), default=0) * size
    if largest <= fabric.message_bytes:
        return 1
    return STREAMS * math.ceil(largest / fabric.message_bytes / STREAMS)


def _phases(
    collective: Collective, algorithm: Algorithm, grid: Grid, fabric: Fabric
) -> list[_Phase]:
    if algorithm == "doubling":
        return _doubling_phases(collective, grid, fabric)
    if algorithm == "halving":
        scatter = [
            _Phase(1, min(count, 2), share, share * _shift_load(grid, distance, fabric))
            for distance, count in halving_distances(grid.size)
            for share in [count / grid.size]
        ]
    else:
        scatter = _ring_phases(algorithm, grid, fabric)
    return scatter * (2 if collective in ("all_reduce", "broadcast") else 1)


def _doubling_phases(collective: Collective, grid: Grid, fabric: Fabric) -> list[_Phase]:
    if collective == "broadcast":
        return [_Phase(1, 1, 1, 1)] * (grid.size - 1).bit_length()
    levels = grid.size.bit_length() - 1
    hand_overs = [_Phase(1, 1, 1, 1)] * (2 if grid.size > 1 << levels else 0)
    swaps = [_Phase(1, 1, 1, _shift_load(grid, 1 << level, fabric)) for level in range(levels)]
    return hand_overs + swaps


def _ring_phases(algorithm: Algorithm, grid: Grid, fabric: Fabric) -> list[_Phase]:
    sides = grid.sides if algorithm == "torus" else (math.prod(grid.sides),)
    lanes = courses(sides, algorithm != "plain-ring")
    tenants = grid.per_node
    phases = []
    if tenants > 1:
        largest = max(lane.share for lane in lanes) / tenants
        phases.append(_Phase(tenants - 1, len(lanes), largest, (tenants - 1) / tenants))
    held = [lane.share for lane in lanes]
    for phase in range(len(sides) if max(sides) > 1 else 0):
        loads: dict[tuple[int, int], float] = {}
        largest = 0.0
        for index, lane in enumerate(lanes):
            side = sides[lane.axes[phase]]
            link = (lane.axes[phase], lane.direction if side > 2 else 1)
            sent = held[index] * (side - 1) / side
            loads[link] = loads.get(link, 0) + sent
            largest = max(largest, sent / (max(sides) - 1) / tenants)
            held[index] /= side
        # Rings that are not closed share links only with their own other direction.
        sharing = grid.sharing if len(lanes) > 1 else max(1, grid.sharing // 2)
        load = max(max(loads.values()) * sharing, sum(loads.values()) / fabric.interfaces)
        phases.append(_Phase(max(sides) - 1, len(lanes), largest, load))
    return phases


def _shift_load(grid: Grid, distance: int, fabric: Fabric) -> float:
    """Messages on the busiest link when every member sends `distance` places ahead."""
    if fabric.interfaces == 1:
        return 1
    nodes, hops = distance // grid.per_node, 1
    for side in reversed(grid.sides):
        nodes, along = divmod(nodes, side)
        hops = max(hops, min(along, side - along))
    return hops * min(distance, grid.per_node) * grid.sharing
