"""Weights as rectangles of the whole model's matrices, which is how they outlive any layout."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fugaku_llm.model.architecture import Architecture


@dataclass(frozen=True)
class Matrix:
    """One parameter of the whole model. A vector is a matrix of one column."""

    rows: int
    columns: int = 1
    split: int | None = None
    """The axis that tensor parallelism divides, if any."""
    vector: bool = False


def block_matrices(hidden: int) -> dict[str, Matrix]:
    """Weights are [out, in]. QKV's rows are (head, 3, head size), so that they split by head."""
    vector = Matrix(hidden, vector=True)
    return {
        "attention_norm_weight": vector,
        "attention_norm_bias": vector,
        "qkv_weight": Matrix(3 * hidden, hidden, split=0),
        "qkv_bias": Matrix(3 * hidden, split=0, vector=True),
        "out_weight": Matrix(hidden, hidden, split=1),
        "out_bias": vector,
        "mlp_norm_weight": vector,
        "mlp_norm_bias": vector,
        "up_weight": Matrix(4 * hidden, hidden, split=0),
        "up_bias": Matrix(4 * hidden, split=0, vector=True),
        "down_weight": Matrix(hidden, 4 * hidden, split=1),
        "down_bias": vector,
    }


def model_matrices(architecture: Architecture) -> dict[str, Matrix]:
    """Every parameter by the name that checkpoints store it under."""
    hidden = architecture.hidden
    return {
        "tokens": Matrix(architecture.vocab_size, hidden, split=0),
        "positions": Matrix(architecture.context, hidden),
        **{
            f"blocks.{index}.{name}": matrix
            for index in range(architecture.layers)
            for name, matrix in block_matrices(hidden).items()
        },
        "final_norm_weight": Matrix(hidden, vector=True),
        "final_norm_bias": Matrix(hidden, vector=True),
    }


@dataclass(frozen=True)
class Region:
    name: str
    rows: range
    columns: range


@dataclass(frozen=True)
class Share:
    """The region of a matrix that one rank's parameter holds."""

    region: Region
    real_rows: int
    """Rows of the whole matrix. Any beyond them pad the vocabulary, and stay zero."""

    def tiles(self, start: int, flat: Tensor) -> Iterator[tuple[Region, Tensor]]:
        """Cut a run of the flattened parameter, which begins at `start`, into rectangles.

        ZeRO divides parameters anywhere, so the first and last row may be partial. The tiles are
        views of `flat`.
        """
        rows, columns = self.region.rows, self.region.columns
        width = len(columns)
        end = min(start + len(flat), (min(rows.stop, self.real_rows) - rows.start) * width)
        position = start
        while position < end:
            row, column = divmod(position, width)
            across = min(width - column, end - position)
            down = (end - position) // width if across == width else 1
            region = Region(self.region.name, rows[row : row + down], columns[column:][:across])
            yield region, flat[position - start :][: down * across].view(down, across)
            position += down * across


class WeightSource(Protocol):
    def read(self, region: Region) -> Tensor:
        """The region's values, as a matrix."""


class RandomWeights:
    """GPT-2's initialisation. A value depends on the seed and its place, never on the layout."""

    _ROWS_PER_STREAM = 64

    def __init__(self, architecture: Architecture, seed: int, std: float) -> None:
        self._matrices = model_matrices(architecture)
        self._seed, self._std = seed, std
        self._residual_std = std / (2 * architecture.layers) ** 0.5

    def read(self, region: Region) -> Tensor:
        name, rows, columns = region.name, region.rows, region.columns
        matrix = self._matrices[name]
        if matrix.vector:
            return torch.full((len(rows), 1), float(name.endswith("norm_weight")))
        size = self._ROWS_PER_STREAM
        values = np.empty((len(rows), len(columns)), np.float32)
        for first in range(rows.start // size * size, rows.stop, size):
            key = np.array([self._seed, zlib.crc32(name.encode()) << 32 | first], np.uint64)
            stream = np.random.Generator(np.random.Philox(key=key))
            drawn = stream.standard_normal((size, matrix.columns), dtype=np.float32)
            low, high = max(first, rows.start), min(first + size, rows.stop)
            kept = drawn[low - first : high - first, columns.start : columns.stop]
            values[low - rows.start : high - rows.start] = kept
        joins_residual = name.endswith(("out_weight", "down_weight"))
        return torch.from_numpy(values).mul_(self._residual_std if joins_residual else self._std)
