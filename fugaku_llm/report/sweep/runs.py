"""Reads what each run of a sweep came to."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from fugaku_llm.dag.plan import Plan
from fugaku_llm.evaluate.table import COLUMNS, SCORES
from fugaku_llm.report.settings import without_secrets
from fugaku_llm.report.training import Training
from fugaku_llm.store import read_json
from fugaku_llm.train.metrics import read_metrics

SEED = "train.seed"
HELDOUT = "heldout/"


def shown(value: Any, key: str) -> str:
    value = without_secrets(value, key)
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@dataclass(frozen=True)
class Run:
    values: dict[str, Any]
    plan: Plan

    @property
    def name(self) -> str:
        return self.plan.settings.name

    @property
    def setting(self) -> tuple[str, ...]:
        """Its values but for the seed."""
        return tuple(shown(value, key) for key, value in self.values.items() if key != SEED)

    @cached_property
    def training(self) -> Training | None:
        folder = self.plan.train.folder
        return Training.read(folder) if read_metrics(folder.metrics, last=1) else None

    @cached_property
    def divergence(self) -> dict[str, Any] | None:
        """The `step` at which it ended, and `how`."""
        return next(iter(self.plan.divergences().values()), None)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Its `scores.csv`. A diverged run has one row, which says so and gives the step."""
        if self.divergence:
            return pd.DataFrame(
                [["train", "diverged", self.divergence["step"], None, None]], columns=COLUMNS
            ).astype({"value": float, "stderr": float, "baseline": float})
        table = self.plan.scores.table if self.plan.scores else self.plan.evaluation
        return pd.read_csv(table.path / SCORES, converters={"task": str, "metric": str})

    def headline(self) -> dict[tuple[str, str], float]:
        """By task and metric: held-out bits per byte, and each benchmark's scores."""
        rows = self.scores[
            ~self.scores.task.str.startswith(HELDOUT) | (self.scores.metric != "loss")
        ]
        return {(row.task, row.metric): row.value for row in rows.itertuples()}

    def heldout_texts(self) -> dict[str, str]:
        """What identifies each source's held-out text."""
        found = {source.name: source.content for source in self.plan.tokens.sources}
        for source in self.plan.corpus.sources:
            records = (read_json(source.part_record(part)) for part in range(source.parts))
            found[source.name] = "".join(record["valid"]["digest"] for record in records)
        return found
