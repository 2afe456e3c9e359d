"""Encode documents into a shard."""

from array import array
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from fugaku_llm.shards.megatron import token_type, write_index
from fugaku_llm.shards.shard import Shard
from fugaku_llm.store import atomic_path
from fugaku_llm.tokenizer import Tokenizer

_TOKENS_PER_WRITE = 1 << 18


def write_shard(tokenizer: Tokenizer, texts: Iterable[str], prefix: Path) -> Shard | None:
    """Write `prefix.bin` and `prefix.idx`, each document ending in the end token.

    Returns None, having written nothing, when no text gives a token.
    """
    dtype = token_type(tokenizer.vocab_size)
    lengths = array("i")
    counts = np.zeros(tokenizer.vocab_size, np.int64)
    blocks = _encode_in_blocks(tokenizer, texts, lengths)
    block = next(blocks, None)
    if block is None:
        return None
    with atomic_path(prefix.with_suffix(".bin")) as draft, draft.open("wb") as file:
        while block is not None:
            counts += np.bincount(block, minlength=len(counts))
            file.write(block.astype(dtype).data)
            block = next(blocks, None)
    with atomic_path(prefix.with_suffix(".idx")) as draft:
        write_index(draft, np.asarray(lengths), dtype)
    write_counts(prefix.with_suffix(".npy"), counts)
    return Shard(
        prefix=prefix,
        dtype=dtype.str,
        tokens=int(counts.sum()),
        documents=len(lengths),
        index_bytes=prefix.with_suffix(".idx").stat().st_size,
        tokenizer_checksum=tokenizer.checksum,
    )


def write_counts(path: Path, counts: np.ndarray) -> None:
    with atomic_path(path) as draft, draft.open("wb") as file:
        np.save(file, counts)


def _encode_in_blocks(
    tokenizer: Tokenizer, texts: Iterable[str], lengths: "array[int]"
) -> Iterator[np.ndarray]:
    """Yield the token stream, and append each document's length to `lengths`."""
    end = np.array([tokenizer.eos_id], np.int32)
    pending: list[np.ndarray] = []
    tokens = 0
    for text in texts:
        # A supplied tokenizer may normalise a text to nothing.
        if len(ids := tokenizer.encode_array(text)):
            pending += (ids, end)
            lengths.append(len(ids) + 1)
            tokens += len(ids) + 1
        if tokens >= _TOKENS_PER_WRITE:
            yield np.concatenate(pending)
            pending, tokens = [], 0
    if pending:
        yield np.concatenate(pending)
