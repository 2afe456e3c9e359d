"""Slurm's commands: for a PJM site's pre/post nodes, and beside Snakemake's own Slurm plugin."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fugaku_llm.cluster.scheduler import (
    Ending,
    Full,
    NoAnswer,
    Refused,
    Status,
    ask,
    ask_to_submit,
    said,
)

_ENDINGS = {
    "COMPLETED": Ending("success", "finished"),
    "FAILED": Ending("failure", "failed"),
    "TIMEOUT": Ending("time", "reached its time limit"),
    "OUT_OF_MEMORY": Ending("memory", "ran out of memory"),
    "CANCELLED": Ending("cancelled", "was cancelled"),
    "NODE_FAIL": Ending("fault", "was lost to a node fault"),
    "BOOT_FAIL": Ending("fault", "was lost to a node fault"),
    "PREEMPTED": Ending("fault", "was pre-empted by another job"),
    "DEADLINE": Ending("fault", "was stopped for a deadline"),
}


def _output(*command: str) -> str:
    answer = ask(*command)
    if answer.returncode:
        raise NoAnswer(said(answer))
    return answer.stdout


def _statuses(output: str) -> list[Status]:
    """sacct writes a state such as `CANCELLED by 1000`."""
    rows = re.findall(r"^\s*([0-9]+)\|([A-Z_]+)[^|\n]*\|(.*)$", output, re.MULTILINE)
    return [Status(number, name, _ENDINGS.get(state)) for number, state, name in rows]


def _queued() -> list[Status]:
    """All the user's: given ids, squeue fails if it has forgotten them."""
    return _statuses(_output("squeue", "--me", "-h", "--states=all", "--format=%i|%T|%j"))


def _accounted(*options: str) -> list[Status]:
    answer = ask("sacct", "-n", "-X", "-P", "--format=JobIDRaw,State,JobName", *options)
    if answer.returncode and "storage is disabled" not in answer.stderr:
        raise NoAnswer(said(answer))
    return _statuses(answer.stdout)


class Slurm:
    def submit(self, script: Path) -> str:
        answer = ask_to_submit("sbatch", "--parsable", str(script))
        if accepted := re.search(r"^([0-9]+)(;\S+)?$", answer.stdout, re.MULTILINE):
            return accepted[1]
        if "MaxSubmit" in answer.stderr:
            raise Full(said(answer))
        passing = re.search(r"timed out|Unable to contact|temporarily|Zero Bytes", answer.stderr)
        raise (Refused if answer.stderr and not passing else NoAnswer)(said(answer))

    def statuses(self, ids: Sequence[str]) -> list[Status]:
        listed = [status for status in _queued() if status.id in ids]
        rest = sorted(set(ids) - {status.id for status in listed})
        return listed + _accounted(f"--jobs={','.join(rest)}") if rest else listed

    def ids_by_name(self) -> dict[str, str]:
        return {status.name: status.id for status in _queued() + _accounted()}

    def cancel(self, ids: Sequence[str]) -> None:
        _output("scancel", *ids)


def jobs_from_here(prefix: str) -> list[str]:
    """The ids of living jobs that have such a name and this working directory."""
    lines = _output("squeue", "--me", "-h", "--format=%i|%j|%Z").splitlines()
    rows = (row for line in lines if len(row := line.split("|", 2)) == 3)
    here = str(Path.cwd())
    return [number for number, name, folder in rows if name.startswith(prefix) and folder == here]


def requeue_this_job() -> None:
    """Send the job that we run in back to the queue. Slurm then ends this process."""
    number = os.environ.get("SLURM_JOB_ID")
    with suppress(NoAnswer):
        # A job that was cancelled would come back to life.
        if number and _output("squeue", "-h", "--format=%T", "-j", number).strip() == "RUNNING":
            _output("scontrol", "requeue", number)
