"""One rank's view of training: load weights, take a step, measure a loss."""

import time
from dataclasses import dataclass

import torch

from fugaku_llm.config.parallel import ParallelSettings, micro_batch_count
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.select import select_kernels
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.layers import Blueprint
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.model.weights import WeightSource
from fugaku_llm.shards.data import Samples
from fugaku_llm.train.crowds import copies_per_weight_reader
from fugaku_llm.train.engine.pipeline import PipelineEngine
from fugaku_llm.train.engine.plain import PlainEngine
from fugaku_llm.train.feeder import Feeder
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.stored_weights import StoredWeights

DTYPES = {
    "fp32": torch.float32,
    "auto": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
"""Of the weights."""


@dataclass(frozen=True)
class Step:
    loss: float
    grad_norm: float | None
    """Before clipping. None if the step was skipped for a non-finite gradient."""
    lr: float
    loss_scale: float
    seconds: float
    communication_seconds: float
    idle_seconds: float


class Trainer:
    """Needs torch.distributed's default group, with `parallel.ranks` members."""

    def __init__(
        self,
        architecture: Architecture,
        train: TrainSettings,
        parallel: ParallelSettings,
        dropout: float = 0.0,
        ranks: TensorGroup | None = None,
        *,
        uneven: bool = False,
        instruction_set: str | None = None,
        boundaries: tuple[int, ...] = (),
    ) -> None:
        """`ranks` stands in for absent tensor ranks, to time one rank's share of a model.

        `uneven` says that samples differ in how many of their targets are scored.
        `instruction_set` is the one that `precision: auto` chose, if it has 16-bit products.
        `boundaries` are the tokens between documents, which `train.document_mask` must know.
        """
        dtype = DTYPES[train.precision]
        self.kernels = select_kernels(
            train.kernels,
            dtype=dtype,
            device=train.device,
            threads=train.threads,
            instruction_set=instruction_set,
            accumulate_in_place=parallel.zero == 1,
            # With one micro-batch a step, a packed weight would be used once.
            keep_packed=parallel.zero < 3 and micro_batch_count(train, parallel) > 1,
        )
        blueprint = Blueprint(
            *(architecture, self.kernels, ranks or TensorGroup(), dtype, dropout, train.seed),
            z_loss=train.z_loss,
            boundaries=boundaries if train.document_mask else (),
        )
        engine = PipelineEngine if parallel.zero == 1 else PlainEngine
        self.engine = engine(blueprint, train, parallel)
        self.state, self.device = self.engine.optimizer, self.engine.device
        self.schedule = LearningRateSchedule.of(train, architecture.context)
        self.steps_done = self.skipped = self.skipped_in_a_row = 0
        self._served = copies_per_weight_reader(parallel)
        self.feeder = Feeder(self.engine, architecture.context, train, parallel, uneven)

    def load(self, source: WeightSource, kind: str = "weight") -> None:
        """Fill this rank's part of the weights, or of one kind of the optimizer's state."""
        tiles = list(self.state.tiles(kind))
        if isinstance(source, StoredWeights):
            source.fill(tiles, self.engine.grid.get_data_parallel_group(), self._served)
        else:
            for tile in tiles:
                tile.values.copy_(source.read(tile.region))
        if kind == "weight":
            self.state.publish_weights()
            self.kernels.weights_changed()

    def step(self, samples: Samples) -> Step:
        started = time.perf_counter()
        timer = self.engine.timer
        timer.reset()
        self.state.exchange_seconds = 0.0
        rate = self.schedule.rate(self.steps_done + 1)
        batches, factors, _ = self.feeder.serve(samples, self.steps_done)
        loss, norm, scale = self.engine.train(batches, factors, rate)
        self.kernels.weights_changed()
        self.steps_done += 1
        self.skipped += norm is None
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if norm is None else 0
        seconds = time.perf_counter() - started
        communication = timer.communication + self.state.exchange_seconds
        return Step(loss, norm, rate, scale, seconds, communication, timer.idle)

    def evaluate(self, samples: Samples, batches: int) -> float:
        """The mean loss of the first `batches` global batches."""
        total, weights = 0.0, 0
        for batch in range(batches):
            micro_batches, factors, weight = self.feeder.serve(samples, batch)
            total += weight * self.engine.evaluate(micro_batches, factors)
            weights += weight
        return total / weights
