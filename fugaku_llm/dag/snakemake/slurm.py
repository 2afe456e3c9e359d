"""Where we reach into Snakemake's Slurm plugin: its errors, node failures, and a preview."""

import logging
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any

from snakemake.logging import logger

from fugaku_llm.cluster.slurm_plugin import state_after_node_failure
from fugaku_llm.progress import log

_ADVICE = {
    "partition": "Check site.queue against `sinfo`.",
    "account": "Check site.group.",
    "time limit": "Lower site.hours.",
    "node configuration": "State a node's size in site.cores, site.memory_gib and site.gpus.",
}


def show_job_errors() -> None:
    """`quiet: [rules]` drops them, with sbatch's reasons for a refusal."""
    seen = set()

    def repeat(record: logging.LogRecord) -> bool:
        message = (getattr(record, "rule_msg", None) or "") * (record.levelno == logging.ERROR)
        words, _, call = message.partition("For further error")[0].partition("sbatch call:")
        if words and (key := (getattr(record, "rule_name", ""), words)) not in seen:
            seen.add(key)
            advice = [text for sign, text in _ADVICE.items() if call and sign in words.lower()]
            logs = [] if call else [f"See {', '.join(getattr(record, 'log', ()))}."]
            log.error("%s: %s", key[0], " ".join([words.strip(), *advice, *logs]))
        return True

    logger.addFilter(repeat)


def spare_failed_jobs_nodes() -> None:
    """Slurm itself keeps jobs off a node that is down."""
    import snakemake_executor_plugin_slurm as plugin

    query = plugin.query_job_status

    async def corrected(*arguments: Any) -> tuple[Any, Any]:
        states, seconds = await query(*arguments)
        for job_id, state in (states or {}).items():
            if state == "NODE_FAIL":
                states[job_id] = state_after_node_failure(job_id)
        return states, seconds

    plugin.query_job_status = corrected


def print_requests(workflow: Any, prelude_of: Callable[[Any], str]) -> None:
    """What each rule's jobs would ask sbatch for, less their names and logs."""
    from snakemake_executor_plugin_slurm.submit_string import get_submit_command
    from snakemake_executor_plugin_slurm.utils import set_gres_string

    requests: Counter[tuple[str, str, str]] = Counter()
    order = list(workflow.rules)
    # Unless told otherwise, a dry run has one core, and cuts every job's threads to that.
    if workflow.global_resources["_cores"].value == 1:
        workflow.global_resources["_cores"] = sys.maxsize
    for job in sorted(workflow.dag.needrun_jobs(), key=lambda job: order.index(job.rule)):
        # In a dry run, Snakemake calls every job local.
        if job.rule.norun or job.name in workflow._localrules:
            continue
        job.reset_params_and_resources()
        account, partition = (job.resources.get(f"slurm_{key}") for key in ("account", "partition"))
        words = dict.fromkeys(("run_uuid", "slurm_logfile", "comment_str", "workdir"), "")
        words["account"] = f"-A {account}" if account else ""
        words["partition"] = f"-p {partition}" if partition else ""
        call = get_submit_command(job, words) + set_gres_string(job)
        options = " ".join(call.partition("--comment ''")[2].split())
        requests[job.name, options, prelude_of(job)] += 1
    for (rule, options, prelude), count in requests.items():
        lines = [f"sbatch {options}", *prelude.splitlines()]
        print(f"==> {count} × {rule} <==", *lines, sep="\n", flush=True)
