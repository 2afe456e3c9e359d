"""Weights as rectangles of the whole model's matrices, which is how they outlive any layout."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.matrix import Matrix

_FAN_IN_GAIN = 0.6


@dataclass(frozen=True)
class Region:
    name: str
    rows: range
    columns: range


@dataclass(frozen=True)
class Share:
    """The region of a matrix that one rank's parameter holds."""

    region: Region
    matrix: Matrix
    """Any rows beyond its own pad the vocabulary, and stay zero."""

    def tiles(self, start: int, flat: Tensor) -> Iterator[tuple[Region, Tensor]]:
        """Cut a run of the flattened parameter, which begins at `start`, into rectangles.

        ZeRO divides parameters anywhere, so the first and last row may be partial. The tiles are
        views of `flat`.
        """
        rows, columns = self.region.rows, self.region.columns
        width = len(columns)
        end = min(start + len(flat), (min(rows.stop, self.matrix.rows) - rows.start) * width)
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
    """A value depends on the seed and its place, never on the layout."""

    _ROWS_PER_STREAM = 64

    def __init__(
        self, architecture: Architecture, seed: int, std: float, init: str = "gpt2"
    ) -> None:
        """`std` and `init` are as in the config."""
        self._architecture, self._matrices = architecture, architecture.matrices()
        self._seed, self._gpt2_std, self._init = seed, std, init

    def _std(self, matrix: Matrix) -> float:
        residual, model = matrix.init == "residual", self._architecture
        if self._init == "gpt2":
            return self._gpt2_std / ((2 * model.layers) ** 0.5 if residual else 1)
        if residual:
            return 0.0
        # A looked-up row has the size of a norm's output, unless a tied one stands beside it.
        return 1.0 if matrix.looked_up and not model.tied else _FAN_IN_GAIN / matrix.columns**0.5

    def read(self, region: Region) -> Tensor:
        name, rows, columns = region.name, region.rows, region.columns
        matrix = self._matrices[name]
        if matrix.init in ("ones", "zeros"):
            return torch.full((len(rows), len(columns)), float(matrix.init == "ones"))
        size = self._ROWS_PER_STREAM
        values = np.empty((len(rows), len(columns)), np.float32)
        for first in range(rows.start // size * size, rows.stop, size):
            key = np.array([self._seed, zlib.crc32(name.encode()) << 32 | first], np.uint64)
            stream = np.random.Generator(np.random.Philox(key=key))
            drawn = stream.standard_normal((size, matrix.columns), dtype=np.float32)
            low, high = max(first, rows.start), min(first + size, rows.stop)
            kept = drawn[low - first : high - first, columns.start : columns.stop]
            values[low - rows.start : high - rows.start] = kept
        return torch.from_numpy(values).mul_(self._std(matrix))
