"""How far a score could move on another sample of the same kind of text."""

import math

import numpy as np


def ratio_with_error(totals: np.ndarray, sizes: np.ndarray) -> tuple[float, float]:
    """sum(totals) / sum(sizes), and its standard error with the entries as independent units."""
    if sizes.sum() <= 0:
        return math.nan, math.nan
    ratio, count = totals.sum() / sizes.sum(), len(totals)
    if count < 2:
        return ratio, math.nan
    spread = ((totals - ratio * sizes) ** 2).sum() * count / (count - 1)
    return ratio, math.sqrt(spread) / sizes.sum()


def effective_count(sizes: np.ndarray) -> float:
    """How many units of equal size would tell as much as these: few, if one dwarfs the rest."""
    return float(sizes.sum() ** 2 / np.square(sizes, dtype=float).sum())


def errors_for_95_percent(count: float) -> float:
    """Student's t for a mean of `count` units, by its series: within 0.3% from five units on."""
    freedom = count - 1
    return 1.96 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3
