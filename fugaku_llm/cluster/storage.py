"""How jobs keep to a site's rules for its storage. The audit counts with the same figures."""

from fugaku_llm.cluster.machine import Machine

FILES_PER_PROCESS = 12
"""Its logs, locks, inputs and outputs, and a few threads' reads."""
FILES_PER_NODE = 64
"""What a node's threads read at once."""
_LIBRARIES = 250
"""Mapped from an environment that is not staged. They are small, and count once for a job."""
_SPARE_WRITERS = 40
"""The driver and its own jobs."""


def tasks_at_once(machine: Machine) -> int | None:
    """All tasks write in the same folders of logs and locks."""
    most = machine.rules.writers_per_folder
    return most and max(1, most - min(_SPARE_WRITERS, most // 2))


def _files(processes: int) -> int:
    return FILES_PER_NODE + FILES_PER_PROCESS * processes


def stripe_count(machine: Machine, processes: int, *, packed: bool) -> int:
    """The most with which a node's processes stay within its open files."""
    usual, limit = machine.rules.stripes or 1, machine.rules.open_files_per_node
    if packed:
        return 1
    return max(1, min(usual, (limit - _LIBRARIES) // _files(processes))) if limit else usual


def open_files(machine: Machine, processes: int, *, packed: bool) -> int:
    """The most that a node holds, as LLIO counts them."""
    return _LIBRARIES + _files(processes) * stripe_count(machine, processes, packed=packed)
