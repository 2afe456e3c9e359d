"""Snakemake's jobs as the dispatcher's tasks, and its outcomes as Snakemake's reports."""

import asyncio
import os
import shlex
import sys
import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.utils import format_cli_arg

from fugaku_llm.cluster.allocation import allocate
from fugaku_llm.cluster.dispatcher import Dispatcher
from fugaku_llm.cluster.ledger import Entry
from fugaku_llm.cluster.machine import load_machine, read_site
from fugaku_llm.cluster.script import check_site, job_script
from fugaku_llm.cluster.task import PYTHON_VARIABLE, Task, packs
from fugaku_llm.config.load import read_config
from fugaku_llm.dag.snakemake.internals import freeze_config, profile_of
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log, start_logging


@contextmanager
def _plainly() -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise WorkflowError(str(error)) from None


def _number(job: Any, resource: str) -> int | None:
    """Before a job's inputs exist, a resource that depends on them is a placeholder."""
    value = job.resources.get(resource)
    return value if isinstance(value, int) else None


def _text(job: Any, resource: str) -> str | None:
    return str(value) if (value := job.resources.get(resource)) else None


def _key(job: Any) -> str:
    return min(map(str, job.output), default=str(job.get_target_spec()))


class Executor(RemoteExecutor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        # Before the base class starts its thread, which polls at once.
        if not log.handlers:
            start_logging()
        settings = workflow.executor_settings
        with _plainly():
            file = settings.site if settings else None
            self._site = read_site(read_config(file) if file else workflow.config)
            self._machine = load_machine(self._site, profile_of(workflow) or "fugaku")
            self._dispatcher = Dispatcher(self._machine, self._site)
        self._guard = threading.Lock()
        self._reports: dict[str, SubmittedJobInfo] = {}
        super().__init__(workflow, logger)

    def __post_init__(self) -> None:
        freeze_config(self.workflow)
        jobs = [job for job in self.dag.needrun_jobs() if not job.is_local]
        with _plainly():
            if self.executor_settings and self.executor_settings.print:
                self._print_scripts(jobs)
            check_site(self._machine, self._site)
            self._dispatcher.review_ledger({str(file) for job in jobs for file in job.output})

    def _print_scripts(self, jobs: list[Any]) -> None:
        try:
            check_site(self._machine, self._site)
        except UserError as error:
            log.warning("These scripts could not be submitted yet.\n%s", error)
        jobs.sort(key=lambda job: (list(self.workflow.rules).index(job.rule), _key(job)))
        units = dict.fromkeys(self.dag.get_job_group(job) or job for job in jobs)
        # As in `| head`.
        with suppress(BrokenPipeError):
            for tasks in packs(map(self._task, units)):
                entry = Entry.of(tasks)
                script = job_script(self._machine, self._site, entry, tasks)
                print(f"==> {entry} <==\n{script}", flush=True)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)

    def _task(self, job: Any) -> Task:
        memory = 10**6 * (_number(job, "mem_mb") or 0)
        minutes, nodes = _number(job, "runtime"), _number(job, "nodes") or 1
        try:
            allocation = allocate(
                self._machine,
                nodes,
                memory_bytes=memory,
                hours=minutes / 60 if minutes else None,
                queue=_text(job, "pjm_queue"),
                shape=_text(job, "pjm_shape"),
                ranks_per_node=_number(job, "tasks_per_node")
                or -(-(_number(job, "tasks") or 1) // nodes),
            )
        except UserError as error:
            raise UserError(f"Rule {job.name}: {error}") from None
        node = self._machine.nodes[allocation.queue.node]
        cores = min(job.threads, node.cores) or 1
        room = min(node.cores // cores, node.memory_bytes // (memory or 1))
        progress = _text(job, "pjm_progress")
        return Task(
            key=_key(job),
            rule=job.name,
            command=self._command(job),
            allocation=allocation,
            cores=cores,
            memory_bytes=memory,
            per_job=room if _number(job, "pjm_pack") and nodes == 1 and not progress else 1,
            outputs=tuple(map(Path, job.output)),
            progress=Path(progress) if progress else None,
        )

    def _command(self, job: Any) -> str:
        exports = [f"export {name}={shlex.quote(value)}" for name, value in self.envvars().items()]
        if _number(job, "pjm_direct") and not job.is_group() and job.is_shell:
            return "\n".join([*exports, job.shellcmd])
        for target in job.get_target_spec():
            for name, value in target.wildcards_dict.items():
                if repr(str(value)) != f"'{value}'":
                    raise UserError(
                        f"Rule {target.rulename}: Snakemake cannot pass the wildcard "
                        f"{name}={value!r} to a job. Leave out apostrophes and backslashes."
                    )
        return "\n".join([*exports, self.format_job_exec(job)])

    def get_python_executable(self) -> str:
        return f'"${PYTHON_VARIABLE}"'

    def get_snakefile(self) -> Path:
        """Snakemake quotes only a Path as a shell needs it."""
        return Path(self.snakefile)

    def get_job_args(self, job: Any) -> str:
        """The base class also waits for a folder that vanishes with this driver."""
        files = format_cli_arg("--wait-for-files", list(map(Path, job.get_wait_for_files())))
        return f"{RealExecutor.get_job_args(self, job)} {files}"

    def additional_general_args(self) -> str:
        return "--replace-workflow-config"

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def run_jobs(self, jobs: list[Any]) -> None:
        tasks = []
        for job in sorted(jobs, key=_key):
            self.run_job_pre(job)
            report = SubmittedJobInfo(job)
            try:
                tasks.append(self._task(job))
            except UserError as error:
                self._fail(report, str(error))
                continue
            for file in (*job.output, *job.log):
                Path(file).parent.mkdir(parents=True, exist_ok=True)
            self._reports[_key(job)] = report
            self.report_job_submission(report)
        with self._guard:
            self._dispatcher.add(tasks)

    def _fail(self, report: SubmittedJobInfo, problem: str) -> None:
        # Through our own log, as a quiet Snakemake would drop it.
        log.error("%s", problem)
        self.report_job_error(report)

    async def check_active_jobs(
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        with self._guard, _plainly():
            outcomes = self._dispatcher.step()
        for outcome in outcomes:
            report = self._reports.pop(outcome.task.key)
            report.external_jobid = outcome.job_id
            if outcome.problem:
                self._fail(report, outcome.problem)
            else:
                self.report_job_success(report)
        for report in active_jobs:
            if self._reports.get(_key(report.job)) is report:
                yield report

    async def sleep(self) -> None:
        await asyncio.sleep(min(1.0, self._site.poll_seconds))

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        with self._guard:
            self._dispatcher.cancel()
