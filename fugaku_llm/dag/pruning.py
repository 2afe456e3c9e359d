"""Which folders of the store nothing needs any more.

Only a folder that some stored plan names as an artifact can go. Whatever else the store holds is
not understood here, and stays.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from fugaku_llm.cluster.ledger import read_ledger
from fugaku_llm.cluster.slurm_plugin import plans_in_queue
from fugaku_llm.config.stages import BUILT_IN_STAGES
from fugaku_llm.dag.records import RunRecord, read_run, run_lock_file, run_names
from fugaku_llm.dag.sweep import SWEEPS, Sweep
from fugaku_llm.errors import UserError
from fugaku_llm.store import RESULTS, STORE, read_json
from fugaku_llm.store.artifact import artifacts_in
from fugaku_llm.store.atomic import DamagedFile, remove
from fugaku_llm.store.locks import FileLock, is_held
from fugaku_llm.store.mending import SET_ASIDE
from fugaku_llm.store.usage import PRUNE_LOCK, is_in_use
from fugaku_llm.train.folder import RunFolder

_TRASH = ".pruned-"
_INTERMEDIATE = {"download", "read", *BUILT_IN_STAGES, "stage", "clean", "duplicates"}


@dataclass(frozen=True)
class _StoredPlan:
    """Read as plain JSON, so that the plans of every version count."""

    name: str
    folders: set[Path]
    corpus: list[Path]
    """The manifests of its final text."""
    borrowed: set[Path]
    """Paths in its settings that lead into `store/` or `results/`, such as model.init_from."""

    @classmethod
    def read(cls, file: Path) -> Self:
        content = read_json(file)
        words = (text for text in _strings(content) if f"{STORE}/" in text or f"{RESULTS}/" in text)
        folders = {artifact.path for artifact in artifacts_in(content)}
        corpus = sorted(f / "manifest.json" for f in folders if f.name.startswith("corpus-"))
        return cls(content["settings"]["name"], folders, corpus, set(map(Path, words)))

    def without_intermediate(self) -> Self:
        """Nothing reads the way to a finished corpus again."""
        if not all(manifest.exists() for manifest in self.corpus):
            return self
        left = {each for each in self.folders if each.name.rpartition("-")[0] not in _INTERMEDIATE}
        return replace(self, folders=left)


@dataclass(frozen=True)
class Survey:
    unneeded: list[Path]
    old_weights: list[Path]
    """Trained weights that no run's current config needs, and that are kept all the same."""


def survey(
    *, forget: Sequence[str] = (), old_weights: bool = False, intermediate: bool = False
) -> Survey:
    plans = {}
    for file in (STORE / "plans").glob("*.json"):
        with suppress(DamagedFile, KeyError):
            plans[file] = _StoredPlan.read(file)
    staying = [name for name in run_names() if name not in forget]
    live = [
        plan for name in staying if (record := read_run(name)) for plan in _plans_of(record, plans)
    ]
    live = [plan.without_intermediate() for plan in live] if intermediate else live
    busy = {*filter(is_in_use, (STORE / "plans").glob("*.json")), *queued_plans()}
    live += [_required(file, plans) for file in busy]
    for name in forget:
        _check_forgettable(name, live)
    known = {folder for plan in plans.values() for folder in plan.folders}
    known = {folder for folder in known if folder.is_dir() and not folder.is_symlink()}
    shown = (link for f in RESULTS.glob("*") if f.name not in forget for link in _links_under(f))
    needed = _needs(live) | _folders_behind(shown)
    needed |= {folder for folder in known if is_held(RunFolder(folder).lock)}
    weights = set() if old_weights else set(filter(_holds_weights, known - needed))
    old = [plan for plan in plans.values() if plan.folders & weights]
    needed |= _needs([plan.without_intermediate() for plan in old] if intermediate else old)
    leftovers = [*STORE.glob(SET_ASIDE.name), *STORE.glob(f"{_TRASH}*")]
    return Survey([*sorted(known - needed), *leftovers], sorted(weights))


def prune(
    *, forget: Sequence[str] = (), old_weights: bool = False, intermediate: bool = False
) -> tuple[Survey, dict[Path, int]]:
    """Delete what is unneeded. Returns that, and the bytes that each folder freed."""
    with FileLock(PRUNE_LOCK) as no_run_starting:
        no_run_starting.acquire(wait=True)
        found = survey(forget=forget, old_weights=old_weights, intermediate=intermediate)
        sizes = bytes_freed(found.unneeded)
        for name in forget:
            _forget(name)
        # Renamed first, so that a kill leaves no half-deleted folder under its own name.
        trash = [folder.rename(STORE / f"{_TRASH}{uuid4().hex}") for folder in found.unneeded]
    for folder in trash:
        remove(folder)
    return found, sizes


