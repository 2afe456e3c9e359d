"""What the Snakemake process does around the jobs: planning, locking, and first and last words."""

import os
import shlex
import signal
import socket
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any

import psutil

from fugaku_llm.bundle import SCRIPTS
from fugaku_llm.cluster import slurm_plugin
from fugaku_llm.cluster.machine import load_machine
from fugaku_llm.cluster.task import PYTHON_VARIABLE
from fugaku_llm.config.effects import idle_settings
from fugaku_llm.config.evaluate import JudgeSettings, TaskSettings
from fugaku_llm.config.load import load_variants, overrides_in
from fugaku_llm.dag.damage import mend_store
from fugaku_llm.dag.failures import failures_of, forget_failures
from fugaku_llm.dag.graph import Graph
from fugaku_llm.dag.node import Node
from fugaku_llm.dag.outcomes import outcome_of
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.records import default_run_files, run_lock_file, updated_record, write_run
from fugaku_llm.dag.results import refresh_results, show
from fugaku_llm.dag.summary import summarize, summarize_sweep, warnings_again
from fugaku_llm.dag.sweep import SWEEPS, Sweep, named
from fugaku_llm.dag.sweep_placement import SweepPlacement
from fugaku_llm.dag.targets import BEFORE_TRAINING
from fugaku_llm.errors import UserError, plain_message
from fugaku_llm.evaluate.mt_bench.key import read_key
from fugaku_llm.processes import DRIVER_VARIABLE
from fugaku_llm.progress import last_shown, log, start_logging
from fugaku_llm.store import claims
from fugaku_llm.store.locks import FileLock
from fugaku_llm.store.usage import use_plan
from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.metrics import read_metrics
from fugaku_llm.train.starting_point import pin_starting_point

FROZEN_PLAN = "frozen_plan"
"""The key by which a queued job's config names the driver's plan."""


@contextmanager
def without_traceback() -> Iterator[None]:
    """Snakemake lists stack frames under any exception, its own WorkflowError included."""
    try:
        yield
    except (UserError, OSError) as error:
        if message := plain_message(error):
            sys.exit(f"error: {message}")
        raise


def _claim(name: str) -> None:
    path = run_lock_file(name)
    if not (lock := FileLock(path)).acquire():
        raise UserError(
            f"The run '{name}' is already going in this folder ({path.read_text()}). "
            f"Watch it with `fugaku-llm status`, or stop it first. {lock.obstacle}".rstrip()
        )
    path.write_text(f"process {os.getpid()} on {socket.gethostname()}")


def _refuse_diverged(plan: Plan) -> None:
    """Version 0.2 let such a run finish."""
    for node in plan.nodes():
        rows = read_metrics(RunFolder(node.artifact.path).metrics, last=1) if node.run else []
        if rows and rows[-1]["loss"] is None:
            raise UserError(
                f"The run in {node.artifact.path} ended with a loss that is not finite, so its "
                "model is useless. Train again with a lower `lr`."
            )


def _notices(plans: list[Plan]) -> Iterator[str]:
    # In a sweep, a key may well be idle in some runs only.
    idle = [list(idle_settings(plan.settings)) for plan in plans]
    yield from (notice for notice in idle[0] if all(notice in others for others in idle))
    for plan in plans:
        yield from [] if plan.report.finished else plan.corrections
    results = {
        ((p.scores.table if p.scores else p.evaluation), p.instruct and p.instruct.train)
        for p in plans
    }
    if len(results) < len(plans):
        yield (
            f"The sweep's {len(plans)} runs have only {len(results)} distinct result(s), each made "
            "once: keys that merely place a run, or have no effect, change no result."
        )


def _check_name(task: TaskSettings) -> None:
    from fugaku_llm.evaluate.benchmarks.tasks import manager_for  # Slow to import.

    with without_traceback():
        manager_for(task)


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
            claims.withdraw_all()
            os._exit(128 + number)

    with suppress(ValueError):  # Only the main thread may set a handler.
        signal.signal(signal.SIGTERM, handle)


