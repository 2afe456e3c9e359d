"""Replays schedules over routed links, to time them on a machine that we do not have.

Links, a node's interfaces and a rank's copies within its node are all queues. A step's messages
join the queues on their routes once both ends have posted them, and arrive when the slowest of
those queues has served the step. Arithmetic is not counted.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from fugaku_llm.collectives.cost import Fabric, choose
from fugaku_llm.collectives.schedules import STREAMS, Algorithm, Collective, Schedule
from fugaku_llm.collectives.topology import Grid, Topology
from fugaku_llm.collectives.torus import Integers


class Paths(NamedTuple):
    """Messages between ranks, and each visit that one of them pays to a queue."""

    sources: Integers
    targets: Integers
    visitors: Integers
    queues: Integers


class Messages(NamedTuple):
    stream: int
    paths: Paths
    sizes: Integers


@dataclass
class Network:
    topology: Topology
    fabric: Fabric

    def __post_init__(self) -> None:
        torus, ranks = self.topology.torus, len(self.topology.nodes)
        # Queues in order: links, nodes sending, nodes receiving, ranks copying within a node.
        widths = np.repeat(
            [1, self.fabric.interfaces, 1], [torus.link_count, 2 * torus.size, ranks]
        )
        self._rates = widths * self.fabric.bytes_per_second
        self._free = np.zeros(len(widths))
        self._clocks = np.zeros(ranks)
        self._finished = np.zeros((STREAMS, ranks))

    @property
    def seconds(self) -> float:
        """When the last message so far arrives."""
        return float(self._finished.max())

    def paths(self, sources: Integers, targets: Integers) -> Paths:
        torus = self.topology.torus
        here, there = self.topology.nodes[sources], self.topology.nodes[targets]
        travellers, links = torus.route(here, there)
        leaving, staying = np.flatnonzero(here != there), np.flatnonzero(here == there)
        queues = [
            links,
            torus.link_count + here[leaving],
            torus.link_count + torus.size + there[leaving],
            torus.link_count + 2 * torus.size + sources[staying],
        ]
        visitors = np.concatenate([travellers, leaving, leaving, staying])
        return Paths(sources, targets, visitors, np.concatenate(queues))

    def post(self, step: list[Messages]) -> None:
        """Advances time by one step, whose messages compete with each other."""
        step = [_without_empty(messages) for messages in step]
        for stream, paths, _ in step:
            for ranks in (paths.sources, paths.targets):
                self._clocks[ranks] = np.maximum(self._clocks[ranks], self._finished[stream][ranks])
        for _, paths, _ in step:
            np.add.at(self._clocks, paths.sources, self.fabric.message_seconds / 2)
            np.add.at(self._clocks, paths.targets, self.fabric.message_seconds / 2)
        for _, paths, _ in step:
            posted = np.maximum(self._clocks[paths.sources], self._clocks[paths.targets])
            np.maximum.at(self._free, paths.queues, posted[paths.visitors])
        for _, paths, sizes in step:
            np.add.at(self._free, paths.queues, sizes[paths.visitors] / self._rates[paths.queues])
        for stream, paths, sizes in step:
            served = np.zeros(len(sizes))
            np.maximum.at(served, paths.visitors, self._free[paths.queues])
            for ranks in (paths.sources, paths.targets):
                np.maximum.at(self._finished[stream], ranks, served + self.fabric.latency)


def _without_empty(messages: Messages) -> Messages:
    stream, paths, sizes = messages
    if (sent := sizes > 0).all():
        return messages
    visits = sent[paths.visitors]
    visitors = (np.cumsum(sent) - 1)[paths.visitors[visits]]
    kept = Paths(paths.sources[sent], paths.targets[sent], visitors, paths.queues[visits])
    return Messages(stream, kept, sizes[sent])


def plan_groups(
    topology: Topology,
    groups: Integers,
    collective: Collective,
    size: int,
    fabric: Fabric,
    algorithm: Algorithm | None = None,
) -> list[tuple[Schedule, Integers]]:
    """What the backend would run for `size` bytes of fp32, each with the groups that share it."""
    alike: dict[object, tuple[Grid, list[Integers]]] = {}
    for ranks in groups:
        grid = topology.grid(ranks)
        key = grid.members.shape, grid.members.tobytes(), grid.sharing
        alike.setdefault(key, (grid, []))[1].append(ranks)
    return [
        (choose(collective, grid, size // 4, 4, fabric, algorithm=algorithm), np.stack(sharers))
        for grid, sharers in alike.values()
    ]


def replay(
    topology: Topology, plans: list[tuple[Schedule, Integers]], fabric: Fabric, item_bytes: int = 4
) -> float:
    """Seconds until all groups, starting together, have finished.

    A plan is a schedule and the groups that run it, as rows of global ranks.
    """
    network = Network(topology, fabric)
    traffic = [_traffic(network, schedule, groups, item_bytes) for schedule, groups in plans]
    for step in zip_longest(*traffic, fillvalue=()):
        network.post([messages for plan in step for messages in plan])
    return network.seconds


def _traffic(
    network: Network, schedule: Schedule, groups: Integers, item_bytes: int
) -> Iterator[list[Messages]]:
    """The schedule's steps as routed messages. A ring keeps its routes from step to step."""
    known: dict[bytes, Paths] = {}
    for stream, transfers in schedule.steps(np.arange(schedule.grid.size)):
        previous, known, step = known, {}, []
        for send in (transfer.send for transfer in transfers):
            key = send.peer.tobytes()
            if key not in known:
                known[key] = previous.get(key) or network.paths(
                    groups.ravel(), groups[:, send.peer].ravel()
                )
            sizes = np.tile((send.stop - send.start) * item_bytes, len(groups))
            step.append(Messages(stream, known[key], sizes))
        yield step
