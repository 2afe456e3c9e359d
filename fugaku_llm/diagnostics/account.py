"""Checks of what a login node can see: commands, group, volumes, disk and the job's size."""

import grp
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fugaku_llm.bundle import ROOT
from fugaku_llm.cluster.allocation import Allocation
from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.slurm_plugin import with_margin
from fugaku_llm.config.run import Settings
from fugaku_llm.diagnostics.finding import Finding
from fugaku_llm.planner.estimate import Estimate
from fugaku_llm.schedulers.base import NoAnswer, ask, said
from fugaku_llm.store import STORE
from fugaku_llm.units import memory_text

_COMMANDS = {"pjm": ("pjsub", "pjstat", "pjdel"), "slurm": ("sbatch", "squeue", "scancel")}
_SHARED_GROUP = "fugaku"


def check_commands(machine: Machine) -> Iterator[Finding]:
    for scheduler in dict.fromkeys(queue.scheduler for queue in machine.queues):
        commands = _COMMANDS[scheduler]
        if not (missing := [name for name in commands if not shutil.which(name)]):
            yield Finding("scheduler", "ok", ", ".join(commands))
        elif scheduler == machine.scheduler:
            text = f"There is no {', '.join(missing)}. Run this on a login node of {machine.name}."
            yield Finding("scheduler", "failed", text)
        else:
            text = f"There is no {', '.join(missing)}, which jobs too large for a node would need."
            yield Finding("scheduler", "warning", text)


def check_group(group: str) -> Finding:
    """A PJM group is a Unix group."""
    mine = {os.getgid(), *os.getgroups()}
    names = [each.gr_name for each in grp.getgrall() if each.gr_gid in mine]
    yours = f"Your groups are: {', '.join(sorted(set(names) - {_SHARED_GROUP})) or 'none'}."
    if group == _SHARED_GROUP:
        return Finding("group", "failed", f"pjsub refuses the shared group '{group}'. {yours}")
    try:
        member = grp.getgrnam(group).gr_gid in mine
    except KeyError:
        return Finding("group", "warning", f"This host knows no group '{group}'. {yours}")
    if not member:
        return Finding("group", "failed", f"You are not in the group '{group}'. {yours}")
    return Finding("group", "ok", group)


def volume_of(path: Path) -> str | None:
    """/vol0503/data lies on the volume /vol0005."""
    for form in (path.expanduser().resolve(), path.expanduser().absolute()):
        if found := re.match(r"/vol(\d\d)(\d\d)(/|$)", str(form)):
            return f"/vol00{found[2] if found[1] == '00' else found[1]}"
    return None


def _paths_of_jobs(settings: Settings) -> dict[str, Path]:
    site = settings.site
    given = {
        "site.environment": site.environment,
        "site.python": site.python,
        "tokenizer.path": settings.tokenizer.path,
        "model.init_from": settings.model.init_from,
    } | {f"the source '{source.name}'": source.path for source in settings.sources}
    fixed = {"the working directory": Path.cwd(), "the store": STORE, "fugaku-llm itself": ROOT}
    return fixed | {name: Path(path) for name, path in given.items() if path}


def check_volumes(settings: Settings, machine: Machine) -> Iterator[Finding]:
    volumes, findings = settings.site.volumes, []
    for volume in volumes:
        if (proper := volume_of(Path(volume))) and proper != volume:
            findings.append(Finding("volumes", "failed", f"Write {proper} instead of {volume}."))
        elif not Path(volume).is_dir():
            findings.append(Finding("volumes", "warning", f"This host has no {volume}."))
    for name, path in _paths_of_jobs(settings).items():
        if (needed := volume_of(path)) and needed not in volumes:
            text = f"Jobs cannot see {name} ({path}). Add {needed} to site.volumes."
            findings.append(Finding("volumes", "failed", text))
    at_home = Path.cwd().is_relative_to(Path.home().resolve())
    if at_home and "--no-check-directory" not in machine.pjsub_options:
        text = "pjsub takes no job from a home directory. Work in your group's data area."
        findings.append(Finding("volumes", "warning", text))
    yield from findings or [Finding("volumes", "ok", ", ".join(volumes))]


def check_disk(estimate: Estimate) -> Finding:
    folder = (STORE if STORE.is_dir() else Path()).resolve()
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(b"\0")
            file.flush()
    except OSError as error:
        return Finding("disk", "failed", f"Cannot write in {folder}: {error.strerror}.")
    needed, free = sum(estimate.disk.values()), shutil.disk_usage(folder).free
    text = f"the run needs about {memory_text(needed)}, and {folder} has {memory_text(free)} free"
    if needed <= free and estimate.warnings:
        return Finding("disk", "warning", " ".join(estimate.warnings))
    if needed <= free:
        return Finding("disk", "ok", f"{text}, unless a quota says less")
    # Part of what the run needs may be there already.
    return Finding("disk", "warning" if STORE.is_dir() else "failed", text)


def check_job(estimate: Estimate) -> Finding:
    if estimate.problems:
        return Finding("job", "failed", " ".join(estimate.problems))
    used, memory = estimate.node_bytes, estimate.hardware.memory_bytes
    text = f"{memory_text(used)} of a node's {memory_text(memory)}"
    if job := estimate.allocation:
        text += f"; {job.queue.name or 'the default queue'}, node={job.node_option}"
    return Finding("job", "ok", text)


def check_request(job: Allocation, estimate: Estimate) -> Iterator[Finding]:
    """Training's is sent only after hours of other jobs, so ask now whether it would be taken."""
    settings, threads = estimate.settings, estimate.work.train.threads
    options = {
        "account": settings.site.group,
        "partition": job.queue.name,
        "nodes": job.nodes,
        "ntasks-per-node": job.ranks_per_node,
        "cpus-per-task": threads,
        "mem-per-cpu": math.ceil(with_margin(estimate.memory.total) / threads / 1e6),
        "gres": settings.train.device == "cuda" and f"gpu:{job.ranks_per_node}",
        "time": max(1, job.seconds // 60),
    }
    words = [f"--{key}={value}" for key, value in options.items() if value]
    with suppress(NoAnswer):
        answer = ask("sbatch", "--test-only", *words, "--wrap=true")
        if answer.returncode:
            yield Finding("request", "failed", f"sbatch {' '.join(words)}: {said(answer)}")
        else:
            yield Finding("request", "ok", f"sbatch would take {' '.join(words)}")
