"""Whether a loss has blown up, which it can do and yet stay finite."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from fugaku_llm.train.folder import RunFolder
from fugaku_llm.train.metrics import read_first_row, read_metrics

MOST_LAST_STEPS = 100


def last_steps(steps: int) -> int:
    """How many stand for the end of a run. One step's loss is mostly the luck of its batch."""
    return min(MOST_LAST_STEPS, max(1, steps // 20))


def rise(first: float, recent: Sequence[float], vocab_size: int) -> str | None:
    """Says how far the loss has risen, if no harder text can explain it."""
    uniform = math.log(vocab_size)
    # From trained weights, one batch's loss may well be twice another's.
    limit = min(max(2 * first, uniform / 2), 1.05 * max(first, uniform))
    now = fmean(recent)
    return f"The loss rose from {first:.3g} to {now:.3g}." if now > limit else None


def divergence_of(folder: RunFolder) -> dict[str, Any] | None:
    """The `step` that the run has reached, and `how` it diverged, if it has."""
    if given_up := folder.divergence():
        return given_up
    rows = read_metrics(folder.metrics, last=MOST_LAST_STEPS)
    if not (rows and folder.started):
        return None
    step, first = rows[-1]["step"], read_first_row(folder.metrics)["loss"]
    losses = [row["loss"] for row in rows[-last_steps(step) :] if row["loss"] is not None]
    if first is None or not losses:
        return None
    how = rise(first, losses, folder.facts().architecture.vocab_size)
    return {"step": step, "how": how} if how else None
