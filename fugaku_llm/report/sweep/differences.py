"""Each setting of a sweep beside the first, with what the seeds alone would move."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from fugaku_llm.report.sweep.runs import Run


def _against(first: pd.Series, other: pd.Series) -> dict[str, Any]:
    """Paired by seed: two runs with one seed share their sample order, and often their weights."""
    from scipy.stats import t

    gaps = (other - first).dropna()
    margin = t.ppf(0.975, len(gaps) - 1) * gaps.sem() if len(gaps) > 1 else math.nan
    return {"difference": gaps.mean(), "spread": gaps.std(), "margin": margin}


def _verdict(row: dict[str, Any], metric: str) -> str:
    if math.isnan(row["difference"]):
        return ""
    if math.isnan(row["margin"]):
        return "one seed"
    if abs(row["difference"]) <= row["margin"]:
        return "may be luck"
    lower_is_better = any(word in metric for word in ("bits", "loss", "perplexity"))
    return "better" if (row["difference"] < 0) == lower_is_better else "worse"


def differences(runs: Sequence[Run]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """For each task and metric, a row for each setting that has a score."""
    scores: dict[tuple[str, str], dict[tuple[str, ...], dict[int, float]]] = {}
    for run in (run for run in runs if not run.divergence):
        for key, value in run.headline().items():
            by_seed = scores.setdefault(key, {}).setdefault(run.setting, {})
            by_seed[run.plan.settings.train.seed] = value
    for (task, metric), settings in scores.items():
        rows, first = list[dict[str, Any]](), pd.Series(next(iter(settings.values())), dtype=float)
        for setting, by_seed in settings.items():
            values = pd.Series(by_seed, dtype=float)
            row = {
                "setting": setting,
                "seeds": len(values),
                "mean": values.mean(),
                "deviation": values.std(),
            }
            row |= _against(first if rows else first[:0], values)
            rows.append(row | {"verdict": _verdict(row, metric)})
        yield task, metric, pd.DataFrame(rows)
