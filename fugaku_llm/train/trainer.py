"""One rank's view of training: load weights, take a step, measure a loss."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from fugaku_llm.config.parallel import ParallelSettings, micro_batch_count, micro_batch_size
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.select import select_kernels
from fugaku_llm.model.architecture import Architecture
from fugaku_llm.model.layers import Blueprint, MicroBatch
from fugaku_llm.model.tensor_parallel import TensorGroup
from fugaku_llm.model.weights import WeightSource
from fugaku_llm.shards.data import Samples
from fugaku_llm.train.engine.base import Factors
from fugaku_llm.train.engine.communication_timer import CommunicationTimer
from fugaku_llm.train.engine.pipeline import PipelineEngine
from fugaku_llm.train.engine.plain import PlainEngine
from fugaku_llm.train.learning_rate import LearningRateSchedule

DTYPES = {
    "fp32": torch.float32,
    "auto": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
"""Of the weights."""


def _inputs_and_targets(sample: np.ndarray) -> np.ndarray:
    return np.stack([sample[:-1].clip(min=0), sample[1:]]) if sample.ndim == 1 else sample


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
        self._size = micro_batch_size(train, parallel)
        self._count = micro_batch_count(train, parallel)
        self.kernels = select_kernels(
            train.kernels,
            dtype=dtype,
            device=train.device,
            threads=train.threads,
            instruction_set=instruction_set,
            accumulate_in_place=parallel.zero == 1,
            # With one micro-batch a step, a packed weight would be used once.
            keep_packed=parallel.zero < 3 and self._count > 1,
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
        self._global_batch, self._uneven = train.global_batch, uneven
        self._timer = CommunicationTimer()

    def load(self, source: WeightSource, kind: str = "weight") -> None:
        """Fill this rank's part of the weights, or of one kind of the optimizer's state."""
        for tile in self.state.tiles(kind):
            tile.values.copy_(source.read(tile.region))
        if kind == "weight":
            self.state.publish_weights()
            self.kernels.weights_changed()

    def _micro_batches(self, samples: Samples, batch: int) -> Iterator[MicroBatch]:
        """This copy's part of global batch number `batch`."""
        size, count = self._size, self._count
        start = batch * self._global_batch + self.engine.copy_number * size * count
        for first in range(start, start + size * count, size):
            rows = [_inputs_and_targets(samples(index)) for index in range(first, first + size)]
            inputs, targets = torch.from_numpy(np.stack(rows, axis=1)).to(self.device)
            yield inputs, targets, torch.tensor([first], device=self.device)

    def _weigh(self, samples: Samples, batch: int) -> tuple[Factors, int]:
        """Factors for this copy's micro-batches, and the weight of the whole batch in a mean.

        DeepSpeed averages the micro-batches' mean losses. With these factors every scored token of
        the global batch counts alike, however the layout cuts it up.
        """
        if not self._uneven:
            return [None] * self._count, 1
        indices = range(batch * self._global_batch, (batch + 1) * self._global_batch)
        scored = np.array([(_inputs_and_targets(samples(i))[1] >= 0).sum() for i in indices])
        parts = scored.reshape(-1, self._count, self._size).sum(axis=2)
        factors = parts[self.engine.copy_number] / parts.mean()
        return factors.tolist(), int(scored.sum())

    def step(self, samples: Samples) -> Step:
        started = time.perf_counter()
        self._timer.reset()
        self.state.exchange_seconds = 0.0
        rate = self.schedule.rate(self.steps_done + 1)
        factors, _ = self._weigh(samples, self.steps_done)
        batches = self._micro_batches(samples, self.steps_done)
        loss, norm, scale = self.engine.train(batches, factors, rate)
        self.kernels.weights_changed()
        self.steps_done += 1
        self.skipped += norm is None
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if norm is None else 0
        waited = self._timer.seconds
        seconds = time.perf_counter() - started
        communication = waited["communication"] + self.state.exchange_seconds
        return Step(loss, norm, rate, scale, seconds, communication, waited["idle"])

    def evaluate(self, samples: Samples, batches: int) -> float:
        """The mean loss of the first `batches` global batches."""
        total, weights = 0.0, 0
        for batch in range(batches):
            factors, weight = self._weigh(samples, batch)
            total += weight * self.engine.evaluate(self._micro_batches(samples, batch), factors)
            weights += weight
        return total / weights
