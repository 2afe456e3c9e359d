"""Sends the job, and writes the file that `plan` reads and a bug report can carry."""

import getpass
import re
import shlex
import shutil
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from fugaku_llm.cluster.ledger import JOBS
from fugaku_llm.cluster.machine import GIB, Machine
from fugaku_llm.cluster.single_job import run_job
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.run import Settings
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.diagnostics.finding import Finding
from fugaku_llm.diagnostics.smoke.job import ANSWERS, ORDER, layout_of
from fugaku_llm.diagnostics.smoke.verdicts import is_right, verdicts
from fugaku_llm.errors import UserError
from fugaku_llm.planner.calibration import SMOKE_FILE
from fugaku_llm.progress import log
from fugaku_llm.schedulers.slurm import sizes_of_nodes
from fugaku_llm.store import read_json, write_json

_HOURS, _MEMORY_BYTES = 0.5, 4 * GIB
_PRIVATE = (
    (r"(?<![\w/])(~|\.{0,2})/[^\n\":]*", "PATH"),
    (r"group\(\w+\)", "GROUP"),
    (r"\b[0-9a-f]{1,4}(:[0-9a-f]{1,4})*::[0-9a-f]{1,4}(:[0-9a-f]{1,4})*\b", "ADDRESS"),
    (r"\b(\d{1,3}\.){3}\d{1,3}\b|\b[0-9a-f]{0,4}(:[0-9a-f]{0,4}){3,7}\b", "ADDRESS"),
    (r"(?<= on )\S+(?= failed:|, which offers)|\S+(?= cannot reach| has no network)", "HOST"),
)


def without_personal_data(text: str, site: SiteSettings, hosts: Iterable[str] = ()) -> str:
    for pattern, stand_in in _PRIVATE:
        text = re.sub(pattern, stand_in, text)
    names = dict.fromkeys([socket.gethostname(), *hosts], "HOST") | {site.group or "": "GROUP"}
    with suppress(KeyError, OSError):
        names[getpass.getuser()] = "USER"
    for name, stand_in in names.items():
        text = re.sub(rf"\b{re.escape(name)}\b", stand_in, text) if name else text
    return text


def _usual_nodes(machine: Machine, site: SiteSettings) -> int:
    most = max(queue.max_nodes for queue in machine.queues if queue.node == "compute")
    if machine.scheduler == "pjm":
        return min(4, most)
    return min(2, most, len(sizes_of_nodes(site.queue)) or 2)


def _speeds(answers: dict[str, Any]) -> dict[str, Any]:
    node, network = (answers.get(name, {}).get("found", {}) for name in ("node", "network"))
    flops: dict[str, float] = {}
    for each in filter(is_right, node.get("kernels", {}).values()):
        flops[each["format"]] = max(flops.get(each["format"], 0), each["flops"] / node["threads"])
    core = {key: node.get(key) for key in ("threads", "bytes_per_second", "call_seconds")}
    return {
        "core": {"flops": flops, **core} if "fp32" in flops else None,
        "link": None if network.get("wrong") else network.get("link"),
    }


def smoke_job(settings: Settings, machine: Machine, nodes: int | None) -> Iterator[Finding]:
    site, folder = settings.site, JOBS / f"smoke-{time.time_ns()}"
    nodes, launcher = nodes or _usual_nodes(machine, site), "srun"
    if machine.scheduler == "pjm":
        launcher = f"mpiexec -n {{ranks}} -std-proc {folder}/log {shlex.join(machine.rank_prefix)}"
    order = {"nodes": nodes, "threads": machine.compute.cores, "interface": site.interface}
    write_json(folder / ORDER, order | {"launcher": launcher})
    log.info("Submitting a job on %d node(s), and waiting for it. Ctrl-C cancels it.", nodes)
    findings = [Finding("smoke job", "ok", f"ran to its end on {nodes} node(s)")]
    arguments = ["-m", "fugaku_llm.diagnostics.smoke", str(folder)]
    try:
        run_job(
            machine,
            site,
            name="smoke",
            arguments=arguments,
            hours=_HOURS,
            nodes=nodes,
            memory_bytes=min(_MEMORY_BYTES, machine.compute.memory_bytes),
        )
    except UserError as error:
        findings = [Finding("smoke job", "failed", str(error))]
    answers = read_json(folder / ANSWERS) if (folder / ANSWERS).exists() else {}
    layout = str(ParallelSettings.model_validate(layout_of(nodes)))
    findings += verdicts(answers, settings, machine.compute, layout)
    yield from findings
    if any(finding.verdict == "failed" for finding in findings):
        log.info("The ranks' own output is in %s, or in the job's log.", folder)
    else:
        shutil.rmtree(folder, ignore_errors=True)
    # A job that never started must not cost the measurements of an earlier one.
    if answers or not SMOKE_FILE.exists():
        hosts = answers.get("network", {}).get("found", {}).get("hosts", ())
        checks = [
            asdict(f) | {"text": without_personal_data(f.text, site, hosts)} for f in findings
        ]
        about = {"machine": machine.name, "fugaku_llm": version("fugaku-llm"), "nodes": nodes}
        write_json(SMOKE_FILE, about | _speeds(answers) | {"checks": checks})
        yield Finding("record", "ok", f"{SMOKE_FILE} is for `plan`, and for a bug report")
