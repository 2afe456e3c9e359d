"""Finds the passages that a model has trained on, whole or in large part.

It asks how much of a passage is contained in the training text, not whether two documents are
alike, so it also sees a copy that a stage has trimmed, split or joined to others.
"""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import pandas as pd

from fugaku_llm.corpus.hashing import ngram_hashes
from fugaku_llm.corpus.letters import HashSet, letters_of
from fugaku_llm.progress import Progress
from fugaku_llm.report.compare.texts import Text

SEEN = "trained on, or nearly"
TOO_SHORT = "too short to check"

# Letters in a row that count as a match, as in `decontaminate`. A passage takes the widest it can.
_WIDTHS = (50, 20)
_MOST_MATCHED_OF_PASSAGE = 0.2
# An edition in other kana spelling matches by little more than this, and an unrelated work by none.
_MOST_MATCHED_OF_DOCUMENT = 0.1
_BATCH_CHARACTERS = 200_000


def find_leaks(passages: pd.DataFrame, training: Iterable[Text], threads: int) -> pd.Series:
    """For each passage, why it cannot be scored, or "" if it can."""
    letters = [letters_of(text) for text in passages.text]
    counts = pd.DataFrame(
        {"matched": _matched_letters(letters, training, threads), "all": list(map(len, letters))},
        index=passages.index,
    )
    # Of a near copy, some passages match by little, and yet the model has seen their like.
    documents = counts.groupby(passages.document).transform("sum")
    reasons = pd.Series("", index=passages.index)
    reasons[counts["all"] < min(_WIDTHS)] = TOO_SHORT
    reasons[counts.matched > _MOST_MATCHED_OF_PASSAGE * counts["all"]] = SEEN
    reasons[documents.matched > _MOST_MATCHED_OF_DOCUMENT * documents["all"]] = SEEN
    return reasons


def _matched_letters(
    letters: Sequence[np.ndarray], training: Iterable[Text], threads: int
) -> list[int]:
    widths = [next((w for w in _WIDTHS if len(one) >= w), min(_WIDTHS)) for one in letters]
    windows = list(map(ngram_hashes, letters, widths))
    wanted = {
        width: np.unique(
            np.concatenate([h for h, w in zip(windows, widths, strict=True) if w == width])
        )
        for width in set(widths)
    }
    found = _found_in(wanted, training, threads)
    hits = (found[width].find(hashes) for hashes, width in zip(windows, widths, strict=True))
    # Each match covers its width, or as far as the next one.
    return [
        int(np.diff(places).clip(max=width).sum()) + width if len(places) else 0
        for places, width in zip(hits, widths, strict=True)
    ]


def _found_in(
    wanted: dict[int, np.ndarray], training: Iterable[Text], threads: int
) -> dict[int, HashSet]:
    """For each width, those of the sorted hashes that the training text has too."""
    sets = {width: HashSet(hashes) for width, hashes in wanted.items()}
    seen = {width: np.zeros(len(hashes), bool) for width, hashes in wanted.items()}

    def search(batch: str) -> None:
        letters = letters_of(batch)
        for width, hashes in wanted.items():
            theirs = ngram_hashes(letters, width)
            seen[width][hashes.searchsorted(theirs[sets[width].find(theirs)])] = True

    batches = _batches(training)
    with ThreadPoolExecutor(threads) as pool:
        while some := list(islice(batches, 4 * threads)):
            list(pool.map(search, some))
    return {width: HashSet(hashes[seen[width]]) for width, hashes in wanted.items()}


def _batches(training: Iterable[Text]) -> Iterator[str]:
    """Documents joined as training joins them, so that a run of short ones can match too."""
    distinct = {text.digest: text for text in training}.values()
    total = sum(text.documents for text in distinct)
    with Progress("search the training text", total, "doc") as progress:
        for text in distinct:
            batch, characters = [], 0
            for _, document in text.read():
                batch.append(document)
                characters += len(document)
                progress.advance()
                if characters >= _BATCH_CHARACTERS:
                    yield "".join(batch)
                    batch, characters = [], 0
            yield "".join(batch)
