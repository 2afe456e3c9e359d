"""Chooses the held-out documents by a hash of their text.

The choice is one set of hashes for the whole corpus, so copies fall on one side even across
sources. Each source adds its lowest hashes until it has its share, which a fixed threshold would
not promise to a source of nine books.
"""

from dataclasses import dataclass

import numpy as np

from fugaku_llm.corpus.heldout.copies import Copies
from fugaku_llm.corpus.heldout.units import deciding_hashes, units_of
from fugaku_llm.corpus.part import Part, parts_of
from fugaku_llm.corpus.records import CorpusPlan, HeldOut
from fugaku_llm.corpus.survivors import Survivors
from fugaku_llm.corpus.table import read_numbers
from fugaku_llm.corpus.tally import explain_empty_source
from fugaku_llm.errors import UserError
from fugaku_llm.store.atomic import save_array

_FEWEST_TO_SPLIT = 5
_MOST_DOCUMENTS = 20_000
_MOST_OVERSHOOT = 1.5
# To get any held-out text at all, a source of a few long documents gives up to this share.
_MOST_SHARE_OF_FEW = 0.25
_FEWEST_HELD_OUT = 8
_SHORT_BYTES = 2000
"""Below this, cutting would leave the model too little to go by."""
_SPARE = 4
_MOST_SEARCHES = 3


@dataclass(frozen=True)
class Candidates:
    """A source's lowest distinct hashes, in order, and the bytes of all copies of each."""

    hashes: np.ndarray
    sizes: np.ndarray
    total_bytes: int

    def including(self, hashes: np.ndarray, sizes: np.ndarray) -> "Candidates":
        distinct, places = np.unique(np.concatenate([self.hashes, hashes]), return_inverse=True)
        summed = np.bincount(places, np.concatenate([self.sizes, sizes]).astype(float))
        total = self.total_bytes + int(sizes.sum())
        return Candidates(distinct[:_MOST_DOCUMENTS], summed[:_MOST_DOCUMENTS], total)

    def target(self, settings: HeldOut) -> float:
        return min(settings.share * self.total_bytes, settings.most_bytes)

    def longest(self, settings: HeldOut) -> float:
        """Of a document that does not dominate."""
        return max(self.target(settings) / _FEWEST_HELD_OUT, _SHORT_BYTES)

    def offer(self, barred: set[int], settings: HeldOut) -> dict[int, float]:
        """Sizes by hash, of short texts with some to spare. If it has none, of what it can give."""
        sizes = dict(zip(self.hashes.tolist(), self.sizes.tolist(), strict=True))
        longest, room, offer = self.longest(settings), _SPARE * self.target(settings), {}
        for value, size in sizes.items():
            if size <= longest and value not in barred and room > 0:
                offer[value], room = size, room - size
        return offer or {value: sizes[value] for value in _choose(self, barred, settings)}

    def indispensable(self) -> list[int]:
        """What this source cannot spare, whichever source would like to hold it out."""
        if len(self.hashes) < _FEWEST_TO_SPLIT:
            return list(self.hashes.tolist())
        return list(self.hashes[self.sizes > _MOST_SHARE_OF_FEW * self.total_bytes].tolist())


def hold_out(corpus: CorpusPlan, threads: int = 1) -> None:
    settings, positions = corpus.heldout, range(len(corpus.sources))
    parts = [part for position in positions for part in parts_of(corpus, position)]
    survivors = Survivors([(part, part.end) for part in parts])
    candidates = [_candidates(corpus, position, survivors) for position in positions]
    giving = [position for position in positions if not corpus.sources[position].validation]
    passage_bytes = [0] * len(positions)
    for position in giving if settings.passages else ():
        if size := _passage_bytes(candidates[position], settings):
            passage_bytes[position], candidates[position] = (
                size,
                _candidates(corpus, position, survivors, size),
            )
    sources = [candidates[position] for position in giving]
    barred = {value for source in sources for value in source.indispensable()}
    if settings.apart:
        copies = Copies(parts, survivors, passage_bytes, threads)
        chosen = _choose_apart(sources, barred, settings, copies)
    else:
        chosen = {value for source in sources for value in _choose(source, barred, settings)}
    save_array(settings.artifact.path / "hashes.npy", np.array(sorted(chosen), np.uint64))
    cuts = {"passage_bytes": passage_bytes} if any(passage_bytes) else {}
    settings.artifact.finish(texts=len(chosen), **cuts)


