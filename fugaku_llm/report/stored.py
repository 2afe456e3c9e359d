"""Finds the plan behind a run that the user names, in this project or another."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.records import no_such_run, read_run, run_names
from fugaku_llm.errors import UserError
from fugaku_llm.store import RESULTS, STORE


def locate(given: str) -> tuple[Path, str]:
    """The project's folder, and the name of a run or of a training folder in it."""
    path = Path(given).expanduser().absolute()
    if given not in run_names() and path.parent.name in (RESULTS.name, STORE.name):
        if not path.is_dir():
            raise UserError(f"{given} is not a folder.")
        return path.parent.parent, path.name
    return Path.cwd(), given


def plan_named(name: str) -> Plan:
    names = run_names()
    if name in names and (record := read_run(name)):
        if record.plan and record.plan.exists():
            return Plan.read(record.plan)
        plan = _newest_plan(
            lambda plan: plan.settings.name == name and plan.train.folder in record.runs
        )
    elif name.startswith("train-") and (STORE / name).is_dir():
        plan = plan_that_trained(STORE / name)
    else:
        raise no_such_run(name)
    if plan is None:
        raise UserError(
            f"{STORE / 'plans'} has lost the plan of '{name}'. A dry run of its config, "
            "`fugaku-llm run CONFIG -n`, writes it again."
        )
    return plan


def plan_that_trained(folder: Path) -> Plan | None:
    return _newest_plan(lambda plan: plan.train.folder.path.resolve() == folder.resolve())


def _newest_plan(wanted: Callable[[Plan], bool]) -> Plan | None:
    """Dry runs leave plans too, so one that got further wins over a newer one."""
    found = []
    for file in sorted((STORE / "plans").glob("*.json"), key=lambda file: -file.stat().st_mtime):
        with suppress(UserError, ValidationError):
            if wanted(plan := Plan.read(file)):
                found.append(plan)
    return max(found, key=_progress, default=None)


def _progress(plan: Plan) -> tuple[bool, ...]:
    return plan.tokens.mixture.finished, plan.evaluation.finished, plan.report.finished
