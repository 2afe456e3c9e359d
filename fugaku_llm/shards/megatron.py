"""Megatron's `.idx` file, which says where each sequence lies in a `.bin` file of token ids."""

import struct
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fugaku_llm.errors import UserError

_MAGIC = b"MMIDIDX\0\0"
# Magic, version, type code, sequences, documents + 1.
_HEADER = struct.Struct("<9sQBQQ")
# Codes 6 and 7 are floating-point types, which hold no token ids.
_TYPES = {1: "|u1", 2: "|i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
_CODES = {name: code for code, name in _TYPES.items()}
_ENTRIES_PER_CHECK = 1 << 20


def token_type(vocab_size: int) -> np.dtype:
    """The type that Megatron's own preprocessing would choose."""
    return np.dtype("<u2" if vocab_size < 65_500 else "<i4")


def write_index(path: Path, lengths: NDArray[np.integer], dtype: np.dtype) -> None:
    """Index documents of one sequence each, which lie end to end."""
    count = len(lengths)
    starts = np.cumsum(lengths, dtype=np.int64) - lengths
    with path.open("wb") as file:
        file.write(_HEADER.pack(_MAGIC, 1, _CODES[dtype.str], count, count + 1))
        file.write(lengths.astype("<i4").tobytes())
        file.write((starts * dtype.itemsize).astype("<i8").tobytes())
        file.write(np.arange(count + 1, dtype="<i8").tobytes())


@dataclass(frozen=True)
class Index:
    """The arrays are mapped from the file, so a large index costs no memory."""

    dtype: np.dtype
    tokens: int
    lengths: NDArray[np.int32]
    """Tokens in each sequence."""
    offsets: NDArray[np.int64]
    """Where each sequence starts in the `.bin` file, in bytes."""
    boundaries: NDArray[np.int64]
    """The first sequence of each document, then the number of sequences."""


def read_index(path: Path, *, checked: bool = True) -> Index:
    """Read an index from anywhere, trusting nothing in it, and check its `.bin` file's size.

    Unless `checked`, only its header and last entry are read, which planning can afford.
    """
    tokens_path = path.with_suffix(".bin")
    try:
        index = _parse(path, checked)
        size = tokens_path.stat().st_size
    except OSError as error:
        raise UserError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
    except ValueError as problem:
        raise UserError(f"{path} is not a usable Megatron index: {problem}.") from None
    if size != (expected := index.tokens * index.dtype.itemsize):
        raise UserError(
            f"{tokens_path} has {size:,} bytes, but {path.name} describes {expected:,}. "
            "It is truncated, or the two files do not belong together."
        )
    return index


def _parse(path: Path, checked: bool) -> Index:
    size = path.stat().st_size
    if size < _HEADER.size:
        raise ValueError("it is truncated inside its header")
    content = np.memmap(path, np.uint8, "r")
    magic, version, code, count, marks = _HEADER.unpack(content[: _HEADER.size].tobytes())
    if magic != _MAGIC:
        raise ValueError("it does not start with MMIDIDX, as the memory-mapped format does")
    if version != 1:
        raise ValueError(f"its version is {version}, and only 1 is known")
    if code not in _TYPES:
        raise ValueError(f"its type code {code} is not that of an integer")
    if size != (expected := _HEADER.size + 12 * count + 8 * marks):
        raise ValueError(
            f"it has {size:,} bytes where its header implies {expected:,}, "
            "so it is truncated or damaged"
        )
    if count == 0:
        raise ValueError("it lists no sequences")
    dtype = np.dtype(_TYPES[code])
    lengths = np.frombuffer(content, "<i4", count, _HEADER.size)
    offsets = np.frombuffer(content, "<i8", count, _HEADER.size + 4 * count)
    boundaries = np.frombuffer(content, "<i8", marks, _HEADER.size + 12 * count)
    if not checked:
        tokens = int(offsets[-1]) // dtype.itemsize + int(lengths[-1])
        return Index(dtype, tokens, lengths, offsets, boundaries)
    _check_boundaries(boundaries, count)
    return Index(dtype, _count_tokens(lengths, offsets, dtype), lengths, offsets, boundaries)


def _count_tokens(lengths: np.ndarray, offsets: np.ndarray, dtype: np.dtype) -> int:
    tokens = 0
    for start in range(0, len(lengths), _ENTRIES_PER_CHECK):
        chunk = slice(start, start + _ENTRIES_PER_CHECK)
        if lengths[chunk].min() < 0:
            raise ValueError("a sequence has a negative length")
        ends = tokens + np.cumsum(lengths[chunk], dtype=np.int64)
        if not np.array_equal(offsets[chunk], (ends - lengths[chunk]) * dtype.itemsize):
            raise ValueError("its sequences do not lie end to end")
        tokens = int(ends[-1])
    if tokens == 0:
        raise ValueError("all its sequences are empty")
    return tokens


def _check_boundaries(boundaries: np.ndarray, sequences: int) -> None:
    if len(boundaries) < 2 or boundaries[0] != 0 or boundaries[-1] != sequences:
        raise ValueError("its documents do not cover its sequences")
    for start in range(0, len(boundaries), _ENTRIES_PER_CHECK):
        chunk = boundaries[start : start + _ENTRIES_PER_CHECK + 1]
        if (chunk[1:] < chunk[:-1]).any():
            raise ValueError("its documents are out of order")
