"""All of `doctor`'s checks, from the cheapest to the one that takes a node."""

from collections.abc import Iterator

from fugaku_llm.cluster.dispatcher import run_once
from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.script import check_site
from fugaku_llm.config.run import Settings
from fugaku_llm.diagnostics import account
from fugaku_llm.diagnostics.finding import Finding
from fugaku_llm.diagnostics.interpreters import (
    PROBE,
    check_interpreters,
    judge,
    judge_trial,
    parse_answer,
)
from fugaku_llm.errors import UserError
from fugaku_llm.planner.estimate import Estimate, workload_of
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.progress import log

_SMOKE_HOURS = 0.25


def diagnose(settings: Settings, machine: Machine | None, smoke: bool) -> Iterator[Finding]:
    failed = False
    for finding in _before_any_job(settings, machine):
        failed |= finding.verdict == "failed"
        yield finding
    if machine and smoke and failed:
        yield Finding("smoke job", "unchecked", "Not submitted. Mend what failed first.")
    elif machine and smoke:
        yield from _smoke_job(settings, machine)


def _before_any_job(settings: Settings, machine: Machine | None) -> Iterator[Finding]:
    site, usable = settings.site, True
    if machine:
        yield from account.check_commands(machine)
        try:
            check_site(machine, site)
        except UserError as error:
            usable = False
            yield from (Finding("settings", "failed", line) for line in str(error).splitlines())
        if machine.scheduler == "pjm" and site.group:
            yield account.check_group(site.group)
        if machine.scheduler == "pjm" and site.volumes:
            yield from account.check_volumes(settings)
    try:
        work = workload_of(settings)
        estimate = Estimate.of(settings, work, machine, Hardware.of(machine, work))
    except UserError as error:
        yield Finding("job", "unchecked", str(error))
    else:
        yield account.check_disk(estimate)
        yield account.check_job(estimate)
    if usable:
        yield from check_interpreters(settings, machine)
    else:
        yield Finding("interpreter", "unchecked", "Mend the settings first.")


def _smoke_job(settings: Settings, machine: Machine) -> Iterator[Finding]:
    log.info("Submitting a job on one node, and waiting for it. Ctrl-C cancels it.")
    arguments = ["-P", *PROBE, "--train", "mpi" if machine.scheduler == "pjm" else "gloo"]
    try:
        found = parse_answer(
            run_once(machine, settings.site, name="smoke", arguments=arguments, hours=_SMOKE_HOURS)
        )
    except UserError as error:
        yield Finding("smoke job", "failed", str(error))
        return
    yield Finding("smoke job", "ok", "ran to its end")
    yield from judge(found, "on the node", settings, machine.compute, on_node=True)
    yield from judge_trial(found, machine.compute)
