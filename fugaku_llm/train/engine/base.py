"""DeepSpeed's pipeline engine and its plain engine, behind one interface."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from itertools import accumulate, chain, repeat
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import nn

from fugaku_llm.config.parallel import ParallelSettings, micro_batch_size
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.layers import (
    Blueprint,
    MicroBatch,
    Table,
    share_of,
    stage_layers,
    whole_model,
)
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.train.engine.sharded import ShardedOptimizer
from fugaku_llm.train.engine.workarounds import deepspeed, quietly

_pipe = deepspeed.runtime.pipe
_LARGEST_BUCKET = 2**24

Factors = Iterable[float | None]
"""What each micro-batch's mean loss is multiplied by. None leaves it as it is."""


def micro_batch_count(train: TrainSettings, parallel: ParallelSettings) -> int:
    """How many micro-batches each copy of the model works through in a step."""
    return train.global_batch // (parallel.data * micro_batch_size(train, parallel))


def _weighted(loss: torch.Tensor, factor: float | None) -> torch.Tensor:
    return loss if factor is None else loss * factor


def _config(blueprint: Blueprint, train: TrainSettings, parallel: ParallelSettings) -> dict:
    share = blueprint.architecture.parameters // (parallel.tensor * parallel.pipeline)
    # ZeRO 2 and 3 save memory only if a bucket is a fraction of the gradients.
    bucket = min(_LARGEST_BUCKET, share if parallel.zero == 1 else share // 8 + 1)
    return {
        "train_batch_size": train.global_batch,
        "train_micro_batch_size_per_gpu": micro_batch_size(train, parallel),
        "gradient_clipping": train.clip,
        "bf16": {"enabled": train.precision == "bf16", "check_grad_overflow": True},
        "fp16": {"enabled": train.precision == "fp16", "initial_scale_power": 16, "hysteresis": 1},
        "communication_data_type": "fp32",
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": parallel.zero,
            "reduce_bucket_size": bucket,
            "overlap_comm": False,
            # DeepSpeed's defaults keep a billion gathered weights, which is no partitioning at all.
            "stage3_max_live_parameters": 0,
            "stage3_max_reuse_distance": 0,
            "stage3_prefetch_bucket_size": 0,
            "stage3_param_persistence_threshold": 0,
        },
        "pipeline": {"pipe_partitioned": False, "grad_partitioned": False},
    }


def _tensor_group(topology: Any) -> TensorGroup:
    mine = TensorGroup()
    for ranks in topology.get_axis_comm_lists("model"):
        group = dist.new_group(ranks)
        if dist.get_rank() in ranks:
            mine = TensorGroup(
                ranks.index(dist.get_rank()), len(ranks), group, deepspeed.comm.all_reduce
            )
    return mine


class _Stages(deepspeed.PipelineModule):
    """Builds only this stage's layers."""

    def __init__(self, blueprint: Blueprint, parallel: ParallelSettings, topology: Any) -> None:
        stages = stage_layers(blueprint, parallel.pipeline, parallel.recomputing_stages)
        self.parts = [0, *accumulate(map(len, stages))]
        # Within one stage, tied layers simply hold the same parameter.
        tied = blueprint.architecture.tied and len(stages) > 1
        specs = [
            _pipe.module.TiedLayerSpec("tokens", layer.func, *layer.args)
            if tied and issubclass(cast(type, layer.func), Table)
            else _pipe.module.LayerSpec(layer.func, *layer.args)
            for layer in chain(*stages)
        ]
        super().__init__(specs, topology=topology, loss_fn=_weighted)

    def _partition_layers(self, method: str) -> None:
        self._set_bounds(self.parts[self.stage_id], self.parts[self.stage_id + 1])

    def get_tied_weights_and_groups(self) -> list:
        """Called as a step's last backward pass ends. Waiting here shows the drain as idle time."""
        if self.num_stages > 1:
            deepspeed.comm.barrier(self.mpu().get_pipe_parallel_group())
        return super().get_tied_weights_and_groups()


