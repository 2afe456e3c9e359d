"""ZeRO 1 runs on DeepSpeed's pipeline engine, even with one stage."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from fugaku_llm.collectives.backend import works_in_background
from fugaku_llm.config.parallel import micro_batch_count
from fugaku_llm.kernels.plain import Errands
from fugaku_llm.model.layers import Blueprint, MicroBatch
from fugaku_llm.train.engine.base import Engine, Factors
from fugaku_llm.train.engine.mail import Mail
from fugaku_llm.train.engine.scheduled import Chunks, ScheduledEngine, run_errands
from fugaku_llm.train.engine.schedules import schedule_for
from fugaku_llm.train.engine.workarounds import deepspeed


class PipelineEngine(Engine):
    def _build(self, blueprint: Blueprint, topology: Any, config: dict) -> tuple[Any, Any]:
        parallel, ranks = self._parallel, blueprint.ranks
        count = micro_batch_count(self._train, parallel)
        self._schedule = schedule_for(blueprint.architecture, parallel, count)
        # A weight's gradient can hide a tensor all-reduce, unless it is kept to fill a bubble.
        self._hidden: Errands | None = None
        if parallel.tensor > 1 and works_in_background() and not self._schedule.splits:
            self._hidden = []
            ranks = replace(ranks, meanwhile=partial(run_errands, self._hidden))
        self._blueprint = replace(blueprint, ranks=ranks)
        model = Chunks(self._blueprint, self._schedule, parallel.recomputing_stages, topology)
        return model, model.mpu()

    def _start(self, model: Any, config: dict) -> Any:
        """`deepspeed.initialize` knows only its own engines."""
        engine = ScheduledEngine(
            args=None,
            model=model,
            optimizer=self.optimizer,
            mpu=self.grid,
            config=config,
            config_class=deepspeed.DeepSpeedConfig(config, self.grid),
        )
        place = self._schedule, self.grid, engine.device
        mail = Mail(self._blueprint, engine.micro_batch_size, *place, self.timer)
        engine.follow(self._schedule, mail, self._blueprint.kernels, self.optimizer, self._hidden)
        return engine

    def _mean_loss(self, batches: Iterator[MicroBatch], factors: Factors, training: bool) -> float:
        return self.deepspeed.mean_loss(batches, iter(factors), training)
