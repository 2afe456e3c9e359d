"""Real ranks, to hold the planner to."""

import itertools
import statistics
from dataclasses import dataclass

import numpy as np

from fugaku_llm.config.model import ModelSettings
from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.model.families import architecture_for
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.launch.supervisor import launch


def workload(layers, hidden, context, vocab_size, dropout=0.0, **settings):
    shape = {key: settings.pop(key) for key in ("family", "kv_heads") if key in settings}
    shape |= {"layers": layers, "hidden": hidden, "heads": hidden // 64, "context": context}
    model = architecture_for(ModelSettings(**shape), vocab_size)
    keys = TrainSettings.model_fields.keys() - {"schedule"}
    train = {key: settings.pop(key) for key in keys if key in settings}
    parallel = ParallelSettings(**{"data": 1} | settings)
    return Workload(model, TrainSettings(**train), parallel, dropout)


def steps_on_noise(work):
    """In a rank: endless steps."""
    from fugaku_llm.model.weights import RandomWeights
    from fugaku_llm.train.trainer import Trainer

    model = work.architecture
    products = supported_instruction_sets(narrow=True)[0] if work.narrow else None
    trainer = Trainer(model, work.train, work.parallel, work.dropout, instruction_set=products)
    trainer.load(RandomWeights(model, 1, 0.02))

    def sample(number):
        return np.random.default_rng(number).integers(model.vocab_size, size=model.context + 1)

    return (trainer.step(sample) for _ in itertools.count())


def train_on_noise(work, steps):
    """In a rank: each step's seconds, and the process's peak resident bytes."""
    import torch

    from fugaku_llm.train.machine import peak_memory_bytes

    seconds = [step.seconds for step in itertools.islice(steps_on_noise(work), steps)]
    return seconds, peak_memory_bytes(torch.device("cpu"))


@dataclass(frozen=True)
class _Task:
    work: Workload
    steps: int

    def __call__(self, rank):
        from fugaku_llm.train.rank_sync import from_every_rank

        seconds, peak = train_on_noise(self.work, self.steps)
        # The first step maps memory.
        return statistics.median(seconds[1:]), max(from_every_rank(peak))


def measure(work, steps):
    """A step's seconds, and the largest rank's peak."""
    return launch(_Task(work, steps), work.train, work.parallel)
