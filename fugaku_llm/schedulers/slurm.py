"""Slurm's commands: for a PJM site's pre/post nodes, and beside Snakemake's own Slurm plugin."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fugaku_llm.schedulers.base import (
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
_CLOCKS_DIFFER_SECONDS = 5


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


def _field(job_id: str, fields: str) -> str:
    """Empty once the controller has forgotten the job."""
    answer = ask("env", "SLURM_TIME_FORMAT=%s", "squeue", "-h", f"--format={fields}", "-j", job_id)
    if answer.returncode and "Invalid job id" not in answer.stderr:
        raise NoAnswer(said(answer))
    return answer.stdout.strip()


def state_of(job_id: str) -> str | None:
    return _field(job_id, "%T") or None


def has_run_since(job_id: str, moment: int) -> bool:
    """A job that was requeued has the same id, and none of its earlier processes."""
    state, _, start = _field(job_id, "%T %S").partition(" ")
    started_later = start.isdecimal() and int(start) > moment + _CLOCKS_DIFFER_SECONDS
    return state not in ("", "PENDING", *_ENDINGS) and not started_later


def sizes_of_nodes(partition: str | None) -> list[tuple[int, int]]:
    """Cores and MiB, in a partition or else the default one. Empty if Slurm does not tell."""
    with suppress(NoAnswer):
        table = _output("sinfo", "-h", "-N", "--format=%P|%c|%m")
        rows = re.findall(r"^([^|*\n]+)(\*?)\|([0-9]+)\|([0-9]+)", table, re.MULTILINE)
        wanted = (row for row in rows if (row[0] == partition if partition else row[1]))
        return [(int(cores), int(memory)) for *_, cores, memory in wanted]
    return []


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
        if number and state_of(number) == "RUNNING":
            _output("scontrol", "requeue", number)