def heldout_hashes(corpus: CorpusPlan) -> np.ndarray:
    return np.asarray(np.load(corpus.heldout.artifact.path / "hashes.npy"))


def passage_bytes_of(part: Part) -> int:
    """The size to which its source's documents were cut for the choice, or 0."""
    sizes = part.corpus.heldout.artifact.facts().get("passage_bytes")
    return sizes[part.position] if sizes else 0


def _candidates(
    corpus: CorpusPlan, position: int, survivors: Survivors, passage_bytes: int = 0
) -> Candidates:
    found = Candidates(np.empty(0, np.uint64), np.empty(0), 0)
    for part in parts_of(corpus, position):
        alive = survivors.flags(part)
        if passage_bytes:
            units = units_of(part, alive, passage_bytes)
            pairs = [(unit.hash, len(unit.text.encode())) for unit in units]
            hashes, sizes = np.array(pairs, np.uint64).reshape(-1, 2).T
        else:
            file = part.text_before(part.end)
            hashes, sizes = deciding_hashes(part)[alive], read_numbers(file, "size")[alive]
        found = found.including(hashes, sizes)
    if not found.total_bytes:
        raise UserError(explain_empty_source(corpus, position))
    return found


def _passage_bytes(source: Candidates, settings: HeldOut) -> int:
    """0 if it has short documents to spare."""
    # Passages follow the cleaned text, so runs that clean differently would choose others.
    if settings.by_original and len(source.hashes) >= _FEWEST_TO_SPLIT:
        return 0
    longest = source.longest(settings)
    short = source.sizes[source.sizes <= longest].sum() / source.sizes.sum() * source.total_bytes
    return 0 if short >= _SPARE * source.target(settings) else int(longest / 2)


def _choose_apart(
    sources: list[Candidates], barred: set[int], settings: HeldOut, copies: Copies
) -> set[int]:
    """Each search for copies reads the whole corpus, so only a shortfall brings another."""
    offers = [source.offer(barred, settings) for source in sources]
    wanted, chosen = {value for offer in offers for value in offer}, set[int]()
    for _ in range(_MOST_SEARCHES):
        copies.search(wanted)
        wanted, chosen, enough = set(), set(), True
        for source, offer in zip(sources, offers, strict=True):
            target, taken = source.target(settings), 0.0
            most = _MOST_OVERSHOOT * target
            most_alone = max(most, _MOST_SHARE_OF_FEW * source.total_bytes)
            longest = max([source.longest(settings), *offer.values()])
            for value in offer:
                if taken >= target:
                    break
                group = {value} if value in chosen else copies.group_of(value)
                if not group or group & barred or max(map(copies.size, group)) > longest:
                    continue
                size = sum(map(copies.size, group))
                if unknown := group - copies.searched:
                    wanted |= unknown
                elif taken + size <= (most if taken else most_alone):
                    taken += sum(map(copies.size, group - chosen))
                    chosen |= group
            enough &= taken >= target / 2
        if enough or not wanted:
            break
    return chosen


def _choose(source: Candidates, barred: set[int], settings: HeldOut) -> list[int]:
    target = source.target(settings)
    chosen, too_long, taken = [], [], 0.0
    for value, size in zip(source.hashes.tolist(), source.sizes.tolist(), strict=True):
        if taken >= target:
            break
        if value in barred:
            continue
        if taken + size > _MOST_OVERSHOOT * target:
            too_long.append((size, value))
        else:
            chosen.append(value)
            taken += size
    if too_long and taken < target / 2:
        size, value = min(too_long)
        if taken + size <= _MOST_SHARE_OF_FEW * source.total_bytes:
            chosen.append(value)
    return chosen
