"""One job outside the workflow, sent and awaited."""

import shlex
import time
from collections.abc import Sequence

from fugaku_llm.cluster.allocation import allocate
from fugaku_llm.cluster.dispatcher import Dispatcher
from fugaku_llm.cluster.ledger import JOBS
from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.script import check_site
from fugaku_llm.cluster.task import PYTHON_VARIABLE, Task
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError


def run_job(
    machine: Machine,
    site: SiteSettings,
    *,
    name: str,
    arguments: Sequence[str],
    hours: float,
    nodes: int = 1,
    memory_bytes: int = 0,
) -> None:
    """Run Python with `arguments` on the first of some whole compute nodes, in `site.queue`."""
    check_site(machine, site)
    # That queue may take only large jobs.
    queue = (
        site.queue if machine.scheduler == "slurm" or _takes(machine, site.queue, nodes) else None
    )
    allocation = allocate(machine, nodes, hours=hours, queue=queue, compute_only=True)
    command = f'PYTHONSAFEPATH=1 "${PYTHON_VARIABLE}" {shlex.join(arguments)}'
    dispatcher = Dispatcher(machine, site)
    key = f"{JOBS / name}-{time.time_ns()}"
    dispatcher.add([Task(key, name, command, allocation, machine.compute.cores, memory_bytes)])
    try:
        while not (outcomes := dispatcher.step()):
            time.sleep(min(1.0, site.poll_seconds))
    except KeyboardInterrupt:
        dispatcher.cancel()
        raise
    if problem := outcomes[0].problem:
        raise UserError(problem)


def _takes(machine: Machine, name: str | None, nodes: int) -> bool:
    return any(q.name == name and q.min_nodes <= nodes <= q.max_nodes for q in machine.queues)
