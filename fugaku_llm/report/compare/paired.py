"""Bits per byte on the same passages, and each run's difference from the first."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from fugaku_llm.evaluate.noise import effective_count, errors_for_95_percent, ratio_with_error

_ALL_SOURCES = "all sources"
_FEWEST_UNITS = 5


def paired_table(passages: pd.DataFrame, bits: pd.DataFrame) -> pd.DataFrame:
    """A row for each run after the first and each part of the text. `bits` has a column a run."""
    first, *others = bits.columns
    rows = [
        {"run": run, "source": source, "held_out_by": held_out_by}
        | _paired(part, bits[first], bits[run])
        for run in others
        for source, held_out_by, part in _parts(passages, first, run)
    ]
    return pd.DataFrame(rows)


def _parts(
    passages: pd.DataFrame, first: str, other: str
) -> Iterator[tuple[str, str | None, pd.DataFrame]]:
    """A model is at home in the text of its own cleaning, so that is also shown apart."""
    origins = {
        (True, True): "both",
        (True, False): f"{first} only",
        (False, True): f"{other} only",
        (False, False): "another run",
    }
    if passages.source.nunique() > 1:
        yield _ALL_SOURCES, None, passages
    for source, part in passages.groupby("source"):
        yield source, None, part
        found = part.held_out_by.map(lambda runs: origins[first in runs, other in runs])
        if found.nunique() > 1:
            yield from ((source, o, part[found == o]) for o in origins.values() if o in set(found))


def _paired(part: pd.DataFrame, first: pd.Series, other: pd.Series) -> dict[str, Any]:
    passages = pd.DataFrame({"bytes": part["bytes"], "first": first, "other": other}, part.index)
    documents = passages.groupby(part.document).sum()
    # Passages of one document rise and fall together. Of a few books, there is no better unit.
    by_document = effective_count(documents["bytes"].to_numpy()) >= _FEWEST_UNITS
    sizes, first_bits, other_bits = (documents if by_document else passages).to_numpy().T
    difference, stderr = ratio_with_error(other_bits - first_bits, sizes)
    if (count := effective_count(sizes)) < _FEWEST_UNITS:
        stderr, margin, unit, verdict = math.nan, math.nan, None, "too little text"
    else:
        margin = stderr * errors_for_95_percent(count)
        unit = "document" if by_document else "passage"
        direction = "better" if difference < 0 else "worse"
        verdict = direction if abs(difference) > margin else "within noise"
    return {
        "documents": len(documents),
        "bytes": int(sizes.sum()),
        "bits_per_byte_of_first": first_bits.sum() / sizes.sum(),
        "bits_per_byte": other_bits.sum() / sizes.sum(),
        "difference": difference,
        "stderr": stderr,
        "margin": margin,
        "unit": unit,
        "verdict": verdict,
    }
