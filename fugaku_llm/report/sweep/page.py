"""Writes a sweep's `sweep.csv`, `report.html` and `scaling.json`."""

import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pandas as pd

from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.sweep import Sweep
from fugaku_llm.planner.scaling import FIT_FILE, Fit, NoLaw
from fugaku_llm.report.charts import COLOURS, Chart, line_chart, thinned
from fugaku_llm.report.html import render
from fugaku_llm.report.numbers import fixed, percent, signed
from fugaku_llm.report.sweep.differences import differences, differing_texts
from fugaku_llm.report.sweep.law import chart_of, fit_of
from fugaku_llm.report.sweep.runs import SEED, Run, shown
from fugaku_llm.store import atomic_path, write_json

_SMOOTHED_POINTS = 40
_MOST_SUMMARY_ROWS, _MOST_ALIGNED = 12, 60


def write_sweep(sweep: Sweep) -> None:
    runs, folder = [Run(run.values, Plan.read(run.plan)) for run in sweep.runs], sweep.artifact.path
    with atomic_path(folder / "sweep.csv") as draft:
        _table(runs).to_csv(draft, index=False)
    fit = refusal = None
    try:
        if fit := fit_of(runs):
            write_json(folder / FIT_FILE, fit.model_dump(mode="json"))
    except NoLaw as reason:
        refusal = f"No scaling law was fitted. {reason}"
    keys, tables = [key for key in runs[0].values if key != SEED], list(differences(runs))
    cautions = list(_cautions(runs))
    page = render(
        "sweep.html",
        name=sweep.name,
        date=time.strftime("%Y-%m-%d"),
        runs=runs,
        keys=keys,
        seeds=len({run.plan.settings.train.seed for run in runs}),
        cautions=cautions,
        tables=tables,
        curves=list(_curves(runs, keys)),
        heldout=_heldout(runs),
        fit=fit,
        fit_chart=fit and chart_of(fit),
        refusal=refusal,
    )
    with atomic_path(folder / "report.html") as draft:
        draft.write_text(page, encoding="utf-8")
    last = [_fit_line(fit)] if fit else [refusal] if refusal else []
    sweep.artifact.finish(
        summary=[*(_summary(keys, *tables[0]) if tables else ()), *cautions, *last]
    )


def _cell(value: Any, key: str) -> str:
    """A spreadsheet would run text that begins like a formula."""
    text = shown(value, key)
    return f"'{text}" if isinstance(value, str) and text.startswith(tuple("=+-@\t\r")) else text


def _table(runs: list[Run]) -> pd.DataFrame:
    frames = []
    for run in runs:
        values = {"run": run.name} | {key: _cell(value, key) for key, value in run.values.items()}
        frames.append(run.scores.assign(**values)[[*values, *run.scores]])
    return pd.concat(frames)


def _cautions(runs: list[Run]) -> Iterator[str]:
    for run in runs:
        if run.divergence:
            yield f"{run.name} diverged, and is left out. {run.divergence['how']}"
    if differing := differing_texts(runs):
        yield (
            f"The runs hold out different text of {', '.join(differing)}, so these scores do not "
            "compare. Name files in the source's `valid`, or use `fugaku-llm compare` on two runs."
        )


def _heldout(runs: list[Run]) -> dict[str, dict[str, float]]:
    """By source, the fewest documents and the highest overlap of any run."""
    rows = [
        {"source": source, **facts}
        for run in runs
        if not run.divergence
        for source, facts in run.plan.evaluation.facts()["heldout"].items()
        if "overlap" in facts
    ]
    worst = {"documents": "min", "overlap": "max"}
    return (
        pd.DataFrame(rows).groupby("source", sort=False).agg(worst).to_dict("index") if rows else {}
    )


def _curves(runs: list[Run], keys: list[str]) -> Iterator[Chart]:
    """A line for each setting. Where they outnumber the colours, the first key divides them."""
    losses: dict[tuple[str, ...], list[pd.Series]] = defaultdict(list)
    for run in runs:
        if run.training and not run.divergence:
            loss = run.training.metrics.set_index("tokens").loss
            window = max(1, len(loss) // _SMOOTHED_POINTS)
            losses[run.setting].append(loss.rolling(window, center=True, min_periods=1).mean())
    shared = int(len(losses) > COLOURS and len(keys) > 1)
    for common, found in groupby(losses, lambda setting: setting[:shared]):
        settings = list(found)
        for first in range(0, len(settings), COLOURS):
            lines = {
                _label(keys[shared:], setting[shared:]): _over_seeds(losses[setting])
                for setting in settings[first : first + COLOURS]
            }
            title = "Training loss" + (f", {_label(keys[:1], common)}" if shared else "")
            if chart := line_chart(title, lines, x_label="tokens"):
                yield chart


def _over_seeds(losses: list[pd.Series]) -> pd.DataFrame:
    frame = pd.concat(losses, axis=1)
    sides = {"value": frame.mean(axis=1), "low": frame.min(axis=1), "high": frame.max(axis=1)}
    return pd.DataFrame({name: thinned(series)["value"] for name, series in sides.items()})


def _label(keys: list[str], setting: tuple[str, ...]) -> str:
    pairs = zip(keys, setting, strict=True)
    return ", ".join(f"{key.rpartition('.')[2]} {value}" for key, value in pairs)


def _summary(keys: list[str], task: str, metric: str, table: pd.DataFrame) -> Iterator[str]:
    yield f"{task}, {metric.replace('_', ' ')}:"
    labels = [_label(keys, setting) or "all seeds" for setting in table.setting]
    width = min(max(map(len, labels)), _MOST_ALIGNED)
    for label, row in zip(labels[:_MOST_SUMMARY_ROWS], table.itertuples(), strict=False):
        line = f"  {label:{width}}  {fixed(row.mean, 3)}"
        spread = "" if pd.isna(row.spread) else f" ± {fixed(row.spread, 3)}"
        yield line + (f"  {signed(row.difference)}{spread} ({row.verdict})" if row.verdict else "")
    if len(labels) > _MOST_SUMMARY_ROWS:
        yield f"  and {len(labels) - _MOST_SUMMARY_ROWS} more"


def _fit_line(fit: Fit) -> str:
    law = "L = {:.3g} + {:.3g} / N^{alpha:.2f} + {B:.3g} / D^{beta:.2f}".format(
        *fit.law, **fit.law._asdict()
    )
    return f"{law}. Left out, the largest run is predicted within {percent(abs(fit.error), 1)}."
