"""Has the job servers run our rules' scripts, when all jobs are local."""

import signal
from pathlib import Path
from typing import Any

from snakemake.exceptions import SpawnedJobError

from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.failures import record_failure
from fugaku_llm.dag.local_jobs import LocalJobs
from fugaku_llm.dag.snakemake import internals
from fugaku_llm.processes import killed_by


def fork_local_jobs(workflow: Any, driver: Driver) -> LocalJobs:
    coming = {internals.script_of(job.rule) for job in workflow.dag.needrun_jobs()}
    scripts = {rule: script for rule in workflow.rules if (script := internals.script_of(rule))}
    if driver.sweep and coming & {"pretrain", "tune_model"}:
        coming |= {script for script in scripts.values() if driver.graph.has(script)}
    jobs = LocalJobs(set(filter(None, coming)))

    def run(words: list[str], threads: int, temporary: str | None) -> bool:
        if not (status := jobs.run(words, threads, temporary)):
            return status == 0
        script, plan_file, output, log_file = map(Path, words[:4])
        if status not in (1, 130, -signal.SIGINT):
            how = killed_by(status) if status < 0 else f"ended with status {status}."
            record_failure(plan_file, output, log_file, f"{script.stem} {how}")
        # The job, or else that record, has said why.
        raise SpawnedJobError

    for rule in scripts:
        internals.run_without_shell(rule, run)
    return jobs
