"""DeepSpeed's grid of ranks, without the searches that take quadratic time."""

from collections import defaultdict
from typing import Any

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.train.engine.workarounds import deepspeed


class Topology(deepspeed.runtime.pipe.topology.PipeModelDataParallelTopology):
    def __init__(self, parallel: ParallelSettings) -> None:
        super().__init__(num_pp=parallel.pipeline, num_mp=parallel.tensor, num_dp=parallel.data)
        self._coordinates = list(self.mapping)
        self._planes: dict[tuple[str, int], list[int]] = defaultdict(list)
        for coordinate, rank in self.mapping.items():
            for place in zip(self.axes, coordinate, strict=True):
                self._planes[place].append(rank)

    def get_coord(self, rank: int) -> Any:
        return self._coordinates[rank]

    def get_axis_list(self, axis: str, idx: int) -> list[int]:
        return list(self._planes[axis, idx])
