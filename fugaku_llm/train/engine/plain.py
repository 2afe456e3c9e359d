"""ZeRO 2 and 3 need DeepSpeed's plain engine, which has no pipeline."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch

from fugaku_llm.model.layers import Blueprint, MicroBatch, whole_model
from fugaku_llm.train.engine.base import Engine, Factors, weighted
from fugaku_llm.train.engine.workarounds import deepspeed
from fugaku_llm.train.machine import give_freed_memory_back


class PlainEngine(Engine):
    def _build(self, blueprint: Blueprint, topology: Any, config: dict) -> tuple[Any, Any]:
        give_freed_memory_back()
        grid = deepspeed.runtime.pipe.topology.PipelineParallelGrid(topology)
        copies = grid.get_data_parallel_group()
        options = {"data_parallel_group": copies, "mpu": grid, "config_dict_or_path": config}
        # ZeRO 3 divides each layer as soon as it is built, so the whole model never exists.
        with deepspeed.zero.Init(**options) if self._parallel.zero == 3 else nullcontext():
            return whole_model(blueprint, self._parallel.recomputing_stages), grid

    def _start(self, model: Any, config: dict) -> Any:
        options = {"optimizer": self.optimizer, "config": config, "mpu": self.grid}
        return deepspeed.initialize(model=model, **options)[0]

    def _mean_loss(self, batches: Iterator[MicroBatch], factors: Factors, training: bool) -> float:
        self.deepspeed.train(training)
        losses = []
        for batch, factor in zip(batches, factors, strict=True):
            loss = weighted(self.deepspeed(batch), factor)
            losses.append(loss.detach())
            if training:
                self.deepspeed.backward(loss)
                self.deepspeed.step()
        total = torch.stack(losses).mean()
        deepspeed.comm.all_reduce(total, group=self.grid.get_data_parallel_group())
        return float(total) / self.grid.data_parallel_size
