"""The undisturbed run, with a copy of its folder before and after every job."""

import shutil
import time
from dataclasses import dataclass, field
from pathlib import Path

from fugaku_llm.drill.watched import WatchedRun
from fugaku_llm.errors import UserError


@dataclass
class Moment:
    """One of a job's writes."""

    by_rank: bool
    time: float


@dataclass
class Job:
    rule: str
    output: str
    before: Path
    after: Path
    moments: list[Moment] = field(default_factory=list)

    @property
    def has_ranks(self) -> bool:
        return any(moment.by_rank for moment in self.moments)

    def seconds_after(self, write: int) -> float:
        """The time from a write to the next."""
        first, *later = self.moments[write : write + 2]
        return later[0].time - first.time if later else 0.0


@dataclass(frozen=True)
class Reference:
    target: str
    jobs: list[Job]
    driver_writes: int
    """About how many the driver makes in a run of one job."""


def copy_project(source: Path, target: Path) -> None:
    ignored = shutil.ignore_patterns(".snakemake")
    shutil.copytree(source, target, symlinks=True, ignore=ignored, dirs_exist_ok=True)


def record_reference(project: Path, target: str, copies: Path) -> Reference:
    jobs: list[Job] = []
    current, driver_writes = None, 0
    with WatchedRun(project, target) as run:
        for write in run.writes():
            if write.job is None:
                driver_writes += len(jobs) < 2
                continue
            if write.job != current:
                current, number = write.job, len(jobs)
                _, script, _, output, *_ = " ".join(current.cmdline()).split()
                before, after = copies / str(number), copies / str(number + 1)
                jobs.append(Job(Path(script).stem, output, before, after))
                copy_project(project, before)
            jobs[-1].moments.append(Moment(write.by_rank, time.monotonic()))
        if run.status():
            run.has_ended()
            raise UserError(f"The run fails even when undisturbed:\n{run.output[-3000:]}")
    copy_project(project, jobs[-1].after)
    return Reference(target, jobs, driver_writes)
