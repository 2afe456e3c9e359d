"""What `fugaku-llm compare` shows, whether as text, JSON or a page."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fugaku_llm.errors import UserError
from fugaku_llm.report.charts import line_chart, thinned
from fugaku_llm.report.compare.common import CommonText
from fugaku_llm.report.compare.run import Run, open_run
from fugaku_llm.report.html import render
from fugaku_llm.report.numbers import compact, duration, fixed, size
from fugaku_llm.report.settings import differences


def open_runs(given: Sequence[str], *, with_text: bool) -> dict[str, Run]:
    """By name, or by path where projects share a name."""
    runs = [open_run(one, with_text=with_text) for one in given]
    places = Counter((run.project.resolve(), run.name) for run in runs)
    (_, name), uses = places.most_common(1)[0]
    if uses > 1:
        raise UserError(
            f"'{name}' is named twice. For an earlier run of that name, give its folder in the "
            "store, as `fugaku-llm status` lists it."
        )
    names = Counter(run.name for run in runs)
    return {
        run.name if names[run.name] == 1 else os.path.normpath(one): run
        for one, run in zip(given, runs, strict=True)
    }


@dataclass(frozen=True)
class Comparison:
    runs: dict[str, Run]
    common: CommonText | None
    """None if scoring was not asked for."""

    @property
    def first(self) -> str:
        return next(iter(self.runs))

    def differences(self) -> pd.DataFrame:
        return differences({label: run.settings for label, run in self.runs.items()})

    def totals(self) -> pd.DataFrame:
        rows = [
            {
                "run": label,
                "parameters": run.architecture.parameters,
                "vocab_size": run.architecture.vocab_size,
                "steps": len(run.metrics),
                "tokens": int(max(run.metrics.tokens, default=0)),
                "seconds": run.metrics.seconds.sum(),
            }
            for label, run in self.runs.items()
        ]
        return pd.DataFrame(rows)

    def written_totals(self) -> pd.DataFrame:
        totals = self.totals().set_index("run").rename_axis(None)
        rows = {
            "Parameters": totals.parameters.map(fixed),
            "Vocabulary": totals.vocab_size.map(fixed),
            "Steps": totals.steps.map(fixed),
            "Tokens": totals.tokens.map(compact),
            "Time in steps": totals.seconds.map(duration),
        }
        return pd.DataFrame(rows).T

    def benchmarks(self) -> pd.DataFrame:
        tables = [
            run.benchmarks.assign(
                model=run.benchmarks.model.map({"base": label, "instruct": f"{label} (tuned)"})
            )
            for label, run in self.runs.items()
        ]
        return pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)

    def against_first(self) -> list[tuple[str, pd.DataFrame]]:
        if self.common is None or self.common.table.empty:
            return []
        return list(self.common.table.groupby("run", sort=False))

    def notes(self) -> list[str]:
        if (common := self.common) is None:
            return []
        notes = []
        if common.table.empty:
            notes.append(
                "Bits per byte cannot be compared: there is no text that is held out and that no "
                "run trained on."
            )
        else:
            notes.append(
                "The standard error is that of the paired difference, and better or worse means "
                "that its 95% interval excludes zero. It covers the choice of text, not the luck "
                "of training: to see that, compare with a run that differs only in train.seed."
            )
            if (common.table.unit == "passage").any():
                notes.append(
                    "* Too few documents, so the error comes from their passages. It says nothing "
                    "about other documents."
                )
            if common.unscored:
                notes.append(f"No common text is left of: {', '.join(common.unscored)}.")
        if common.left_out:
            reasons = (f"{size(count)} {reason}" for reason, count in common.left_out.items())
            notes.append(f"Left out: {'; '.join(reasons)}.")
        if common.table.empty or common.mostly_seen:
            notes.append(
                "For more common text, give every run `corpus: {heldout_by: original}` and train "
                "again, or name documents that none of them has seen with --text."
            )
        notes += [
            f"{label} started from {run.unknown_start}, whose training text is not at hand. It "
            "may have seen the common text."
            for label, run in self.runs.items()
            if run.unknown_start
        ]
        return notes

    def as_json(self) -> str:
        def records(frame: pd.DataFrame) -> Any:
            return json.loads(frame.to_json(orient="records"))

        content = {
            "runs": records(self.totals()),
            "differences": self.differences().to_dict("index"),
            "bits_per_byte": self.common and records(self.common.table),
            "left_out_bytes": self.common and self.common.left_out,
            "benchmarks": records(self.benchmarks()),
            "notes": self.notes(),
        }
        return json.dumps(content, ensure_ascii=False, indent=1)

    def as_html(self) -> str:
        def chart(column: str, title: str) -> Any:
            curves = {
                label: thinned(run.metrics.set_index("tokens")[column])
                for label, run in self.runs.items()
            }
            return line_chart(title, curves, x_label="tokens")

        charts = [chart("loss", "Training loss"), chart("grad_norm", "Gradient norm")]
        return render("compare.html", comparison=self, charts=charts)
