"""What the Snakemake process does around the jobs: planning, locking, and first and last words."""

import logging
import os
import re
import shlex
import shutil
import signal
import socket
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil
from snakemake.logging import logger as snakemake_logger

from fugaku_llm.bundle import SCRIPTS
from fugaku_llm.cluster.internals import freeze_config, give_resources, threads_of
from fugaku_llm.cluster.machine import load_machine
from fugaku_llm.cluster.scheduler import NoAnswer
from fugaku_llm.cluster.script import check_site
from fugaku_llm.cluster.slurm import jobs_from_here
from fugaku_llm.cluster.task import PYTHON_VARIABLE
from fugaku_llm.config.load import load_settings, overrides_in
from fugaku_llm.errors import UserError, plain_message
from fugaku_llm.pipeline.damage import mend_store
from fugaku_llm.pipeline.job import DRIVER_VARIABLE, failure_folder
from fugaku_llm.pipeline.placement import Placement
from fugaku_llm.pipeline.plan import Plan
from fugaku_llm.pipeline.records import run_lock_file, updated_record, write_run
from fugaku_llm.pipeline.results import refresh_results
from fugaku_llm.pipeline.summary import summarize
from fugaku_llm.progress import log, start_logging
from fugaku_llm.store import read_json
from fugaku_llm.store.locks import FileLock
from fugaku_llm.store.usage import use_plan
from fugaku_llm.train.starting_point import pin_starting_point

FROZEN_PLAN = "frozen_plan"
"""The key by which a queued job's config names the driver's plan."""

_SNAKEMAKE = Path(".snakemake")
_SLURM_JOB_PREFIX = "fugaku-llm_"


@contextmanager
def _without_traceback() -> Iterator[None]:
    """Snakemake lists stack frames under any exception, its own WorkflowError included."""
    try:
        yield
    except (UserError, OSError) as error:
        if message := plain_message(error):
            sys.exit(f"error: {message}")
        raise


def _clear_dead_locks() -> bool:
    """Snakemake's locks survive `kill -9`. Drop them if no other Snakemake works in this folder."""
    alive = FileLock(_SNAKEMAKE / "alive")
    if alone := bool(alive.acquire()):
        shutil.rmtree(_SNAKEMAKE / "locks", ignore_errors=True)
    alive.acquire(shared=True, wait=True)
    return alone


def _outwait_slurm_jobs(poll_seconds: float) -> None:
    """Snakemake's Slurm plugin forgets a dead driver's jobs, and would submit their twins."""
    announced = False
    while True:
        try:
            if not (ids := jobs_from_here(_SLURM_JOB_PREFIX)):
                return
        except NoAnswer as error:
            if not announced:
                raise UserError(f"Slurm gives no answer: {error}") from None
        if not announced:
            log.info("Waiting for an earlier driver's jobs. To end them: scancel %s", " ".join(ids))
        announced = True
        time.sleep(poll_seconds)


def _check_slurm_paths() -> None:
    unquotable = "'\"`$%\\\n"
    # The plugin does not quote the interpreter at all.
    paths = {Path.cwd(): unquotable, SCRIPTS: unquotable, Path(sys.executable): unquotable + " "}
    for path, characters in paths.items():
        if found := next((c for c in str(path) if c in characters), None):
            raise UserError(
                f"Snakemake's Slurm plugin cannot pass on the {found!r} in {path}. "
                "Use a folder without it."
            )


def _claim(name: str) -> None:
    path = run_lock_file(name)
    if FileLock(path).acquire() is False:
        raise UserError(
            f"The run '{name}' is already going in this folder ({path.read_text()}). "
            "Watch it with `fugaku-llm status`, or stop it first."
        )
    path.write_text(f"process {os.getpid()} on {socket.gethostname()}")


def _pass_on_sigterm(leave_queued_jobs: bool) -> None:
    """On SIGTERM Snakemake only waits for its jobs, and training can take days."""
    snakemakes = signal.getsignal(signal.SIGTERM)

    def handle(number: int, frame: FrameType | None) -> None:
        if callable(snakemakes):
            snakemakes(number, frame)
        for child in psutil.Process().children():
            with suppress(psutil.NoSuchProcess):
                child.terminate()
        if leave_queued_jobs:
            log.info("The queued jobs go on. Run the same command again to follow them.")
            os._exit(128 + number)

    with suppress(ValueError):  # Only the main thread may set a handler.
        signal.signal(signal.SIGTERM, handle)


def _is_news(record: logging.LogRecord) -> bool:
    """Drop the scheduler's chatter, and its echo of a command whose job has explained itself."""
    message = str(record.msg)
    echo = (
        message.startswith("RuleException") and str(SCRIPTS) in message and "status 1." in message
    )
    return not (echo or re.match(r"Select jobs to execute|Execute \d+ jobs", message))


