"""Places curves and error bars in percent of their box, which the templates then draw.

Only the geometry stretches with the page, so labels stay legible on a phone.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fugaku_llm.report.numbers import compact

COLOURS = 6
_MOST_POINTS = 300
_MOST_MARKED_POINTS = 30
# A wider ratio of highest to lowest would flatten a linear axis.
_LOGARITHMIC_FROM = 50


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[float]
    logarithmic: bool = False

    @classmethod
    def around(cls, values: Iterable[float], *, whole: bool = False) -> "Axis":
        """Linear, with round ticks."""
        finite = [value for value in values if math.isfinite(value)] or [0]
        low, high = min(finite), max(finite)
        if math.isclose(low, high, rel_tol=1e-4):
            low, high = (low - abs(low) / 10, high + abs(high) / 10) if low else (0, 1)
        rough = max((high - low) / 5.1, 1 if whole else 0)
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        numbers = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
        return cls(low, high, [number * step for number in numbers])

    @classmethod
    def of_scores(cls, scores: pd.DataFrame) -> "Axis":
        """Close around the values and chance, since from 0 to 1 an error bar would be a dot."""
        reach = 3 * scores.stderr.fillna(0)
        return cls.around([*scores["value"] - reach, *scores["value"] + reach, *scores.baseline])

    @classmethod
    def of_decades(cls, low: float, high: float) -> "Axis":
        first, last = math.floor(math.log10(low)), math.ceil(math.log10(high))
        powers = range(first, last + 1, math.ceil((last - first) / 5))
        return cls(first, last, [10.0**power for power in powers], logarithmic=True)

    def place(self, value: float) -> float:
        value = math.log10(value) if self.logarithmic else value
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    def labels(self) -> list[tuple[float, str]]:
        return [(self.place(tick), compact(tick)) for tick in self.ticks]


@dataclass(frozen=True)
class Curve:
    label: str
    line: str
    band: str
    """The outline of the range that the line averages over, or of its error. May be empty."""
    dots: str


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    x: Axis
    y: Axis
    curves: list[Curve]
    chance: float | None


def thinned(series: pd.Series) -> pd.DataFrame:
    """A few hundred means with their extremes, so that one step's spike still shows."""
    series = series.astype(float).replace([np.inf, -np.inf], np.nan).dropna()
    stride = max(1, math.ceil(len(series) / _MOST_POINTS))
    groups = np.arange(len(series)) // stride
    points = series.groupby(groups).agg(value="mean", low="min", high="max")
    return points.set_axis(series.index.to_series().groupby(groups).mean().to_numpy())


def line_chart(
    title: str,
    curves: Mapping[str, pd.DataFrame],
    *,
    x_label: str = "step",
    from_zero: bool = False,
    chance: float | None = None,
) -> Chart | None:
    """Each frame has `value`, `low` and `high`, and is indexed by x. None if all are empty."""
    curves = {label: points for label, points in curves.items() if len(points)}
    if not curves:
        return None
    joined = pd.concat(curves.values())
    low, high = joined.low.min(), joined.high.max()
    if not from_zero and chance is None and 0 < low * _LOGARITHMIC_FROM < high:
        y = Axis.of_decades(low, high)
    else:
        margin = (high - low) / 25
        edges = [0 if from_zero else low - margin, high + margin]
        y = Axis.around(edges if chance is None else [*edges, chance - margin, chance + margin])
    x = Axis.around([0, math.ceil(joined.index.max() * 1.002)], whole=True)
    drawn = [_curve(label, points, x, y) for label, points in curves.items()]
    return Chart(title, x_label, x, y, drawn, chance)


def _curve(label: str, points: pd.DataFrame, x: Axis, y: Axis) -> Curve:
    def placed(column: str) -> list[str]:
        return [f"{x.place(at):g},{100 - y.place(v):.1f}" for at, v in points[column].items()]

    line, has_band = placed("value"), (points.high > points.low).any()
    return Curve(
        label=label,
        line=" ".join(line),
        band=" ".join([*placed("high"), *reversed(placed("low"))]) if has_band else "",
        dots="".join(f"M{point}h0" for point in line) if len(line) <= _MOST_MARKED_POINTS else "",
    )


def fit_chart(
    title: str, x_label: str, curves: Mapping[str, tuple[pd.DataFrame, pd.Series]]
) -> Chart:
    """Lines as in `line_chart`, each with the measured values, over a logarithmic x."""
    joined = pd.concat(line for line, _ in curves.values())
    measured = pd.concat(dots for _, dots in curves.values())
    low, high = math.log10(joined.index.min()), math.log10(joined.index.max())
    powers, leads = (
        range(math.floor(low), math.ceil(high) + 1),
        (1, 2, 5) if high - low < 2.3 else (1,),
    )
    ticks = [lead * 10.0**power for power in powers for lead in leads]
    x = Axis(low, high, [tick for tick in ticks if low <= math.log10(tick) <= high], True)
    y = Axis.around([*joined.low, *joined.high, *measured])
    drawn = [
        replace(
            _curve(label, line, x, y),
            dots="".join(f"M{x.place(at):g},{100 - y.place(v):.1f}h0" for at, v in dots.items()),
        )
        for label, (line, dots) in curves.items()
    ]
    return Chart(title, x_label, x, y, drawn, None)
