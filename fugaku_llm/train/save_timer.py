"""When the clock calls for a checkpoint, or for the end of this launch."""

import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from fugaku_llm.processes import JOB_END_VARIABLE
from fugaku_llm.progress import notify

# Until a save has been timed, a tenth of the launch is set aside for it, up to this.
_MOST_FOR_A_FIRST_SAVE = 600.0
_SECONDS_TO_EXIT = 2.0


def _ask_slurm() -> str:
    """Before 23.02 Slurm tells a job nothing of its end, and Snakemake's plugin hides it since."""
    if number := os.environ.get("SLURM_JOB_ID"):
        with suppress(OSError, subprocess.SubprocessError):
            question = ["squeue", "--noheader", "--format=%e", "--jobs", number]
            in_seconds = os.environ | {"SLURM_TIME_FORMAT": "%s"}
            return subprocess.check_output(question, env=in_seconds, text=True, timeout=60).strip()
    return ""


def deadline_of(time_limit_minutes: float | None) -> float | None:
    """When this launch must be over, in seconds since 1970."""
    ends = [time.time() + 60 * time_limit_minutes] if time_limit_minutes else []
    stated = (os.environ.get(name, "") for name in (JOB_END_VARIABLE, "SLURM_JOB_END_TIME"))
    ends += [float(end) for end in [*filter(None, stated)] or [_ask_slurm()] if end.isdecimal()]
    return min(ends, default=None)


class SaveTimer:
    def __init__(
        self,
        save_every_minutes: float | None,
        deadline: float | None,
        now: Callable[[], float] = time.time,
    ) -> None:
        self._now, self._deadline = now, deadline or float("inf")
        self._save_interval = 60 * (save_every_minutes or float("inf"))
        self._last_save = now()
        self._last_check: float | None = None
        self._longest_step = 0.0
        self._longest_save: float | None = None
        self._first_save = min(_MOST_FOR_A_FIRST_SAVE, (self._deadline - now()) / 10)

    def start(self) -> None:
        self._last_save = self._last_check = self._now()

    def save_overdue(self) -> bool:
        return self._now() - self._last_save >= self._save_interval

    def must_stop(self) -> bool:
        """Call once a step. True when two of the longest steps and saves would no longer fit."""
        now = self._now()
        self._longest_step = max(self._longest_step, now - (self._last_check or now))
        self._last_check = now
        save = self._first_save if self._longest_save is None else 2 * self._longest_save
        late = now + 2 * self._longest_step + save + _SECONDS_TO_EXIT >= self._deadline
        if late:
            notify("The time limit is near, so this launch saves and stops.")
        return late

    @contextmanager
    def saving(self) -> Iterator[None]:
        started = self._now()
        yield
        self._last_save = self._now()
        self._longest_save = max(self._longest_save or 0.0, self._last_save - started)
        if self._last_check is not None:
            self._last_check += self._last_save - started
