"""Any region of the weights or the state, put together from a checkpoint's rectangles."""

from collections import defaultdict
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from fugaku_llm.errors import UserError
from fugaku_llm.model.weights import Region
from fugaku_llm.train.checkpoints.index import Index, StoredTile, verified_index


class CheckpointReader:
    """A `WeightSource` for the weights, or for one kind of the optimizer's state."""

    def __init__(
        self, folder: Path, index: Index, kind: str = "weight", own_file: str | None = None
    ) -> None:
        """With `own_file`, only that file is read, replicas included."""
        self._folder, self._kind = folder, kind
        self._tiles: dict[str, list[tuple[str, StoredTile]]] = defaultdict(list)
        for name in [own_file] if own_file else index.files:
            for tile in index.files[name].tiles:
                if own_file or not tile.replica:
                    self._tiles[tile.name].append((name, tile))

    def read(self, region: Region) -> Tensor:
        rows, columns = region.rows, region.columns
        values, filled = torch.empty(len(rows), len(columns)), 0
        for name, tile in self._tiles[region.name]:
            down = _overlap(rows, tile.row, tile.rows)
            across = _overlap(columns, tile.column, tile.columns)
            if down and across:
                with safe_open(self._folder / name, "pt") as file:
                    stored = file.get_slice(tile.key(self._kind))
                    part = stored[_within(down, tile.row), _within(across, tile.column)]
                    values[_within(down, rows.start), _within(across, columns.start)] = part
                filled += len(down) * len(across)
        if filled != values.numel():
            raise UserError(f"{self._folder} does not hold {region.name} in this model's shape.")
        return values


def _overlap(wanted: range, start: int, length: int) -> range:
    return range(max(wanted.start, start), min(wanted.stop, start + length))


def _within(span: range, origin: int) -> slice:
    return slice(span.start - origin, span.stop - origin)


def open_verified(folder: Path) -> CheckpointReader:
    """The weights, for a single process."""
    return CheckpointReader(folder, verified_index(folder))
