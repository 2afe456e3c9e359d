"""Which queue a job goes to, and in what shape."""

import math
import re
from dataclasses import dataclass

from fugaku_llm.cluster.machine import GIB, Machine, Queue
from fugaku_llm.collectives.torus import format_shape, parse_shape
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.site import WORD, SiteSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.errors import UserError

# Spare nodes are charged. Beyond this, scattered nodes are the better bargain.
_MOST_PADDING = 1.25


@dataclass(frozen=True)
class Allocation:
    queue: Queue
    nodes: int
    """Those that are charged, with any that only complete the torus."""
    seconds: int
    shape: tuple[int, ...] | None = None
    ranks_per_node: int = 1

    @property
    def node_option(self) -> str:
        """The value of pjsub's `node=`."""
        return f"{format_shape(self.shape)}:{self.queue.torus}" if self.shape else str(self.nodes)


def _smallest_torus(nodes: int, unit: tuple[int, ...], longest: tuple[int, ...]) -> tuple[int, ...]:
    """Of the shapes with the fewest spare nodes, the most compact. Empty if none is allowed."""
    shapes = (
        (x, y, unit[2] * math.ceil(nodes / (x * y * unit[2])))
        for x in range(unit[0], longest[0] + 1, unit[0])
        for y in range(unit[1], longest[1] + 1, unit[1])
    )
    allowed = (shape for shape in shapes if shape[2] <= longest[2])
    return min(allowed, key=lambda shape: (math.prod(shape), sum(shape)), default=())


def _shape(
    machine: Machine, queue: Queue, nodes: int, wanted: tuple[int, ...]
) -> tuple[int, ...] | None:
    if queue.unit is None or nodes == 1:
        return None
    whole = len(wanted) == 3 and not any(s % u for s, u in zip(wanted, queue.unit, strict=True))
    if whole and math.prod(wanted) == nodes:
        return wanted
    reach = 4 * math.ceil(nodes ** (1 / 3)) + max(queue.unit)
    shape = _smallest_torus(nodes, queue.unit, machine.longest_sides or (reach,) * 3)
    if queue.scattered and (not shape or math.prod(shape) > _MOST_PADDING * nodes):
        return None
    if not shape or math.prod(shape) > queue.max_nodes:
        raise UserError(f"No torus that the queue {queue.name} allows holds {nodes:,} nodes.")
    return shape


def _fitting(machine: Machine, queues: list[Queue], nodes: int, memory_bytes: int) -> list[Queue]:
    sized = [queue for queue in queues if queue.min_nodes <= nodes <= queue.max_nodes]
    if not sized:
        offers = ", ".join(f"{q.name} takes {q.min_nodes:,} to {q.max_nodes:,}" for q in queues)
        raise UserError(f"The job needs {nodes:,} nodes, and on {machine.name} {offers}.")
    if roomy := [q for q in sized if memory_bytes <= machine.nodes[q.node].memory_bytes]:
        return roomy
    most = max(machine.nodes[queue.node].memory_gib for queue in sized)
    raise UserError(
        f"The job needs {memory_bytes / GIB:,.1f} GiB on a node, and the largest that it can have "
        f"on {machine.name} has {most:g} GiB."
    )


def allocate(
    machine: Machine,
    nodes: int = 1,
    *,
    memory_bytes: int = 0,
    hours: float | None = None,
    queue: str | None = None,
    shape: str | None = None,
    ranks_per_node: int = 1,
    compute_only: bool = False,
) -> Allocation:
    """The first queue with the nodes, the memory on each, and the hours (by default its most).

    A `queue` that the table lacks is taken on trust, with the shapes of the one it replaces.
    """
    named = [one for one in machine.queues if queue and one.name == queue]
    only_compute = compute_only or bool(queue)
    automatic = [
        one
        for one in machine.queues
        if one.automatic and (one.node == "compute" or not only_compute)
    ]
    fitting = _fitting(machine, named or automatic, nodes, memory_bytes)
    if queue and not named:
        if not re.fullmatch(WORD, queue):
            raise UserError(f"{queue!r} cannot name a queue.")
        fitting = [
            fitting[0].model_copy(update={"name": queue, "hours": hours or fitting[0].hours})
        ]
    chosen = next((one for one in fitting if (hours or 0) <= one.hours), None)
    if chosen is None:
        longest = max(fitting, key=lambda one: one.hours)
        raise UserError(
            f"The job asks for {hours:g} hours, and the queue {longest.name or 'table'} allows "
            f"{longest.hours:g}."
        )
    sides = _shape(machine, chosen, nodes, parse_shape(shape) if shape else ())
    seconds = round(3600 * (hours or chosen.hours))
    return Allocation(chosen, math.prod(sides) if sides else nodes, seconds, sides, ranks_per_node)


def allocate_training(
    machine: Machine, site: SiteSettings, parallel: ParallelSettings, train: TrainSettings
) -> Allocation:
    """Each node takes as many ranks as it has cores for. This does not check their memory."""
    cores, threads = machine.compute.cores, train.threads
    if threads > cores:
        raise UserError(
            f"train.threads: {threads} is more than the {cores} cores of a node of {machine.name}."
        )
    per_node = min(parallel.ranks, cores // threads)
    if train.device == "cuda":
        per_node = min(per_node, machine.compute.gpus or per_node)
    try:
        return allocate(
            machine,
            math.ceil(parallel.ranks / per_node),
            hours=site.hours,
            queue=site.queue,
            shape=parallel.shape,
            ranks_per_node=per_node,
            compute_only=True,
        )
    except UserError as error:
        raise UserError(
            f"Training has no place. {error} Change `parallel`, site.queue or site.hours."
        ) from None
