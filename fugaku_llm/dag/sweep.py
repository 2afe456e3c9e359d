"""The runs of a sweep: their names, their plans, and the one record that its jobs read."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from fugaku_llm.config.base import Record
from fugaku_llm.config.load import Variant
from fugaku_llm.config.sweep import find_item, path_of
from fugaku_llm.dag.node import Node
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.store import STORE, Artifact, digest_of, read_json, write_json
from fugaku_llm.store.artifact import artifacts_in
from fugaku_llm.train.folder import RunFolder

SWEEPS = STORE / "sweeps"
_VERSION = 1
_MOST_NAME_BYTES = 100


class SweptRun(Record):
    values: dict[str, Any]
    plan: Path


class Sweep(Record):
    name: str
    artifact: Artifact
    runs: list[SweptRun]
    owners: dict[str, int]
    """For each folder of the store, the first run that needs it."""

    @classmethod
    def of(cls, name: str, values: list[dict[str, Any]], plans: dict[Path, Plan]) -> Self:
        owners: dict[str, int] = {}
        for number, plan in enumerate(plans.values()):
            for artifact in artifacts_in(plan.model_dump(mode="json")):
                owners.setdefault(artifact.path.name, number)
        reports = [plan.report.digest for plan in plans.values()]
        # A list of pairs, since the order of the keys decides the columns.
        artifact = Artifact.of(
            "sweep",
            _VERSION,
            name=name,
            runs=reports,
            values=[list(each.items()) for each in values],
        )
        runs = [SweptRun(values=each, plan=file) for each, file in zip(values, plans, strict=True)]
        return cls(name=name, artifact=artifact, runs=runs, owners=owners)

    def write(self) -> Path:
        content = self.model_dump(mode="json")
        write_json(path := SWEEPS / f"{digest_of(content)}.json", content)
        return path

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.model_validate(read_json(path))


def plan_file_behind(file: Path, output: Path) -> Path:
    """`file` is a plan, or a sweep, which knows the plan behind each output."""
    if file.parent != SWEEPS:
        return file
    sweep = Sweep.read(file)
    return sweep.runs[sweep.owners.get(output.parent.name, 0)].plan


def _as_understood(variant: Variant) -> dict[str, Any]:
    """Such as 0.001 for the text 1e-3. Lists and sections stay as they were typed."""
    values = {}
    for key, typed in variant.values.items():
        node: Any = variant.settings.model_dump(mode="json")
        step: Any
        path = path_of(key)
        while path and isinstance(node, dict | list):
            try:
                step, path = (
                    find_item(node, path) if isinstance(node, list) else (path[0], path[1:])
                )
                node = node[step]
            except LookupError:  # The value has renamed its item.
                node = None
        values[key] = typed if node is None or isinstance(node, dict | list) else node
    return values


def _label(values: dict[str, Any], everyone: list[dict[str, Any]]) -> str:
    parts = []
    for key, value in values.items():
        if not isinstance(value, int | float | str):
            value = 1 + list(dict.fromkeys(json.dumps(v[key]) for v in everyone)).index(
                json.dumps(value)
            )
        last = path_of(key)[-1]
        alone = sum(path_of(other)[-1] == last for other in values) == 1
        parts.append(f"{last if alone else key}-{str(value).lower().replace('e+', 'e')}")
    return re.sub(r"[^\w.-]+", "-", "_".join(parts))


def named(variants: Sequence[Variant]) -> Iterator[Variant]:
    """Each under a name that tells its values, such as `study_lr-0.001_seed-2`."""
    if len({frozenset(variant.settings.evaluate.checkpoints) for variant in variants}) > 1:
        raise UserError(
            "sweep: evaluate.checkpoints cannot vary. List all its steps outside the sweep."
        )
    everyone = [_as_understood(variant) for variant in variants]
    for text, uses in Counter(json.dumps(values) for values in everyone).items():
        if uses > 1:
            raise UserError(f"sweep: {uses} runs have the values {text}. List each value once.")
    names = [f"{variants[0].settings.name}_{_label(values, everyone)}" for values in everyone]
    uses_of = Counter(name.lower() for name in names)
    for variant, values, name in zip(variants, everyone, names, strict=True):
        if uses_of[name.lower()] > 1 or len(name.encode()) > _MOST_NAME_BYTES:
            short = name.encode()[: _MOST_NAME_BYTES - 9].decode(errors="ignore")
            name = f"{short}-{digest_of([name, values])[:8]}"
        yield Variant(values, variant.settings.model_copy(update={"name": name}))


def ending_of(run: Artifact) -> Path:
    """In a sweep, a training job's output. It is there once the run has finished or diverged."""
    return run.path / ".ended"


def has_diverged(node: Node) -> bool:
    return not node.artifact.finished and RunFolder(node.artifact.path).divergence() is not None
