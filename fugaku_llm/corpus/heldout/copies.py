"""Finds the near copies of a few texts in the whole corpus, by the runs of letters they share."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from fugaku_llm.corpus.hashing import Needles, ngram_hashes
from fugaku_llm.corpus.heldout.units import Unit, units_of
from fugaku_llm.corpus.part import Part
from fugaku_llm.corpus.survivors import Survivors
from fugaku_llm.progress import Progress

# About nine English words or thirteen Japanese characters, which editions in other spellings share.
_RUN_BYTES, _STRIDE = 40, 16
_BATCH_BYTES = 1 << 16
_MOST_HOLDERS = 8
"""A run that more texts have is boilerplate, and ties none of them together."""
_MOST_SHARED, _MOST_WITH_BOILERPLATE = 0.1, 0.5
_STAYS = 0
"""Stands for all texts of a source that has validation files of its own."""


def _letters(text: str) -> bytes:
    """Editions differ in wrapping and case more than in anything else."""
    return "".join(text.split()).lower().encode()


def _runs(letters: bytes) -> np.ndarray:
    return ngram_hashes(np.frombuffer(letters, np.uint8), _RUN_BYTES)


def _batches(units: Iterator[Unit]) -> Iterator[list[Unit]]:
    batch, size = [], 0
    for unit in units:
        batch.append(unit)
        if (size := size + len(unit.text)) >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


class Copies:
    def __init__(
        self, parts: list[Part], survivors: Survivors, passage_bytes: list[int], threads: int
    ) -> None:
        self._parts, self._survivors = parts, survivors
        self._passage_bytes, self._threads = passage_bytes, threads
        self._sizes: dict[int, int] = {}
        self._shared: dict[int, tuple[int, int, list[set[int]]]] = {}
        """For each text: its runs, those that are boilerplate, and who else has each other one."""
        self.searched: set[int] = set()

    def size(self, text: int) -> int:
        return self._sizes[text]

    def _units(self, part: Part, wanted: np.ndarray | None = None) -> Iterator[Unit]:
        return units_of(
            part, self._survivors.flags(part), self._passage_bytes[part.position], wanted
        )

    def search(self, texts: set[int]) -> None:
        """Read the corpus once, for the copies of these."""
        wanted, runs = np.array(list(texts), np.uint64), {}
        for part in self._parts:
            for unit in self._units(part, wanted):
                runs[unit.hash] = np.unique(_runs(_letters(unit.text))[::_STRIDE])
                self._sizes[unit.hash] = len(unit.text.encode())
        needles = Needles(np.concatenate([np.empty(0, np.uint64), *runs.values()]))
        owners = np.zeros(len(needles.hashes), np.uint64)
        for text in sorted(runs):
            runs[text] = needles.hashes.searchsorted(runs[text])
            owners[runs[text]] = text
        others: dict[int, set[int]] = defaultdict(set)
        with (
            ThreadPoolExecutor(self._threads) as pool,
            Progress("find near copies", len(self._parts), "part") as progress,
        ):
            for found in pool.map(partial(self._holders, needles, owners), self._parts):
                for run, holders in found.items():
                    if len(others[run]) <= _MOST_HOLDERS:
                        others[run] |= holders | {int(owners[run])}
                progress.advance()
        for text, own in runs.items():
            shared = [others[run] - {text} for run in own.tolist() if run in others]
            rare = [holders for holders in shared if len(holders) < _MOST_HOLDERS]
            self._shared[text] = len(own), len(shared) - len(rare), rare
        self.searched |= texts

    def _holders(self, needles: Needles, owners: np.ndarray, part: Part) -> dict[int, set[int]]:
        """Who has each run, apart from the one text that `owners` names for it."""
        found: dict[int, set[int]] = defaultdict(set)
        crowded = np.zeros(len(owners), bool)
        for batch in _batches(self._units(part)):
            letters = [_letters(unit.text) for unit in batch]
            # No UTF-8 text has this byte, so no run that spans two texts is found.
            places, runs = needles.find(_runs(b"\xff".join(letters)))
            numbers = np.cumsum([len(each) + 1 for each in letters]).searchsorted(places, "right")
            stays = part.source.validation is not None
            hashes = np.array([_STAYS if stays else unit.hash for unit in batch], np.uint64)
            news = (hashes[numbers] != owners[runs]) & ~crowded[runs]
            for run, number in zip(runs[news].tolist(), numbers[news].tolist(), strict=True):
                found[run].add(text := int(hashes[number]))
                crowded[run] = len(found[run]) > _MOST_HOLDERS
                if text not in self._sizes:
                    self._sizes[text] = len(batch[number].text.encode())
        return found

    def group_of(self, text: int) -> set[int]:
        """The texts that must go with this one. Empty if it had better stay in training.

        The group is complete only once all its members have been searched for.
        """
        group, unchecked = {text}, [text]
        while unchecked:
            if (member := unchecked.pop()) not in self.searched:
                continue
            runs, boilerplate, rare = self._shared[member]
            while len(leaking := [h - group for h in rare if h - group]) > _MOST_SHARED * runs:
                counts = Counter(other for holders in leaking for other in holders)
                nearest = min(counts, key=lambda other: (-counts[other], other))
                if nearest == _STAYS or len(group) == _MOST_HOLDERS:
                    return set()
                group.add(nearest)
                unchecked.append(nearest)
            if boilerplate + len(leaking) > _MOST_WITH_BOILERPLATE * runs:
                return set()
        return group
