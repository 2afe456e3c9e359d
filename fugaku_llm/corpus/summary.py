"""Finishes each source with a record of what its stages dropped, and says so."""

from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from fugaku_llm.corpus.part import Part, split_address
from fugaku_llm.corpus.records import SPLITS, CleanSource, CorpusPlan, HeldOut
from fugaku_llm.corpus.table import read_rows
from fugaku_llm.corpus.tally import Tally, add_up, describe_reasons
from fugaku_llm.progress import log
from fugaku_llm.store import read_json

_EXCERPT_CHARACTERS = 400


class _Excerpts:
    """Hands out records at once and fills them in later, so that each file is opened once."""

    def __init__(self) -> None:
        self._wanted: dict[Path, dict[int, list[dict]]] = defaultdict(lambda: defaultdict(list))

    def order(self, part: Part, step: int, row: int) -> dict[str, Any]:
        record = {"source": part.source.name, "id": "", "text": ""}
        self._wanted[part.text_before(step)][row].append(record)
        return record

    def fill(self) -> None:
        for file, records in self._wanted.items():
            wanted = np.zeros(max(records) + 1, bool)
            wanted[list(records)] = True
            for row, name, text in read_rows(file, ("id", "text"), wanted):
                for record in records[row]:
                    record.update(id=name, text=text[:_EXCERPT_CHARACTERS])


def summarize(corpus: CorpusPlan) -> None:
    for position, source in enumerate(corpus.sources):
        records = [read_json(source.part_record(number)) for number in range(source.parts)]
        splits = {
            split: {key: sum(r[split][key] for r in records) for key in ("documents", "bytes")}
            for split in SPLITS
        }
        stages = add_up(record["stages"] for record in records)
        _quote_examples(corpus, position, stages)
        _announce(source.name, stages, splits)
        if not splits["valid"]["documents"] and (corpus.heldout.share or source.validation):
            log.warning("Source '%s' %s", source.name, _why_no_score(source, corpus.heldout))
        if skipped := sum(
            (Counter(r.get("skipped_in_valid", {})) for r in records), Counter[str]()
        ):
            log.warning("%s: left out of `valid`: %s", source.name, describe_reasons(skipped))
        encodings = sum((Counter(r.get("encodings", {})) for r in records), Counter[str]())
        if encodings:
            log.info("%s: documents by encoding: %s", source.name, describe_reasons(encodings))
        # Each part's record vouches for its own files.
        source.artifact.finish(
            (), **splits, stages=stages, encodings=dict(sorted(encodings.items()))
        )


def _quote_examples(corpus: CorpusPlan, position: int, stages: list[Tally]) -> None:
    excerpts = _Excerpts()

    def quote(step: int, number: int, row: int, original: int | None = None) -> dict[str, Any]:
        record = excerpts.order(Part(corpus, position, number), step, row)
        if original is not None:
            member, number, row = split_address(original)
            other, step = corpus.search_of(position, step).members[member]
            record["copy_of"] = excerpts.order(Part(corpus, other, number), step, row)
        return record

    for step, tally in enumerate(stages):
        for reason, places in tally["examples"].items():
            tally["examples"][reason] = [quote(step, *place) for place in places]
    excerpts.fill()


def _announce(name: str, stages: list[Tally], splits: dict[str, dict]) -> None:
    train, valid = splits["train"], splits["valid"]
    log.info(
        "%s: %s training and %s held-out documents, %.1f MB",
        name,
        f"{train['documents']:,}",
        f"{valid['documents']:,}",
        (train["bytes"] + valid["bytes"]) / 1e6,
    )
    for tally in stages:
        if not tally["dropped"]:
            continue
        dropped, arrived = sum(tally["dropped"].values()), tally["documents_in"]
        say = log.warning if 2 * dropped > arrived else log.info
        reasons = describe_reasons(tally["dropped"])
        say("%s", f"{name}: {tally['stage']} dropped {dropped:,} of {arrived:,} ({reasons})")


def _why_no_score(source: CleanSource, heldout: HeldOut) -> str:
    if source.validation:
        return "gets no held-out score: the files of `valid` hold no text."
    outcome = "so all of it goes to training and it gets no held-out score"
    if heldout.apart:
        return f"is too small or too repetitive to split, {outcome}. Name files in its `valid`."
    advice = (
        "" if heldout.passages else " `corpus: {heldout_passages: true}` cuts it into passages."
    )
    need = "It takes five distinct documents, and a text file is one."
    return f"is too small to split, {outcome}. {need}{advice}"
