"""Feeds the calm terminal from Snakemake's events, and keeps Snakemake's own lines off it."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from snakemake.logging import logger
from snakemake_interface_logger_plugins.common import LogEvent

from fugaku_llm.bundle import SCRIPTS
from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.snakemake import internals
from fugaku_llm.dag.terminal import Terminal, stage_of
from fugaku_llm.progress import CALM_VARIABLE, VERBOSE_VARIABLE
from fugaku_llm.train.folder import RunFolder

_LOCAL_POLL_SECONDS, _MOST_POLL_SECONDS = 0.25, 15.0

_CHATTER = re.compile(
    r"Select jobs to execute|Execute \d+ jobs|Updating checkpoint dep|DAG of jobs will be"
)
# What is not known to be routine gets through.
_ROUTINE = re.compile(
    r"Building DAG|Using shell|Assuming unrestricted|Complete log|Elapsed time|Shutting down|"
    r"Touching output|Waiting at most|Will exit after|Exiting because a job|"
    r"WorkflowError:\s+At least one job|(Group jobs|Conda environments|Singularity containers): "
)
_ROUTINE_EVENTS = (
    *(LogEvent.WORKFLOW_STARTED, LogEvent.RUN_INFO, LogEvent.RESOURCES_INFO, LogEvent.PROGRESS),
    *(LogEvent.JOB_INFO, LogEvent.JOB_FINISHED, LogEvent.GROUP_INFO),
)


def is_news(record: logging.LogRecord) -> bool:
    """Drop the scheduler's chatter, and its echo of a command whose job has explained itself."""
    message = str(record.msg)
    echo = (
        message.startswith("RuleException") and str(SCRIPTS) in message and "status 1." in message
    )
    return not (echo or _CHATTER.match(message))


def wants_calm(workflow: Any) -> bool:
    """Another workflow that has ours as a module keeps its own output."""
    output = workflow.output_settings
    detailed = output.verbose or output.printshellcmds or os.environ.get(VERBOSE_VARIABLE)
    return not (detailed or output.dryrun or internals.is_module(workflow))


class Console:
    """Snakemake's own log, in `.snakemake/log/`, keeps what the terminal is spared."""

    def __init__(self, workflow: Any, driver: Driver) -> None:
        self._workflow, self._driver = workflow, driver
        self._terminal: Terminal | None = None
        internals.filter_terminal(self._belongs_on_terminal)

    def open(self) -> None:
        os.environ[CALM_VARIABLE] = "1"
        seconds = min(self._driver.plans[0].settings.site.poll_seconds, _MOST_POLL_SECONDS)
        seconds = _LOCAL_POLL_SECONDS if self._workflow.local_exec else seconds
        self._terminal = Terminal(self._driver.outcome_of, seconds)
        self._count_jobs()
        logger.addFilter(self._note)
        internals.after_each_job(self._workflow, self._finished)

    def close(self) -> None:
        os.environ.pop(CALM_VARIABLE, None)
        logger.removeFilter(self._note)
        if self._terminal:
            self._terminal.close()

    def _belongs_on_terminal(self, record: logging.LogRecord) -> bool:
        if getattr(self._workflow.execution_settings, "no_hooks", False):
            return True  # We are then never opened.
        if getattr(record, "event", None) in _ROUTINE_EVENTS or _ROUTINE.match(str(record.msg)):
            return False
        if self._terminal:
            self._terminal.make_room()
        return True

    def _stage_of(self, rule: Any) -> str:
        if script := internals.script_of(rule):
            return stage_of(script)
        return "" if internals.is_ours(rule) or not rule.output else str(rule.name)

    def _count_jobs(self) -> None:
        assert self._terminal
        self._terminal.expect(self._stage_of(job.rule) for job in self._workflow.dag.needrun_jobs())

    def _note(self, record: Any) -> bool:
        assert self._terminal
        if (event := getattr(record, "event", None)) == LogEvent.JOB_INFO:
            rule = self._workflow.get_rule(record.rule_name)
            stage = self._stage_of(rule)
            logs = list(map(Path, record.log)) if internals.script_of(rule) else []
            if stage in ("train", "tune") and logs:
                logs.append(RunFolder(Path(record.output[0]).parent).log)
            self._terminal.begin(record.jobid, stage, logs)
        elif event == LogEvent.JOB_ERROR:
            self._terminal.end(record.jobid, finished=False)
            self._driver.tell_new_failures()
        return True

    def _finished(self, job: Any) -> None:
        assert self._terminal
        self._terminal.end(job.jobid, finished=True)
        if job.is_checkpoint:
            self._count_jobs()
        self._terminal.announce_finished_stages()
