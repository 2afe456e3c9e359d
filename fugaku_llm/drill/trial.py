"""One fault in one job, the recovery, and the verdict."""

import os
import random
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from subprocess import TimeoutExpired

import psutil

from fugaku_llm.dag.targets import STAGE_TARGETS
from fugaku_llm.drill import disk
from fugaku_llm.drill.outcome import differences, outcome_of, results_of
from fugaku_llm.drill.reference import Job, Reference, copy_project
from fugaku_llm.drill.watched import WatchedRun, Write
from fugaku_llm.errors import UserError, suggest
from fugaku_llm.store.atomic import remove

# Between a job's files, its manifest, and the two steps in which Snakemake notes its end.
_BOUNDARIES = ("before-manifest", "before-record", "amid-record")
FAULTS = (
    *("kill-driver", "kill-job", "kill-rank", "kill-all", "fill-disk", "delete", "truncate"),
    *_BOUNDARIES,
)
_ATTEMPTS = 8
_SHARE_IN_DRIVER = 0.25


class Failure(Exception):
    """The run did not recover."""


@dataclass
class Trial:
    reference: Reference
    job: Job
    fault: str
    chance: random.Random
    story: str = ""
    """What was done, once it has been."""

    def run(self, folder: Path, *, to_the_end: bool) -> None:
        """Recover as far as the job's output, or with `to_the_end` as far as the reference went."""
        target, expected = self.job.output, self.job.after
        if to_the_end:
            target, expected = self.reference.target, self.reference.jobs[-1].after
        with ExitStack() as stack:
            folder.mkdir()
            if self.fault == "fill-disk":
                stack.enter_context(disk.small_disk(folder))
            try:
                if self.fault in ("delete", "truncate"):
                    self._damage(folder)
                    _recover(folder, target, expected)
                    return
                disturbed = self._disturb(folder, stack)
                # At once, while the jobs of a killed driver may still be ending.
                _recover(folder, target, expected)
            except TimeoutExpired:
                raise Failure("Snakemake hangs.") from None
            if not disturbed.has_ended():
                raise Failure("A process of the disturbed run lives on.")

    def _damage(self, folder: Path) -> None:
        copy_project(self.job.after, folder)
        written = outcome_of(self.job.after).keys() - outcome_of(self.job.before).keys()
        victim = self.chance.choice(sorted(f for f in written if (folder / f).stat().st_size))
        if self.fault == "delete":
            (folder / victim).unlink()
            self.story = str(victim)
        else:
            size = self.chance.randrange((folder / victim).stat().st_size)
            os.truncate(folder / victim, size)
            self.story = f"{victim} to {size:,} bytes"

    def _disturb(self, folder: Path, stack: ExitStack) -> WatchedRun:
        """A blow that comes too late to stop the run does not count, and another is drawn."""
        for _ in range(_ATTEMPTS):
            for leftover in folder.iterdir():
                remove(leftover)
            copy_project(self.job.before, folder)
            run = stack.enter_context(WatchedRun(folder, self.job.output))
            if self.fault in _BOUNDARIES:
                self._strike_at_boundary(run, folder)
            else:
                self._strike_at_random(run, folder)
            stopped = run.status()
            disk.make_room(folder)
            if stopped and not self.story:
                raise Failure(f"The run failed before it was disturbed:\n{run.output}")
            if stopped:
                return run
            _compare(folder, self.job.after)
        raise Failure(f"None of {_ATTEMPTS} blows stopped the run.")

    def _strike_at_boundary(self, run: WatchedRun, folder: Path) -> None:
        output, self.story = folder / self.job.output, ""
        for write in run.writes():
            if self.fault == "before-manifest":
                reached = write.action.startswith("rename") and self._is_draft_of_output(write)
            else:
                mark = "remove" if self.fault == "amid-record" else ""
                reached = not write.job and write.action.startswith(mark) and output.exists()
                reached &= "/metadata/" in write.action or "/incomplete/" in write.action
            if reached:
                alone = self.chance.random() < 0.5
                run.driver.kill() if alone else run.kill_all()
                run.release()
                self.story = f"{'the driver' if alone else 'all'} before {_shown(write, folder)}"
                return

    def _is_draft_of_output(self, write: Write) -> bool:
        output = Path(self.job.output)
        return f"{output.parent}/.{output.name}." in write.action

    def _strike_at_random(self, run: WatchedRun, folder: Path) -> None:
        chance, moments, self.story = self.chance, self.job.moments, ""
        needs_job = self.fault in ("kill-job", "kill-rank")
        in_driver = not needs_job and chance.random() < _SHARE_IN_DRIVER
        if in_driver:
            chosen, delay = chance.randrange(self.reference.driver_writes), 0.0
        else:
            fitting = [n for n, m in enumerate(moments) if m.by_rank or self.fault != "kill-rank"]
            chosen = chance.choice(fitting)
            delay = chance.choice([0, chance.random()]) * self.job.seconds_after(chosen)
        writes = (write for write in run.writes() if (write.job is None) == in_driver)
        for number, write in enumerate(writes):
            if number == chosen:
                if delay:
                    run.release()
                    time.sleep(delay)
                with suppress(psutil.NoSuchProcess):
                    self._strike(run, write, folder)
                run.release()
                when = f"{delay * 1000:,.0f} ms after" if delay else "just before"
                self.story = f"{when} {_shown(write, folder)}"
                return

    def _strike(self, run: WatchedRun, write: Write, folder: Path) -> None:
        if self.fault == "fill-disk":
            disk.fill(folder, run.processes())
        elif self.fault == "kill-all":
            run.kill_all()
        elif self.fault == "kill-driver" or write.job is None:
            run.driver.kill()
        elif self.fault == "kill-job":
            write.job.kill()
        elif ranks := write.job.children():
            self.chance.choice(ranks).kill()


