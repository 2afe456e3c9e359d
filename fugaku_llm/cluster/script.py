"""Job scripts. Every path and command in them is quoted; directives hold only checked words."""

import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from shlex import quote

from fugaku_llm.cluster.ledger import Entry
from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.storage import stripe_count
from fugaku_llm.cluster.task import PYTHON_VARIABLE, Task
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError
from fugaku_llm.processes import JOB_END_VARIABLE, JOB_ENTRY_VARIABLE

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# The first process on each node unpacks.
_UNPACK = 'if mkdir "$2" 2>/dev/null; then tar -xf "$1" -C "$2"; else test -d "$2"; fi'
_EXAMPLES = {"group": "hp250000", "volumes": "[/vol0004]"}


def _absolute(path: str) -> Path:
    """Links stay, as a virtual environment's interpreter is one."""
    return Path(path).expanduser().absolute()


def check_site(machine: Machine, site: SiteSettings) -> None:
    """Refuse settings with which no job could start."""
    problems = [
        f"site.{key}: {machine.name} takes no job without it. Add it, as in "
        f"`site: {{{key}: {_EXAMPLES[key]}}}`."
        for key in machine.required
        if not getattr(site, key)
    ]
    foreign = machine.compute.architecture not in (None, platform.machine())
    if foreign and not (site.python or site.environment):
        problems.append(
            f"site.environment: the compute nodes are {machine.compute.architecture} and cannot "
            "run this interpreter. Name an archive of their own installation, or give its "
            "interpreter as site.python."
        )
    if site.environment and not machine.local_disk:
        problems.append(
            f"site.environment: the queue table of {machine.name} has no local_disk to unpack it "
            "on. Use site.python."
        )
    for key in ("environment", "python", "prepost_python"):
        if (path := getattr(site, key)) and not _absolute(path).is_file():
            problems.append(f"site.{key}: there is no file {path}.")
    if problems:
        raise UserError("\n".join(problems))


def _elapse(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _pjm_directives(
    machine: Machine, site: SiteSettings, entry: Entry, tasks: Sequence[Task]
) -> list[str]:
    allocation = tasks[0].allocation
    stripes = stripe_count(machine, allocation.ranks_per_node, packed=len(tasks) > 1)
    limits = {
        "rscgrp": allocation.queue.name,
        "node": allocation.node_option,
        "elapse": _elapse(allocation.seconds),
        **machine.limits,
    }
    options = [
        f"-N {entry.name}",
        site.group and f"-g {site.group}",
        *(f"-L {key}={value}" for key, value in limits.items() if value),
        f"--mpi max-proc-per-node={allocation.ranks_per_node}",
        site.volumes and f"-x PJM_LLIO_GFSCACHE={':'.join(site.volumes)}",
        machine.local_disk and f"--llio localtmp-size={machine.local_disk}",
        machine.rules.stripes and f"--llio stripe-count={stripes}",
        "--norestart",
        "-j",
        f"-o {entry.log}",
    ]
    return [f"#PJM {option}" for option in options if option]


def _slurm_directives(
    machine: Machine, site: SiteSettings, entry: Entry, tasks: Sequence[Task]
) -> list[str]:
    first = tasks[0]
    queue = first.allocation.queue
    options = {
        "job-name": entry.name,
        # At a PJM site the group is no Slurm account.
        "account": machine.scheduler == "slurm" and site.group,
        "partition": queue.name,
        "nodes": first.allocation.nodes,
        "ntasks": first.allocation.nodes > 1 and first.allocation.nodes,
        "cpus-per-task": min(first.cores * len(tasks), machine.nodes[queue.node].cores),
        "mem": first.memory_bytes and f"{-(-first.memory_bytes * len(tasks) >> 20)}M",
        "time": _elapse(first.allocation.seconds),
        "output": entry.log,
    }
    lines = [f"#SBATCH --{key}={value}" for key, value in options.items() if value]
    return [*lines, "#SBATCH --no-requeue"]


def _interpreter(path: str | None) -> str:
    return f"export {PYTHON_VARIABLE}={quote(str(_absolute(path or sys.executable)))}"


def _slurm_environment(machine: Machine, site: SiteSettings) -> list[str]:
    # A PJM site's `setup` is for another architecture.
    setup = (site.prepost_setup or ()) if machine.scheduler == "pjm" else site.setup
    return [*setup, _interpreter(site.prepost_python)]


def _pjm_environment(machine: Machine, site: SiteSettings, entry: Entry) -> list[str]:
    # The packages in ~/.local are the login nodes'.
    setup = ["export PYTHONNOUSERSITE=1"]
    if machine.local_disk:
        setup += ["# By default it is the home folder.", 'export TMPDIR="$PJM_LOCALTMP"']
    setup += site.setup
    if not site.environment:
        return [*setup, _interpreter(site.python)]
    archive, target = quote(str(_absolute(site.environment))), '"$PJM_LOCALTMP/environment"'
    return [
        *setup,
        "# Imports from the shared file system would overload its metadata server.",
        f"llio_transfer --sync {archive}",
        f"mpiexec -std-proc {entry.folder}/unpack/%/1000r/log \\",
        f"    sh -c {quote(_UNPACK)} sh {archive} {target}",
        f"llio_transfer --purge {archive}",
        f"export {PYTHON_VARIABLE}={target}/bin/python",
    ]


def _work(entry: Entry, tasks: Sequence[Task]) -> list[str]:
    lines = []
    for number, task in enumerate(tasks):
        lines += [f"task_{number}() {{", task.command, "}"]
    lines += [
        "run() {",
        '    (set -euo pipefail; "task_$1")',
        "    status=$?",
        f'    echo $status > {entry.folder}/"$1".status',
        "    return $status",
        "}",
    ]
    if len(tasks) == 1:
        return [*lines, "run 0"]
    return [
        *lines,
        f"for task in {{0..{len(tasks) - 1}}}; do",
        f"    run $task > {entry.folder}/$task.log 2>&1 &",
        "    started+=($!)",
        "done",
        "failed=0",
        'for process in "${started[@]}"; do wait $process || failed=1; done',
        "exit $failed",
    ]


def job_script(machine: Machine, site: SiteSettings, entry: Entry, tasks: Sequence[Task]) -> str:
    first = tasks[0]
    if entry.scheduler == "pjm":
        directives = _pjm_directives(machine, site, entry, tasks)
        environment = _pjm_environment(machine, site, entry)
    else:
        directives = _slurm_directives(machine, site, entry, tasks)
        environment = _slurm_environment(machine, site)
    lines = [
        "#!/bin/bash",
        *directives,
        "",
        "set -e",
        f"export {JOB_END_VARIABLE}=$(($(date +%s) + {first.allocation.seconds}))",
        f"export {JOB_ENTRY_VARIABLE}={entry.file}",
        f"cd {quote(str(Path.cwd()))}",
        *environment,
        "export " + " ".join(f"{name}={first.cores}" for name in _THREAD_VARIABLES),
        "set +e",
        "# At the time limit every process is signalled. Outlive that, so the work can be saved.",
        "trap : XCPU TERM",
        "",
        *_work(entry, tasks),
    ]
    return "\n".join(lines) + "\n"
