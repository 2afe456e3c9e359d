"""Chooses the held-out documents by a hash of their text.

The choice is one set of hashes for the whole corpus, so copies fall on one side even across
sources. Each source adds its lowest hashes until it has its share, which a fixed threshold would
not promise to a source of nine books.
"""

from dataclasses import dataclass

import numpy as np

from fugaku_llm.corpus.part import Part, parts_of
from fugaku_llm.corpus.records import CorpusPlan, HeldOut
from fugaku_llm.corpus.table import read_id_hashes, read_numbers
from fugaku_llm.corpus.tally import explain_empty_source
from fugaku_llm.errors import UserError
from fugaku_llm.store.atomic import save_array

_FEWEST_TO_SPLIT = 5
_MOST_DOCUMENTS = 20_000
_MOST_OVERSHOOT = 1.5
# To get any held-out text at all, a source of a few long documents gives up to this share.
_MOST_SHARE_OF_FEW = 0.25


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

    def indispensable(self) -> list[int]:
        """What this source cannot spare, whichever source would like to hold it out."""
        if len(self.hashes) < _FEWEST_TO_SPLIT:
            return list(self.hashes.tolist())
        return list(self.hashes[self.sizes > _MOST_SHARE_OF_FEW * self.total_bytes].tolist())


def hold_out(corpus: CorpusPlan) -> None:
    candidates = [_candidates(corpus, position) for position in range(len(corpus.sources))]
    barred = {value for source in candidates for value in source.indispensable()}
    chosen = {value for source in candidates for value in _choose(source, barred, corpus.heldout)}
    save_array(corpus.heldout.artifact.path / "hashes.npy", np.array(sorted(chosen), np.uint64))
    corpus.heldout.artifact.finish(texts=len(chosen))


def heldout_hashes(corpus: CorpusPlan) -> np.ndarray:
    return np.asarray(np.load(corpus.heldout.artifact.path / "hashes.npy"))


def deciding_hashes(part: Part) -> np.ndarray:
    """For each row of the final text, the hash that decides its side."""
    final, read = part.text_before(part.end), part.text_before(1)
    if not part.corpus.heldout.by_original:
        return read_numbers(final, "hash")
    originals = read_numbers(read, "hash")
    if not any(step.is_users for step in part.source.steps):
        return originals
    # A user's function numbers the rows anew. A document with an id of its making has no original.
    hashes = read_numbers(final, "hash")
    names, known = read_id_hashes(final), read_id_hashes(read)
    order = known.argsort(kind="stable")
    kept = np.isin(names, known)
    hashes[kept] = originals[order[known.searchsorted(names[kept], sorter=order)]]
    return hashes


def _candidates(corpus: CorpusPlan, position: int) -> Candidates:
    found = Candidates(np.empty(0, np.uint64), np.empty(0), 0)
    for part in parts_of(corpus, position):
        alive, file = part.alive_before(part.end), part.text_before(part.end)
        found = found.including(deciding_hashes(part)[alive], read_numbers(file, "size")[alive])
    if not found.total_bytes:
        raise UserError(explain_empty_source(corpus, position))
    return found


def _choose(source: Candidates, barred: set[int], settings: HeldOut) -> list[int]:
    target = min(settings.share * source.total_bytes, settings.most_bytes)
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