def _shown(write: Write, folder: Path) -> str:
    return f"`{write.action.replace(f'{folder}/', '')[:80]}`"


def _recover(folder: Path, target: str, expected: Path) -> None:
    with WatchedRun(folder, target, watched=False) as run:
        if run.status():
            run.has_ended()
            raise Failure(f"The next run failed:\n{run.output}")
    _compare(folder, expected, with_results=target in (*STAGE_TARGETS, "all"))


def _compare(folder: Path, expected: Path, *, with_results: bool = False) -> None:
    """Only a named target promises the links in `results/`."""
    outcomes = [
        outcome_of(project) | (results_of(project) if with_results else {})
        for project in (expected, folder)
    ]
    if differing := differences(*outcomes):
        raise Failure(f"These differ from {expected}: {', '.join(map(str, differing))}")


def draw_trials(
    reference: Reference, faults: Sequence[str], rules: Sequence[str], seed: int
) -> Iterator[Trial]:
    """The faults take turns, and every rule comes up before any comes again."""
    known = sorted({job.rule for job in reference.jobs})
    for rule in set(rules).difference(known):
        raise UserError(f"--rule: the run has no rule '{rule}'. {suggest(rule, known)}")
    rules = rules or known
    with_ranks = [job for job in reference.jobs if job.has_ranks and job.rule in rules]
    if not (faults := [fault for fault in faults if with_ranks or fault != "kill-rank"]):
        raise UserError("--fault kill-rank: none of these rules has ranks.")
    deck: list[str] = []
    for number, fault in enumerate(cycle(faults)):
        chance = random.Random(f"{seed}/{number}")
        jobs = with_ranks
        if fault != "kill-rank":
            deck = deck or chance.sample(rules, len(rules))
            rule = deck.pop()
            jobs = [job for job in reference.jobs if job.rule == rule]
        yield Trial(reference, chance.choice(sorted(jobs, key=lambda j: j.output)), fault, chance)