def parameter_groups(model: nn.Module, weight_decay: float) -> list[dict[str, Any]]:
    matrices: list[nn.Parameter] = []
    vectors: list[nn.Parameter] = []
    for parameter in model.parameters():
        (matrices if share_of(parameter).matrix.decays else vectors).append(parameter)
    return [
        {"params": matrices, "weight_decay": weight_decay},
        {"params": vectors, "weight_decay": 0.0},
    ]


class Engine:
    """ZeRO 1 runs on the pipeline engine, even with one stage; ZeRO 2 and 3 need the plain one."""

    def __init__(
        self, blueprint: Blueprint, train: TrainSettings, parallel: ParallelSettings
    ) -> None:
        config = _config(blueprint, train, parallel)
        topology = _pipe.topology.PipeModelDataParallelTopology(
            num_pp=parallel.pipeline, num_mp=parallel.tensor, num_dp=parallel.data
        )
        if parallel.tensor > 1:
            blueprint = replace(blueprint, ranks=_tensor_group(topology))
        self._staged = parallel.zero == 1
        model: nn.Module
        with quietly():
            if self._staged:
                model = staged = _Stages(blueprint, parallel, topology)
                self.grid = staged.mpu()
            else:
                self.grid = _pipe.topology.PipelineParallelGrid(topology)
                with self._partitioning(config) if parallel.zero == 3 else nullcontext():
                    model = whole_model(blueprint, parallel.recomputing_stages)
            groups = parameter_groups(model, train.weight_decay)
            self.deepspeed, self.optimizer, _, _ = deepspeed.initialize(
                model=model,
                optimizer=blueprint.kernels.optimizer(groups, train.lr, train.betas, train.eps),
                config=config,
                mpu=None if self._staged else self.grid,
            )
        if self._staged and isinstance(blueprint.kernels, TunedKernels):
            ShardedOptimizer(self.optimizer, blueprint.kernels.library)
        # The loop stops such a run itself, with a message instead of a bare Exception.
        self.optimizer.loss_scaler.raise_error_at_min_scale = False

    def _partitioning(self, config: dict) -> Any:
        """Divides each layer as soon as it is built, so the whole model never exists."""
        copies = self.grid.get_data_parallel_group()
        return deepspeed.zero.Init(
            data_parallel_group=copies, config_dict_or_path=config, mpu=self.grid
        )

    def _feed(self, batches: Iterator[MicroBatch], factors: Factors) -> Iterator[tuple]:
        """The targets travel down the pipeline, so only its first stage reads data."""
        return zip(batches if self.grid.is_first_stage else repeat(None), factors, strict=False)

    def _mean(self, losses: list[torch.Tensor]) -> float:
        total = torch.stack(losses).mean()
        deepspeed.comm.all_reduce(total, group=self.grid.get_data_parallel_group())
        return float(total) / self.grid.data_parallel_size

    def train(self, batches: Iterator[MicroBatch], factors: Factors) -> float:
        """One optimizer step over this copy's micro-batches. Returns the global mean loss."""
        if self._staged:
            return float(self.deepspeed.train_batch(self._feed(batches, factors)))
        self.deepspeed.train()
        losses = []
        for batch, factor in zip(batches, factors, strict=True):
            loss = _weighted(self.deepspeed(batch), factor)
            losses.append(loss.detach())
            self.deepspeed.backward(loss)
            self.deepspeed.step()
        return self._mean(losses)

    def evaluate(self, batches: Iterator[MicroBatch], factors: Factors) -> float:
        """The mean loss of one global batch, without dropout."""
        if self._staged:
            return float(self.deepspeed.eval_batch(self._feed(batches, factors)))
        self.deepspeed.eval()
        with torch.no_grad():
            pairs = zip(batches, factors, strict=True)
            return self._mean([_weighted(self.deepspeed(b), factor) for b, factor in pairs])
