"""Which token ends the documents in a user's own Megatron files."""

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fugaku_llm.errors import UserError
from fugaku_llm.shards.megatron import Index, read_index
from fugaku_llm.shards.supplied_files import SuppliedPair
from fugaku_llm.tokenizer import Tokenizer
from fugaku_llm.tokenizer.roles import Roles

_PROBES = 32
_PROBED_FILES = 16
_END_NAME = re.compile(r"<\|?(eod|eos|end)[^<>]*>", re.IGNORECASE)


def foreign_end(path: Path, index: Index, tokenizer: Tokenizer) -> int | None:
    """The marker in which documents end, if that is not the tokenizer's end token."""
    documents, found = len(index.boundaries) - 1, set[int]()
    for number in {documents * probe // _PROBES for probe in range(_PROBES)}:
        last = int(index.boundaries[number + 1]) - 1
        if last >= 0 and (length := int(index.lengths[last])):
            count = min(length, 2)
            offset = int(index.offsets[last]) + (length - count) * index.dtype.itemsize
            ending = np.fromfile(path, index.dtype, count, offset=offset).tolist()
            found.add(tokenizer.eos_id if tokenizer.eos_id in ending else ending[-1])
    end = found.pop() if len(found) == 1 else None
    if end is None or end in (tokenizer.eos_id, tokenizer.unknown_id):
        return None
    named = 0 <= end < tokenizer.vocab_size and _END_NAME.fullmatch(tokenizer.piece(end))
    is_marker = named or end in tokenizer.special_ids()
    return end if is_marker else None


def end_of_shards(pairs: Sequence[SuppliedPair], tokenizer: Tokenizer) -> int | None:
    """The end token that all these files use in place of the tokenizer's, which then gives way."""
    # A template that writes `eos_token` would change with it.
    if not pairs or "eos_token" in (tokenizer.roles.template or ""):
        return None
    ends = set()
    for pair in pairs[:: math.ceil(len(pairs) / _PROBED_FILES)]:
        try:
            index = read_index(pair.index, checked=False)
            ends.add(foreign_end(pair.index.with_suffix(".bin"), index, tokenizer))
        except (UserError, OSError, ValueError, IndexError):
            return None  # The job that takes the file in says what is wrong with it.
    return ends.pop() if len(ends) == 1 else None


def ending_in(tokenizer: Tokenizer, end: int) -> Tokenizer:
    roles = tokenizer.roles
    if roles == Roles.plain(roles.end):
        return tokenizer.with_roles(Roles.plain(end))
    # Under a template, the old end token still ends turns.
    others = roles.ends if roles.template else roles.other_ends
    kept = tuple(token for token in others if token != end)
    return tokenizer.with_roles(roles._replace(end=end, other_ends=kept))
