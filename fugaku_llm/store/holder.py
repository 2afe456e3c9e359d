"""The process behind a claim, and whether it still lives."""

import os
import shutil
import socket
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import quote, unquote

from fugaku_llm.processes import JOB_END_VARIABLE, JOB_ENTRY_VARIABLE
from fugaku_llm.schedulers import pjm, slurm
from fugaku_llm.schedulers.base import NoAnswer

_JOB_VARIABLES = {"pjm": "PJM_JOBID", "slurm": "SLURM_JOB_ID"}
_SECONDS_TO_DIE = 300


def _started(pid: int) -> str | None:
    """Tells a process from a later one of the same number. None if it has ended."""
    with suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        return None if state == "Z" else fields[18]
    return None


class Holder(NamedTuple):
    host: str
    namespace: str
    """Of process numbers: containers may share a host's name."""
    pid: str
    started: str
    since: str
    scheduler: str
    job: str
    job_end: str
    ledger_entry: str

    @classmethod
    def this_process(cls) -> Self:
        jobs = (
            (name, os.environ[key]) for name, key in _JOB_VARIABLES.items() if key in os.environ
        )
        namespace = Path("/proc/self/ns/pid")
        return cls(
            socket.gethostname(),
            str(namespace.stat().st_ino) if namespace.exists() else "",
            str(os.getpid()),
            _started(os.getpid()) or "",
            str(int(time.time())),
            *next(jobs, ("", "")),
            os.environ.get(JOB_END_VARIABLE, ""),
            os.environ.get(JOB_ENTRY_VARIABLE, ""),
        )

    @classmethod
    def named(cls, name: str) -> Self:
        return cls(*map(unquote, name.split(",")))

    @property
    def name(self) -> str:
        return ",".join(quote(field, safe="") for field in self)

    def __str__(self) -> str:
        job = f", in job {self.job}" if self.job else ""
        return f"process {self.pid} on {self.host}{job}"

    def is_alive(self) -> bool:
        asker = self.this_process()
        if self.started and (self.host, self.namespace) == (asker.host, asker.namespace):
            return _started(int(self.pid)) == self.started
        if not self.job:
            return True
        # Within a PJM job, flock has had the last word.
        if self.scheduler == asker.scheduler == "pjm" and self.job == asker.job:
            return False
        if self.job_end.isdecimal() and time.time() > int(self.job_end) + _SECONDS_TO_DIE:
            return False
        with suppress(NoAnswer):
            if self.scheduler == "pjm":
                return pjm.is_running(self.job)
            return slurm.has_run_since(self.job, int(self.since))
        # Compute nodes may have no pjstat. Listing a folder renews what LLIO has cached of it.
        if self.ledger_entry and (entry := Path(self.ledger_entry)).parent.is_dir():
            return entry in entry.parent.iterdir()
        # Where nobody can ever be asked, a killed job must not bar the next.
        return bool(shutil.which("pjstat" if self.scheduler == "pjm" else "squeue"))
