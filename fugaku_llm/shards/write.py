"""Encode documents into a shard."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np

from fugaku_llm.progress import log
from fugaku_llm.shards.megatron import token_type, write_index
from fugaku_llm.shards.shard import Shard
from fugaku_llm.store.atomic import atomic_path, save_array
from fugaku_llm.tokenizer import Tokenizer

_BYTES_PER_BATCH = 1 << 20


def write_shard(tokenizer: Tokenizer, texts: Iterable[str | bytes], prefix: Path) -> Shard | None:
    """Write `prefix.bin` and `prefix.idx`, each document between its start and end tokens.

    Texts are quickest in UTF-8. Returns None, having written nothing, when no text gives a token.
    """
    dtype = token_type(tokenizer.vocab_size)
    lengths = array("i")
    counts = np.zeros(tokenizer.vocab_size, np.int64)
    blocks = _encode_in_blocks(tokenizer, texts, dtype, lengths)
    if (first := next(blocks, None)) is None:
        return None
    with atomic_path(prefix.with_suffix(".bin")) as draft, draft.open("wb") as file:
        for block in chain([first], blocks):
            counts += np.bincount(block, minlength=len(counts))
            file.write(block.data)
    with atomic_path(prefix.with_suffix(".idx")) as draft:
        write_index(draft, np.asarray(lengths), dtype)
    save_array(prefix.with_suffix(".npy"), counts)
    return Shard(
        prefix=prefix,
        dtype=dtype.str,
        tokens=int(counts.sum()),
        documents=len(lengths),
        index_bytes=prefix.with_suffix(".idx").stat().st_size,
        tokenizer_checksum=tokenizer.checksum,
    )


def _encode_in_blocks(
    tokenizer: Tokenizer, texts: Iterable[str | bytes], dtype: np.dtype, lengths: "array[int]"
) -> Iterator[np.ndarray]:
    """Yield the token stream, and append each document's length to `lengths`."""
    lead, end = (np.array(ids, dtype) for ids in (tokenizer.roles.lead, [tokenizer.eos_id]))
    lost = 0
    for batch in _batches(texts):
        if tokenizer.unspelt_bytes:
            whole = b"".join(batch)
            lost += len(whole) - len(whole.translate(None, tokenizer.unspelt_bytes))
        # A supplied tokenizer may normalise a text to nothing.
        if documents := [ids for ids in tokenizer.encode_utf8(batch) if ids.size]:
            lengths.extend(lead.size + ids.size + 1 for ids in documents)
            parts = [part for ids in documents for part in (lead, ids, end) if part.size]
            yield np.concatenate(parts, dtype=dtype, casting="unsafe")
    if lost:
        log.warning(f"The tokenizer has no piece for {lost:,} of these bytes, which are left out.")


def _batches(texts: Iterable[str | bytes]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for text in texts:
        batch.append(encoded := text.encode() if isinstance(text, str) else text)
        size += len(encoded)
        if size >= _BYTES_PER_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
