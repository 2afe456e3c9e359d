"""Brings each copy of the model its part of a global batch. A few ranks read, and pass it on."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from fugaku_llm.config.parallel import ParallelSettings, micro_batch_count, micro_batch_size
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.model.layers import MicroBatch
from fugaku_llm.shards.data import Samples
from fugaku_llm.train.crowds import copies_per_reader, sample_readers
from fugaku_llm.train.engine.base import Engine, Factors
from fugaku_llm.train.read_ahead import ReadAhead, reading_threads


def _inputs_and_targets(sample: np.ndarray) -> np.ndarray:
    return np.stack([sample[:-1].clip(min=0), sample[1:]]) if sample.ndim == 1 else sample


class Feeder:
    """Building one is a collective. Only the pipeline's first stage takes samples."""

    def __init__(
        self,
        engine: Engine,
        context: int,
        train: TrainSettings,
        parallel: ParallelSettings,
        uneven: bool,
    ) -> None:
        self._size, self._count = (
            micro_batch_size(train, parallel),
            micro_batch_count(train, parallel),
        )
        self._context, self._global_batch, self._uneven = context, train.global_batch, uneven
        self._device, self._copy, self._data = engine.device, engine.copy_number, parallel.data
        self._threads = reading_threads(sample_readers(parallel), train.threads)
        served, tensor = copies_per_reader(parallel), parallel.tensor
        first = self._copy // served * served
        self._copies = range(first, min(first + served, parallel.data))
        # The first stage has the lowest ranks, copy by copy.
        self._takes = dist.get_rank() < parallel.data * tensor
        self._reads = dist.get_rank() == first * tensor
        self._group: Any = engine.tensor_group
        for start in range(0, parallel.data, served) if served > 1 else ():
            stop = min(start + served, parallel.data)
            group = dist.new_group(list(range(start * tensor, stop * tensor)))
            self._group = group if start == first else self._group

    def _numbers(self, batch: int, copies: range) -> range:
        start, each = batch * self._global_batch, self._size * self._count
        return range(start + copies.start * each, start + copies.stop * each)

    def reading_ahead(self, samples: Samples, batches: range) -> "closing[ReadAhead]":
        numbers = (self._numbers(n, self._copies) for n in batches)
        ahead = 2 * len(self._numbers(0, self._copies))
        wanted = chain.from_iterable(numbers) if self._reads else ()
        return closing(ReadAhead(samples, wanted, ahead, self._threads))

    def _rows(self, samples: Samples, batch: int) -> torch.Tensor:
        """Inputs and targets, of each of this copy's micro-batches."""
        numbers = self._numbers(batch, self._copies)
        if self._reads:
            read = np.stack([_inputs_and_targets(samples(number)) for number in numbers])
            rows = torch.from_numpy(read).to(self._device, torch.int64)
        else:
            shape = len(numbers), 2, self._context
            rows = torch.empty(shape, dtype=torch.int64, device=self._device)
        if self._group is not None:
            dist.broadcast(rows, group=self._group, group_src=0)
        rows = rows.view(len(self._copies), self._count, self._size, 2, -1)
        return rows[self._copies.index(self._copy)].transpose(1, 2).contiguous()

    def serve(self, samples: Samples, batch: int) -> tuple[Iterator[MicroBatch], Factors, int]:
        """A collective. This copy's micro-batches, a factor for each, and the batch's weight.

        DeepSpeed averages the micro-batches' mean losses. With these factors every scored token of
        the global batch counts alike, however the layout cuts it up.
        """
        rows = self._rows(samples, batch) if self._takes else None
        firsts = self._numbers(batch, range(self._copy, self._copy + 1))[:: self._size]
        batches = (
            (inputs, targets, torch.tensor([first], device=self._device))
            for first, (inputs, targets) in zip(firsts, () if rows is None else rows, strict=False)
        )
        if not self._uneven:
            return batches, [None] * self._count, 1
        scored = torch.zeros(self._data, self._count, dtype=torch.float64, device=self._device)
        if rows is not None:
            scored[self._copy] = (rows[:, 1] >= 0).sum((1, 2))
        dist.all_reduce(scored, dist.ReduceOp.MAX)
        return batches, (scored[self._copy] / scored.mean()).tolist(), int(scored.sum())
