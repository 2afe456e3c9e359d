"""A command that waits for a place in a queue."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from fugaku_llm.cluster.allocation import Allocation

PYTHON_VARIABLE = "FUGAKU_LLM_PYTHON"
"""In a job, names the interpreter that its nodes can run."""

PAUSED = os.EX_TEMPFAIL
"""The exit status of a command that has saved its work and wants to be run again."""


@dataclass(frozen=True)
class Task:
    key: str
    """Names the work across drivers. For a rule, its first output."""
    rule: str
    command: str
    allocation: Allocation
    cores: int = 1
    memory_bytes: int = 0
    per_job: int = 1
    """How many such tasks may run side by side in one job."""
    outputs: tuple[Path, ...] = ()
    progress: Path | None = None
    """A file that grows, or a folder that gains an entry, whenever the command saves its work."""


def progress_in(path: Path | None) -> list[str]:
    """A file's size, or a folder's entries, of which hidden ones are drafts."""
    if path and path.is_file():
        return [str(size)] if (size := path.stat().st_size) else []
    return sorted(entry.name for entry in path.glob("[!.]*")) if path else []


def packs(tasks: Iterable[Task]) -> Iterator[list[Task]]:
    """The tasks, shared out among as few jobs as they allow."""
    alike: dict[tuple, list[Task]] = {}
    for task in tasks:
        kind = (task.rule, task.allocation, task.cores, task.memory_bytes, task.per_job)
        alike.setdefault(kind, []).append(task)
    for group in alike.values():
        for start in range(0, len(group), group[0].per_job):
            yield group[start : start + group[0].per_job]
