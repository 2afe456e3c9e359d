"""A model's weights, with rows for the pieces that were added to its vocabulary."""

from dataclasses import replace
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.weights import Region, WeightSource
from fugaku_llm.tokenizer.extension import Extension


class ExtendedWeights:
    """A new row is the mean of its old pieces' rows, of which only the region's columns are read.

    Rows that only padded the old vocabulary are overwritten where new pieces take their ids.
    """

    def __init__(self, old: WeightSource, architecture: Architecture, extension: Extension) -> None:
        self._old, self._matrices, self._extension = old, architecture.matrices(), extension

    def read(self, region: Region) -> Tensor:
        if not self._matrices[region.name].padded:
            return self._old.read(region)
        (first, parts), rows = self._extension, region.rows
        after = first + len(parts)
        blocks = []
        if before := range(rows.start, min(rows.stop, first)):
            blocks.append(self._old.read(replace(region, rows=before)))
        if new := range(max(rows.start, first), min(rows.stop, after)):
            blocks.append(self._means(region, parts[new.start - first : new.stop - first]))
        if spare := range(max(rows.start, after), rows.stop):
            blocks.append(self._old.read(replace(region, rows=spare)))
        return blocks[0] if len(blocks) == 1 else torch.cat(blocks)

    def _means(self, region: Region, parts: list[list[int]]) -> Tensor:
        needed = np.unique(np.concatenate(parts))
        runs = np.split(needed, np.flatnonzero(np.diff(needed) > 1) + 1)
        regions = (replace(region, rows=range(run[0], run[-1] + 1)) for run in runs)
        old = torch.cat([self._old.read(each) for each in regions])
        # Added in turn, as a reduction's order, and so its rounding, would follow the layout.
        sums = (reduce(torch.add, old[np.searchsorted(needed, ids)]) for ids in parts)
        return torch.stack([total / len(ids) for total, ids in zip(sums, parts, strict=True)])