class Driver:
    def __init__(
        self,
        config: Mapping[str, Any],
        files: Sequence[Path],
        *,
        main: bool,
        dry_run: bool,
        profile: str | None = None,
        standalone: bool = False,
        clear_locks: Callable[[], bool] = bool,
    ) -> None:
        """`clear_locks` drops a dead Snakemake's, and says whether no other works here.

        `standalone` says that our Snakefile is run itself, so that no config means the default run.
        """
        start_logging()
        self._main, self._dry_run, self._last_words = main, dry_run, ""
        self._clear_locks = clear_locks
        self._judge: JudgeSettings | None = None
        self._failures_told: set[str] = set()
        os.environ[DRIVER_VARIABLE] = str(os.getpid())
        with without_traceback():
            if not main and FROZEN_PLAN in config:
                self._read_plans(Path(config[FROZEN_PLAN]))
            else:
                self._make_plans(config, files, profile, standalone)
            self.graph = Graph(self.plans, swept=self.sweep is not None, main=main)
            self.placement = SweepPlacement(profile, self.graph, main=main) if profile else None
        self._results = {node.name: node.artifact for node in self.plans[0].nodes() if node.name}
        if self.sweep:
            self._results = {"sweep": self.sweep.artifact}
            if main and not dry_run:
                self.graph.reopen_runs()

    @property
    def _plan_files(self) -> list[Path]:
        return [run.plan for run in self.sweep.runs] if self.sweep else [self.plan_file]

    def _read_plans(self, file: Path) -> None:
        self.plan_file, self.sweep = file, Sweep.read(file) if file.parent == SWEEPS else None
        self.plans = list(map(Plan.read, self._plan_files))

    def _make_plans(
        self,
        config: Mapping[str, Any],
        files: Sequence[Path],
        profile: str | None,
        standalone: bool,
    ) -> None:
        here, in_earnest = Path.cwd(), self._main and not self._dry_run
        files = [f.relative_to(here) if f.is_relative_to(here) else f for f in map(Path, files)]
        overrides = overrides_in(config, files)
        if standalone and not files:
            files = default_run_files(overrides)
        variants = load_variants(files, overrides)
        name, site = variants[0].settings.name, variants[0].settings.site
        if swept := bool(variants[0].values):
            variants = list(named(variants))
            if any(variant.settings.only_references for variant in variants):
                raise UserError("sweep: a run has no model. List all references in one config.")
        on_slurm = profile and load_machine(site, profile).scheduler == "slurm"
        if on_slurm:
            slurm_plugin.check_paths()
        if in_earnest:
            for each in dict.fromkeys([name, *(variant.settings.name for variant in variants)]):
                _claim(each)
            if self._clear_locks() and on_slurm:
                slurm_plugin.outwait_earlier_jobs(site.poll_seconds)
        self.plans = [Plan.of(variant.settings) for variant in variants]
        stored = {plan.write(): plan for plan in self.plans}
        self._records = [
            updated_record(plan, file, name if swept else None) for file, plan in stored.items()
        ]
        self.sweep = Sweep.of(name, [each.values for each in variants], stored) if swept else None
        self.plan_file = self.sweep.write() if self.sweep else next(iter(stored))
        for file in stored if in_earnest else ():
            use_plan(file)
            if on_slurm:
                slurm_plugin.note_plan(file)
        if self._main:
            for notice in dict.fromkeys(_notices(self.plans)):
                log.warning("%s", notice)
            for plan in self.plans:
                mend_store(plan, dry_run=self._dry_run)

    def command(self, script: str, *arguments: str) -> str:
        """A rule's shell command. Snakemake fills in the fields of `arguments`.

        A script is named after its rule, which is how a training rule gets its launcher.
        """
        python, prelude = shlex.quote(sys.executable), ""
        if placement := self.placement:
            rule = Path(script).stem
            with without_traceback():
                prelude = placement.prelude(rule)
            if placement.is_dispatched(rule):
                python = f'"${PYTHON_VARIABLE}"'
        files = shlex.join(map(str, (SCRIPTS / script, self.plan_file)))
        literal = prelude + f"exec {python} {files}".replace("{", "{{").replace("}", "}}")
        quoted = [argument.replace("}", ":q}") for argument in arguments]
        return " ".join([literal, "{output[0]:q} {log[0]:q}", *quoted])

    def manifest_of(self, result: str) -> str:
        """The input by which a user's rule waits for a result, whose files lie beside it."""
        if result not in (results := self._results):
            known = ", ".join(results)
            sys.exit(f"error: manifest_of: this config makes no '{result}'. Choose from: {known}.")
        return str(results[result].manifest)

    def expect(self, outputs: set[Path]) -> None:
        """Check what the coming jobs will need, before hours are spent on the way to them."""
        for plan in self.plans if self._main else ():
            # A real run fetches its tasks first, and so finds a wrong name by itself.
            for task in plan.scores.benchmarks.values() if plan.scores and self._dry_run else ():
                if not task.settings.ready and task.data.manifest in outputs:
                    _check_name(task.settings)
            mt_bench = plan.scores and plan.scores.mt_bench
            if not (mt_bench and mt_bench.verdicts):
                continue
            # What follows a sweep's training is not among the jobs yet.
            coming = (
                not mt_bench.verdicts.finished
                if self.sweep
                else mt_bench.verdicts.manifest in outputs
            )
            if coming and (judge := mt_bench.settings.judge) and judge.check_first:
                with without_traceback():
                    read_key(judge)
                self._judge = judge

    def _refresh(self) -> None:
        for plan in self.plans:
            refresh_results(plan)
        if self.sweep:
            # A single run that had this name before keeps its model and its scores.
            page = Node("write_sweep", self.sweep.artifact, shown_under="")
            show(self.sweep.name, [page], page.artifact.stage)

    def start(self) -> None:
        for file in self._plan_files:
            forget_failures(file)
        _pass_on_sigterm(leave_queued_jobs=self.placement is not None)
        with without_traceback():
            if self._judge:
                from fugaku_llm.evaluate.mt_bench.endpoint import try_out  # Slow to import.

                try_out(self._judge)
            for record, plan in zip(self._records, self.plans, strict=True):
                write_run(record)
                if plan.train.start:
                    pin_starting_point(plan.train.start, plan.settings)
            self._refresh()

    def outcome_of(self, stage: str) -> str:
        return (
            f"done for {len(self.plans)} runs" if self.sweep else outcome_of(self.plans[0], stage)
        )

    def reach(self, target: str) -> None:
        with without_traceback():
            self._refresh()
            if self.sweep:
                self._last_words = summarize_sweep(self.sweep, target)
            else:
                if target not in BEFORE_TRAINING:
                    _refuse_diverged(self.plans[0])
                self._last_words = summarize(self.plans[0], target)
        if not self._main:
            self.succeed()

    def succeed(self) -> None:
        if self._last_words:
            log.info("\n%s", self._last_words)
        else:
            # No target ran in this process: the user asked for a file, or for a rule of their own.
            with without_traceback():
                self._refresh()

    def tell_new_failures(self) -> None:
        for message in failures_of(*self._plan_files):
            if message not in self._failures_told:
                self._failures_told.add(message)
                log.error("%s", message)

    def fail(self) -> None:
        """End with the jobs' own messages, unless nothing has followed them."""
        with suppress(UserError, OSError):
            self._refresh()
        failures = failures_of(*self._plan_files)
        if failures == [last_shown()]:
            return
        for line in warnings_again():
            log.info("%s", line)
        for message in failures:
            log.error("%s", message)
        if not failures:
            log.info("The run has not finished. The same command goes on from here.")
