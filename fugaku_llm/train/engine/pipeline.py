"""ZeRO 1 runs on DeepSpeed's pipeline engine, even with one stage."""

from collections.abc import Iterator
from itertools import accumulate, chain, repeat
from typing import Any, cast

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.model.layers import Blueprint, MicroBatch, Table, stage_layers
from fugaku_llm.train.engine.base import Engine, Factors, weighted
from fugaku_llm.train.engine.workarounds import deepspeed


class _Stages(deepspeed.PipelineModule):
    """Builds only this stage's layers."""

    def __init__(self, blueprint: Blueprint, parallel: ParallelSettings, topology: Any) -> None:
        stages = stage_layers(blueprint, parallel.pipeline, parallel.recomputing_stages)
        self.parts = [0, *accumulate(map(len, stages))]
        # Within one stage, tied layers simply hold the same parameter.
        tied = blueprint.architecture.tied and len(stages) > 1
        specs = [
            deepspeed.pipe.TiedLayerSpec("tokens", layer.func, *layer.args)
            if tied and issubclass(cast(type, layer.func), Table)
            else deepspeed.pipe.LayerSpec(layer.func, *layer.args)
            for layer in chain(*stages)
        ]
        super().__init__(specs, topology=topology, loss_fn=weighted)

    def _partition_layers(self, method: str) -> None:
        self._set_bounds(self.parts[self.stage_id], self.parts[self.stage_id + 1])

    def get_tied_weights_and_groups(self) -> list:
        """Called as a step's last backward pass ends. Waiting here shows the drain as idle time."""
        if self.num_stages > 1:
            deepspeed.comm.barrier(self.mpu().get_pipe_parallel_group())
        return super().get_tied_weights_and_groups()


class PipelineEngine(Engine):
    def _build(self, blueprint: Blueprint, topology: Any, config: dict) -> tuple[Any, Any]:
        model = _Stages(blueprint, self._parallel, topology)
        return model, model.mpu()

    def _mean_loss(self, batches: Iterator[MicroBatch], factors: Factors, training: bool) -> float:
        # The targets travel down the pipeline, so only its first stage reads data.
        feed = zip(batches if self.grid.is_first_stage else repeat(None), factors, strict=False)
        return float((self.deepspeed.train_batch if training else self.deepspeed.eval_batch)(feed))
