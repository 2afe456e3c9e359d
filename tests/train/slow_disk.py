"""A step with slow reads of its samples, beside one without: `python -m tests.train.slow_disk`."""

import statistics
import time
from contextlib import ExitStack

import numpy as np

from fugaku_llm.collectives import backend
from fugaku_llm.config.load import load_settings
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.model.weights import RandomWeights
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.trainer import Trainer

DELAY, ROUNDS = 0.05, 12

if __name__ == "__main__":
    work = Workload.of(load_settings())
    model = work.architecture
    backend.start_alone()
    trainer = Trainer(model, work.train, ParallelSettings(data=1))
    trainer.load(RandomWeights(model, seed=0, std=0.02))

    def quick(number):
        return np.arange(number, number + model.context + 1) % model.vocab_size

    def slow(number):
        time.sleep(DELAY)
        return quick(number)

    with ExitStack() as stack:
        # They take turns, so each has every third batch.
        ways = {
            name: stack.enter_context(trainer.feeder.reading_ahead(read, range(n, 3 * ROUNDS, 3)))
            for n, (name, read) in enumerate({"quick": quick, "slow, read ahead": slow}.items())
        } | {"slow, read in the step": slow}
        rows = [[trainer.step(way).seconds for way in ways.values()] for _ in range(ROUNDS)]
    for number, name in enumerate(ways):
        print(f"{name}: {statistics.median(row[number] / row[0] for row in rows):.3f}×")
