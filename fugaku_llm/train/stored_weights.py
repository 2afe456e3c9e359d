"""Weights in files. One copy of the model reads them for many, so a file has few readers."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fugaku_llm.model.weights import Region, WeightSource
from fugaku_llm.train.engine.optimizer import Tile


class StoredWeights:
    """A `WeightSource` that opens nothing until it is read."""

    def __init__(self, opener: Callable[[], WeightSource]) -> None:
        self._opener = opener

    @cached_property
    def _source(self) -> WeightSource:
        return self._opener()

    def read(self, region: Region) -> Tensor:
        return self._source.read(region)

    def fill(self, tiles: Sequence[Tile], copies: Any, served: int) -> None:
        """A collective of the ranks in `copies`, which hold the same part of the model."""
        device = tiles[0].values.device if tiles else None
        own = dist.get_rank(copies)
        if own != (reader := own // served * served):
            wanted = [tile.region for tile in tiles], device and device.type
            dist.send_object_list([wanted], group=copies, group_dst=reader)
            for tile in tiles:
                arrived = torch.empty(tile.values.shape, device=device)
                dist.recv(arrived, group=copies, group_src=reader)
                tile.values.copy_(arrived)
            return
        for tile in tiles:
            tile.values.copy_(self.read(tile.region))
        for copy in range(own + 1, min(own + served, dist.get_world_size(copies))):
            box: list[Any] = [None]
            dist.recv_object_list(box, group=copies, group_src=copy)
            regions, kind = box[0]
            for region in regions:
                values = self.read(region).to(kind, torch.float32).contiguous()
                dist.send(values, group=copies, group_dst=copy)
