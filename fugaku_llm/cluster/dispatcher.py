"""Sees tasks through the queues: packing, submitting, watching, and sending again."""

import shutil
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from fugaku_llm.cluster.ledger import Entry, read_ledger
from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.script import job_script
from fugaku_llm.cluster.storage import tasks_at_once
from fugaku_llm.cluster.task import PAUSED, Task, packs, progress_in
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log
from fugaku_llm.schedulers.base import (
    Ending,
    Full,
    NoAnswer,
    Outage,
    Refused,
    Scheduler,
    Status,
    Survived,
)
from fugaku_llm.schedulers.pjm import Pjm
from fugaku_llm.schedulers.slurm import Slurm

# Tasks that become ready together arrive in bursts. A pause this long ends one.
_GATHERING_SECONDS = 5.0
_CANCEL_PAUSE, _CANCEL_PATIENCE = 5.0, 900.0
_ADVICE = {
    "time": " It saved nothing to continue from, so it needs a longer limit.",
    "memory": " It needs more memory, or fewer tasks on its node.",
}


@dataclass(frozen=True)
class Outcome:
    task: Task
    job_id: str | None
    problem: str | None = None


@dataclass
class _Job:
    entry: Entry
    tasks: list[Task] = field(default_factory=list)
    inherited: bool = False
    """An earlier driver submitted it, and this one has not yet seen it alive."""
    missing_since: float | None = None
    held: bool = False
    outage: Outage | None = None
    """What its submission was answered with."""


