"""All of `doctor`'s checks, from the cheapest to the one that takes a node."""

from collections.abc import Iterator

from fugaku_llm.cluster.machine import Machine
from fugaku_llm.cluster.script import check_site
from fugaku_llm.config.run import Settings
from fugaku_llm.diagnostics import account
from fugaku_llm.diagnostics.finding import Finding
from fugaku_llm.diagnostics.interpreters import check_interpreters
from fugaku_llm.diagnostics.smoke.submit import smoke_job
from fugaku_llm.errors import UserError
from fugaku_llm.planner.estimate import Estimate, workload_of
from fugaku_llm.planner.hardware import Hardware


def diagnose(
    settings: Settings, machine: Machine | None, smoke: bool, nodes: int | None = None
) -> Iterator[Finding]:
    failed = False
    for finding in _before_any_job(settings, machine):
        failed |= finding.verdict == "failed"
        yield finding
    if machine and smoke and failed:
        yield Finding("smoke job", "unchecked", "Not submitted. Mend what failed first.")
    elif machine and smoke:
        yield from smoke_job(settings, machine, nodes)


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
            yield from account.check_volumes(settings, machine)
    try:
        work = workload_of(settings)
        estimate = Estimate.of(settings, work, machine, Hardware.of(machine, work))
    except UserError as error:
        yield Finding("job", "unchecked", str(error))
    else:
        yield account.check_disk(estimate)
        yield account.check_job(estimate)
        if machine and machine.scheduler == "slurm" and estimate.allocation:
            yield from account.check_request(estimate.allocation, estimate)
    if usable:
        yield from check_interpreters(settings, machine)
    else:
        yield Finding("interpreter", "unchecked", "Mend the settings first.")