def bytes_freed(folders: Sequence[Path]) -> dict[Path, int]:
    """A file with several hard links frees its room only with the last of them."""
    links: Counter[int] = Counter()
    freed = dict.fromkeys(folders, 0)
    for folder in folders:
        for parent, _, names in os.walk(folder):
            for status in (Path(parent, name).lstat() for name in names):
                links[status.st_ino] += 1
                freed[folder] += status.st_size * (links[status.st_ino] == status.st_nlink)
    return freed


def queued_plans() -> set[Path]:
    """The plans of jobs that may be in a queue, whether or not their driver lives."""
    scripts = (entry.script for entry in read_ledger() if entry.script.exists())
    texts = (script.read_text(encoding="utf-8", errors="replace") for script in scripts)
    named = r"store/(?:plans|sweeps)/\w+\.json"
    files = {Path(found) for text in texts for found in re.findall(named, text)}
    sweeps = {file for file in files if file.parent == SWEEPS}
    swept = {run.plan for file in sweeps for run in Sweep.read(file).runs}
    return files - sweeps | swept | set(filter(Path.exists, plans_in_queue()))


def _required(file: Path, plans: dict[Path, _StoredPlan]) -> _StoredPlan:
    if file not in plans:
        raise UserError(
            f"{file} is missing or damaged, so prune cannot tell what its run needs. A dry run of "
            "that run's config (`snakemake -n`) writes it again."
        )
    return plans[file]


def _plans_of(record: RunRecord, plans: dict[Path, _StoredPlan]) -> list[_StoredPlan]:
    if record.plan:
        return [_required(record.plan, plans)]
    # The first release recorded only a run's outputs.
    outputs = {file.parent for files in record.stages.values() for file in files}
    if found := [plan for plan in plans.values() if outputs <= plan.folders]:
        return found
    raise UserError(
        f"No plan in the store describes the run '{record.name}', so prune cannot tell what it "
        f"needs. Run it once more, or give it up with --forget {record.name}."
    )


def _check_forgettable(name: str, live: list[_StoredPlan]) -> None:
    if is_held(run_lock_file(name)) or any(plan.name == name for plan in live):
        raise UserError(f"The run '{name}' is going, or has a job in a queue. Stop it first.")
    results = (RESULTS / name).absolute()
    for plan in live:
        if any(Path(os.path.normpath(p.absolute())).is_relative_to(results) for p in plan.borrowed):
            raise UserError(f"The config of the run '{plan.name}' uses {RESULTS / name}.")


def _forget(name: str) -> None:
    """Users' own files among the results stay."""
    for link in list(_links_under(RESULTS / name)):
        if _folders_behind([link]):
            link.unlink()
    for parent, _, _ in os.walk(RESULTS / name, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()
    run_lock_file(name).with_suffix(".json").unlink(missing_ok=True)


def _needs(plans: list[_StoredPlan]) -> set[Path]:
    borrowed = _folders_behind({path for plan in plans for path in plan.borrowed})
    return borrowed.union(*(plan.folders for plan in plans))


def _holds_weights(folder: Path) -> bool:
    """A finished run counts even without checkpoints: its export is then the only copy."""
    run = RunFolder(folder)
    finished = run.started and (folder / "manifest.json").exists()
    return bool(finished or run.checkpoints() or (folder / "checkpoint").is_dir())


def _links_under(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from filter(Path.is_symlink, (Path(parent, name) for name in (*folders, *files)))


def _folders_behind(paths: Iterable[Path]) -> set[Path]:
    """The store's folders that these paths lie in, or link to."""
    store, found = STORE.resolve(), set()
    for path in paths:
        with suppress(OSError, IndexError, RuntimeError, ValueError):
            # One step at a time: the store's own file may be a link on to a user's.
            target = path.parent / path.readlink() if path.is_symlink() else path
            found.add(STORE / (target.parent.resolve() / target.name).relative_to(store).parts[0])
    return found


def _strings(content: Any) -> Iterator[str]:
    if isinstance(content, str):
        yield content
    elif isinstance(content, dict | list):
        for value in content.values() if isinstance(content, dict) else content:
            yield from _strings(value)
