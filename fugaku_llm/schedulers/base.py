"""What PJM and Slurm have in common, as the dispatcher sees them."""

import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol

from fugaku_llm.errors import UserError

_SECONDS_TO_ANSWER = 300


class Refused(UserError):
    """The job was not accepted, and never would be."""


class Full(Exception):
    """The job was not accepted for now: the user has too many, or the queue is closed."""


class NoAnswer(Exception):
    """Whether the command did anything is unknown."""


class Outage(NoAnswer):
    """The scheduler itself says that it is out of order."""


class Survived(NoAnswer):
    """These jobs cannot be cancelled in their present state."""

    def __init__(self, ids: Sequence[str]) -> None:
        super().__init__(f"job {', '.join(ids)} cannot be cancelled in its present state")
        self.ids = list(ids)


@dataclass(frozen=True)
class Ending:
    kind: Literal["success", "failure", "time", "memory", "fault", "cancelled", "refused"]
    reason: str
    """Continues "The job ..."."""


@dataclass(frozen=True)
class Status:
    id: str
    name: str
    ending: Ending | None = None
    held: bool = False


class Scheduler(Protocol):
    def submit(self, script: Path) -> str:
        """The new job's id."""

    def statuses(self, ids: Sequence[str]) -> list[Status]:
        """Of those jobs that it knows, living or ended."""

    def ids_by_name(self) -> dict[str, str]:
        """Of the user's living and recent jobs."""

    def cancel(self, ids: Sequence[str]) -> None:
        """A job that has ended already is no error."""


def ask(*command: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_SECONDS_TO_ANSWER,
            # Ctrl-C must not cut a submission off from its answer.
            start_new_session=True,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NoAnswer(f"{command[0]}: {error}") from None


def ask_to_submit(*command: str) -> subprocess.CompletedProcess[str]:
    if shutil.which(command[0]) is None:
        raise Refused(f"there is no {command[0]} on this machine's PATH. Start on a login node.")
    return ask(*command)


def said(answer: subprocess.CompletedProcess[str]) -> str:
    """A command's own words on one line."""
    words = " ".join((answer.stderr.strip() or answer.stdout).split())
    return words[:500] or f"{answer.args[0]} ended with status {answer.returncode}"