class Driver:
    def __init__(
        self,
        config: Mapping[str, Any],
        files: Sequence[Path],
        *,
        main: bool,
        dry_run: bool,
        profile: str | None = None,
    ) -> None:
        start_logging()
        self._main, self._dry_run, self._last_words = main, dry_run, ""
        os.environ[DRIVER_VARIABLE] = str(os.getpid())
        with _without_traceback():
            if not main and FROZEN_PLAN in config:
                self._plan_file = Path(config[FROZEN_PLAN])
                self.plan = Plan.read(self._plan_file)
            else:
                self._make_plan(config, files, profile)
            self._placement = Placement(profile, self.plan) if profile else None

    def _make_plan(
        self, config: Mapping[str, Any], files: Sequence[Path], profile: str | None
    ) -> None:
        here, in_earnest = Path.cwd(), self._main and not self._dry_run
        files = [f.relative_to(here) if f.is_relative_to(here) else f for f in map(Path, files)]
        settings = load_settings(files, overrides_in(config, files))
        on_slurm = profile and load_machine(settings.site, profile).scheduler == "slurm"
        if on_slurm:
            _check_slurm_paths()
        if in_earnest:
            _claim(settings.name)
            if _clear_dead_locks() and on_slurm:
                _outwait_slurm_jobs(settings.site.poll_seconds)
        self.plan = Plan.of(settings)
        self._plan_file = self.plan.write()
        self._record = updated_record(self.plan, self._plan_file)
        if in_earnest:
            use_plan(self._plan_file)
        if self._main:
            mend_store(self.plan, dry_run=self._dry_run)

    def command(self, script: str, *arguments: str) -> str:
        """A rule's shell command. Snakemake fills in the fields of `arguments`.

        A script is named after its rule, which is how a training rule gets its launcher.
        """
        python, prelude = shlex.quote(sys.executable), ""
        if placement := self._placement:
            rule = Path(script).stem
            with _without_traceback():
                prelude = placement.prelude(rule)
            if placement.is_dispatched(rule):
                python = f'"${PYTHON_VARIABLE}"'
        files = shlex.join(map(str, (SCRIPTS / script, self._plan_file)))
        literal = f"{prelude}exec {python} {files}".replace("{", "{{").replace("}", "}}")
        quoted = [argument.replace("}", ":q}") for argument in arguments]
        return " ".join([literal, "{output[0]:q} {log[0]:q}", *quoted])

    def place(self, workflow: Any) -> None:
        """Give each rule what the profile's table says. Users' own rules keep what they have."""
        if not (placement := self._placement):
            return
        with _without_traceback():
            for rule in workflow.rules:
                if (place := placement.places.get(rule.name)) and place.place == "login":
                    workflow.localrules(rule.name)
                elif place:
                    output = str(next(iter(rule.output), ""))
                    resources, threads = placement.resources(rule.name, threads_of(rule), output)
                    give_resources(workflow, rule, resources, threads)
        if self._dry_run:
            try:
                check_site(placement.machine, self.plan.settings.site)
            except UserError as error:
                log.warning("A real run needs more settings.\n%s", error)

    def start(self, workflow: Any) -> None:
        shutil.rmtree(failure_folder(self._plan_file), ignore_errors=True)
        _pass_on_sigterm(leave_queued_jobs=self._placement is not None)
        snakemake_logger.addFilter(_is_news)
        with _without_traceback():
            if not workflow.local_exec:
                freeze_config(workflow, **{FROZEN_PLAN: str(self._plan_file)})
            if workflow.executor_plugin.name == "pjm" and not self._placement:
                raise UserError(
                    "The rules have no places. Use `--workflow-profile fugaku`, and if you also "
                    "give --default-resources, keep `profile=fugaku` among them."
                )
            write_run(self._record)
            if self.plan.train.start:
                pin_starting_point(self.plan.train.start, self.plan.settings)
            refresh_results(self.plan)

    def reach(self, target: str) -> None:
        with _without_traceback():
            refresh_results(self.plan)
            self._last_words = summarize(self.plan, target)
        if not self._main:
            self.succeed()

    def succeed(self) -> None:
        if self._last_words:
            log.info("\n%s", self._last_words)

    def fail(self) -> None:
        """Repeat the jobs' own messages, which Snakemake's report of the failure has buried."""
        with suppress(UserError, OSError):
            refresh_results(self.plan)
        files = sorted(failure_folder(self._plan_file).glob("*.json"))
        for message in dict.fromkeys(read_json(file)["message"] for file in files):
            log.info("\n%s", message)
