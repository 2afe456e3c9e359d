"""Muon's share of the default run's step: `python -m tests.train.measure_muon`."""

import time
from dataclasses import dataclass

import numpy as np

from fugaku_llm.bundle import DEFAULT_CONFIG
from fugaku_llm.config.load import load_settings
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.step import step_time
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.launch.supervisor import launch


@dataclass(frozen=True)
class Timing:
    work: Workload

    def __call__(self, rank):
        from fugaku_llm.kernels.trial import fastest
        from fugaku_llm.model.weights import RandomWeights
        from fugaku_llm.train.optimizers.muon import Muon
        from fugaku_llm.train.precision import shared_times
        from fugaku_llm.train.rank_sync import from_every_rank
        from fugaku_llm.train.trainer import Trainer

        model, train, spent = self.work.architecture, self.work.train, []
        products = fastest(shared_times(train)) if train.precision == "auto" else None
        trainer = Trainer(model, train, self.work.parallel, instruction_set=products)
        trainer.load(RandomWeights(model, 1, 0.02, "fan_in"))
        apply = trainer.state._apply

        def timed(rule, *arguments):
            started = time.perf_counter()
            apply(rule, *arguments)
            spent.extend([time.perf_counter() - started] * isinstance(rule, Muon))

        def sample(number):
            return np.random.default_rng(number).integers(model.vocab_size, size=model.context + 1)

        trainer.state._apply = timed
        seconds = sum([trainer.step(sample).seconds for _ in range(45)][5:])
        return products or "fp32", seconds / 40, max(from_every_rank(sum(spent[5:]) / seconds))


if __name__ == "__main__":
    for precision in ("fp32", "auto"):
        work = Workload.of(load_settings([DEFAULT_CONFIG], {"train": {"precision": precision}}))
        name, seconds, share = launch(Timing(work), work.train, work.parallel)
        hardware = Hardware.of(None, work)
        planned = step_time(hardware.running(work), hardware).total
        print(f"{name}: {share:.1%} of a step of {seconds:.3f} s (planned: {planned:.3f} s)")
