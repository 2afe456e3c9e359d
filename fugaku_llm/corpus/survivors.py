"""Which rows of many parts reach a step. Each file of verdicts is read once for all of them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from fugaku_llm.corpus.part import ROW_MASK, Part, first_address


class Survivors:
    """One bit for each row."""

    def __init__(self, places: Sequence[tuple[Part, int]]) -> None:
        """Each part is given once, with the step that its rows are to reach."""
        self._spans: dict[tuple[int, int], tuple[int, int]] = {}
        bits, searches = bytearray(), {}
        starts: dict[str, dict[int, int]] = defaultdict(dict)
        for part, step in places:
            alive = part.alive_before(step, searched=False)
            self._spans[part.position, part.number] = len(bits), len(alive)
            for earlier in range(part.origin_of(step) + 1, step):
                if part.source.steps[earlier].searches:
                    search = part.corpus.search_of(part.position, earlier)
                    member = search.members.index((part.position, earlier))
                    searches[search.artifact.digest] = search
                    starts[search.artifact.digest][first_address(member, part.number)] = len(bits)
            bits += np.packbits(alive, bitorder="little").tobytes()
        self._bits = np.frombuffer(bits, np.uint8)
        for digest, search in searches.items():
            firsts, offsets = np.array(sorted(starts[digest].items()), np.uint64).T
            for bucket in range(search.buckets):
                self._drop(np.load(search.verdicts(bucket), mmap_mode="r")[0], firsts, offsets)

    def _drop(self, copies: np.ndarray, firsts: np.ndarray, offsets: np.ndarray) -> None:
        """`firsts` are the addresses of the parts' first rows, whose bits lie at `offsets`."""
        rows = copies & np.uint64(ROW_MASK)
        places = firsts.searchsorted(copies - rows).clip(max=len(firsts) - 1)
        ours = firsts[places] == copies - rows
        rows, places = rows[ours], places[ours]
        masks = ~(1 << (rows & 7)).astype(np.uint8)
        np.bitwise_and.at(self._bits, (offsets[places] + (rows >> 3)).astype(np.intp), masks)

    def packed(self, part: Part) -> np.ndarray:
        start, rows = self._spans[part.position, part.number]
        return self._bits[start : start + -(-rows // 8)]

    def flags(self, part: Part) -> np.ndarray:
        rows = self._spans[part.position, part.number][1]
        return np.unpackbits(self.packed(part), count=rows, bitorder="little").view(bool)
