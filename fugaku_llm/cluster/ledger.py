"""The jobs that may still be in a queue, on disk, so that a restarted driver finds them."""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import ValidationError

from fugaku_llm.cluster.task import Task, progress_in
from fugaku_llm.config.base import Record
from fugaku_llm.errors import UserError
from fugaku_llm.store import read_json, write_json
from fugaku_llm.store.atomic import DamagedFile, remove_drafts

JOBS = Path(".snakemake/pjm")
_LEDGER = JOBS / "ledger"


class Entry(Record):
    """Written before the job is submitted, and deleted once its end has been dealt with."""

    name: str
    """Finds the job when its id was never heard. pjstat shows ten characters of it."""
    rule: str
    scheduler: Literal["pjm", "slurm"]
    keys: list[str]
    progress: list[str] = []
    """What the task had saved at submission."""
    id: str | None = None
    withdrawn: bool = False
    """A driver has cancelled it, so its end is no verdict on the work."""

    @classmethod
    def of(cls, tasks: Sequence[Task]) -> Self:
        first = tasks[0]
        letters = re.sub("[^A-Za-z]", "", first.rule)[:3] or "job"
        token = "".join(secrets.choice("0123456789abcdefghijklmnopqrstuvwxyz") for _ in range(6))
        return cls(
            name=f"{letters}-{token}",
            rule=first.rule,
            scheduler=first.allocation.queue.scheduler,
            keys=[task.key for task in tasks],
            progress=progress_in(first.progress),
        )

    def __str__(self) -> str:
        count = f"{len(self.keys)} × " if len(self.keys) > 1 else ""
        return f"{self.id or self.name} ({count}{self.rule})"

    @property
    def folder(self) -> Path:
        """Relative, as jobs start where they were submitted and directives allow no quoting."""
        return JOBS / self.name

    @property
    def script(self) -> Path:
        return self.folder / "job.sh"

    @property
    def log(self) -> Path:
        return self.folder / "job.log"

    def log_of(self, key: str) -> Path:
        own = self.folder / f"{self.keys.index(key)}.log"
        return own if own.exists() else self.log

    def exit_status(self, key: str) -> int | None:
        try:
            return int((self.folder / f"{self.keys.index(key)}.status").read_text())
        except (OSError, ValueError):
            return None

    @property
    def file(self) -> Path:
        return _LEDGER / f"{self.name}.json"

    def save(self, **changes: object) -> Self:
        changed = self.model_copy(update=changes)
        write_json(self.file, changed.model_dump(mode="json"))
        return changed

    def delete(self) -> None:
        remove_drafts(self.file)
        self.file.unlink(missing_ok=True)


def read_ledger() -> list[Entry]:
    entries = []
    for path in sorted(_LEDGER.glob("[!.]*.json")):
        try:
            entries.append(Entry.model_validate(read_json(path)))
        except FileNotFoundError:
            continue  # Another driver in this folder has just dealt with it.
        except (DamagedFile, ValidationError):
            raise UserError(
                f"{path} is damaged, so the job named {path.stem} cannot be followed. "
                "Cancel that job if it is still in a queue, then delete the file."
            ) from None
    return entries
