"""What each step did: documents and bytes in and out, and the rows it dropped, by reason."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from fugaku_llm.corpus.part import Part, parts_of
from fugaku_llm.corpus.records import CorpusPlan
from fugaku_llm.corpus.table import read_numbers

_EXAMPLES_PER_REASON = 10
_MOST_NAMED_REASONS = 12
_TOTALS = ("documents_in", "documents_out", "bytes_out")

Tally = dict[str, Any]


def tally_part(part: Part) -> list[Tally]:
    """One tally per step. An example is a part, a row and, for a copy, its original's address."""
    read = part.facts(0)
    alive = np.ones(read["rows"], bool)
    sizes = read_numbers(part.text_before(1), "size")
    arrived = len(alive) + sum(read["skipped"].values())
    tallies = [_tally("read", arrived, sizes, read["skipped"], {})]
    for index, step in enumerate(part.source.steps[1:], 1):
        codes, reasons = part.drops(index, len(alive))
        dropped = {r: np.flatnonzero(alive & (codes == c)) for c, r in enumerate(reasons, 1)}
        counts = {reason: len(rows) for reason, rows in dropped.items() if len(rows)}
        examples = {reason: _examples(part, index, dropped[reason]) for reason in counts}
        arrived = int(alive.sum())
        if step.writes_text:
            sizes = read_numbers(part.text_before(index + 1), "size")
        alive = np.ones(len(sizes), bool) if step.numbers_rows else alive & (codes == 0)
        tallies.append(_tally(step.use, arrived, sizes[alive], counts, examples))
    return tallies


def _tally(stage: str, arrived: int, sizes: np.ndarray, dropped: dict, examples: dict) -> Tally:
    totals = dict(zip(_TOTALS, (arrived, len(sizes), int(sizes.sum())), strict=True))
    return {"stage": stage, **totals, "dropped": dropped, "examples": examples}


def _examples(part: Part, step: int, dropped: np.ndarray) -> list[list[int]]:
    rows = dropped[:_EXAMPLES_PER_REASON].tolist()
    if not part.source.steps[step].searches:
        return [[part.number, row] for row in rows]
    copies, originals = part.duplicates(step)
    return [[part.number, row, int(originals[copies == row].min())] for row in rows]


def add_up(parts: Iterable[list[Tally]]) -> list[Tally]:
    """A source's tallies from those of its parts, given in order."""
    return [_add_step(tallies) for tallies in zip(*parts, strict=True)]


def _add_step(tallies: tuple[Tally, ...]) -> Tally:
    counts = sum((Counter(tally["dropped"]) for tally in tallies), Counter[str]())
    dropped = dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
    examples = {
        reason: found[:_EXAMPLES_PER_REASON]
        for reason in dropped
        if (found := [one for tally in tallies for one in tally["examples"].get(reason, [])])
    }
    totals = {name: sum(tally[name] for tally in tallies) for name in _TOTALS}
    return {"stage": tallies[0]["stage"], **totals, "dropped": dropped, "examples": examples}


def describe_reasons(dropped: dict[str, int]) -> str:
    named = [f"{reason}: {count:,}" for reason, count in dropped.items()][:_MOST_NAMED_REASONS]
    rest = sum(list(dropped.values())[_MOST_NAMED_REASONS:])
    return ", ".join([*named, f"other: {rest:,}"] if rest else named)


def explain_empty_source(corpus: CorpusPlan, position: int) -> str:
    source = corpus.sources[position]
    tallies = add_up(map(tally_part, parts_of(corpus, position)))
    step, tally = next(
        pair for pair in zip(source.steps, tallies, strict=True) if not pair[1]["bytes_out"]
    )
    reasons = f" ({describe_reasons(tally['dropped'])})" if tally["dropped"] else ""
    if step.use == "read":
        field = ", ".join(source.settings.text_field)
        return (
            f"Source '{source.name}' has no text: reading gave no document{reasons}. "
            f"Check its format and its text_field, which is '{field}'."
        )
    advice = (
        "Earlier sources hold the same text: remove this source, or list it first."
        if step.searches
        else "Change the stage's options, or give the source a `stages` list of its own."
    )
    return (
        f"Source '{source.name}' is empty after stage '{step.use}', which dropped all "
        f"{tally['documents_in']:,} documents{reasons}. {advice}"
    )
