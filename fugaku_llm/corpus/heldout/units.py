"""What can be held out: a document, or a passage of a long one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from fugaku_llm.corpus.part import Part
from fugaku_llm.corpus.passages import cut
from fugaku_llm.corpus.table import FINAL_COLUMNS, read_id_hashes, read_numbers, read_rows


class Unit(NamedTuple):
    hash: int
    row: int
    document: str
    text: str


def units_of(
    part: Part, alive: np.ndarray, passage_bytes: int, wanted: np.ndarray | None = None
) -> Iterator[Unit]:
    """The survivors in order, or those with a `wanted` hash. Without a size, none is cut."""
    hashes = deciding_hashes(part)
    if wanted is not None and not passage_bytes:
        alive = alive & np.isin(hashes, wanted)
    chosen = None if wanted is None else set(wanted.tolist())
    for row, name, text in read_rows(part.text_before(part.end), FINAL_COLUMNS, alive):
        pieces = list(cut(text, passage_bytes)) if passage_bytes else [text]
        for piece in pieces:
            value = xxh3_64_intdigest(piece.encode()) if len(pieces) > 1 else int(hashes[row])
            if chosen is None or value in chosen:
                yield Unit(value, row, name, piece)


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