class Dispatcher:
    """Call `step` often: it keeps to `site.poll_seconds` by itself. Not thread-safe."""

    def __init__(
        self,
        machine: Machine,
        site: SiteSettings,
        schedulers: Mapping[str, Scheduler] | None = None,
        now: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._machine, self._site, self._now, self._sleep = machine, site, now, sleep
        self._schedulers = schedulers or {"pjm": Pjm(machine.pjsub_options), "slurm": Slurm()}
        self._earlier = {key: entry for entry in read_ledger() for key in entry.keys}
        self._jobs: dict[str, _Job] = {}
        self._waiting: list[Task] = []
        self._losses: Counter[str] = Counter()
        self._silent_since: dict[str, float] = {}
        self._full_since: dict[str | None, float] = {}
        self._next_poll = self._next_submission = now()

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            if entry := self._earlier.pop(task.key, None):
                job = self._jobs.setdefault(entry.name, _Job(entry, inherited=True))
                job.tasks.append(task)
            else:
                self._waiting.append(task)
        self._next_submission = self._now() + min(_GATHERING_SECONDS, self._site.poll_seconds)

    def step(self) -> list[Outcome]:
        """The tasks that have come to an end since the last call."""
        outcomes = []
        if self._jobs and self._now() >= self._next_poll:
            for scheduler in sorted({job.entry.scheduler for job in self._jobs.values()}):
                outcomes += self._poll(scheduler)
            self._next_poll = self._now() + self._site.poll_seconds
        if self._waiting and self._now() >= self._next_submission:
            outcomes += self._submit_waiting()
        return outcomes

    def cancel(self) -> None:
        """Entries stay in the ledger, as a job may take a while to go."""
        entries = [job.entry.save(withdrawn=True) for job in self._jobs.values()]
        self._jobs, self._waiting = {}, []
        give_up, warned = self._now() + _CANCEL_PATIENCE, False
        try:
            while (entries := self._try_to_cancel(entries)) and self._now() < give_up:
                if not warned:
                    names = ", ".join(map(str, entries))
                    log.warning("Job %s is not cancelled yet. Asking again until it is.", names)
                warned = True
                self._sleep(min(_CANCEL_PAUSE, self._site.poll_seconds))
        finally:
            for entry in entries:
                command = "pjdel" if entry.scheduler == "pjm" else "scancel"
                log.error(
                    "Job %s could not be cancelled, and may run. Cancel it yourself: %s %s",
                    *(entry, command, entry.id or "ID"),
                )

    def _try_to_cancel(self, entries: list[Entry]) -> list[Entry]:
        """Returns those that may still be alive."""
        left = []
        for name, scheduler in self._schedulers.items():
            own = [entry for entry in entries if entry.scheduler == name]
            ids, survivors = [], []
            try:
                if any(entry.id is None for entry in own):
                    known = scheduler.ids_by_name()
                    own = [entry.save(id=entry.id or known.get(entry.name)) for entry in own]
                if ids := [entry.id for entry in own if entry.id]:
                    scheduler.cancel(ids)
            except Survived as error:
                survivors = error.ids
            except NoAnswer:
                left += own
                continue
            left += [entry for entry in own if entry.id in survivors]
            if gone := [number for number in ids if number not in survivors]:
                log.info("Cancelled job %s.", ", ".join(gone))
        return left

    def review_ledger(self, wanted: Collection[str]) -> None:
        """Of earlier jobs that do no `wanted` task, forget the ended and point out the living."""
        for entry in {entry.name: entry for entry in self._earlier.values()}.values():
            if entry.id and not any(key in wanted for key in entry.keys):
                with suppress(NoAnswer):
                    found = self._schedulers[entry.scheduler].statuses([entry.id])
                    if found and found[0].ending is None:
                        log.warning(
                            "Job %s from this folder is still queued or running, and is no part "
                            "of this run. If nothing else needs it, cancel it.",
                            entry,
                        )
                    elif found:
                        entry.delete()

    def _submit_waiting(self) -> list[Outcome]:
        outcomes: list[Outcome] = []
        ready, self._waiting = list(packs(self._waiting)), []
        blocked: set[str | None] = set()
        for tasks in ready:
            queue = tasks[0].allocation.queue
            if (
                queue.name in blocked
                or queue.scheduler in self._silent_since
                or self._crowds(tasks)
            ):
                self._waiting += tasks
                continue
            try:
                self._submit(tasks)
            except Refused as error:
                outcomes += [Outcome(task, None, str(error)) for task in tasks]
            except Full as error:
                blocked.add(queue.name)
                self._wait_for_room(queue.name, error)
                self._waiting += tasks
        self._next_submission = self._now() + self._site.poll_seconds
        return outcomes

    def _crowds(self, tasks: list[Task]) -> bool:
        sent = sum(len(job.entry.keys) for job in self._jobs.values())
        most = tasks_at_once(self._machine)
        return bool(most and sent and sent + len(tasks) > most)

    def _submit(self, tasks: list[Task]) -> None:
        entry, allocation = Entry.of(tasks), tasks[0].allocation
        prepost = entry.scheduler != self._machine.scheduler
        if prepost and self._site.setup and self._site.prepost_setup is None:
            log.warning(
                "%s runs on the pre/post nodes, without site.setup. Give them their own lines, or "
                "[], in site.prepost_setup.",
                entry.rule,
            )
        entry.folder.mkdir(parents=True)
        script = job_script(self._machine, self._site, entry, tasks)
        # A workflow's `envvars` may hold secrets.
        entry.script.touch(mode=0o700)
        entry.script.write_text(script, encoding="utf-8", errors="surrogateescape")
        entry.save()
        outage = None
        try:
            entry = entry.save(id=self._schedulers[entry.scheduler].submit(entry.script))
            log.info(
                "Submitted job %s to %s, for %s node(s). Its log is %s.",
                *(entry, allocation.queue.name or "the default queue", allocation.nodes, entry.log),
            )
        except NoAnswer as error:
            # It may have been accepted all the same. The polls look for it by name.
            self._note_silence(entry.scheduler, error)
            outage = error if isinstance(error, Outage) else None
        except Full:
            entry.delete()
            shutil.rmtree(entry.folder)
            raise
        except Refused as error:
            entry.delete()
            raise Refused(f"The job {entry.script} was refused: {error}") from None
        self._jobs[entry.name] = _Job(entry, tasks, outage=outage)
        if entry.id:
            self._full_since.pop(allocation.queue.name, None)

    def _wait_for_room(self, queue: str | None, error: Exception) -> None:
        if queue not in self._full_since:
            log.info("The queue %s takes no job for now, so the rest wait: %s", queue, error)
        # While a job of ours lives, its end will make room.
        if self._jobs or queue not in self._full_since:
            self._full_since[queue] = self._now()
        if self._now() - self._full_since[queue] > 3600 * self._site.outage_hours:
            raise UserError(
                f"The queue {queue} has taken no job for site.outage_hours "
                f"({self._site.outage_hours:g}): {error}"
            )

    def _note_silence(self, scheduler: str, error: NoAnswer) -> None:
        if scheduler not in self._silent_since:
            log.warning("The scheduler gives no answer, and will be asked again: %s", error)
        since = self._silent_since.setdefault(scheduler, self._now())
        if self._now() - since > 3600 * self._site.outage_hours:
            raise UserError(
                f"The scheduler has given no answer for site.outage_hours "
                f"({self._site.outage_hours:g}): {error}\nThe jobs are left as they are. "
                "Run the same command again to find them."
            )

    def _poll(self, name: str) -> list[Outcome]:
        jobs = [job for job in self._jobs.values() if job.entry.scheduler == name]
        outcomes = []
        try:
            statuses = self._statuses(self._schedulers[name], jobs)
            for job in jobs:
                if ending := self._ending(job, statuses.get(job.entry.id or "")):
                    outcomes += self._conclude(job, ending)
            self._silent_since.pop(name, None)
        except NoAnswer as error:
            self._note_silence(name, error)
            for job in jobs:
                job.missing_since = None
        return outcomes

    def _statuses(self, scheduler: Scheduler, jobs: list[_Job]) -> dict[str, Status]:
        if nameless := [job for job in jobs if job.entry.id is None]:
            ids_by_name = scheduler.ids_by_name()
            for job in nameless:
                if job.entry.name in ids_by_name:
                    job.entry = job.entry.save(id=ids_by_name[job.entry.name])
        ids = [job.entry.id for job in jobs if job.entry.id]
        return {status.id: status for status in scheduler.statuses(ids)} if ids else {}

    def _ending(self, job: _Job, status: Status | None) -> Ending | None:
        entry, scheduler = job.entry, self._schedulers[job.entry.scheduler]
        if status is None:
            job.missing_since = self._now() if job.missing_since is None else job.missing_since
            if self._now() - job.missing_since < 60 * self._site.missing_minutes:
                return None
            if entry.id:
                # Never two at once: it may only be hidden.
                scheduler.cancel([entry.id])
            return Ending("fault", "is in none of the scheduler's lists")
        if status.ending is None:
            if job.inherited:
                log.info("Found job %s again. It keeps the settings it was sent with.", entry)
            if status.held and not job.held:
                log.warning("Job %s is on hold, and waits for `pjrls %s`.", entry, entry.id)
            job.inherited, job.missing_since, job.held = False, None, status.held
        elif status.ending.kind == "fault":
            # One in PJM's state ERR stays in the queue until it is deleted.
            with suppress(NoAnswer):
                scheduler.cancel([status.id])
        return status.ending

    def _conclude(self, job: _Job, ending: Ending) -> list[Outcome]:
        entry, outcomes, again = job.entry, [], []
        if entry.exit_status(entry.keys[0]) == PAUSED and ending.kind == "failure":
            ending = Ending("failure", "saved its work and stopped")
        for task in job.tasks:
            if self._is_done(job, task, ending):
                outcomes.append(Outcome(task, entry.id))
            elif self._may_retry(job, task, ending):
                again.append(task)
            else:
                outcomes.append(Outcome(task, entry.id, self._problem(entry, task, ending)))
        if again:
            log.info("Job %s %s. Its unfinished work is submitted again.", entry, ending.reason)
            self._waiting += again
            self._next_submission = self._now()
        for key in entry.keys:
            self._earlier.pop(key, None)
        del self._jobs[entry.name]
        entry.delete()
        if job.outage and not entry.id:
            self._wait_for_room(job.tasks[0].allocation.queue.name, job.outage)
        return outcomes

    def _is_done(self, job: _Job, task: Task, ending: Ending) -> bool:
        if job.inherited and not all(output.exists() for output in task.outputs):
            return False
        # After a fault, even a finished task's files may not have left its node.
        spoilt_by_another = len(job.entry.keys) > 1 and ending.kind in ("failure", "time")
        return ending.kind == "success" or (
            spoilt_by_another and job.entry.exit_status(task.key) == 0
        )

    def _may_retry(self, job: _Job, task: Task, ending: Ending) -> bool:
        # Whoever starts a driver after a job has ended asks for another try.
        if job.inherited or job.entry.withdrawn or (job.outage and not job.entry.id):
            return True
        if ending.kind in ("cancelled", "refused"):
            return False
        if set(progress_in(task.progress)) - set(job.entry.progress):
            del self._losses[task.key]
            return True
        self._losses[task.key] += ending.kind == "fault"
        return ending.kind == "fault" and self._losses[task.key] <= self._site.retries

    def _problem(self, entry: Entry, task: Task, ending: Ending) -> str:
        advice = _ADVICE.get(ending.kind, "")
        if (losses := self._losses.pop(task.key, 0)) > self._site.retries:
            advice = f" That makes {losses} in a row without progress, beyond site.retries."
        return f"Job {entry} {ending.reason}.{advice} Its log is {entry.log_of(task.key)}"
