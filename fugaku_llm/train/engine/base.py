"""What the trainer asks of an engine, and how DeepSpeed's two are set up."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.collectives.process_group import ScheduledGroup
from fugaku_llm.collectives.schedules import Collective
from fugaku_llm.config.parallel import ParallelSettings, bucket_size, micro_batch_size
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.layers import Blueprint, MicroBatch
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.train.engine.communication_timer import CommunicationTimer
from fugaku_llm.train.engine.optimizer import Optimizer
from fugaku_llm.train.engine.sharded import ShardedOptimizer
from fugaku_llm.train.engine.topology import Topology
from fugaku_llm.train.engine.workarounds import apply_workarounds, deepspeed, quietly
from fugaku_llm.train.engine.zero import DeepSpeedZero

Factors = Iterable[float | None]
"""What each micro-batch's mean loss is multiplied by. None leaves it as it is."""
Traffic = tuple[Any, Collective, int]
"""A group, what it does, and on how many fp32 values."""
_FEW = 16
_AMONG_COPIES: tuple[Collective, ...] = ("all_reduce", "reduce_scatter", "all_gather")


def weighted(loss: torch.Tensor, factor: float | None) -> torch.Tensor:
    return loss if factor is None else loss * factor


def _config(blueprint: Blueprint, train: TrainSettings, parallel: ParallelSettings) -> dict:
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
            "reduce_bucket_size": bucket_size(blueprint.architecture.parameters, parallel),
            "overlap_comm": False,
            # DeepSpeed's defaults keep a billion gathered weights, which is no partitioning at all.
            "stage3_max_live_parameters": 0,
            "stage3_max_reuse_distance": 0,
            "stage3_prefetch_bucket_size": 0,
            "stage3_param_persistence_threshold": 0,
        },
        "pipeline": {"pipe_partitioned": False, "grad_partitioned": False},
    }


def _sum(total: torch.Tensor, group: dist.ProcessGroup, async_op: bool) -> Any:
    """The way through torch.distributed takes as long as summing a small model's stream."""
    if isinstance(group, ScheduledGroup):
        return group.collectives.all_reduce(total.view(-1), "SUM", async_op)
    return dist.all_reduce(total, group=group, async_op=async_op)


def _tensor_group(topology: Any, timer: CommunicationTimer) -> TensorGroup:
    mine, rank = TensorGroup(), dist.get_rank()
    for ranks in topology.get_axis_comm_lists("model"):
        group = dist.new_group(ranks)
        if rank in ranks:
            mine = TensorGroup(
                ranks.index(rank), len(ranks), group, partial(timer.collective, _sum)
            )
    return mine


class Engine(ABC):
    """Needs torch.distributed's default group, with `parallel.ranks` members."""

    optimizer: Optimizer

    def __init__(
        self, blueprint: Blueprint, train: TrainSettings, parallel: ParallelSettings
    ) -> None:
        apply_workarounds()
        deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False, verbose=False)
        self._train, self._parallel, kernels = train, parallel, blueprint.kernels
        self.timer = CommunicationTimer()
        config = _config(blueprint, train, parallel)
        topology = Topology(parallel)
        if parallel.tensor > 1:
            blueprint = replace(blueprint, ranks=_tensor_group(topology, self.timer))
        self.tensor_group, self._architecture = blueprint.ranks.group, blueprint.architecture
        with quietly():
            model, self.grid = self._build(blueprint, topology, config)
            if parallel.zero == 1 and isinstance(kernels, TunedKernels):
                self.optimizer = ShardedOptimizer(model, train, kernels, self.grid)
                config |= {"zero_optimization": {"stage": 0}, "gradient_clipping": 0}
            else:
                self.optimizer = DeepSpeedZero(model, train, kernels, self.grid)
            self.deepspeed = self._start(model, config)
        if isinstance(self.optimizer, DeepSpeedZero):
            self.optimizer.wrapped_by(self.deepspeed.optimizer)
        else:  # Ours reduces and clips the gradients itself.
            self.deepspeed.pipeline_enable_backward_allreduce = False
        self.device: torch.device = self.deepspeed.device
        self.copy_number: int = self.grid.data_parallel_id

    @abstractmethod
    def _build(self, blueprint: Blueprint, topology: Any, config: dict) -> tuple[Any, Any]:
        """This rank's module, and the grid of ranks."""

    @abstractmethod
    def _start(self, model: Any, config: dict) -> Any:
        """DeepSpeed's engine."""

    @abstractmethod
    def _mean_loss(self, batches: Iterator[MicroBatch], factors: Factors, training: bool) -> float:
        """Over the global batch, given this copy's part of it."""

    def usual_collectives(self) -> dict[str, Traffic]:
        """What takes a step's time. Every rank has the same names."""
        model, parallel = self._architecture, self._parallel
        found: dict[str, Traffic] = {}
        if parallel.tensor > 1:
            stream = micro_batch_size(self._train, parallel) * model.context * model.hidden
            for name, length in (("small", _FEW), ("large", stream)):
                found[f"{name} tensor all_reduce"] = self.tensor_group, "all_reduce", length
        if parallel.data > 1:
            copies = self.grid.get_data_parallel_group()
            lengths = self.optimizer.reduced_lengths() or [bucket_size(model.parameters, parallel)]
            few = _FEW * parallel.data
            for collective in _AMONG_COPIES:
                for name, length in (("small", few), ("large", max(few + 1, *lengths))):
                    found[f"{name} data {collective}"] = copies, collective, length
        return found

    def train(
        self, batches: Iterator[MicroBatch], factors: Factors, lr: float
    ) -> tuple[float, float | None, float]:
        """One optimizer step. Returns its loss, its gradient's norm and its loss scale."""
        self.optimizer.lr, scale = lr, self.optimizer.begin_step()
        loss, norm = self._mean_loss(batches, factors, training=True), self.optimizer.grad_norm()
        self.optimizer.updates += norm is not None
        return loss, norm, scale

    @torch.no_grad()
    def evaluate(self, batches: Iterator[MicroBatch], factors: Factors) -> float:
        return self._mean_loss(batches, factors, training=False)
