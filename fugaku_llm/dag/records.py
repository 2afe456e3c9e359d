"""Which stages each named run stands for, so that `status` needs no config."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from fugaku_llm.bundle import DEFAULT_CONFIG
from fugaku_llm.config.base import Record
from fugaku_llm.config.load import read_config
from fugaku_llm.dag.node import target_files
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError, suggest
from fugaku_llm.progress import log
from fugaku_llm.store import STORE, read_json, write_json
from fugaku_llm.store.atomic import DamagedFile
from fugaku_llm.train.branches import relatives
from fugaku_llm.train.folder import RunFolder

_RUNS = STORE / "runs"


class RunRecord(Record):
    name: str
    stages: dict[str, list[Path]]
    """For each target, the files that exist once it is reached."""
    plan: Path | None = None
    """The latest plan. Records of the first release have none."""
    earlier: list[Path] = []
    """Training runs that this name stood for before, the latest first."""
    corrections: list[str] = []
    """Why stored work is done again."""
    sweep: str | None = None

    @property
    def runs(self) -> list[RunFolder]:
        """Pretraining's folder, then tuning's. A run that only scores references has neither."""
        return [RunFolder(manifest.parent) for manifest in self.stages["train"]]


def run_lock_file(name: str) -> Path:
    return _RUNS / f"{name}.lock"


def read_run(name: str) -> RunRecord | None:
    path = _RUNS / f"{name}.json"
    return RunRecord.model_validate(read_json(path)) if path.exists() else None


def run_names() -> list[str]:
    return sorted(path.stem for path in _RUNS.glob("*.json"))


def runs_called(name: str) -> list[str]:
    """The run of that name, and those of the sweep of that name."""
    records = (read_run(each) for each in run_names() if each.startswith(name))
    return [record.name for record in records if record and name in (record.name, record.sweep)]


def no_such_run(name: str) -> UserError:
    hint = suggest(name, names) if (names := run_names()) else "Nothing has run in this folder."
    return UserError(f"There is no run named '{name}'. {hint}")


def updated_record(plan: Plan, plan_file: Path, sweep: str | None = None) -> RunRecord:
    """The run's name pointed at this plan. Warns if that leaves trained weights behind."""
    record = RunRecord(name=plan.settings.name, stages=target_files(plan.nodes()), plan=plan_file)
    try:
        before = read_run(record.name)
    except DamagedFile:
        before = None
    folders = [*(run.path for run in before.runs[:1]), *before.earlier] if before else []
    earlier = [f for f in folders if f != plan.train.folder.path and RunFolder(f).checkpoints()]
    continued = plan.train.start and Path(plan.train.start.location) in earlier
    if trunk := plan.train.trunk:
        continued = continued or any(run.checkpoints() for run, _ in relatives(trunk))
    corrected = plan.corrections and plan.settings.corrections
    if earlier and not continued and record.runs and not plan.train.folder.checkpoints():
        log.warning(
            "The data, the model or the schedule has changed, so training '%s' starts anew. "
            "The old run is kept: %s to return to it, or continue from its weights "
            "with `model: {init_from: %s}`.",
            record.name,
            "set `corrections: false`" if corrected else "undo the change",
            earlier[0],
        )
    return record.model_copy(
        update={"earlier": earlier, "corrections": plan.corrections, "sweep": sweep}
    )


def write_run(record: RunRecord) -> None:
    write_json(_RUNS / f"{record.name}.json", record.model_dump(mode="json"))


def default_run_files(overridden: Collection[str] = ()) -> list[Path]:
    """What stands in for a config file when none is given: the default run's, or nothing.

    A default run that has begun here keeps its recipe. Otherwise, keys on the command line that do
    more than place the run are a user's own config.
    """
    modern = set(overridden) <= {"site", "parallel", "corrections"}
    with suppress(UserError, OSError, KeyError):
        if "name" not in overridden and (before := read_run(read_config(DEFAULT_CONFIG)["name"])):
            modern = bool(before.plan and "recipe" in read_json(before.plan)["settings"])
    if not modern and "recipe" not in overridden:
        log.info("This run has the recipe `fugaku`. For the faster one: --config recipe=modern")
    return [DEFAULT_CONFIG] if modern else []
