"""Each setting of a sweep beside the first, with what the seeds alone would move."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import pandas as pd

from fugaku_llm.report.sweep.runs import HELDOUT, Run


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


def differing_texts(runs: Sequence[Run]) -> list[str]:
    """The sources of which these runs hold out different text."""
    texts: dict[str, set[str]] = {}
    for run in (run for run in runs if not run.divergence):
        for source, text in run.heldout_texts().items():
            texts.setdefault(source, set()).add(text)
    return [source for source, found in texts.items() if len(found) > 1]


def differences(runs: Sequence[Run]) -> Iterator[tuple[str, str, pd.DataFrame]]:
    """For each task and metric, a row for each setting that has a score.

    First comes the mean over the sources that every run has scored, if there are several.
    """
    sound = [(run, run.headline()) for run in runs if not run.divergence]
    unlike = {HELDOUT + source for source in differing_texts(runs)}
    keys = dict.fromkeys(key for _, found in sound for key in found if key[0].startswith(HELDOUT))
    common = [key for key in keys if all(key in found for _, found in sound)]
    mean = "mean of " + ", ".join(task.removeprefix(HELDOUT) for task, _ in common)
    unlike |= {mean for task, _ in common if task in unlike}
    scores: dict[tuple[str, str], dict[tuple[str, ...], dict[int, float]]] = {}
    for run, found in sound:
        overall = (
            {(mean, common[0][1]): fmean(map(found.__getitem__, common))} if common[1:] else {}
        )
        for key, value in (overall | found).items():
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
            verdict = "other text" if rows and task in unlike else _verdict(row, metric)
            rows.append(row | {"verdict": verdict})
        yield task, metric, pd.DataFrame(rows)
